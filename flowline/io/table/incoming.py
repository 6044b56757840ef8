"""Turns whatever a user saves into Arrow batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from flowline.io import records
from flowline.io.base import IO
from flowline.io.errors import DataError, brief
from flowline.io.names import check_names, numbered
from flowline.io.records import as_record, is_a, is_frame, is_output, items_of
from flowline.io.table.columns import array_column, column_of, json_column, text_column
from flowline.io.table.converting import convert
from flowline.io.table.declared import declared_types
from flowline.io.table.kinds import is_nested, is_plain
from flowline.io.table.rows import tables_of, without_index
from flowline.io.table.spool import Spool, for_width
from flowline.io.table.values import values_of
from flowline.io.table.widening import concatenate, in_column

_BATCH_ROWS = 8192
_BATCH_BYTES = 4 << 20
_VALUE = "value"


class Incoming:
    """Data on its way to a table.

    With `flat`, nested values become JSON. With `bare`, a list is a value rather than a row.
    """

    def __init__(self, data: Any, *, types: Any = None, flat: bool = False, bare: bool = False) -> None:
        self._data, self._types, self._flat, self._bare = data, types, flat, bare
        self._in_memory = self._unnamed = self._sparse = False

    def fill(self, spool: Spool) -> None:
        for batch in self._untyped(self._data):
            check_names(batch.schema.names)
            spool.add(self._typed(batch), in_memory=self._in_memory)
        spool.unnamed, spool.sparse = self._unnamed, spool.sparse or self._sparse

    def table(self) -> pa.Table:
        """All of it, in memory."""
        return concatenate(list(self._untyped(self._data)))

    def _typed(self, batch: pa.Table) -> pa.Table:
        if not self._types and (not self._flat or all(map(is_plain, batch.schema.types))):
            return batch
        declared = declared_types(self._types, batch.schema.names, partial=True)
        columns = batch.columns
        for index, name in enumerate(batch.schema.names):
            with in_column(name):
                if self._flat and pa.types.is_dictionary(columns[index].type):
                    columns[index] = columns[index].cast(columns[index].type.value_type)
                if declared.get(name) == "json" or (self._flat and is_nested(columns[index].type)):
                    columns[index] = _as_json(columns[index], name)
                if name in declared:
                    columns[index] = convert(columns[index], declared[name], name)
        return pa.table(columns, batch.schema.names, metadata=None if declared else batch.schema.metadata)

    def _untyped(self, data: Any) -> Iterator[pa.Table]:
        if is_a(data, "polars", "Series") or is_a(data, "pandas", "Series"):
            self._unnamed = data.name in (None, "")
            data = data.to_frame(_VALUE if self._unnamed else data.name)
        if is_output(data) and (blocks := data._blocks()) is not None:
            yield self._from_columns(next(blocks, {name: [] for name in data.columns}))
            yield from map(self._from_columns, blocks)
        elif is_output(data):
            yield from self._from_rows(iter(data), list(data.columns))
        elif isinstance(data, IO) and hasattr(data, "_batches"):  # A table data source.
            with closing(data._batches()) as batches:
                yield from map(without_index, batches)
        elif isinstance(data, IO):
            with closing(data._rows()) as rows:
                yield from self._from_rows(rows)
        elif is_frame(data) and not is_a(data, "pandas", "DataFrame"):
            self._in_memory = not isinstance(data, pa.RecordBatchReader)
            yield from tables_of(data)
        elif (table := self._whole(data)) is not None:
            self._in_memory = True
            yield table
        else:
            yield from self._from_rows(items_of(records.one_or_many(data)))

    def _whole(self, data: Any) -> pa.Table | None:
        """Return data that is in columns already as one table."""
        if is_a(data, "pandas", "DataFrame"):
            return self._from_pandas(data)
        data = np.asarray(data) if isinstance(data, np.matrix) else data
        if isinstance(data, np.ndarray) and data.dtype.names:
            return self._from_columns({name: data[name] for name in data.dtype.names})
        if isinstance(data, pa.Array | pa.ChunkedArray) or (isinstance(data, np.ndarray) and data.ndim):
            self._unnamed = True
            if isinstance(data, np.ndarray) and data.ndim == 2 and not self._bare:
                return self._from_columns(dict(zip(numbered(data.shape[1]), data.T, strict=True)))
            return self._from_columns({_VALUE: data})
        if isinstance(data, Mapping) and data and all(map(_is_column, data.values())):
            if len(set(map(len, data.values()))) > 1:
                raise DataError("The columns of this dict differ in length. To save it as one row, put it in a list.")
            return self._from_columns(data)
        return None

    def _from_columns(self, columns: Mapping[str, Any]) -> pa.Table:
        check_names(list(columns))
        declared = declared_types(self._types, list(columns), partial=True)
        return pa.table({name: self._column(name, values, declared.get(name)) for name, values in columns.items()})

    def _column(self, name: str, values: Any, declared: str | None) -> Any:
        if type(values) is not list:
            if isinstance(values, pa.Array | pa.ChunkedArray):
                return values
            is_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
            if is_numbers and (values.ndim == 1 or not (self._flat or declared or np.ma.is_masked(values))):
                return array_column(values)
            if is_a(values, "pandas", "Series"):
                return self._from_pandas(values.reset_index(drop=True).to_frame(name))[name]
            if type(values) is np.ndarray and values.ndim == 1 and not (self._flat or declared):
                with in_column(name):
                    return array_column(values)
            values = list(values)
        with in_column(name):
            if declared in ("str", "json"):
                return (text_column if declared == "str" else json_column)(values)
            return column_of(values, flat=self._flat)

    def _from_pandas(self, frame: Any) -> pa.Table:
        if frame.columns.nlevels > 1:
            raise DataError("The DataFrame has several levels of column names. Join them into one first.")
        self._unnamed |= len(frame.columns) > 0 and list(frame.columns) == list(range(len(frame.columns)))
        frame = (records.with_labels_as_columns(frame) if self._flat else frame).copy(deep=False)
        check_names(names := list(map(str, frame.columns)))
        declared = declared_types(self._types, names, partial=True)
        try:
            if not (self._flat and names):
                return self._with_notes(frame, names, declared)
            named = zip(names, frame.items(), strict=True)
            return pa.table({name: self._from_series(name, series, declared.get(name)) for name, (_, series) in named})
        except (pa.ArrowException, TypeError) as error:
            raise DataError(f"The DataFrame has a column that a table cannot hold: {error}") from error

    def _from_series(self, name: str, series: Any, declared: str | None) -> Any:
        dtype = series.dtype
        if _holds_objects(dtype, declared):
            return self._column(name, records.objects_of(series), declared)
        # Arrow takes what is inside a Series several times as fast as the Series.
        if isinstance(dtype, np.dtype):
            return pa.array(series.to_numpy(), from_pandas=True)
        return pa.array(series.array if hasattr(series.array, "__arrow_array__") else series)

    def _with_notes(self, frame: Any, names: list[str], declared: dict[str, str]) -> pa.Table:
        """Convert a frame along with the notes from which pandas restores its index and dtypes."""
        # Objects go through the stricter conversion, and None holds their places meanwhile.
        objects = {}
        for index, (name, dtype) in enumerate(zip(names, frame.dtypes.tolist(), strict=True)):
            if _holds_objects(dtype, declared.get(name)):
                objects[index] = self._from_series(name, frame.iloc[:, index], declared.get(name))
                frame.isetitem(index, np.full(len(frame), None))
        if not all(isinstance(name, str) for name in frame.columns) and frame.columns.dtype == object:
            frame.columns = names
        # A named range would otherwise live only in the metadata, out of sight of a pipeline.
        keeps_index = False if self._flat else None if records.is_numbered(frame) else True
        table = pa.Table.from_pandas(frame, preserve_index=keeps_index)
        columns = [objects.get(index, column) for index, column in enumerate(table.columns)]
        return pa.table(columns, table.schema.names, metadata=table.schema.metadata) if objects else table

    def _from_frames(self, frames: Iterator[Any]) -> Iterator[pa.Table]:
        for frame in frames:
            if not is_frame(frame):
                raise DataError(f"The rows are not alike: the first is a whole table, but one is {brief(frame)}.")
            if is_a(frame, "pandas", "DataFrame"):
                frame = self._from_pandas(records.with_labels_as_columns(frame).reset_index(drop=True))
            # What pandas noted of one frame's index and types does not hold for all.
            yield from (without_index(table).replace_schema_metadata(None) for table in tables_of(frame))

    def _from_rows(self, rows: Iterator[Any], names: list[str] | None = None) -> Iterator[pa.Table]:
        """`names` are those of a pipeline's output, whose rows are tuples, or bare values if it has one column."""
        if names == []:
            raise DataError("The pipeline has no output columns to save.")
        if not (first := list(islice(rows, 1))):
            yield from [pa.table(dict.fromkeys(names, pa.nulls(0)))] if names else []
            return
        shape, size, rows = "table" if is_frame(first[0]) else self._shape(first[0]), 1, chain(iter(first), rows)
        del first
        if shape == "table":
            yield from self._from_frames(rows)
            return
        while columns := _take_tuples(rows, size, names) if names else self._take(rows, size, shape):
            batch = self._from_columns(columns)
            del columns
            yield batch
            size = next_size(size, batch)

    def _take(self, rows: Iterator[Any], size: int, shape: str) -> dict[str, Any]:
        """Return the columns of the next rows, or none at the end."""
        if not (chunk := list(islice(rows, size))):
            return {}
        if shape != "record" or set(map(type, chunk)) != {dict}:
            if odd := [row for row in chunk if self._shape(row) != shape]:
                raise DataError(f"The rows are not alike: the first is a {shape}, but one is {brief(odd[0])}.")
            chunk = list(map(as_record, chunk)) if shape == "record" else chunk
        self._unnamed = shape != "record"
        if shape == "value":
            return {_VALUE: chunk}
        if self._unnamed:
            return dict(zip(numbered(len(chunk[0])), zip(*chunk, strict=True), strict=True))
        if not all(chunk):
            raise DataError("A row is an empty dict. Give it a column, with None as the value.")
        names = dict.fromkeys(chain.from_iterable(chunk))
        self._sparse |= min(map(len, chunk)) < len(names)
        return {name: [row.get(name) for row in chunk] for name in names}

    def _shape(self, row: Any) -> str:
        if as_record(row) is not None:
            return "record"
        return f"sequence of {len(row)}" if isinstance(row, list | tuple) and row and not self._bare else "value"


def next_size(size: int, batch: pa.Table) -> int:
    """How many rows to take next: few at first, and never many large ones."""
    affordable = for_width(_BATCH_BYTES, batch.num_columns) * len(batch) // (batch.get_total_buffer_size() + 1)
    return int(max(min(size * 16, _BATCH_ROWS, affordable), 1))


def _take_tuples(rows: Iterator[Any], size: int, names: list[str]) -> dict[str, Any]:
    # One flat list lets each row's tuple be freed at once, which spares the garbage collector.
    cells = list(islice(rows, size) if len(names) == 1 else chain.from_iterable(islice(rows, size)))
    return {name: cells[index :: len(names)] for index, name in enumerate(names) if cells}


def _holds_objects(dtype: Any, declared: str | None) -> bool:
    binned = getattr(getattr(dtype, "categories", None), "inferred_type", "") == "interval"
    return declared == "str" or binned or (isinstance(dtype, np.dtype) and dtype.kind == "O")


def _as_json(column: Any, name: str) -> Any:
    return column if isinstance(column.type, pa.JsonType) else json_column(values_of(column, name))


def _is_column(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.ndim > 0
    series = is_a(values, "pandas", "Series") or is_a(values, "polars", "Series")
    return series or isinstance(values, list | tuple | range | pa.Array | pa.ChunkedArray)
