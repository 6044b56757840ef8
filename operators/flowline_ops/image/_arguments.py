"""Checks the arguments that several operators share, when the operator is made."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from flowline_ops._arguments import is_whole

#: One number of pixels, or (height, width).
Size: TypeAlias = int | Sequence[int]


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_background(colour: Any) -> None:
    is_colour = isinstance(colour, tuple) and len(colour) == 3
    if colour is not None and not (is_colour and all(is_whole(level) and 0 <= level <= 255 for level in colour)):
        raise ValueError(f"background must be a tuple (red, green, blue) from 0 to 255, or None, not {colour!r}.")
