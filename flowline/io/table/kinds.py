"""Tells the kinds of Arrow types apart."""

from __future__ import annotations

import pyarrow as pa

_NDARRAY = {b"flowline": b"ndarray"}
_PLAIN = {kind.id for kind in (pa.int64(), pa.float64(), pa.bool_(), pa.string(), pa.large_string())}


def array_type(items: pa.DataType) -> pa.DataType:
    """The type of lists that load as NumPy arrays."""
    return pa.large_list(pa.field("item", items, metadata=_NDARRAY))


def holds_arrays(kind: pa.DataType) -> bool:
    return is_tensor(kind) or (pa.types.is_large_list(kind) and kind.value_field.metadata == _NDARRAY)


def is_plain(kind: pa.DataType) -> bool:
    """A quick test for the commonest types, which every format holds as they are."""
    return kind.id in _PLAIN


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType)


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def sort_of(kind: pa.DataType) -> str:
    """Name a type's values as a user would. A column of a CSV file or a sheet keeps only one sort."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "numbers"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "dates with a time zone" if getattr(kind, "tz", None) else "dates"
    sorts = {pa.types.is_boolean: "booleans", pa.types.is_time: "times", pa.types.is_duration: "durations"}
    return next((sort for test, sort in sorts.items() if test(kind)), "text")


def has_labels(schema: pa.Schema) -> bool:
    """Whether pandas noted that some of these columns are its index."""
    return any(isinstance(name, str) for name in (schema.pandas_metadata or {}).get("index_columns", []))


def is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) or is_tensor(kind))
