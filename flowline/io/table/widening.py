"""Finds the schema that holds batches of differing schemas, and fits each batch to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from flowline.io.errors import DataError
from flowline.io.table.columns import NoCommonTypeError, check_field_count, json_column, text_column, untensored
from flowline.io.table.kinds import array_type, holds_arrays, is_json, is_list, is_tensor, is_text
from flowline.io.table.values import values_of

_EMPTY_DICTS = (pa.struct([]), pa.map_(pa.string(), pa.null()))
_KINDS = (pa.types.is_timestamp, pa.types.is_duration, pa.types.is_time, pa.types.is_date, pa.types.is_decimal)


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """Say which column an error is about."""
    try:
        yield
    except NoCommonTypeError as error:
        raise DataError(
            f"The column {name!r} {error}. Convert the values, "
            f'or pass types={{{name!r}: str}} to keep them as text or types={{{name!r}: "json"}} as JSON.'
        ) from error
    except RecursionError:
        raise DataError(f"The column {name!r} holds a value that is nested too deeply, or holds itself.") from None


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Return the type that holds the values of both."""
    if one == other:
        return one
    if pa.types.is_null(one) or pa.types.is_null(other):
        return _as_lists(other if pa.types.is_null(one) else one)
    if is_json(one) or is_json(other):
        return pa.json_()
    one, other = (_as_lists(kind.value_type if pa.types.is_dictionary(kind) else kind) for kind in (one, other))
    both = (one, other)
    if (one in _EMPTY_DICTS or other in _EMPTY_DICTS) and all(
        pa.types.is_struct(k) or pa.types.is_map(k) for k in both
    ):
        return other if one in _EMPTY_DICTS else one
    if all(map(is_list, both)):
        items = common_type(one.value_type, other.value_type)
        return array_type(items) if all(map(holds_arrays, both)) else pa.large_list(items)
    if all(map(pa.types.is_struct, both)):
        first, second = ({field.name: field.type for field in kind} for kind in both)
        check_field_count(len(names := first | second))
        return pa.struct({name: common_type(first.get(name, pa.null()), second.get(name, pa.null())) for name in names})
    if all(map(pa.types.is_map, both)):
        return pa.map_(common_type(one.key_type, other.key_type), common_type(one.item_type, other.item_type))
    if all(map(is_text, both)):
        return pa.large_string()
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in both):
        wide = pa.from_numpy_dtype(np.result_type(one.to_pandas_dtype(), other.to_pandas_dtype()))
        return pa.decimal128(20, 0) if all(map(pa.types.is_integer, both)) and wide == pa.float64() else wide
    one, other = (pa.decimal128(20, 0) if pa.types.is_integer(kind) else kind for kind in both)
    if all(map(pa.types.is_timestamp, both)) and one.tz and other.tz and one.tz != other.tz:
        one, other = pa.timestamp(one.unit, "UTC"), pa.timestamp(other.unit, "UTC")
    if any(test(one) and test(other) for test in _KINDS) or all("binary" in str(kind) for kind in both):
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"": one}), pa.schema({"": other})]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    raise NoCommonTypeError(f"holds {both[0]} in some rows and {both[1]} in others")


def _as_lists(kind: pa.DataType) -> pa.DataType:
    if not is_tensor(kind):
        return kind
    items = kind.value_type
    for _ in kind.shape[1:]:
        items = pa.large_list(items)
    return array_type(items)


def common_schema(one: pa.Schema, other: pa.Schema, *, or_text: bool = False) -> pa.Schema:
    """Return the columns of both. With `or_text`, one whose types have nothing in common becomes text."""
    if one.equals(other):
        return one if one.metadata == other.metadata else one.remove_metadata()
    first, second = (dict(zip(schema.names, schema.types, strict=True)) for schema in (one, other))
    types = {}
    for name in first | second:
        with in_column(name):
            try:
                types[name] = common_type(first.get(name, pa.null()), second.get(name, pa.null()))
            except NoCommonTypeError:
                if not or_text:
                    raise
                types[name] = pa.string()
    return pa.schema(types)


def conform(batch: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the batch with exactly these columns and types."""
    if batch.schema.equals(schema):
        return batch if batch.schema.metadata == schema.metadata else batch.replace_schema_metadata(schema.metadata)
    columns = []
    for field in schema:
        with in_column(field.name):
            present = batch.schema.get_field_index(field.name) >= 0
            chunks = batch[field.name].chunks if present else [pa.nulls(len(batch))]
            columns.append(pa.chunked_array([_conform(chunk, field.type) for chunk in chunks], field.type))
    return pa.table(columns, schema=schema)


def _conform(column: pa.Array, kind: pa.DataType) -> Any:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if is_json(kind):
        return json_column(values_of(column))
    if kind == pa.string():
        return text_column(values_of(column))
    try:
        if "map<" in str(kind) or "map<" in str(column.type):  # Arrow has no cast between structs and maps.
            return pa.array(values_of(column), kind)
        return untensored(column).cast(kind)
    except pa.ArrowException as error:
        raise NoCommonTypeError(f"holds {kind} in some rows, and {column.type} that would change as such") from error


def concatenate(batches: Sequence[pa.Table]) -> pa.Table:
    schema = reduce(common_schema, (batch.schema for batch in batches))
    return pa.concat_tables([conform(batch, schema) for batch in batches])
