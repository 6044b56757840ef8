"""Estimates how much memory rows hold, so that queues are bounded in bytes as well as in rows."""

from __future__ import annotations

from collections.abc import Sized
from itertools import islice
from typing import Any

_SCALARS = frozenset([int, float, bool, type(None), object])
_SAMPLE = 8
#: Rows below this many bytes are bounded well enough by their number.
LIGHT = 4096


def weigh(value: Any, depth: int = 4) -> int:
    """The bytes of data in `value`, roughly. A long container is judged by its first items."""
    kind = type(value)
    if kind in _SCALARS:
        return 0
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return 8 * len(value) + (_weigh_items(items, depth - 1) if depth else 0)
    try:
        if hasattr(kind, "nbytes"):  # Arrays, tensors, Arrow tables.
            return int(value.nbytes)
        if hasattr(kind, "getbands"):  # Pillow images.
            return int(4 * value.width * value.height)
        if hasattr(kind, "memory_usage"):  # DataFrames.
            return int(8 * value.size)
        return weigh(vars(value), depth - 1) if depth and hasattr(value, "__dict__") else 0
    except Exception:
        return 0  # A guess must not fail a run.


def _weigh_items(items: Any, depth: int) -> int:
    assert isinstance(items, Sized)
    count = len(items)
    taken = count if count <= 4 * _SAMPLE else _SAMPLE
    total = 0
    for item in islice(items, taken):  # type: ignore[call-overload]
        if type(item) not in _SCALARS:
            total += weigh(item, depth)
    return total and total * count // taken


class Gauge:
    """The size of recent rows. Heavy ones are all weighed; of light ones, a sample."""

    __slots__ = ("bytes", "last")

    def __init__(self) -> None:
        self.bytes = self.last = 0

    def measure(self, row: object) -> int:
        """Weigh `row`, and say how many rows may pass until the next one is due."""
        self.last = weigh(row)
        self.bytes = max(self.last, self.bytes * 63 // 64)
        return 1 if self.bytes > LIGHT else 13  # A prime, so that it does not keep step with a pattern.

    def rows_in(self, budget: int) -> int:
        return budget // (self.bytes + 1)
