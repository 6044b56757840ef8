"""Turns Arrow tables into the forms that users load."""

from __future__ import annotations

import re
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from flowline.extras import require
from flowline.io.errors import DataError
from flowline.io.names import numbered
from flowline.io.numbers import FLOAT_INTEGERS
from flowline.io.table.columns import NoCommonTypeError, column_of
from flowline.io.table.kinds import holds_arrays, is_nested, is_plain
from flowline.io.table.rows import as_records, as_values, without_index
from flowline.io.table.values import values_of
from flowline.io.table.widening import in_column

# pandas warns about a frame with this many columns that are not joined in blocks.
_LOOSE_COLUMNS = 100


def expose(table: pa.Table, exposed_type: str, *, named: bool = True) -> Any:
    if exposed_type == "pandas":
        return _as_pandas(table)
    table = without_index(table)
    match exposed_type:
        case "polars":
            return require("polars", extra="data").from_arrow(table)
        case "numpy":
            return _as_numpy(table, named)
        case "records":
            return as_records(table)
        case "values":
            return as_values(table)
    return table


def expose_paths(paths: list[str], exposed_type: str) -> Any:
    return expose(pa.table({"path": column_of(list(paths)).cast(pa.string())}), exposed_type)


def expose_documents(documents: list[Any], exposed_type: str) -> Any:
    """Return documents as a table. A DataFrame keeps nested and mixed values as the objects that they are."""
    records = [document if isinstance(document, dict) else {"value": document} for document in documents]
    columns, objects = {}, {}
    for name in dict.fromkeys(chain.from_iterable(records)):
        values = [record.get(name) for record in records]
        with in_column(name):
            try:
                if exposed_type == "pandas" and not {dict, list}.isdisjoint(map(type, values)):
                    raise NoCommonTypeError
                columns[name] = column_of(values)
            except NoCommonTypeError as error:
                if exposed_type != "pandas":
                    raise DataError(f'The column {name!r} {error}. Load it as "records" or "pandas".') from error
                columns[name], objects[name] = pa.nulls(len(values)), values
    data = expose(pa.table(columns), exposed_type)
    for name, values in objects.items():
        data[name] = _objects(values)
    return data


def _objects(values: list[Any]) -> Any:
    return np.fromiter(values, object, len(values))


def _as_pandas(table: pa.Table) -> Any:
    pandas = require("pandas", extra="data")
    saved = table.schema.pandas_metadata or {}
    saved_types = {column["field_name"]: column["numpy_type"] for column in saved.get("columns", [])}
    indexes = saved.get("index_columns", [])
    # Arrow's own conversion makes floats of integers beside missing ones, in lists and structs too.
    replacements, originals, names = {}, table.columns, table.schema.names
    columns, position = list(originals), -1
    placeholder = pa.array(np.zeros(len(table), bool))
    for index, (name, column) in enumerate(zip(names, originals, strict=True)):
        position += name not in indexes
        kind, saved_type = column.type, saved_types.get(name)
        if is_plain(kind) and not column.null_count:
            continue
        if name in indexes or re.search(r"^U?Int|^boolean|\[pyarrow]$", saved_type or ""):
            continue
        if is_nested(kind) or isinstance(kind, pa.JsonType | pa.UuidType):
            replacement = _objects(values_of(column, name))
        elif column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            nullable = "boolean" if pa.types.is_boolean(kind) else str(kind).replace("u", "U").replace("i", "I")
            replacement = pandas.api.types.pandas_dtype(nullable).__from_arrow__(column)
        elif pa.types.is_date(kind) and saved_type is None:
            replacement = pandas.arrays.ArrowExtensionArray(column)
        else:
            continue
        replacements[position], columns[index] = replacement, placeholder
    if replacements:
        table = pa.table(columns, names, metadata=table.schema.metadata)
    # Columns of several chunks are copied anyway. Others would be read-only views unless joined in blocks.
    copied = len(names) < _LOOSE_COLUMNS and all(sum(len(chunk) > 0 for chunk in c.chunks) > 1 for c in originals)
    frame = table.to_pandas(split_blocks=copied)
    if not replacements:
        return frame
    # Built anew, since setting columns one by one takes time in proportion to all the others.
    series = {index: column for index, (_, column) in enumerate(frame.items())}
    series |= {index: pandas.Series(new, frame.index, new.dtype, copy=False) for index, new in replacements.items()}
    whole = pandas.DataFrame(series, frame.index, copy=len(series) >= _LOOSE_COLUMNS)
    whole.columns, whole.attrs = frame.columns, frame.attrs
    return whole


def _as_numpy(table: pa.Table, named: bool) -> Any:
    """One column gives its own array, and several a matrix, of objects unless one type keeps every value."""
    columns = list(map(_numpy_column, table.columns, table.schema.names))
    if len(columns) == 1 and not (named and table.schema.names == numbered(1)):
        return columns[0]
    if not columns:
        return np.empty((0, 0))
    kinds = {column.dtype.kind for column in columns}
    alike = len(kinds) == 1 or (kinds <= set("iuf") and all(map(_float_keeps, columns)))
    if not alike or any(column.ndim > 1 for column in columns):
        columns = list(map(_objects, map(values_of, table.columns, table.schema.names)))
    return np.stack(columns, axis=1)


def _numpy_column(column: pa.ChunkedArray, name: str) -> Any:
    kind = column.type
    if holds_arrays(kind) and len(column) and not column.null_count:
        arrays = values_of(column)
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else _objects(arrays)
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    naive_time = pa.types.is_date(kind) or pa.types.is_duration(kind) or (pa.types.is_timestamp(kind) and not kind.tz)
    if pa.types.is_floating(kind) or naive_time or (exact and not column.null_count):
        return np.array(column.to_numpy())
    return _objects(values_of(column, name))


def _float_keeps(column: Any) -> bool:
    return bool(column.dtype.kind == "f" or ((column >= -FLOAT_INTEGERS) & (column <= FLOAT_INTEGERS)).all())
