"""Functions for `window`, which turn each column's list of rows into one batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import count, repeat
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flowline import Operator
from flowline_ops._arguments import check_choice, check_count

__all__ = ["pad", "stack"]

_Join = Callable[[Sequence[Any], str], NDArray[Any]]
#: For each axis, every row's length along it.
_Lengths = list[list[int]]

# `isinstance` is several times quicker with these than with a union that is built for each call.
_SEQUENCES = (list, tuple)
_PLAIN = (np.ndarray, float, int, complex)


@dataclass(eq=False)
class stack(Operator):
    """Stack each column's rows along a new first axis.

    >>> x, y, names = stack()([np.zeros((2, 3)), np.ones((2, 3))], [7, 9], ["a", "b"])
    >>> x.shape, y.tolist(), names
    ((2, 2, 3), [7, 9], ['a', 'b'])

    Arrays, numbers and lists of numbers become one array. Dicts and tuples are records, and become one dict or
    tuple of batches. Anything else, such as text, stays a list. A row whose shape differs is an error that names it.
    """

    def __call__(self, *columns: Sequence[Any]) -> Any:
        batches = [_batch(rows, where, _stacked) for rows, where in _named(columns)]
        return batches[0] if len(batches) == 1 else tuple(batches)


@dataclass(eq=False)
class pad(Operator):
    """Like `stack`, but first pad each column's rows with `fill` to the length of its longest.

    >>> ids, labels, mask = pad(mask=True)([[5, 6, 7], [8]], [0, 1])
    >>> ids.tolist(), labels.tolist(), mask.tolist()
    ([[5, 6, 7], [8, 0, 0]], [0, 1], [[True, True, True], [True, False, False]])

    `lengths=True` and `mask=True` each add a last output column, in that order, which describes the first
    input column. The mask is true where a value is real.

    `fill` is one number, or a tuple with one for each column. `axis` is the axis of a row that varies,
    or a tuple of them, such as `(0, 1)` for images. `length` pads to a fixed length, and a longer row is
    an error; `multiple_of` rounds the length up. `side="left"` puts the padding first.
    """

    fill: float | tuple[float, ...] = 0
    _: KW_ONLY
    lengths: bool = False
    mask: bool = False
    axis: int | tuple[int, ...] = 0
    length: int | None = None
    multiple_of: int = 1
    side: Literal["right", "left"] = "right"

    def __post_init__(self) -> None:
        check_count("length", 1 if self.length is None else self.length)
        check_count("multiple_of", self.multiple_of)
        check_choice("side", self.side, ("right", "left"))
        self._axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)

    def __call__(self, *columns: Sequence[Any]) -> Any:
        fills = self.fill if isinstance(self.fill, tuple) else (self.fill,) * len(columns)
        if len(fills) != len(columns):
            raise ValueError(f"fill has {len(fills)} numbers for {len(columns)} columns.")
        # The first padded array's rows, by their lengths along each axis, and the shape that they were padded to.
        described: list[tuple[_Lengths, list[int]]] = []

        def join(rows: Sequence[Any], where: str, fill: float) -> NDArray[Any]:
            if not any(map(_has_axes, rows)):
                return _stacked(rows, where)
            arrays, dtype = self._alike(rows, where, fill)
            lengths = [list(map(len, arrays))]
            for axis in range(1, arrays[0].ndim):
                lengths.append([array.shape[axis] for array in arrays])
            shape = self._padded_shape(lengths, where)
            if not described:
                described.append((lengths, shape))
            return self._filled(_blank((len(arrays), *shape), fill, dtype, where), arrays, lengths)

        batches = []
        for (rows, where), fill in zip(_named(columns), fills, strict=True):
            batches.append(_batch(rows, where, partial(join, fill=fill)))
            if (self.lengths or self.mask) and not described:
                raise ValueError("lengths= and mask= describe the first column, so put the sequences first.")
        if self.lengths or self.mask:
            batches += self._descriptions(*described[0])
        return batches[0] if len(batches) == 1 else tuple(batches)

    def _alike(self, rows: Sequence[Any], where: str, fill: float) -> tuple[list[NDArray[Any]], np.dtype[Any]]:
        """Return the rows as arrays with one number of axes, and the type that holds them all."""
        with suppress(ValueError, TypeError):
            arrays = list(map(np.asarray, rows))
            # This is the common case, in which no row needs a closer look.
            if len(kinds := {(array.dtype, array.ndim) for array in arrays}) == 1:
                [(dtype, _)] = kinds
                if dtype.kind in "biu" or (dtype.kind == "f" and not any(map(_are_integers, rows))):
                    return arrays, dtype
        arrays = [_numbers(row, where, index) for index, row in enumerate(rows)]
        # An empty list says nothing of its type or its other axes.
        dtypes = {array.dtype for array, row in zip(arrays, rows, strict=True) if array.size or array is row}
        dtype = np.result_type(*(dtypes or [fill]))
        if dtype.kind == "f" and dtypes and all(each.kind in "biu" for each in dtypes):
            raise ValueError(f"The rows of {where} hold integers too far apart to fit one array.")
        model = max(arrays, key=attrgetter("ndim"))
        empty = [0 if {axis, axis - model.ndim} & {*self._axes} else n for axis, n in enumerate(model.shape)]
        for index, array in enumerate(arrays):
            if array.ndim != model.ndim:
                if array.shape != (0,):
                    raise ValueError(f"Row {index} of {where} has shape {array.shape}, and another {model.shape}.")
                arrays[index] = np.empty(empty, dtype)
        return arrays, dtype

    def _padded_shape(self, lengths: _Lengths, where: str) -> list[int]:
        shape, axes = list(map(max, lengths)), len(lengths)
        if not -axes <= min(self._axes) <= max(self._axes) < axes:
            raise ValueError(f"The rows of {where}, of shape {tuple(shape)}, have no axis {self.axis}.")
        for axis, along in enumerate(lengths):
            longest = shape[axis]
            if axis in self._axes or axis - axes in self._axes:
                if self.length is not None and longest > self.length:
                    raise ValueError(
                        f"Row {along.index(longest)} of {where} has {longest} values: length={self.length}."
                    )
                shape[axis] = -(-(self.length or longest) // self.multiple_of) * self.multiple_of
            elif min(along) != longest:
                index = next(index for index, length in enumerate(along) if length != along[0])
                raise ValueError(
                    f"Row {index} of {where} has shape {tuple(each[index] for each in lengths)}, and row 0 "
                    f"{tuple(each[0] for each in lengths)}. Only axis {self.axis} is padded; axis= chooses others."
                )
        return shape

    def _filled(self, batch: NDArray[Any], arrays: list[NDArray[Any]], lengths: _Lengths) -> NDArray[Any]:
        if self.side == "right":
            places = [map(slice, along) for along in lengths]
        else:
            places = [
                map(slice, map(n.__sub__, along), repeat(n)) for along, n in zip(lengths, batch.shape[1:], strict=True)
            ]
        for place, array in zip(zip(count(), *places), arrays, strict=True):
            batch[place] = array
        return batch

    def _descriptions(self, lengths: _Lengths, shape: list[int]) -> list[NDArray[Any]]:
        along = [np.array(lengths[axis], np.int64) for axis in self._axes]
        extras: list[Any] = []
        if self.lengths:
            extras.append(np.stack(along, axis=1) if isinstance(self.axis, tuple) else along[0])
        if self.mask:
            mask = None
            for axis, own in zip(self._axes, along, strict=True):
                steps = np.arange(shape[axis]) if self.side == "right" else np.arange(shape[axis] - 1, -1, -1)
                real = steps < own[:, None]
                mask = real if mask is None else mask[..., None] & np.expand_dims(real, tuple(range(1, mask.ndim)))
            extras.append(mask)
        return extras


def _named(columns: Sequence[Sequence[Any]]) -> list[tuple[Sequence[Any], str]]:
    if len(columns) == 1:
        return [(columns[0], "the batch")]
    return [(rows, f"the batch's column {index}") for index, rows in enumerate(columns)]


def _batch(rows: Sequence[Any], where: str, join: _Join) -> Any:
    if not len(rows):
        raise ValueError(f"There are no rows in {where}.")
    first = rows[0]
    if isinstance(first, tuple) and all(isinstance(row, tuple) for row in rows):
        return _by_field(rows, where, join)
    if _is_numeric(first):
        return join(rows, where)
    if isinstance(first, Mapping):
        for index, row in enumerate(rows):
            if not isinstance(row, Mapping) or row.keys() != first.keys():
                has = f"the keys {list(row)}" if isinstance(row, Mapping) else f"a {type(row).__name__}"
                raise ValueError(f"Row {index} of {where} has {has}, but row 0 has the keys {list(first)}.")
        return {key: _batch([row[key] for row in rows], f"{where}, key {key!r},", join) for key in first}
    if isinstance(first, str) and set(map(type, rows)) == {str}:
        return list(rows)
    if any(map(_is_numeric, rows)) or all(isinstance(row, list) and not row for row in rows):
        return join(rows, where)
    return list(rows)


def _by_field(rows: Sequence[Any], where: str, join: _Join) -> Any:
    first = rows[0]
    for index, row in enumerate(rows):
        if len(row) != len(first):
            raise ValueError(
                f"Row {index} of {where} has {len(row)} fields, but row 0 has {len(first)}. "
                "A tuple is batched field by field: give a sequence as a list or an array."
            )
    fields = [_batch(list(field), f"{where}, field {k},", join) for k, field in enumerate(zip(*rows, strict=True))]
    return first._make(fields) if hasattr(first, "_make") else tuple(fields)


def _has_axes(value: Any) -> bool:
    return isinstance(value, _SEQUENCES) or (value.ndim if hasattr(value, "ndim") else np.ndim(value)) > 0


def _is_numeric(value: object) -> bool:
    if isinstance(value, _PLAIN):
        return True
    if isinstance(value, _SEQUENCES):
        # A list is taken to hold one kind of thing. A tuple, such as a point in a list of them, may not.
        return len(value) > 0 and (_is_numeric(value[0]) if isinstance(value, list) else all(map(_is_numeric, value)))
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return is_array and not isinstance(value, str | bytes | Mapping)


def _stacked(rows: Sequence[Any], where: str) -> NDArray[Any]:
    try:
        return _numbers(rows, where)
    except ValueError:
        shapes = [_numbers(row, where, index).shape for index, row in enumerate(rows)]
        [(usual, _)] = Counter(shapes).most_common(1)
        for index, shape in enumerate(shapes):
            if shape != usual:
                raise ValueError(
                    f"Row {index} of {where} has shape {shape}, but row {shapes.index(usual)} has {usual}. "
                    "Resize or crop the rows to one shape first, or use collate.pad()."
                ) from None
        raise


def _numbers(values: Any, where: str, row: int | None = None) -> NDArray[Any]:
    """Return `values` as an array, refusing those that NumPy would quietly turn into text, objects or floats."""
    try:
        array = np.asarray(values)
    except ValueError:
        fault = "holds sequences of differing lengths"
    except TypeError as error:
        fault = f"cannot become a NumPy array ({error}). Convert it first, as with .float() for a bfloat16 tensor"
    else:
        kind = array.dtype.kind
        if kind in "OUS" and not _is_array_of(values, kind):
            fault = f"is {values!r:.60}, where numbers that fit one array are expected"
        elif kind == "f" and array.size and _are_integers(values):
            fault = "holds integers too far apart to fit one array"
        else:
            return array
    raise ValueError(f"{where.capitalize() if row is None else f'Row {row} of {where}'} {fault}.")


def _are_integers(values: Any) -> bool:
    if isinstance(values, _SEQUENCES):
        return not (values and isinstance(values[0], float)) and all(map(_are_integers, values))
    return np.asarray(values).dtype.kind in "iub"


def _is_array_of(values: Any, kind: str) -> bool:
    if isinstance(values, np.ndarray):
        return bool(values.dtype.kind == kind)
    return isinstance(values, _SEQUENCES) and all(_is_array_of(value, kind) for value in values)


def _blank(shape: tuple[int, ...], fill: float, dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    if fill == 0 and dtype.kind in "biufc":
        return np.zeros(shape, dtype)  # The system's fresh memory is zero already.
    with np.errstate(all="ignore"):
        cast = np.array(fill).astype(dtype)
    if dtype.kind in "biu" and cast.item() != fill:
        raise ValueError(f"The rows of {where} are {dtype}, which cannot hold fill={fill}.")
    return np.full(shape, cast, dtype)
