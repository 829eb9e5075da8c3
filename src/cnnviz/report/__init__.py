"""A static site about a model's units."""
