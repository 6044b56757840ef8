"""Makes the arrays that a function gets. No value, and no value's type, depends on the other rows of its block."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from flowline.blocks.columns import Column, decoded, is_arrow, owned, values
from flowline.blocks.uniform import is_tensor, vector_length
from flowline.errors import SchemaError
from flowline.extras import require
from flowline.io.records import marks_missing
from flowline.model.schema import Columns
from flowline.model.step import Vectorized

_TEXT = np.dtypes.StringDType()
_DTYPES: dict[type, Any] = {
    bool: bool,
    int: np.int64,
    float: np.float64,
    complex: np.complex128,
    str: _TEXT,
    date: "M8[D]",
    datetime: "M8[us]",
    timedelta: "m8[us]",
}


def argument(column: Column, name: str, vectorized: Vectorized, who: object) -> Any:
    """The array for a function to keep, or to write into. A list must be one of `uniform_parts`."""
    column = decoded(column)
    if vectorized == "arrow":
        return as_arrow(column, name)
    if isinstance(column, np.ndarray) and column.dtype != object:
        return np.array(column, _TEXT if column.dtype.kind == "U" else None, order="C")
    is_missing = is_arrow(column) and _has_missing(column)
    if is_arrow(column) and not is_missing and (array := _arrow_as_numpy(column)) is not None:
        return array
    items = values(column, name)
    if is_missing or any(map(marks_missing, set(map(type, items)))):
        raise SchemaError(
            f"{who} got a missing value in column {name!r}, which a NumPy array cannot hold. "
            'Pass vectorized="arrow" to get Arrow arrays, which can.'
        )
    return _list_as_numpy(items, name, who)


def _has_missing(column: Any) -> bool:
    """Whether one of the cells is missing, that the column would have as a NumPy array."""
    pa, cells = require("pyarrow", extra="data"), getattr(column, "storage", column)
    return bool(cells.null_count or (pa.types.is_fixed_size_list(cells.type) and _has_missing(cells.flatten())))


def _arrow_as_numpy(column: Any) -> Any:
    """Its own copy, if NumPy has the column's type."""
    pa, kind = require("pyarrow", extra="data"), column.type
    if isinstance(kind, pa.FixedShapeTensorType):
        return np.array(column.to_numpy_ndarray(), order="C")
    if length := kind.list_size if pa.types.is_fixed_size_list(kind) else vector_length(column):
        flat = _arrow_as_numpy(column.flatten())
        return flat if flat is None else flat.reshape(len(column), length, *flat.shape[1:])
    if pa.types.is_primitive(kind) and not (pa.types.is_time(kind) or pa.types.is_interval(kind)):
        return column.to_numpy(zero_copy_only=False, writable=True)
    return None


def _list_as_numpy(items: list[Any], name: str, who: object) -> Any:
    first = items[0]
    if is_tensor(first):
        return np.array([*map(np.asarray, items)])
    if isinstance(first, np.ndarray | np.generic) and not isinstance(first, str | bytes):
        return np.array(items)
    if isinstance(first, datetime) and (first.tzinfo or type(first) is not datetime):
        return _arrow_as_numpy(as_arrow(items, name))  # In UTC, and with pandas' nanoseconds.
    dtype = _TEXT if isinstance(first, str) else _DTYPES.get(type(first))
    if dtype is None:
        return np.fromiter(items, object, len(items))
    try:
        return np.array(items, dtype)
    except OverflowError:
        raise SchemaError(f"{who} got an integer in column {name!r} that does not fit NumPy's int64.") from None


def as_arrow(column: Column, name: str) -> Any:
    pa = require("pyarrow", extra="data")
    from flowline.io.table.columns import array_column
    from flowline.io.table.widening import in_column

    if isinstance(column, pa.Array):
        return column
    with in_column(name):
        return array_column(column)


def declared_types(columns: Columns) -> dict[str, Any]:
    """The Arrow type of each of `columns` whose declared type tells one."""
    names: dict[object, str] = {bool: "bool", int: "int64", float: "float64", str: "string", bytes: "binary"}
    declared = ((each.column, kind) for each in columns.checks.values() for kind in each.options if kind in names)
    return {name: require("pyarrow", extra="data").type_for_alias(names[kind]) for name, kind in declared}


def typed(column: Column, name: str, known_types: dict[str, Any]) -> Column:
    """A uniform column as an Arrow array, if it can be one. Where no value tells a type, the last one stands."""
    pa = require("pyarrow", extra="data")
    # The step's own attempt will meet the same error, and find the row.
    with suppress(ValueError, pa.ArrowException):
        column = as_arrow(column, name)
        if "null" in str(column.type) and name in known_types:
            both = pa.unify_schemas([pa.schema({name: kind}) for kind in (column.type, known_types[name])]).types[0]
            if _field_count(column.type) in (0, _field_count(both)):  # A dict must not gain keys.
                column = column.cast(both)
        if column.type != pa.null():
            known_types[name] = column.type
    return column


def _field_count(kind: Any) -> int:
    return sum(1 + _field_count(kind.field(at).type) for at in range(kind.num_fields))


def stackable(column: Column, name: str) -> Any:
    """A window's rows, as an array if they are numbers, with the type that their Python values would stack to."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biuf":
            return column.astype(column.dtype.newbyteorder("="), copy=False)
        return list(owned(column))
    if type(column) is not list and not column.null_count:
        pa, kind = require("pyarrow", extra="data"), column.type
        if isinstance(kind, pa.FixedShapeTensorType) or pa.types.is_boolean(kind):
            return _arrow_as_numpy(column)
        if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and kind != pa.uint64()):
            return column.to_numpy().astype(np.float64 if pa.types.is_floating(kind) else np.int64, copy=False)
    return values(column, name)
