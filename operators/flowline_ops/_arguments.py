"""Checks of operators' arguments."""

from __future__ import annotations

import math
from numbers import Integral


def check_count(**counts: int | None) -> None:
    """Refuse any argument that is given and is not a positive whole number."""
    for name, count in counts.items():
        if count is not None and (isinstance(count, bool) or not isinstance(count, (int, Integral)) or count < 1):
            raise ValueError(f"{name} must be a positive whole number, not {count!r}.")


def check_positive(**amounts: float | None) -> None:
    """Refuse any argument that is given and is not a positive, finite number."""
    for name, amount in amounts.items():
        if amount is not None and not 0 < amount < math.inf:
            raise ValueError(f"{name} must be a positive number, not {amount!r}.")
