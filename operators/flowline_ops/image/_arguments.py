"""Checks the arguments that several operators share, when the operator is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from flowline_ops._arguments import is_whole

#: One number of pixels, or (height, width).
Size: TypeAlias = int | Sequence[int]


def check_background(colour: Any) -> None:
    is_colour = isinstance(colour, tuple) and len(colour) == 3
    if colour is not None and not (is_colour and all(is_whole(level) and 0 <= level <= 255 for level in colour)):
        raise ValueError(f"background must be a tuple (red, green, blue) from 0 to 255, or None, not {colour!r}.")
