"""Errors that readers of all kinds of data share."""


class DatasetError(ValueError):
    """A folder, or a file in it, can't be read. The message says which, and why."""
