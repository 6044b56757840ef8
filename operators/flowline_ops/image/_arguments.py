"""Checks the arguments that several operators share, when the operator is made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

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
