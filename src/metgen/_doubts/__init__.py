"""Checks for samples that are not what their labels say, on arrays."""

from ._hosts import ALL_HOST
from ._libraries import correlate, swamping_values, unrelated
from ._scales import refuse_different_scales
from ._screen import RECORD, Keep, find_doubtful, left_out, screen

__all__ = [
    "ALL_HOST",
    "RECORD",
    "Keep",
    "correlate",
    "find_doubtful",
    "left_out",
    "refuse_different_scales",
    "screen",
    "swamping_values",
    "unrelated",
]
