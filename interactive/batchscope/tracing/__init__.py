"""Shapes and values on their way through a forward pass."""
