"""Checks the arguments that several operators share, when the operator is made."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any, TypeAlias

#: One number of pixels, or (height, width).
Size: TypeAlias = int | Sequence[int]


def height_and_width(name: str, size: Any) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(_is_whole(side) and side > 0 for side in sides):
        raise ValueError(f"{name} must be a positive number of pixels or (height, width), not {size!r}.")
    return int(sides[0]), int(sides[1])


def check_count(name: str, value: Any, at_least: int = 1) -> None:
    if not _is_whole(value) or value < at_least:
        raise ValueError(f"{name} must be a whole number, at least {at_least}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_background(colour: Any) -> None:
    is_colour = isinstance(colour, tuple) and len(colour) == 3
    if colour is not None and not (is_colour and all(_is_whole(level) and 0 <= level <= 255 for level in colour)):
        raise ValueError(f"background must be a tuple (red, green, blue) from 0 to 255, or None, not {colour!r}.")


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
