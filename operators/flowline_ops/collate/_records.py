"""Takes rows apart by column, key and field, down to the numbers that become one array."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

#: One step into a row: to a column or field, by its position among so many, or to a key. A named tuple has both.
Step: TypeAlias = tuple[int | None, int, Hashable | None]
Path: TypeAlias = tuple[Step, ...]
#: Makes one batch from rows of numbers, given their place in words and as a path.
Join: TypeAlias = Callable[[Sequence[Any], str, Path], Any]

# `isinstance` is several times quicker with these than with a union that is built for each call.
SEQUENCES = (list, tuple)
_PLAIN = (np.ndarray, float, int, complex)


def batch_columns(columns: Sequence[Sequence[Any]], join: Join) -> list[Any]:
    count = len(columns)
    if count == 1:
        return [_batch(columns[0], "the batch", ((0, 1, None),), join)]
    return [_batch(rows, f"the batch's column {k}", ((k, count, None),), join) for k, rows in enumerate(columns)]


def _batch(rows: Sequence[Any], where: str, path: Path, join: Join) -> Any:
    if not len(rows):
        raise ValueError(f"There are no rows in {where}.")
    first = rows[0]
    if isinstance(first, tuple) and all(isinstance(row, tuple) for row in rows):
        return _by_field(rows, where, path, join)
    if _is_numeric(first):
        return join(rows, where, path)
    if isinstance(first, Mapping):
        for index, row in enumerate(rows):
            if not isinstance(row, Mapping) or row.keys() != first.keys():
                has = f"the keys {list(row)}" if isinstance(row, Mapping) else f"a {type(row).__name__}"
                raise ValueError(f"Row {index} of {where} has {has}, but row 0 has the keys {list(first)}.")
        return {
            key: _batch([row[key] for row in rows], f"{where}, key {key!r},", (*path, (None, 0, key)), join)
            for key in first
        }
    if isinstance(first, str) and set(map(type, rows)) == {str}:
        return list(rows)
    if any(map(_is_numeric, rows)) or all(isinstance(row, list) and not row for row in rows):
        return join(rows, where, path)
    return list(rows)


def _by_field(rows: Sequence[Any], where: str, path: Path, join: Join) -> Any:
    first = rows[0]
    for index, row in enumerate(rows):
        if len(row) != len(first):
            raise ValueError(
                f"Row {index} of {where} has {len(row)} fields, but row 0 has {len(first)}. "
                "A tuple is batched field by field: give a sequence as a list or an array."
            )
    names = getattr(first, "_fields", (None,) * len(first))
    fields = [
        _batch(list(field), f"{where}, field {k},", (*path, (k, len(first), names[k])), join)
        for k, field in enumerate(zip(*rows, strict=True))
    ]
    return first._make(fields) if hasattr(first, "_make") else tuple(fields)


def _is_numeric(value: object) -> bool:
    if isinstance(value, _PLAIN):
        return True
    if isinstance(value, SEQUENCES):
        # A list is taken to hold one kind of thing. A tuple, such as a point in a list of them, may not.
        return len(value) > 0 and (_is_numeric(value[0]) if isinstance(value, list) else all(map(_is_numeric, value)))
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return is_array and not isinstance(value, str | bytes | Mapping)
