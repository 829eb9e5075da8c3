"""What jobs give back: pictures, their recipes, and the files that hold both."""
