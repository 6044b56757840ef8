"""Functions for `window`, which turn each column's list of rows into one batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from flowline import Operator
from flowline_ops._arguments import check_count

__all__ = ["pad", "stack"]

_Join = Callable[[Sequence[Any], str], NDArray[Any]]


@dataclass(eq=False)
class stack(Operator):
    """Stack each column's rows along a new first axis.

    >>> x, y, names = stack()([np.zeros((2, 3)), np.ones((2, 3))], [7, 9], ["a", "b"])
    >>> x.shape, y.tolist(), names
    ((2, 2, 3), [7, 9], ['a', 'b'])

    Arrays, numbers and lists of numbers become one array. Dicts become one dict of batches.
    Anything else, such as text, stays a list. A row whose shape differs is an error that names it.
    """

    def __call__(self, *columns: Sequence[Any]) -> Any:
        batches = [_batch(rows, where, _stacked) for rows, where in _named(columns)]
        return batches[0] if len(batches) == 1 else tuple(batches)


@dataclass(eq=False)
class pad(Operator):
    """Like `stack`, but first pad each column's rows with `value` to the length of its longest.

    >>> ids, labels, mask = pad(mask=True)([[5, 6, 7], [8]], [0, 1])
    >>> ids.tolist(), labels.tolist(), mask.tolist()
    ([[5, 6, 7], [8, 0, 0]], [0, 1], [[True, True, True], [True, False, False]])

    `lengths=True` and `mask=True` each add a last output column, in that order, which describes the first
    input column. The mask is true where a value is real.

    `value` is one number, or a tuple with one for each column. `axis` is the axis of a row that varies,
    or a tuple of them, such as `(0, 1)` for images. `length` pads to a fixed length, and a longer row is
    an error; `multiple_of` rounds the length up. `side="left"` puts the padding first.
    """

    value: float | tuple[float, ...] = 0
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
        if self.side not in ("right", "left"):
            raise ValueError(f"side must be 'right' or 'left', not {self.side!r}.")
        self._axes = self.axis if isinstance(self.axis, tuple) else (self.axis,)

    def __call__(self, *columns: Sequence[Any]) -> Any:
        values = self.value if isinstance(self.value, tuple) else (self.value,) * len(columns)
        if len(values) != len(columns):
            raise ValueError(f"value has {len(values)} numbers for {len(columns)} columns.")
        # For each padded array, the shapes of its rows and the shape that they were padded to.
        padded: list[tuple[list[tuple[int, ...]], tuple[int, ...]]] = []
        batches = []
        for (rows, where), value in zip(_named(columns), values, strict=True):

            def join(rows: Sequence[Any], where: str, value: float = value) -> NDArray[Any]:
                if not any(isinstance(row, list | tuple) or np.ndim(row) for row in rows):
                    return _stacked(rows, where)
                batch, shapes = self._padded(rows, where, value)
                padded.append((shapes, batch.shape[1:]))
                return batch

            batches.append(_batch(rows, where, join))
            if (self.lengths or self.mask) and not padded:
                raise ValueError("lengths= and mask= describe the first column, so put the sequences first.")
        batches += self._descriptions(*padded[0]) if padded else []
        return batches[0] if len(batches) == 1 else tuple(batches)

    def _padded(self, rows: Sequence[Any], where: str, value: float) -> tuple[NDArray[Any], list[tuple[int, ...]]]:
        """Return the batch, and each row's own shape."""
        arrays = [_numbers(row, f"Row {index} of {where}") for index, row in enumerate(rows)]
        # An empty list says nothing of its type or its other axes.
        dtypes = {array.dtype for array, row in zip(arrays, rows, strict=True) if array.size or array is row}
        dtype = np.result_type(*(dtypes or [value]))
        model = max(arrays, key=np.ndim)
        if not all(-model.ndim <= axis < model.ndim for axis in self._axes):
            raise ValueError(f"The rows of {where}, of shape {model.shape}, have no axis {self.axis}.")
        varying = {axis % model.ndim for axis in self._axes}
        fixed = [axis for axis in range(model.ndim) if axis not in varying]
        for index, array in enumerate(arrays):
            if array.shape == (0,):
                arrays[index] = np.empty([0 if axis in varying else n for axis, n in enumerate(model.shape)], dtype)
            elif array.ndim != model.ndim or any(array.shape[axis] != model.shape[axis] for axis in fixed):
                raise ValueError(
                    f"Row {index} of {where} has shape {array.shape}, and another {model.shape}. "
                    f"Only axis {self.axis} is padded; axis= chooses others."
                )
        shape = list(model.shape)
        for axis in varying:
            lengths = [array.shape[axis] for array in arrays]
            longest = max(lengths)
            if self.length is not None and longest > self.length:
                raise ValueError(f"Row {lengths.index(longest)} of {where} has {longest} values: length={self.length}.")
            shape[axis] = -(-(self.length or longest) // self.multiple_of) * self.multiple_of
        batch = np.full((len(arrays), *shape), _as_type(value, dtype, where), dtype)
        for slot, array in zip(batch, arrays, strict=True):
            slot[self._place(array.shape, shape)] = array
        return batch, [array.shape for array in arrays]

    def _place(self, shape: Sequence[int], padded: Sequence[int]) -> tuple[slice, ...]:
        if self.side == "right":
            return tuple(map(slice, shape))
        return tuple(slice(full - own, None) for own, full in zip(shape, padded, strict=True))

    def _descriptions(self, shapes: list[tuple[int, ...]], padded: tuple[int, ...]) -> list[NDArray[Any]]:
        extras: list[NDArray[Any]] = []
        lengths = np.array(shapes, np.int64)[:, self._axes]
        if self.lengths:
            extras.append(lengths if isinstance(self.axis, tuple) else lengths[:, 0].copy())
        if self.mask:
            full = [padded[axis] for axis in self._axes]
            extras.append(np.zeros((len(shapes), *full), bool))
            for slot, own in zip(extras[-1], lengths.tolist(), strict=True):
                slot[self._place(own, full)] = True
        return extras


def _named(columns: Sequence[Sequence[Any]]) -> list[tuple[Sequence[Any], str]]:
    if len(columns) == 1:
        return [(columns[0], "the batch")]
    return [(rows, f"the batch's column {index}") for index, rows in enumerate(columns)]


def _batch(rows: Sequence[Any], where: str, join: _Join) -> Any:
    if not len(rows):
        raise ValueError(f"There are no rows in {where}.")
    first = rows[0]
    if isinstance(first, Mapping):
        for index, row in enumerate(rows):
            if not isinstance(row, Mapping) or row.keys() != first.keys():
                has = f"the keys {list(row)}" if isinstance(row, Mapping) else f"a {type(row).__name__}"
                raise ValueError(f"Row {index} of {where} has {has}, but row 0 has the keys {list(first)}.")
        return {key: _batch([row[key] for row in rows], f"{where}, key {key!r},", join) for key in first}
    if any(map(_is_numeric, rows)) or all(isinstance(row, list) and not row for row in rows):
        return join(rows, where)
    return list(rows)


def _is_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        # A list is taken to hold one kind of thing, and a tuple to be a record.
        return len(value) > 0 and all(map(_is_numeric, value[:1] if isinstance(value, list) else value))
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return isinstance(value, int | float | complex) or (is_array and not isinstance(value, str | bytes))


def _stacked(rows: Sequence[Any], where: str) -> NDArray[Any]:
    try:
        return _numbers(rows, where.capitalize())
    except ValueError:
        shapes = [_numbers(row, f"Row {index} of {where}").shape for index, row in enumerate(rows)]
        [(usual, _)] = Counter(shapes).most_common(1)
        for index, shape in enumerate(shapes):
            if shape != usual:
                raise ValueError(
                    f"Row {index} of {where} has shape {shape}, but row {shapes.index(usual)} has {usual}. "
                    "Resize or crop the rows to one shape first, or use collate.pad()."
                ) from None
        raise


def _numbers(values: Any, what: str) -> NDArray[Any]:
    """Return `values` as an array, refusing those that NumPy would quietly turn into text or objects."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{what} holds sequences of differing lengths.") from None
    if array.dtype.kind in "OUS" and not _is_array_of(values, array.dtype.kind):
        raise ValueError(f"{what} is {values!r:.60}, where numbers that fit one array are expected.")
    if array.dtype == np.float64 and array.size and _are_integers(values):
        raise ValueError(f"{what} holds integers too far apart to fit one array.")
    return array


def _are_integers(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return all(map(_are_integers, values))
    return np.asarray(values).dtype.kind in "iub"


def _is_array_of(values: Any, kind: str) -> bool:
    if isinstance(values, np.ndarray):
        return bool(values.dtype.kind == kind)
    return isinstance(values, list | tuple) and all(_is_array_of(value, kind) for value in values)


def _as_type(value: float, dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        cast = np.array(value).astype(dtype)
    if dtype.kind in "biu" and cast.item() != value:
        raise ValueError(f"The rows of {where} are {dtype}, which cannot hold value={value}.")
    return cast
