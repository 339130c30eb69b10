"""How good a detector is, and where it goes wrong."""
