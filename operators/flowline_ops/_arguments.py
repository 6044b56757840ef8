"""Checks of operators' arguments."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any


def is_whole(value: Any) -> bool:
    # `int` comes first because it is much the quicker to test, and a rate is checked on every call.
    return isinstance(value, (int, Integral)) and not isinstance(value, bool)


def check_count(name: str, value: Any, at_least: int = 1) -> None:
    if not is_whole(value) or value < at_least:
        raise ValueError(f"{name} must be a whole number, at least {at_least}, not {value!r}.")


def check_positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def height_and_width(name: str, size: Any) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(is_whole(side) and side > 0 for side in sides):
        raise ValueError(f"{name} must be a positive number of pixels or (height, width), not {size!r}.")
    return int(sides[0]), int(sides[1])
