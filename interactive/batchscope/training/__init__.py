"""Tasks, runs and the training loop."""
