"""Turns Python values into Arrow columns.

Arrow alone would make `[0.5, True]` floats, `["a", b"b"]` bytes and `[date, datetime]` dates. Here such a
mixture is an error.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import chain, repeat
from operator import is_
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from flowline.io.documents.json_writing import dumps
from flowline.io.errors import DataError, brief
from flowline.io.records import as_record, frame_classes, is_frame, items_of, marks_missing
from flowline.io.table.kinds import array_type, is_tensor
from flowline.io.table.values import values_of

MAX_STRUCT_FIELDS = 1000
_PLAIN = {str: pa.string(), float: pa.float64(), bool: pa.bool_(), bytes: pa.binary(), date: pa.date32()}
# In the order of testing: a bool is an int too, a NumPy duration an integer, and a datetime a date.
_FAMILIES: dict[str, tuple[type, ...]] = {
    "bool": (bool, np.bool_),
    "numpy time": (np.datetime64, np.timedelta64),
    "int": (int, np.integer),
    "float": (float, np.float16, np.float32),
    "decimal": (Decimal,),
    "str": (str, os.PathLike),
    "bytes": (bytes, bytearray, memoryview),
    "datetime": (datetime,),
    "date": (date,),
    "time": (time,),
    "duration": (timedelta,),
    "uuid": (UUID,),
    "dict": (Mapping,),
}


class NoCommonTypeError(DataError):
    """Values that no one column holds unchanged."""


def _find_family(kind: type) -> str:
    if marks_missing(kind):
        return "missing"
    if family := next((name for name, bases in _FAMILIES.items() if issubclass(kind, bases)), None):
        return family
    if hasattr(kind, "_fields") or hasattr(kind, "__dataclass_fields__"):
        return "dict"
    if issubclass(kind, list | tuple) or issubclass(kind, frame_classes()):
        return "list"
    return "array" if hasattr(kind, "__array__") and not issubclass(kind, np.generic) else "other"


_family: Callable[[type], str] = lru_cache(maxsize=256)(_find_family)


def column_of(values: list[Any], *, flat: bool = False) -> pa.Array:
    """Return the values as one column. With `flat`, lists, arrays and dicts become JSON."""
    kinds = set(map(type, values))
    kinds.discard(type(None))
    try:
        if len(kinds) == 1 and (plain_type := _PLAIN.get(next(iter(kinds)))):
            return _whole(pa.array(values, plain_type, from_pandas=False))
        if kinds == {int}:
            return _integers(values)
        if missing := {kind for kind in kinds if _family(kind) == "missing"}:
            return column_of([None if type(value) in missing else value for value in values], flat=flat)
        if any(issubclass(kind, frame_classes()) for kind in kinds):
            return column_of([list(items_of(value)) if is_frame(value) else value for value in values], flat=flat)
        families = set(map(_family, kinds))
        if flat and families & {"list", "array", "dict"}:
            return json_column(values)
        return _column_of_families(values, kinds, families)
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 200, 0) : error.end + 40]
        raise DataError(
            f"{near!a} is not valid Unicode, which a table needs. If it is a file's name, rename the file. "
            "JSONLines can save it as it is."
        ) from None
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError) as error:
        raise NoCommonTypeError(f"holds values that no one type keeps unchanged ({error})") from error


def array_column(values: Any) -> pa.Array:
    """Return a list, or the rows of a NumPy array, as the column that `column_of` would make of them."""
    if type(values) is list:
        return column_of(values)
    if values.dtype.kind in "mM" and values.ndim == 1 and values.size:
        return _times(values)
    if values.dtype.kind not in "biuf" or not values.size:
        return column_of(values.tolist() if values.ndim == 1 and values.dtype.kind in "OUST" else list(values))
    items = pa.array(values.astype(values.dtype.newbyteorder("="), copy=False).reshape(-1))
    if values.ndim == 2:
        offsets = np.arange(len(values) + 1) * values.shape[1]
        return pa.LargeListArray.from_arrays(offsets, items, array_type(items.type))
    return items if values.ndim == 1 else _tensors(items, values.shape[1:])


def _times(times: Any) -> pa.Array:
    fits = np.datetime_data(times.dtype)[0] not in "YMWDhm" or times.dtype == "M8[D]"
    try:
        return pa.array(
            times.astype(times.dtype.newbyteorder("=") if fits else f"{times.dtype.kind}8[s]", casting="safe")
        )
    except (pa.ArrowException, TypeError) as error:
        raise NoCommonTypeError(f"holds values that no one type keeps unchanged ({error})") from error


def _tensors(items: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    flat = pa.FixedSizeListArray.from_arrays(items, int(np.prod(shape)))
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(items.type, shape), flat)


def _whole(array: Any) -> pa.Array:
    """Arrow cuts a column of more than 2 GB into chunks, unless it has 64-bit offsets."""
    if isinstance(array, pa.ChunkedArray):
        return array.cast(pa.large_string() if array.type == pa.string() else pa.large_binary()).combine_chunks()
    return array


def _column_of_families(values: list[Any], kinds: set[type], families: set[str]) -> pa.Array:
    family = "+".join(sorted(families))
    if "array" in families:
        values = [np.asanyarray(value) if _family(type(value)) == "array" else value for value in values]
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        if family == "array" and all(array.ndim and array.dtype.kind in "biuf" for array in arrays):
            return _array_column(values, arrays)
        # Without `list`, `tolist` would turn times into integers.
        return column_of([(list(v) if v.ndim else v[()]) if isinstance(v, np.ndarray) else v for v in values])
    match family:
        case "":
            return pa.nulls(len(values))
        case "int" | "float" | "bool" if len(kinds) == 1 and issubclass(kind := next(iter(kinds)), np.generic):
            return pa.array(values, pa.from_numpy_dtype(kind))
        case "int":
            return _integers(_each(int, values))
        case "float" | "float+int":
            return pa.array(_each(lambda v: v.item() if isinstance(v, np.generic) else v, values), pa.float64())
        case "bool" | "bytes":
            return column_of(_each(bool if family == "bool" else bytes, values))
        case "str":
            return column_of(_each(lambda v: str.__str__(v) if isinstance(v, str) else os.fsdecode(v), values))
        case "decimal" | "decimal+int":
            if odd := [value for value in values if isinstance(value, Decimal) and not value.is_finite()]:
                raise NoCommonTypeError(f"holds {odd[0]!r}, which a decimal column cannot")
            return pa.array(_each(lambda v: v if isinstance(v, Decimal) else Decimal(int(v)), values))
        case "numpy time":
            return _times(np.array(values, np.result_type(*{value.dtype for value in values if value is not None})))
        case "datetime":
            return _datetimes(values, kinds)
        case "duration":
            return pa.array(values, pa.duration("ns" if any(getattr(v, "nanoseconds", 0) for v in values) else "us"))
        case "date" | "time" if not any(getattr(value, "tzinfo", None) for value in values):
            return pa.array(values)
        case "uuid":
            return pa.array(_each(lambda value: value.bytes, values), pa.binary(16)).cast(pa.uuid())
        case "list":
            items = column_of(list(chain.from_iterable(filter(None, values))))
            return pa.ListArray.from_arrays(_offsets(values, pa.int32()), untensored(items), mask=_nulls(values))
        case "dict":
            return _dict_column(values if kinds == {dict} else _each(as_record, values))
    examples = {_family(type(value)): value for value in reversed(values) if value is not None}
    shown = " and ".join(f"the {type(value).__name__} {brief(value)}" for value in reversed(examples.values()))
    raise NoCommonTypeError(f"holds {shown}, which no column can keep unchanged")


def _each(convert: Any, values: list[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _nulls(values: list[Any]) -> pa.Array | None:
    missing = list(map(is_, values, repeat(None)))
    return pa.array(missing, pa.bool_()) if any(missing) else None


def _offsets(values: list[Any], kind: pa.DataType) -> pa.Array:
    return pa.array(np.cumsum([0] + [0 if value is None else len(value) for value in values]), kind)


def _integers(values: list[Any]) -> pa.Array:
    for kind in (pa.int64(), pa.uint64()):
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values, kind)
    return pa.array(_each(Decimal, values))


def _datetimes(values: list[Any], kinds: set[type]) -> pa.Array:
    zones = {value.tzinfo for value in values if value is not None}
    if None in zones and len(zones) > 1:
        raise NoCommonTypeError("holds times with a time zone and times without one")
    unit = "ns" if kinds != {datetime} and any(getattr(value, "nanosecond", 0) for value in values) else "us"
    if None in zones:
        return pa.array(values, pa.timestamp(unit))
    zone = pa.scalar(next(value for value in values if value is not None)).type.tz if len(zones) == 1 else "UTC"
    return pa.array(_each(lambda value: value.astimezone(UTC), values), pa.timestamp(unit, zone))


def _dict_column(records: list[Any]) -> pa.Array:
    present = [record for record in records if record is not None]
    keys = list(dict.fromkeys(chain.from_iterable(present)))
    if not all(isinstance(key, str) for key in keys):
        all_keys = column_of(list(chain.from_iterable(present)))
        items = column_of([item for record in present for item in record.values()])
        return pa.MapArray.from_arrays(_offsets(records, pa.int32()), all_keys, untensored(items), mask=_nulls(records))
    check_field_count(len(keys))
    if not keys:
        return pa.array(records, pa.struct([]))
    fields = [column_of([None if record is None else record.get(key) for record in records]) for key in keys]
    return pa.StructArray.from_arrays(list(map(untensored, fields)), keys, mask=_nulls(records))


def check_field_count(count: int) -> None:
    if count > MAX_STRUCT_FIELDS:
        raise NoCommonTypeError(f"holds dicts with over {MAX_STRUCT_FIELDS:,} different keys")


def _array_column(values: list[Any], arrays: list[Any]) -> pa.Array:
    """Arrays of several axes and one shape make a tensor column, and any others nested lists."""
    if len({array.ndim for array in arrays}) > 1:
        raise NoCommonTypeError("holds arrays with different numbers of axes")
    dtypes = {array.dtype for array in arrays}
    if any(map(np.ma.is_masked, arrays)) or len({dtype.kind == "b" for dtype in dtypes}) > 1:
        raise NoCommonTypeError("holds masked arrays, or arrays of both booleans and numbers")
    dtype = np.result_type(*dtypes)
    items = np.concatenate([array.ravel() for array in arrays], dtype=dtype)
    if dtype.kind == "f":
        for array in arrays:
            if array.dtype.kind in "iu" and (array.astype(dtype).astype(array.dtype) != array).any():
                raise NoCommonTypeError("holds arrays of floats, and of integers too large for them")
    shape = arrays[0].shape
    if len(shape) > 1 and items.size and len(arrays) == len(values) and all(a.shape == shape for a in arrays):
        return _tensors(pa.array(np.asarray(items)), shape)
    column = pa.array(np.asarray(items))
    for axis in range(len(shape) - 1, 0, -1):
        lengths = np.repeat([a.shape[axis] for a in arrays], [np.prod(a.shape[:axis]) for a in arrays])
        column = pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(lengths)]), column)
    offsets = _offsets(values, pa.int64())
    return pa.LargeListArray.from_arrays(offsets, column, array_type(column.type), mask=_nulls(values))


def untensored(column: pa.Array) -> pa.Array:
    """Return a tensor column as nested lists, which can differ in shape and be missing."""
    if not is_tensor(column.type):
        return column
    return _array_column([*(arrays := values_of(column)), None], arrays)[:-1]


def json_column(values: list[Any]) -> pa.Array:
    texts = (None if _family(type(value)) == "missing" else dumps(value) for value in values)
    return pa.array(list(texts), pa.string()).cast(pa.json_())


def text_column(values: list[Any]) -> pa.Array:
    """Return any values as text."""
    texts = [None if _family(type(value)) == "missing" else _text(value) for value in values]
    return column_of(texts).cast(pa.string())


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        raise NoCommonTypeError(f"holds the bytes {brief(value)}, which are not text")
    return dumps(value) if _family(type(value)) in ("list", "array", "dict") else str(value)


def column_or_text(values: list[Any]) -> pa.Array:
    """Return values that were read as a column of their own type if they share one, and otherwise as text."""
    try:
        return column_of(values, flat=True)
    except NoCommonTypeError:
        return text_column(values)
