"""Python values into Ray Data's blocks and out of them, unchanged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import chain, islice
from typing import Any

import numpy as np

from flowline.engine.runtime.weight import weigh
from flowline.extras import require

pa = require("pyarrow", extra="ray")

#: A task hands its rows on once they weigh this much.
_CHUNK_BYTES = 64 << 20
_STRIDE_BYTES = 1 << 20
_LARGE_BYTES = 32 << 10
_SLICE_ROWS = 4096
_DEEPEST = 16
_PLAIN = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    timedelta: pa.duration("us"),
}


def _extensions() -> Any:
    return require("ray.data.extensions", extra="ray")


def column_names(block: Any) -> list[str]:
    return list(block.column_names if isinstance(block, pa.Table) else block.columns)


def as_table(block: Any, found: Sequence[str], names: Sequence[str]) -> dict[str, Any] | None:
    """The columns `found` under their `names`, unless one has a type of Ray's own, which only rows can give."""
    columns = {name: block[own] for name, own in zip(names, found, strict=True)}
    kinds = (column.type if isinstance(block, pa.Table) else column.dtype for column in columns.values())
    return None if any(map(_is_of_ray, kinds)) else columns


def _is_of_ray(kind: Any) -> bool:
    return type(kind).__module__.startswith("ray.")


def rows_of(block: Any, names: Sequence[str]) -> Iterator[Any]:
    """Bare values for one name, and tuples for several. The block is an Arrow table or a pandas frame."""
    columns = [values_in(block[name]) for name in names]
    return columns[0] if len(columns) == 1 else zip(*columns, strict=True)


def values_in(column: Any) -> Iterator[Any]:
    if not isinstance(column, pa.ChunkedArray):
        is_tensor = isinstance(column.dtype, _extensions().TensorDtype)
        return map(_own, column.array.to_numpy()) if is_tensor else iter(column.tolist())
    slices = (chunk.slice(at, _SLICE_ROWS) for chunk in column.chunks for at in range(0, len(chunk), _SLICE_ROWS))
    return chain.from_iterable(map(_values_of, slices))


def _values_of(array: Any) -> Iterable[Any]:
    from flowline.io.table.values import values_of

    if _is_of_ray(array.type):
        return map(_own, (scalar.as_py() for scalar in array))
    return values_of(array)


def _own(value: Any) -> Any:
    """Arrays in the object store are read-only, and a step may change its arguments."""
    return value.copy() if type(value) is np.ndarray else value


def tables_of(rows: Iterable[Any], names: Sequence[str], earlier: dict[str, Any]) -> Iterator[Any]:
    """Tables of bounded weight, from bare values for one name and tuples for several.

    `earlier` keeps the types of a task's tables: Ray joins them, and would make floats of integers to do so.
    """
    rows, stride = iter(rows), 1
    while True:
        columns, weight = [_Column() for _ in names], 0
        while weight < _CHUNK_BYTES and (taken := list(islice(rows, stride))):
            each = 32 + weigh(taken[-1])  # Light rows are weighed by a sample.
            weight += each * len(taken)
            stride = min(2 * stride, 512, max(_STRIDE_BYTES // each, 1))
            for column, values in zip(columns, [taken] if len(names) == 1 else zip(*taken, strict=True), strict=False):
                column.extend(values, each)
            del taken, values
        if not weight:
            return
        yield pa.table({name: column.finish(name, earlier) for name, column in zip(names, columns, strict=True)})


class _Column:
    """Large arrays of one shape are stacked as they come, so that the step that makes them can reuse its memory."""

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._stack: Any = None

    def extend(self, values: Sequence[Any], row_bytes: int) -> None:
        first = values[0]
        if not self._values and _is_tensor(first) and first.nbytes >= _LARGE_BYTES:
            count = (_CHUNK_BYTES + _STRIDE_BYTES) // max(row_bytes, first.nbytes) + 2
            # Arrow's allocator keeps what is freed, and fresh pages would cost more than the copy.
            self._stack = np.ndarray((count, *first.shape), first.dtype, pa.allocate_buffer(count * first.nbytes))
        for value in values if self._stack is not None else ():
            slots = self._stack[len(self._values) :]
            if not (len(slots) and _is_tensor(value) and (value.dtype, value.shape) == (slots.dtype, slots.shape[1:])):
                self._stack = None
                break
            slots[0], values = value, values[1:]
            self._values.append(slots[0])
        self._values += values

    def finish(self, name: str, earlier: dict[str, Any]) -> Any:
        if self._stack is None:
            column = column_of(self._values)
        else:
            column = _extensions().ArrowTensorArray.from_numpy(self._stack[: len(self._values)])
        if pa.types.is_null(column.type) or earlier.setdefault(name, _family(column)) == _family(column):
            return column
        return objects(self._values)


def _is_tensor(value: Any) -> bool:
    if type(value) is not np.ndarray or not value.ndim:
        return False
    return value.dtype.kind in "biuf" and value.dtype.isnative and value.dtype.char != "g"  # Arrow has no long double.


def _family(column: Any) -> Any:
    """Arrays of several shapes can share a column."""
    kind = column.type
    if isinstance(kind, _extensions().get_arrow_extension_tensor_types()):
        return kind.value_type, kind.ndim if hasattr(kind, "ndim") else len(kind.shape)
    return kind


def column_of(values: list[Any]) -> Any:
    """In Arrow's own type where that gives the same values back, and otherwise pickled."""
    kinds = set(map(type, values))
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        if kinds - {type(None)} == {np.ndarray}:
            return _arrays(values)
        if (kind := _exact_type(values, kinds, 0)) is not None:
            return pa.array(values, kind)
    return objects(values)


def objects(values: list[Any]) -> Any:
    return _extensions().ArrowPythonObjectArray.from_objects(values)


def _exact_type(values: list[Any], kinds: set[type], depth: int) -> Any:
    if type(None) in kinds:
        values, kinds = [value for value in values if value is not None], kinds - {type(None)}
    if len(kinds) != 1 or depth > _DEEPEST:
        return None if kinds else pa.null()
    (kind,) = kinds

    def inner(items: Iterable[Any]) -> Any:
        listed = list(items)
        return _exact_type(listed, set(map(type, listed)), depth + 1)

    if kind is list:
        if (item := inner(chain.from_iterable(values))) is None:
            return None
        # Where Ray joins a plain list of nulls with another type, it makes None of each list.
        return pa.large_list(item) if pa.types.is_null(item) and not depth else pa.list_(item)
    if kind is dict:
        keys, *others = set(map(tuple, values))
        if others or set(map(type, keys)) != {str}:
            return None
        fields = {key: inner(value[key] for value in values) for key in keys}
        return None if any(field is None for field in fields.values()) else pa.struct(fields)
    if kind is datetime:
        return None if any(value.tzinfo or value.fold for value in values) else pa.timestamp("us")
    if issubclass(kind, np.generic) and np.dtype(kind).kind in "biuf":
        return pa.from_numpy_dtype(kind)
    return _PLAIN.get(kind)


def _arrays(values: list[Any]) -> Any:
    arrays = [value for value in values if value is not None]
    if len({(array.dtype, array.ndim) for array in arrays}) > 1 or not _is_tensor(arrays[0]):
        return objects(values)
    if len({array.shape for array in arrays}) == 1 and arrays[0].size:
        column = _extensions().ArrowTensorArray.from_numpy(np.stack(arrays))
    else:
        column = _extensions().ArrowVariableShapedTensorArray.from_numpy(arrays)
    if len(arrays) == len(values):
        return column
    is_none = np.array([value is None for value in values])
    return column.take(pa.array(np.cumsum(~is_none) - 1, mask=is_none))
