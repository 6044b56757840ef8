"""Estimates how much memory rows hold, so that queues are bounded in bytes as well as in rows."""

from __future__ import annotations

import gc
import sys
import types
import weakref
from collections import deque
from enum import Enum
from typing import Any

#: Rows below this many bytes are bounded well enough by their number.
LIGHT = 4096
_SCALARS = frozenset([int, float, bool, type(None), object])
#: What belongs to the program rather than to a row.
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType, types.GeneratorType, types.FrameType, Enum)
#: A container of more than `_WHOLE` items is judged by `_SAMPLE` of them, and a row by `_MOST_PARTS` parts in all.
_WHOLE, _SAMPLE, _MOST_PARTS = 64, 8, 1000


def weigh(value: Any, bases: deque[weakref.ref[Any]] | None = None) -> int:
    """The bytes that `value` keeps alive, roughly, at any depth.

    A view keeps its whole base alive. The arrays in `bases` have been counted with an earlier row, and so views of
    them count only as themselves.

    >>> weigh({"items": [{"image": {"base64": "x" * 1_000_000}}]}) // 1000
    1000
    """
    total, seen = 0.0, set[int]()
    waiting = [(value, 1.0)]  # Each part, with the number of parts that it stands for.
    for part, count in waiting:
        if type(part) in _SCALARS or id(part) in seen:
            continue
        seen.add(id(part))
        try:
            size, items = _measure(part, bases)
        except Exception:
            continue  # An estimate must not fail a run.
        total += count * size
        if len(items) > (_WHOLE if len(waiting) < _MOST_PARTS else 1) and len(waiting) < 4 * _MOST_PARTS:
            sample = _spread(items, _SAMPLE if len(waiting) < _MOST_PARTS else 1)
            waiting += [(item, count * len(items) / len(sample)) for item in sample]
        elif len(waiting) < 4 * _MOST_PARTS:
            waiting += [(item, count) for item in items if type(item) not in _SCALARS]
    return int(total)


def _spread(items: Any, count: int) -> list[Any]:
    """`count` of `items`, evenly spaced, ending with the last."""
    return [items[(index + 1) * len(items) // count - 1] for index in range(count)]


def _measure(value: Any, bases: deque[weakref.ref[Any]] | None) -> tuple[int, Any]:
    """The bytes of `value` itself, and a sequence of what it holds."""
    kind = type(value)
    if isinstance(value, str | bytes | bytearray):
        return len(value), ()
    if isinstance(value, tuple | list):
        return 8 * len(value), value
    if isinstance(value, dict):
        return 8 * len(value), list(value.values())
    if hasattr(kind, "memory_usage"):  # pandas.
        sample = value.iloc[:: len(value) // _SAMPLE + 1]
        usage = sample.memory_usage(deep=True, index=False)
        return int(usage.sum() if hasattr(usage, "sum") else usage) * len(value) // max(len(sample), 1), ()
    if hasattr(kind, "estimated_size"):  # Polars.
        return int(value.estimated_size()), ()
    if hasattr(kind, "nbytes"):  # Arrays, tensors and Arrow's tables.
        holds_objects = getattr(getattr(value, "dtype", None), "kind", None) == "O"
        return max(int(value.nbytes), _base_bytes(value, bases)), value.reshape(-1) if holds_objects else ()
    if hasattr(kind, "getbands"):  # Pillow.
        return int(4 * value.width * value.height), ()
    if hasattr(kind, "getvalue"):  # Files in memory.
        return len(value.getvalue()), ()
    return (0, ()) if isinstance(value, _CODE) else (sys.getsizeof(value), gc.get_referents(value))


def _base_bytes(view: Any, bases: deque[weakref.ref[Any]] | None) -> int:
    base: Any = getattr(view, "base", None)
    base = getattr(view, "_base", None) if base is None else base  # That of a tensor.
    if isinstance(base, bytes):
        return len(base)
    if not hasattr(base, "dtype") or hasattr(base, "filename"):  # A memory map takes no memory.
        return 0
    if bases is not None:
        if any(known() is base for known in tuple(bases)):
            return 0
        bases.append(weakref.ref(base))
    return int(base.nbytes)


class Gauge:
    """Follows the size of recent rows. Heavy ones are all weighed, and of light ones a sample."""

    __slots__ = ("_bases", "bytes")

    def __init__(self) -> None:
        self.bytes = 0
        self._bases: deque[weakref.ref[Any]] = deque(maxlen=16)

    def weigh(self, row: object) -> tuple[int, int]:
        """The bytes of `row`, and how many rows may pass until the next one should be weighed."""
        weight = 0 if type(row) in _SCALARS else weigh(row, self._bases)
        self.bytes = max(weight, self.bytes * 63 // 64)
        return weight, 1 if self.bytes > LIGHT else 13  # A prime, so that it does not keep step with a pattern.

    def rows_in(self, budget: int) -> int:
        return budget // (self.bytes + 1)
