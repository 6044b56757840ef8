"""The `p=` that every random operator takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from flowline import Operator


@dataclass(eq=False)
class RandomOperator(Operator):
    """An operator that draws from `rng`, and does its work with the probability `p`."""

    p: float = field(default=1, kw_only=True)

    random = True

    def __post_init__(self) -> None:
        check_probability("p", self.p)


def check_probability(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}.")


def happens(p: float, rng: np.random.Generator) -> bool:
    """Return true with the probability `p`. What is certain takes no draw, so `p=1` leaves the later draws alone."""
    return p == 1 or rng.random() < p
