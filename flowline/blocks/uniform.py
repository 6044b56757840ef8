"""Cuts Python values into runs that make an array together, without any of them taking another's type."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np

from flowline.blocks.columns import Column, is_arrow, values
from flowline.io.records import as_record, marks_missing
from flowline.model.step import Vectorized

_INT64 = range(-(1 << 63), 1 << 63)
_SIMPLE = frozenset([bool, float, str, bytes, np.float32, np.float64, np.int32, np.int64])
#: Anything deeper holds itself, or is no table's value.
_MOST_LEVELS = 64


def uniform_parts(columns: Sequence[Column], vectorized: Vectorized) -> Iterator[slice]:
    """Cut rows wherever a column's Python values change their type or shape.

    >>> list(uniform_parts([[1, 2, 3.5, None], ["a", "b", "c", "d"]], "arrow"))
    [slice(0, 2, None), slice(2, 4, None)]
    """
    lists, start, count = [values(column) for column in columns if _holds_objects(column)], 0, len(columns[0])
    levels = _MOST_LEVELS if vectorized == "arrow" else 0

    def is_mixed(stop: int) -> bool:
        return not all(_is_uniform(items[start:stop], levels) for items in lists)

    if not is_mixed(count):
        yield slice(0, count)
        return
    while start < count:
        size = 2  # It doubles, so that finding a run's end takes time in proportion to that run.
        while start + size < count and not is_mixed(start + size):
            size *= 2
        stop = (
            bisect_left(range(count + 1), True, start + size // 2 + 1, min(start + size, count) + 1, key=is_mixed) - 1
        )
        yield slice(start, start := stop)


def _holds_objects(column: Column) -> bool:
    """Whether the type of the array that it becomes follows from its values."""
    if not is_arrow(column):
        return type(column) is list or bool(column.dtype == object)
    from flowline.io.table import kinds

    has_any_shape = kinds.holds_arrays(column.type) and not kinds.is_tensor(column.type)
    return kinds.is_json(column.type) or (has_any_shape and vector_length(column) is None)


def vector_length(column: Any) -> int | None:
    """The length of the arrays in an Arrow column, if they all have one axis and that length, as embeddings do."""
    from flowline.io.table.kinds import holds_arrays

    if not holds_arrays(column.type) or not hasattr(column, "offsets") or column.type.value_type.num_fields:
        return None
    lengths = np.diff(column.offsets)
    return int(lengths[0]) if not column.null_count and (lengths == lengths[0]).all() else None


def _is_uniform(items: list[Any], levels: int) -> bool:
    """Arrow also gives one type to what is inside lists and dicts, and can hold a missing value in any type.

    NumPy does neither, and has no `levels` to look into.
    """
    kinds = set(map(type, items))
    if levels and (missing := set(filter(marks_missing, kinds))):
        items, kinds = [item for item in items if type(item) not in missing], kinds - missing
    if len(kinds) != 1 or kinds <= _SIMPLE:
        return len(kinds) <= 1
    if kinds == {int} and min(items) in _INT64 and max(items) in _INT64:
        return True
    if levels and as_record(items[0]) is not None:
        records: list[Any] = [*map(as_record, items)]
        has_same_keys = len(set(map(tuple, records))) == 1
        return has_same_keys and all(_is_uniform([each[key] for each in records], levels - 1) for key in records[0])
    if levels and isinstance(items[0], list | tuple):
        return _is_uniform([*chain.from_iterable(items)], levels - 1)
    return len({_form(item, is_for_arrow=bool(levels)) for item in items}) == 1


def _form(item: Any, is_for_arrow: bool) -> object:
    """What decides the type of a value's array, beside its class."""
    if type(item) is int:
        return item in _INT64
    if isinstance(item, np.ndarray | np.generic) or is_tensor(item):
        return None if isinstance(item, str | bytes) else (item.dtype, item.shape)
    if isinstance(item, datetime):
        return (str(item.tzinfo) if is_for_arrow else item.tzinfo is None), bool(getattr(item, "nanosecond", 0))
    if isinstance(item, Decimal) and is_for_arrow:
        return item.as_tuple().exponent, len(item.as_tuple().digits)
    return None


def is_tensor(item: object) -> bool:
    """Whether it is an array of another library than NumPy, such as torch."""
    return not isinstance(item, np.ndarray) and hasattr(item, "__dlpack__") and hasattr(item, "shape")
