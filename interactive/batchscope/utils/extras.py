"""Imports the optional libraries."""

from importlib import import_module
from typing import Any


def require(library: str, user: str) -> Any:
    """Imports a library, or raises an error that gives the command which installs it."""
    try:
        return import_module(library)
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
        raise ModuleNotFoundError(f"{user} needs {library}: pip install {library}", name=library) from error
