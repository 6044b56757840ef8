"""Makes the arrays that a function gets. No value, and no value's type, depends on the other rows of its block."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import groupby, pairwise
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np

from flowline.blocks.columns import Column, is_arrow, values
from flowline.errors import SchemaError
from flowline.extras import require
from flowline.model.schema import Columns
from flowline.model.step import Vectorized

_SIMPLE = frozenset([bool, int, float, str, bytes, np.float32, np.float64, np.int32, np.int64])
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
    if vectorized == "arrow":
        return as_arrow(column, name)
    if isinstance(column, np.ndarray) and column.dtype != object:
        return np.array(column, order="C")
    if is_arrow(column) and not column.null_count and (array := _arrow_as_numpy(column)) is not None:
        return array
    items = values(column, name)
    if NoneType in set(map(type, items)):
        raise SchemaError(
            f"{who} got a missing value in column {name!r}, which a NumPy array cannot hold. "
            'Pass vectorized="arrow" to get Arrow arrays, which can.'
        )
    return _list_as_numpy(items, name, who)


def _arrow_as_numpy(column: Any) -> Any:
    """Its own copy, if NumPy has the column's type."""
    pa, kind = require("pyarrow", extra="data"), column.type
    if pa.types.is_dictionary(kind):
        return _arrow_as_numpy(column.dictionary_decode())
    if isinstance(kind, pa.FixedShapeTensorType):
        return np.array(column.to_numpy_ndarray(), order="C")
    if pa.types.is_fixed_size_list(kind) and not (items := column.flatten()).null_count:
        flat = _arrow_as_numpy(items)
        return flat if flat is None else flat.reshape(len(column), kind.list_size, *flat.shape[1:])
    if pa.types.is_primitive(kind) and not (pa.types.is_time(kind) or pa.types.is_interval(kind)):
        return column.to_numpy(zero_copy_only=False, writable=True)
    return None


def _list_as_numpy(items: list[Any], name: str, who: object) -> Any:
    first = items[0]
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


def uniform_parts(columns: Sequence[Column], vectorized: Vectorized) -> list[slice]:
    """Cut rows wherever a column's Python values change their type or shape, so that none is converted to another's.

    >>> uniform_parts([[1, 2, 3.5, None], ["a", "b", "c", "d"]], "arrow")
    [slice(0, 2, None), slice(2, 4, None)]
    """
    cuts = {0, len(columns[0])}
    for items in (values(column) for column in columns if _holds_objects(column)):
        kinds = set(map(type, items))
        if kinds <= _SIMPLE and len(kinds) == 1 and (kinds != {int} or _form(min(items)) == _form(max(items))):
            continue
        forms = enumerate(map(_form, items))
        # An Arrow array of any type can hold a missing value.
        runs = groupby(((index, form) for index, form in forms if form or vectorized != "arrow"), itemgetter(1))
        cuts.update([next(run)[0] for _, run in runs][1:])
    return [slice(*bounds) for bounds in pairwise(sorted(cuts))]


def _holds_objects(column: Column) -> bool:
    """Whether the type of the array that it becomes follows from its values."""
    if not is_arrow(column):
        return type(column) is list or bool(column.dtype == object)
    from flowline.io.table.kinds import holds_arrays, is_json, is_tensor

    return is_json(column.type) or (holds_arrays(column.type) and not is_tensor(column.type))


def _form(item: Any) -> object:
    if type(item) is int:
        return int, -(1 << 63) <= item < 1 << 63
    if isinstance(item, np.ndarray | np.datetime64 | np.timedelta64):
        return item.dtype, item.shape
    if isinstance(item, datetime):
        return type(item), item.tzinfo is None
    return None if item is None else type(item)


def declared_types(columns: Columns) -> dict[str, Any]:
    """The Arrow type of each of `columns` whose declared type tells one."""
    names: dict[object, str] = {bool: "bool", int: "int64", float: "float64", str: "string", bytes: "binary"}
    declared = ((each.column, kind) for each in columns.checks.values() for kind in each.options if kind in names)
    return {name: require("pyarrow", extra="data").type_for_alias(names[kind]) for name, kind in declared}


def typed(column: Column, name: str, known_types: dict[str, Any]) -> Column:
    """A uniform column as an Arrow array, if it can be one. One that is all missing takes its last known type."""
    with suppress(ValueError):  # The step's own attempt will meet the same error, and find the row.
        column = as_arrow(column, name)
        if str(column.type) != "null":
            known_types[name] = column.type
        elif name in known_types:
            return require("pyarrow", extra="data").nulls(len(column), known_types[name])
    return column


def stackable(column: Column, name: str) -> Any:
    """A window's rows, as its own array if they are numbers, with the type that their Python values would stack to."""
    if isinstance(column, np.ndarray):
        own = np.require(column, requirements=["C", "W"])
        return own if own.dtype.kind in "biuf" else list(own)
    if type(column) is not list and not column.null_count:
        pa, kind = require("pyarrow", extra="data"), column.type
        if isinstance(kind, pa.FixedShapeTensorType) or pa.types.is_boolean(kind):
            return _arrow_as_numpy(column)
        if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and kind != pa.uint64()):
            return column.to_numpy().astype(np.float64 if pa.types.is_floating(kind) else np.int64)
    return values(column, name)
