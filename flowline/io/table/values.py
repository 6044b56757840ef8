"""Turns Arrow columns into Python values."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowline.io.documents.json_reading import loads
from flowline.io.errors import DataError
from flowline.io.table.kinds import holds_arrays, is_json, is_list, is_plain, is_tensor


def values_of(column: pa.Array | pa.ChunkedArray, name: str = "") -> list[Any]:
    """Return a column's Python values, with None for the missing ones. `name` is for errors."""
    kind = column.type
    if (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and len(column) > 64 and not column.null_count:
        return column.to_numpy().tolist()  # type: ignore[no-any-return]
    if is_plain(kind):
        return column.to_pylist()  # type: ignore[no-any-return]
    if isinstance(column, pa.ChunkedArray):
        parts = [values_of(chunk, name) for chunk in column.chunks]
        return parts[0] if len(parts) == 1 else list(chain.from_iterable(parts))
    if pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and not kind.tz and kind.unit != "ns"):
        values = column.to_numpy(zero_copy_only=False).tolist()  # Many times as fast as Arrow's own conversion.
        if int not in map(type, values):  # NumPy's answer to a year that Python does not have.
            return list(values)
    if is_json(kind):
        return [None if text is None else loads(text) for text in column.storage.to_pylist()]
    if holds_arrays(kind):
        return _arrays_of(column)
    who = f"The column {name!r}" if name else "A column"
    try:
        return list(column.to_pylist(maps_as_pydicts="strict") if _has_maps(kind) else column.to_pylist())
    except KeyError:
        raise DataError(f"{who} holds a map with a repeated key, of which a dict would lose a value.") from None
    except (OverflowError, ValueError) as error:
        raise DataError(
            f"{who} holds a time that Python cannot, such as one after the "
            f'year 9999 ({error}). Only exposed_type="arrow" and Parquet keep those.'
        ) from None


def _has_maps(kind: pa.DataType) -> bool:
    return bool(pa.types.is_map(kind)) or any(_has_maps(kind.field(i).type) for i in range(kind.num_fields))


def _arrays_of(column: pa.Array) -> list[Any]:
    present = column.drop_null()
    if not len(present):
        return [None] * len(column)
    if is_tensor(column.type):
        arrays = iter(present.to_numpy_ndarray().copy())
    else:
        # Each row's shape follows from the length of its first list on every level.
        level, lengths, starts = present, [], np.arange(len(present) + 1)
        while is_list(level.type):
            sizes = np.append(pc.list_value_length(level).to_numpy(), 0)
            lengths.append(np.where(np.diff(starts) > 0, sizes[starts[:-1]], 0))
            starts, level = np.concatenate([[0], np.cumsum(sizes)])[starts], level.flatten()
        items = level.to_numpy(zero_copy_only=False, writable=True)
        bounds = zip(starts[:-1].tolist(), starts[1:].tolist(), np.transpose(lengths).tolist(), strict=True)
        arrays = (items[start:end].reshape(shape) for start, end, shape in bounds)
    return [next(arrays) if valid else None for valid in column.is_valid().to_pylist()]
