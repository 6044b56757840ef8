"""Reads a table by columns, for the flow of blocks."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np

from flowline.blocks.block import Parts, row_bytes, rows_that_fit
from flowline.blocks.columns import Column, Selection, as_column, borrowed, take
from flowline.running.sources import kinds_of, require_columns, table_columns

Reader: TypeAlias = Callable[[Selection], dict[str, Column]]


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
    columns = {name: borrowed(_converted(found[names.index(name)], as_rows)) for name in wanted}
    if any(column is None for column in columns.values()):
        return None
    return _picked(lambda at: {name: take(column, at) for name, column in columns.items()}, len(found[0]), indexes)


def _columns(rows: Any, names: tuple[str, ...]) -> list[Any] | None:
    if (found := table_columns(rows, names)) is not None:
        return found
    is_array = isinstance(rows, np.ndarray) and rows.ndim and not isinstance(rows, np.matrix)
    if len(names) == 1:
        is_column = kinds_of(rows) & {"pyarrow.Array", "pyarrow.ChunkedArray", "pandas.Series", "polars.Series"}
        return [rows] if is_array or is_column else None
    return list(np.moveaxis(rows, 1, 0)) if is_array and rows.shape[1:2] == (len(names),) else None


def _converted(column: Any, as_rows: bool) -> Column | None:
    kinds = kinds_of(column)
    if not as_rows or type(column) in (list, np.ndarray, np.memmap) or "pyarrow._PandasConvertible" in kinds:
        return as_column(column)
    if "polars.Series" in kinds and (column.dtype.is_integer() or column.dtype.is_float()) and not column.has_nulls():
        column = column.to_numpy()
    elif not ("pandas.Series" in kinds and isinstance(column.dtype, np.dtype)):
        return None
    # Their rows are Python's numbers, which stack to 64 bits.
    wide = {"b": bool, "i": np.int64, "f": np.float64}.get(column.dtype.kind)
    return wide and np.asarray(column, wide)


def _hugging_face_reader(table: Any, names: tuple[str, ...], wanted: tuple[str, ...]) -> Reader | None:
    if table.format["type"] is not None:  # Its format or transform decides what a value is.
        return None
    require_columns(names, table.column_names)
    table = table.select_columns(list(wanted or names[:1])).with_format("arrow")
    if any("struct" in str(kind) or "extension" in str(kind) for kind in table.data.schema.types):
        return None  # Images and sounds are stored so, and only its rows decode them.

    def read(at: Any) -> dict[str, Column]:
        part = table[at]
        return {name: take(as_column(part[name]), slice(None)) for name in wanted}

    return read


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
