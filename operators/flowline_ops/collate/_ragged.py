"""Rows of differing lengths, and the padding of them into one array."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, repeat
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowline_ops.collate._stacking import are_integers, as_numbers


@dataclass(slots=True)
class Padding:
    """How one column, key or field is padded."""

    fill: float
    axis: int | tuple[int, ...]
    length: int | None
    multiple_of: int
    side: str

    @property
    def axes(self) -> tuple[int, ...]:
        return self.axis if isinstance(self.axis, tuple) else (self.axis,)


class Ragged:
    """The rows of one column, key or field, as arrays with one number of axes."""

    def __init__(self, rows: Sequence[Any], where: str, padding: Padding) -> None:
        self.where, self.padding = where, padding
        self.arrays, self.dtype = _alike(rows, where, padding.fill)
        model = max(self.arrays, key=attrgetter("ndim"))
        self.ndim = model.ndim
        #: For each axis, every row's length along it. An empty list is as thick as the rows beside it.
        self.lengths = [list(map(len, self.arrays))]
        for axis in range(1, self.ndim):
            self.lengths.append([(array if array.ndim > 1 else model).shape[axis] for array in self.arrays])

    def shape(self) -> list[int]:
        """The shape that each row is padded to."""
        shape, axes, length = list(map(max, self.lengths)), self.padding.axes, self.padding.length
        if not -self.ndim <= min(axes) <= max(axes) < self.ndim:
            raise ValueError(f"The rows of {self.where}, of shape {tuple(shape)}, have no axis {self.padding.axis}.")
        for axis, along in enumerate(self.lengths):
            longest = shape[axis]
            if axis in axes or axis - self.ndim in axes:
                if length is not None and longest > length:
                    raise ValueError(f"Row {along.index(longest)} of {self.where} has {longest} values: {length=}.")
                shape[axis] = -(-(length or longest) // self.padding.multiple_of) * self.padding.multiple_of
            elif min(along) != longest:
                shape[axis] = self._common_length(axis)
        return shape

    def _common_length(self, axis: int) -> int:
        shapes = {index: array.shape for index, array in enumerate(self.arrays) if array.ndim == self.ndim}
        first = min(shapes)
        for index, shape in shapes.items():
            if shape[axis] != shapes[first][axis]:
                raise ValueError(
                    f"Row {index} of {self.where} has shape {shape}, and row {first} {shapes[first]}. "
                    f"Only axis {self.padding.axis} is padded; axis= chooses others."
                )
        return int(shapes[first][axis])

    def padded(self) -> NDArray[Any]:
        batch = _blank((len(self.arrays), *self.shape()), self.padding.fill, self.dtype, self.where)
        if self.padding.side == "right":
            places = [map(slice, along) for along in self.lengths]
        else:
            ends = zip(self.lengths, batch.shape[1:], strict=True)
            places = [map(slice, map(end.__sub__, along), repeat(end)) for along, end in ends]
        for place, array in zip(zip(count(), *places), self.arrays, strict=True):
            if array.size:
                batch[place] = array
        return batch

    def real_lengths(self) -> list[NDArray[np.int64]]:
        """For each padded axis, how much of each row is real."""
        along = [np.array(self.lengths[axis], np.int64) for axis in self.padding.axes]
        if self.ndim > 1:
            return [lengths * [array.ndim > 1 for array in self.arrays] for lengths in along]
        return along

    def mask(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Where, along the padded axes of rows that now have `shape`, the values are real."""
        mask: Any = None
        for axis, own in zip(self.padding.axes, self.real_lengths(), strict=True):
            steps = np.arange(shape[axis]) if self.padding.side == "right" else np.arange(shape[axis] - 1, -1, -1)
            real = steps < own[:, None]
            mask = real if mask is None else mask[..., None] & np.expand_dims(real, tuple(range(1, mask.ndim)))
        return np.asarray(mask)


def _alike(rows: Sequence[Any], where: str, fill: float) -> tuple[list[NDArray[Any]], np.dtype[Any]]:
    """Return the rows as arrays that have one number of axes or are empty lists, and the type that holds them all."""
    with suppress(ValueError, TypeError):
        arrays = list(map(np.asarray, rows))
        # This is the common case, in which no row needs a closer look.
        if len(kinds := {(array.dtype, array.ndim) for array in arrays}) == 1:
            [(dtype, _)] = kinds
            if dtype.kind in "biu" or (dtype.kind == "f" and not any(map(are_integers, rows))):
                return arrays, dtype
    arrays = [as_numbers(row, where, index) for index, row in enumerate(rows)]
    # An empty list says nothing of its type or its other axes.
    dtypes = {array.dtype for array, row in zip(arrays, rows, strict=True) if array.size or array is row}
    dtype = np.result_type(*(dtypes or [fill]))
    if dtype.kind == "f" and dtypes and all(each.kind in "biu" for each in dtypes):
        raise ValueError(f"The rows of {where} hold integers too far apart to fit one array.")
    model = max(arrays, key=attrgetter("ndim"))
    for index, array in enumerate(arrays):
        if array.ndim != model.ndim and array.shape != (0,):
            raise ValueError(f"Row {index} of {where} has shape {array.shape}, and another {model.shape}.")
    return arrays, dtype


def _blank(shape: tuple[int, ...], fill: float, dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    if fill == 0 and dtype.kind in "biufc":
        return np.zeros(shape, dtype)  # The system's fresh memory is zero already.
    with np.errstate(all="ignore"):
        cast = np.array(fill).astype(dtype)
    if dtype.kind in "biu" and cast.item() != fill:
        raise ValueError(f"The rows of {where} are {dtype}, which cannot hold fill={fill}.")
    return np.full(shape, cast, dtype)
