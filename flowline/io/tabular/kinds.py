"""Tells the kinds of Arrow types apart."""

from __future__ import annotations

import pyarrow as pa

_NDARRAY = {b"flowline": b"ndarray"}


def array_type(items: pa.DataType) -> pa.DataType:
    """The type of lists that load as NumPy arrays."""
    return pa.large_list(pa.field("item", items, metadata=_NDARRAY))


def holds_arrays(kind: pa.DataType) -> bool:
    return is_tensor(kind) or (pa.types.is_large_list(kind) and kind.value_field.metadata == _NDARRAY)


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType)


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_nested(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) or is_tensor(kind))
