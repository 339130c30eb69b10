"""The rows of `table.py`."""
