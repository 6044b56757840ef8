"""Estimates how much memory rows hold, so that queues are bounded in bytes as well as in rows."""

from __future__ import annotations

import gc
import sys
import types
import weakref
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any


class Machinery:
    """A part of a run that a row may refer to, as a flat_map's unread children do. It is none of the row's weight."""


#: Rows below this many bytes are bounded well enough by their number.
LIGHT = 4096
_SCALARS = frozenset([int, float, bool, type(None), object])
#: What belongs to the program rather than to a row.
_CODE = (type, types.ModuleType, types.MethodType, types.CodeType, types.FrameType, Enum, Machinery)
#: A container of more than `_WHOLE` items is judged by `_SAMPLE` of them, and a row by `_MOST_PARTS` parts in all.
_WHOLE, _SAMPLE, _MOST_PARTS = 64, 8, 1000
#: The arrays that rows have been views of, by id.
Bases = dict[int, weakref.ref[Any]]
_MOST_BASES = 256


def weigh(value: Any, bases: Bases | None = None) -> int:
    """The bytes that `value` keeps alive, roughly, at any depth.

    A view keeps its whole base alive. The arrays in `bases` have been counted with an earlier row, and so views of
    them count only as themselves.

    >>> weigh({"items": [{"image": {"base64": "x" * 1_000_000}}]}) // 1000
    1000
    """
    total, seen, parts = 0.0, set[int](), 0
    # Groups of parts, each with the number of parts that one of them stands for.
    waiting: list[tuple[Any, float]] = [((value,), 1.0)]
    for items, count in waiting:
        if len(items) > (most := _WHOLE if parts < _MOST_PARTS else 1):
            sample = _spread(items, min(most, _SAMPLE))
            items, count = sample, count * len(items) / len(sample)
        for part in items:
            if (kind := type(part)) in _SCALARS or id(part) in seen:
                continue
            seen.add(id(part))
            parts += 1
            if kind is tuple or kind is list:
                size, held = 8 * len(part), part
            else:
                try:
                    size, held = _measurer(kind)(part, bases)  # type: ignore[arg-type]
                except Exception:
                    continue  # An estimate must not fail a run.
            total += count * size
            if len(held) and parts < 4 * _MOST_PARTS:
                waiting.append((held, count))
    return int(total)


def _spread(items: Any, count: int) -> Any:
    """`count` of `items`, evenly spaced, ending with the last."""
    return [items[(index + 1) * len(items) // count - 1] for index in range(count)]


@lru_cache(maxsize=256)
def _measurer(kind: type) -> Callable[[Any, Bases | None], tuple[int, Any]]:
    """A function that gives the bytes of such a value itself, and a sequence of what it holds."""
    if issubclass(kind, str | bytes | bytearray):
        return lambda text, _: (len(text), ())
    if issubclass(kind, dict):
        return lambda mapping, _: (8 * len(mapping), list(mapping.values()))
    if kind is types.FunctionType:
        return lambda function, _: (0, function.__closure__ or ())
    if hasattr(kind, "memory_usage") and hasattr(kind, "iloc"):
        return lambda frame, _: (_pandas_bytes(frame), ())
    if hasattr(kind, "estimated_size"):  # Polars.
        return lambda frame, _: (int(frame.estimated_size()), ())
    if hasattr(kind, "nbytes"):  # Arrays, tensors and Arrow's tables.
        return _measure_array
    if hasattr(kind, "getbands"):  # Pillow.
        return lambda image, _: (4 * image.width * image.height, ())
    if hasattr(kind, "getvalue"):  # Files in memory.
        return lambda file, _: (len(file.getvalue()), ())
    if issubclass(kind, _CODE):
        return lambda *_: (0, ())
    return lambda value, _: (sys.getsizeof(value), gc.get_referents(value))


def _pandas_bytes(frame: Any) -> int:
    sample = frame.iloc[:: len(frame) // _SAMPLE + 1]
    usage = sample.memory_usage(deep=True, index=False)
    return int(usage.sum() if hasattr(usage, "sum") else usage) * len(frame) // max(len(sample), 1)


def _measure_array(array: Any, bases: Bases | None) -> tuple[int, Any]:
    base = array._base if hasattr(array, "_base") else getattr(array, "base", None)  # A tensor's is private.
    size = array.nbytes if base is None else max(array.nbytes, _base_bytes(base, bases))
    return size, array.reshape(-1) if getattr(getattr(array, "dtype", None), "hasobject", False) else ()


def _base_bytes(base: Any, bases: Bases | None) -> int:
    if isinstance(base, bytes):
        return len(base)
    if not hasattr(base, "dtype") or hasattr(base, "filename"):  # A memory map takes no memory.
        return 0
    if bases is not None:
        if (known := bases.get(id(base))) and known() is base:
            return 0
        if len(bases) >= _MOST_BASES:
            bases.clear()
        bases[id(base)] = weakref.ref(base)
    return int(base.nbytes)


class Gauge:
    """Follows the size of recent rows. Heavy ones are all weighed, and of light ones a sample."""

    __slots__ = ("_bases", "bytes")

    def __init__(self) -> None:
        self.bytes = 0
        self._bases: Bases = {}

    def weigh(self, row: object) -> tuple[int, int]:
        """The bytes of `row`, and how many rows may pass until the next one should be weighed."""
        weight = 0 if type(row) in _SCALARS else weigh(row, self._bases)
        self.bytes = max(weight, self.bytes * 63 // 64)
        return weight, 1 if self.bytes > LIGHT else 13  # A prime, so that it does not keep step with a pattern.

    def rows_in(self, budget: int) -> int:
        return budget // (self.bytes + 1)
