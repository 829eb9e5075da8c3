"""What real pictures say about a unit, and how far its synthesized picture can be trusted."""
