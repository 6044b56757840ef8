"""The operator that pads rows of differing lengths."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Number
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from flowline_ops._arguments import check_choice, check_count, is_whole
from flowline_ops._quick import QuickOperator
from flowline_ops.collate._choosing import DEFAULTS, choose, values_and_keys
from flowline_ops.collate._ragged import Padding, Ragged
from flowline_ops.collate._records import SEQUENCES, Path, batch_columns
from flowline_ops.collate._sparing import spare_boxes, spare_masks
from flowline_ops.collate._stacking import stacked

_T = TypeVar("_T")
#: One value, one for each column, or one for each key. These nest as the rows do.
Each: TypeAlias = _T | Sequence[Any] | Mapping[Any, Any]

_SINGLE = {int, float, type(None)}


@dataclass(eq=False)
class pad(QuickOperator):
    """Like `stack`, but first pad each column's rows with `fill` to the length of its longest.

    >>> ids, labels, mask = pad(mask=True)([[5, 6, 7], [8]], [0, 1])
    >>> ids.tolist(), labels.tolist(), mask.tolist()
    ([[5, 6, 7], [8, 0, 0]], [0, 1], [[True, True, True], [True, False, False]])

    `lengths=True` and `mask=True` each add a last output column, in that order, which describes the first
    input column. The mask is true where a value is real.

    `axis` is the axis of a row that varies, a tuple of them, such as `(0, 1)` for images, or `None` for rows that
    are only stacked. `length` pads to a fixed length, and a longer row is an error; `multiple_of` rounds the length
    up. `side="left"` puts the padding first.

    `fill`, `axis`, `length` and `multiple_of` are each one value, a list with one for each column, or a dict with
    one for each key. One `fill` for all is never put in an attention mask, and one `axis` for all never pads the
    coordinates of boxes.
    """

    fill: Each[float] = 0
    _: KW_ONLY
    lengths: bool = False
    mask: bool = False
    axis: Each[int | tuple[int, ...] | None] = 0
    length: Each[int | None] = None
    multiple_of: Each[int] = 1
    side: Literal["right", "left"] = "right"

    def __post_init__(self) -> None:
        check_choice("side", self.side, ("right", "left"))
        for name in DEFAULTS:
            for value, _ in values_and_keys(name, getattr(self, name)):
                _check_value(name, value)

    def __call__(self, *columns: Sequence[Any]) -> Any:
        options = self.fill, self.axis, self.length, self.multiple_of
        are_single = _SINGLE.issuperset(map(type, options))
        sequences: dict[Ragged, Path] = {}

        def join(rows: Sequence[Any], where: str, path: Path) -> Any:
            fill, axis, length, multiple_of = options if are_single else (self._chosen(n, path) for n in DEFAULTS)
            if axis is None or not any(map(_has_axes, rows)):
                return stacked(rows, where)
            ragged = Ragged(rows, where, Padding(fill, axis, length, multiple_of, self.side))  # type: ignore[arg-type]
            sequences[ragged] = path
            return ragged

        batches = batch_columns(columns, join)
        if not are_single:
            self._check_keys(batches)
        if len(sequences) > 1:
            spare_masks(self._sharing("fill", sequences))
            spare_boxes(self._sharing("axis", sequences))
        padded = {each: each.padded() for each in sequences}
        batches = [_replaced(batch, padded) for batch in batches]
        if self.lengths or self.mask:
            first = next(iter(sequences), None)
            if first is None or sequences[first][0][0] != 0:
                raise ValueError("lengths= and mask= describe the first column, so put the sequences first.")
            if self.lengths:
                along = first.real_lengths()
                batches.append(np.stack(along, axis=1) if isinstance(first.padding.axis, tuple) else along[0])
            if self.mask:
                batches.append(first.mask(padded[first].shape[1:]))
        return batches[0] if len(batches) == 1 else tuple(batches)

    def _chosen(self, name: str, path: Path) -> Any:
        return choose(name, getattr(self, name), path)[0]

    def _sharing(self, name: str, sequences: dict[Ragged, Path]) -> dict[Ragged, str]:
        """The sequences that have no value of their own for an option, with their keys, if there are several."""
        option = getattr(self, name)
        sharing = {each: str(path[-1][2]) for each, path in sequences.items() if not choose(name, option, path)[1]}
        return sharing if len(sharing) > 1 else {}

    def _check_keys(self, batches: list[Any]) -> None:
        present = list(_keys(tuple(batches)))
        for name in DEFAULTS:
            for key in (key for _, keys in values_and_keys(name, getattr(self, name)) for key in keys):
                if key not in present:
                    has = f"their keys are {present}" if present else "for columns, give a list in their order"
                    raise ValueError(f"{name} names the key {key!r}, which the rows lack: {has}.")


def _check_value(name: str, value: Any) -> None:
    if name == "fill":
        if not isinstance(value, Number | np.generic):
            raise ValueError(f"fill must be a number, or a list or a dict of numbers, not {value!r}.")
    elif name == "axis":
        if not (value is None or is_whole(value) or (isinstance(value, tuple) and value)):
            raise ValueError(f"axis must be a whole number, a tuple of them or None, not {value!r}.")
    elif value is not None or name != "length":
        check_count(name, value)


def _has_axes(value: Any) -> bool:
    return isinstance(value, SEQUENCES) or (value.ndim if hasattr(value, "ndim") else np.ndim(value)) > 0


def _replaced(batch: Any, padded: Mapping[Ragged, Any]) -> Any:
    """Put its array in the place of each sequence in a batch of records."""
    if isinstance(batch, Ragged):
        return padded[batch]
    if isinstance(batch, dict):
        return {key: _replaced(part, padded) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return getattr(batch, "_make", tuple)(_replaced(part, padded) for part in batch)
    return batch


def _keys(batch: Any) -> Iterator[Hashable]:
    if isinstance(batch, dict | tuple):
        yield from batch if isinstance(batch, dict) else getattr(batch, "_fields", ())
        for part in batch.values() if isinstance(batch, dict) else batch:
            yield from _keys(part)
