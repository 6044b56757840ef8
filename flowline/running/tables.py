"""Reads a table by columns, for the flow of blocks."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from flowline.blocks.block import Parts, row_bytes, rows_that_fit
from flowline.blocks.columns import (
    Column,
    Selection,
    as_column,
    borrowed,
    has_numpy_numbers,
    is_arrow,
    is_series,
    objects_in,
    series_as_arrow,
    take,
)
from flowline.extras import require
from flowline.running.sources import kinds_of, require_columns, table_columns

Reader: TypeAlias = Callable[[Selection], dict[str, Column]]
_POLARS_NUMBERS = {f"{kind}{bits}" for kind in ("Int", "Float") for bits in (8, 16, 32, 64)}
#: What Python's numbers stack to. Unsigned ones may not fit.
_STACKED_TYPES = {"b": bool, "i": np.int64, "f": np.float64}


def open_table(
    rows: Any, names: tuple[str, ...], wanted: tuple[str, ...], as_rows: bool, indexes: Iterable[Any]
) -> Parts | None:
    """The `wanted` ones of the columns `names`, or None if `rows` is no table.

    `as_rows` is for a chain without vectorized steps, which must get just the values that rows would bring it.
    `indexes` gives ranges or arrays, which pick the rows. For a table without indexing, it is one ascending range.
    """
    if hasattr(rows, "__flowline_rows__"):
        tables = rows._column_batches(names, wanted or names[:1]) if hasattr(rows, "_column_batches") else None
        return tables and _from_batches(tables, wanted, *indexes)
    if "datasets.Dataset" in kinds_of(rows):
        read = _hugging_face_reader(rows, names, wanted)
        return read and _picked(read, len(rows), indexes)
    if (found := _columns(rows, names)) is None:
        return None
    readers = {name: _column_reader(found[names.index(name)], as_rows) for name in wanted}
    if not all(readers.values()):
        return None
    return _picked(lambda at: {name: read(at) for name, read in readers.items() if read}, len(found[0]), indexes)


def _columns(rows: Any, names: tuple[str, ...]) -> list[Any] | None:
    if (found := table_columns(rows, names)) is not None:
        return found
    is_array = isinstance(rows, np.ndarray) and rows.ndim and not isinstance(rows, np.matrix)
    if len(names) == 1:
        is_column = kinds_of(rows) & {"pyarrow.Array", "pyarrow.ChunkedArray", "pandas.Series", "polars.Series"}
        return [rows] if is_array or is_column else None
    return list(np.moveaxis(rows, 1, 0)) if is_array and rows.shape[1:2] == (len(names),) else None


def _column_reader(column: Any, as_rows: bool) -> Callable[[Selection], Column] | None:
    """Gives some rows of a column. None is for a kind whose rows a block would change, such as torch's tensors."""
    if is_series(column):
        return _series_reader(column, as_rows)
    is_numpy = type(column) in (np.ndarray, np.memmap) or (isinstance(column, np.ndarray) and not as_rows)
    if is_numpy or is_arrow(column) or isinstance(column, list | tuple | range):
        return partial(take, borrowed(as_column(column)))
    return None


def _series_reader(series: Any, as_rows: bool) -> Callable[[Selection], Column] | None:
    """The rows of a pandas or Polars column hold Python's numbers, whatever its type, as those of an Arrow array do."""
    is_polars_numbers = "polars.Series" in kinds_of(series) and str(series.dtype) in _POLARS_NUMBERS
    if has_numpy_numbers(series) or (as_rows and is_polars_numbers and not series.has_nulls()):
        numbers = series.to_numpy()
        if (wide := _STACKED_TYPES.get(numbers.dtype.kind)) and numbers.itemsize <= 8 and as_rows:
            return lambda at: take(numbers, at).astype(wide)
        if numbers.dtype.kind != "c" and numbers.itemsize <= 8 and not as_rows:
            pa, native = require("pyarrow", extra="data"), numbers.dtype.newbyteorder("=")
            return lambda at: pa.array(take(numbers, at).astype(native))
        return None
    if as_rows:
        return None
    if (array := series_as_arrow(series)) is not None:
        return partial(take, as_column(array))
    return lambda at: objects_in(getattr(series, "iloc", series)[at])


def _hugging_face_reader(table: Any, names: tuple[str, ...], wanted: tuple[str, ...]) -> Reader | None:
    """Reads its Arrow table, since its own indexing gathers rows one by one. None is where only that would be right."""
    # A format or a transform decides what a value is. Only `_indices` tells which rows a shuffle or a split has picked.
    if table.format["type"] is not None or not hasattr(table, "_indices"):
        return None
    require_columns(names, table.column_names)
    columns: dict[str, Column] = {name: as_column(table.data.column(name)) for name in wanted}
    if any("struct" in str(column.type) or "extension" in str(column.type) for column in columns.values()):
        return None  # Images and sounds are stored so, and only its rows decode them.
    order = None if table._indices is None else table._indices.column(0).to_numpy().astype(np.int64)
    return lambda at: {name: take(column, at if order is None else order[at]) for name, column in columns.items()}


def _picked(read: Reader, length: int, indexes: Iterable[Any]) -> Parts:
    size = 16  # Gathering copies the rows, which may be whole images.
    for at in indexes:
        at = range(at.start, min(at.stop, length), at.step) if type(at) is range else at
        while count := len(part := at[:size]):
            columns = read(slice(part.start, part.stop, part.step) if type(part) is range else part)
            yield columns, count
            at, size = at[size:], rows_that_fit(row_bytes(columns.values()))


def _from_batches(tables: Generator[Any, None, None], wanted: tuple[str, ...], picked: range) -> Parts:
    before = 0
    with closing(tables):
        for table in tables:
            at = range(picked.start - before, min(picked.stop - before, len(table)), picked.step)
            picked, before = picked[len(at) :], before + len(table)
            if at:
                columns = (take(as_column(column), slice(at.start, at.stop, at.step)) for column in table.columns)
                yield dict(zip(wanted, columns, strict=False)), len(at)
