"""Checks the arguments that several operators share, when the operator is made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from flowline_ops._arguments import check_count

#: One number of pixels, or (height, width).
Size: TypeAlias = int | Sequence[int]


def bounds(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, float]:
    """Return a pair (lowest, highest) of finite numbers, which must lie from `least` to `most`."""
    pair = np.asarray(value)
    if pair.shape != (2,) or pair.dtype.kind not in "uif" or not np.isfinite(pair).all():
        raise ValueError(f"{name} must be two numbers, (lowest, highest), not {value!r}.")
    if not least <= pair[0] <= pair[1] <= most:
        raise ValueError(f"{name} must be (lowest, highest), within {least:g} to {most:g}, not {value!r}.")
    return float(pair[0]), float(pair[1])


def border(padding: int | Sequence[int] | None) -> tuple[int, ...]:
    """Return the pixels to add at the left, top, right and bottom."""
    sides = tuple(padding) if isinstance(padding, Sequence) else (padding or 0,)
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must be one number, (across, down) or (left, top, right, bottom), not {padding!r}.")
    for side in sides:
        check_count("padding", side, at_least=0)
    return sides * (4 // len(sides))
