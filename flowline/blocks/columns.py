"""A block's column is a NumPy array, an Arrow array or a list. These functions work on all three.

>>> import numpy as np
>>> column = joined([as_column(np.arange(3)), as_column(np.arange(10, 13))])
>>> values(take(column, np.array([5, 0])))
[12, 0]
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from flowline.extras import require
from flowline.io.records import is_a, objects_of

Column: TypeAlias = Any
#: Which rows to take: a slice, or an array of indexes.
Selection: TypeAlias = Any
_CHEAP_TO_JOIN = 4 << 20
#: Python's own numbers and times stand for values of these types exactly, and become the same types again.
_PYTHON_TYPES = frozenset(map(np.dtype, ("?", "i8", "f8", "c16", "M8[D]", "M8[us]", "m8[us]")))


def borrowed(column: Column) -> Column:
    """A column of the user's, marked so that it is copied before anyone can write into it."""
    if isinstance(column, np.ndarray):
        column = column.view()
        column.flags.writeable = False
    return column


def owned(column: Column) -> Column:
    """The column, or a copy of it if it is borrowed."""
    return column.copy() if isinstance(column, np.ndarray) and not column.flags.writeable else column


def is_arrow(column: object) -> bool:
    return is_a(column, "pyarrow", "Array", "ChunkedArray")


def is_numeric(column: Column) -> bool:
    """Whether it holds numbers, booleans or times, as opposed to text or objects."""
    if is_arrow(column):
        return bool(require("pyarrow", extra="data").types.is_primitive(column.type))
    return isinstance(column, np.ndarray) and column.dtype.kind in "biufcmM"


def is_nested(column: Column) -> bool:
    """Whether it is an array whose values are made anew as lists, dicts or arrays, which a function could change."""
    if isinstance(column, np.ndarray):
        return column.ndim > 1 or bool(column.dtype.names)
    return is_arrow(column) and bool(column.type.num_fields or hasattr(column.type, "storage_type"))


def as_column(values: Any) -> Column | None:
    """`values` in one of the three forms, copied only if need be, or None if they are no sequence of rows.

    An Arrow array may still be in chunks, which `take` joins.
    """
    if type(values) is np.ndarray:
        return values if values.ndim else None
    if isinstance(values, list | tuple | range):
        return values if type(values) is list else list(values)
    if is_a(values, "pandas", "Index") or is_a(values, "pandas.api.extensions", "ExtensionArray"):
        values = require("pandas", extra="data").Series(values, copy=False)
    if is_series(values):
        if has_numpy_numbers(values):
            return values.to_numpy()
        return objects_in(values) if (array := series_as_arrow(values)) is None else as_column(array)
    if is_arrow(values):
        pa, kind = require("pyarrow", extra="data"), values.type
        if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:  # So that chunks can share a dictionary.
            return values.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
        # Arrow has no `take` for views.
        stored = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind)
        return values.cast(stored) if stored else values
    if isinstance(values, np.ma.MaskedArray) and values.ndim:
        return require("pyarrow", extra="data").array(values) if values.ndim == 1 else list(values)
    if hasattr(values, "__array__") and not hasattr(values, "columns"):
        return as_column(np.asarray(values))
    return None


def is_series(values: object) -> bool:
    return is_a(values, "pandas", "Series") or is_a(values, "polars", "Series")


def has_numpy_numbers(series: Any) -> bool:
    """Whether NaN is a number in it. In pandas' other types it marks a missing value."""
    return isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc"


def series_as_arrow(series: Any) -> Column | None:
    """A pandas or Polars column as an Arrow array, or None if Arrow has no type for its values, as for periods."""
    if str(series.dtype).lower() == "object":
        return None
    pa = require("pyarrow", extra="data")
    try:
        array = series.to_arrow() if is_a(series, "polars", "Series") else pa.array(series)
    except (pa.ArrowException, TypeError):
        return None
    return None if "extension<pandas" in str(array.type) else array


def objects_in(series: Any) -> list[Any]:
    return series.to_list() if is_a(series, "polars", "Series") else objects_of(series)


def decoded(column: Column) -> Column:
    """A column of categories as one of their values. Which categories it knows depends on its other rows."""
    return column.dictionary_decode() if hasattr(column, "dictionary_decode") else column


def copied(column: Column) -> Column:
    """A copy that holds only its own rows, where a slice holds the memory of all."""
    return joined([column]) if is_arrow(column) else column.copy()


def take(column: Column, rows: Selection) -> Column:
    if isinstance(column, np.ndarray):
        if type(rows) is slice or not column.flags.c_contiguous:  # `take` would first copy all of such a column.
            return column[rows]
        return column.take(rows, axis=0)
    if type(column) is list:
        return column[rows] if type(rows) is slice else [*map(column.__getitem__, rows.tolist())]
    if type(rows) is slice and rows.step not in (None, 1):
        rows = np.arange(*rows.indices(len(column)))
    if type(rows) is slice:
        return in_one_piece(column[rows])
    # Arrow's own `take` joins all the chunks at each call, which pays only if they are small.
    is_large = getattr(column, "num_chunks", 1) > 1 and column.get_total_buffer_size() > _CHEAP_TO_JOIN
    return _take_from_chunks(column, rows) if is_large else in_one_piece(column.take(rows))


def in_one_piece(column: Column) -> Column:
    if not hasattr(column, "num_chunks"):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _take_from_chunks(column: Any, rows: Any) -> Any:
    pa, chunks = require("pyarrow", extra="data"), column.chunks
    starts, order = np.cumsum([0, *map(len, chunks)]), np.argsort(rows)
    ascending = rows[order]
    bounds = np.searchsorted(ascending, starts)
    parts = [
        chunks[number].take(ascending[bounds[number] : bounds[number + 1]] - starts[number])
        for number in np.flatnonzero(np.diff(bounds)).tolist()
    ]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return pa.chunked_array(parts, column.type).combine_chunks().take(places)


def form_of(column: Column) -> object:
    """Columns of one form can be joined without changing a value or its type."""
    if isinstance(column, np.ndarray):
        return column.dtype, column.shape[1:]
    return list if type(column) is list else (column.type,)


def joined(parts: Sequence[Column]) -> Column:
    """The rows of `parts`, which have one form."""
    if type(parts[0]) is list:
        return [*chain.from_iterable(parts)]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return require("pyarrow", extra="data").concat_arrays(parts)


def values(column: Column, name: str = "") -> list[Any]:
    """Each row's value. Other NumPy types than Python has, such as float32, stay NumPy's. `name` is for errors."""
    if type(column) is list:
        return column
    if not isinstance(column, np.ndarray):
        from flowline.io.table.values import values_of

        return values_of(column, name)
    column = owned(column) if is_nested(column) else column  # Its rows are views of it.
    if column.ndim > 1 or not (column.dtype in _PYTHON_TYPES or column.dtype.kind in "OUST"):
        return list(column)
    items: list[Any] = column.tolist()
    if column.dtype.kind in "mM" and int in map(type, items):  # NumPy's answer to a year that Python does not have.
        return [own if type(item) is int else item for item, own in zip(items, column, strict=True)]
    return items


def first_value(column: Column) -> Any:
    """For a report on that row, which must not fail in its turn."""
    try:
        return values(column[:1])[0]
    except ValueError:  # Python cannot hold it.
        return column[0]
