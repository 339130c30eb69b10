"""Finds the training samples whose labels are likely to be wrong. Start reading at `issues.py`."""
