"""Data to try batchscope on, with no download."""

from .scenes import digits

__all__ = ["digits"]
