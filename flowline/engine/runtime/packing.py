"""What the verbs `pack` and `bucket` do with one round of rows. A round is closed: nothing is left for the next."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


def best_fit(sizes: Sequence[int], length: int) -> list[list[int]]:
    """The indexes of the `sizes` in each row. From the largest down, each goes where it leaves the least room.

    >>> best_fit([2, 7, 5, 3, 3], 10)
    [[0, 2, 4], [1, 3]]
    """
    rows: list[list[int]] = []
    count = len(sizes)
    rooms: list[int] = []  # Sorted, each as room × count + row, since bare numbers compare fastest.
    for index in sorted(range(count), key=sizes.__getitem__, reverse=True):
        needed = sizes[index] * count
        if (at := bisect_left(rooms, needed)) < len(rooms):
            room = rooms.pop(at)
        else:
            room = length * count + len(rows)
            rows.append([])
        rows[room % count].append(index)
        insort(rooms, room - needed)
    # In the order of the input, or each round would start with its longest sequences.
    return sorted(map(sorted, rows))


@dataclass(frozen=True)
class Packer:
    """Turns lists of sequences into rows of `length`. `extras` is how many of positions and numbers to add."""

    names: tuple[str, ...]
    length: int
    overlong: str
    fills: tuple[Any, ...]
    extras: int

    def is_overlong(self, sequence: Any) -> bool:
        return len(sequence) > self.length

    def __call__(self, *columns: list[Any]) -> list[Any]:
        pieces = self._pieces([_arrays(column, name) for column, name in zip(columns, self.names, strict=True)])
        sizes = [len(piece) for piece in pieces[0]]
        if not sizes:
            return []
        # Row after row: each piece's index, number and size, and then those of the padding, whose index is None.
        layout: list[tuple[int | None, int, int]] = []
        for row in best_fit(sizes, self.length):
            layout += [(index, number, sizes[index]) for number, index in enumerate(row, 1)]
            layout.append((None, 0, self.length - sum(map(sizes.__getitem__, row))))
        packed = [self._joined(*column, layout) for column in zip(pieces, self.names, self.fills, strict=True)]
        if self.extras:
            counting, zeros = np.arange(self.length), np.zeros(self.length, int)
            packed.append(np.concatenate([(counting if number else zeros)[:size] for _, number, size in layout]))
        if self.extras > 1:
            packed.append(np.repeat([number for _, number, _ in layout], [size for _, _, size in layout]))
        packed = [column.reshape(-1, self.length, *column.shape[1:]) for column in packed]
        return list(packed[0]) if len(packed) == 1 else list(zip(*packed, strict=True))

    def _pieces(self, columns: list[list[Any]]) -> list[list[Any]]:
        """Each column's sequences, cut alike to fit a row, without the empty ones."""
        length, sizes = self.length, [*map(len, columns[0])]
        for name, column in zip(self.names[1:], columns[1:], strict=True):
            for size, other in zip(sizes, map(len, column), strict=True):
                if size != other:
                    raise ValueError(
                        f"pack cuts all columns alike, but a row has {size} items in {self.names[0]!r} and {other} in "
                        f"{name!r}."
                    )
        if max(sizes) > length and self.overlong == "raise":
            raise ValueError(
                f"A sequence in {self.names[0]!r} has {max(sizes)} items, and pack's rows hold {length}. "
                'Pass overlong="split" to keep all of it, or overlong="truncate" to keep its start.'
            )
        ends = sizes if self.overlong == "split" else [min(size, length) for size in sizes]
        cuts = [(index, start) for index, end in enumerate(ends) for start in range(0, end, length)]
        return [[column[index][start : start + length] for index, start in cuts] for column in columns]

    def _joined(self, pieces: list[Any], name: str, fill: Any, layout: list[tuple[int | None, int, int]]) -> Any:
        dtype, shapes = np.result_type(*{piece.dtype for piece in pieces}), {piece.shape[1:] for piece in pieces}
        if len(shapes) > 1:
            raise ValueError(
                f"pack joins along the first axis, but the items of {name!r} have shapes {sorted(shapes)}."
            )
        if dtype.kind in "biu" and not (math.isfinite(fill) and np.array(fill).astype(dtype).item() == fill):
            raise ValueError(f"The sequences in {name!r} are {dtype}, which cannot hold pack's fill={fill}.")
        padding = np.full((self.length, *shapes.pop()), fill, dtype)
        return np.concatenate([padding[:size] if index is None else pieces[index] for index, _, size in layout])


def _arrays(column: list[Any], name: str) -> list[Any]:
    arrays = [np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value) for value in column]
    for value, array in zip(column, arrays, strict=True):
        if not array.ndim or array.dtype.kind not in "biufc":
            held = f"{type(value).__name__} of {array.dtype}" if array.ndim else type(value).__name__
            raise ValueError(f"pack needs sequences of numbers, but {name!r} holds a {held}.")
    return arrays


@dataclass(frozen=True)
class Bucketer:
    """Turns lists of rows into batches, each with a list for the `given` columns. Column `by` has the lengths."""

    names: tuple[str, ...]
    given: tuple[str, ...]
    by: str
    max_total: float
    max_rows: int | None

    def __call__(self, *lists: list[Any], rng: np.random.Generator) -> list[Any]:
        columns = dict(zip(self.names, lists, strict=True))
        sizes = [*map(self._size, columns[self.by])]
        order, batches, at = sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True), [], 0
        while at < len(order):
            longest = sizes[order[at]]
            count = int(min(self.max_total // longest if longest else math.inf, self.max_rows or len(order)))
            chosen, at = order[at : at + count], at + count
            batch = [[columns[name][index] for index in chosen] for name in self.given]
            batches.append(batch if len(batch) > 1 else batch[0])
        # Raw bits, since NumPy may change how it permutes, and saved positions rely on this order.
        return [batches[index] for index in np.argsort(rng.bit_generator.random_raw(len(batches)))]

    def _size(self, value: Any) -> float:
        try:
            size = float(len(value) if hasattr(value, "__len__") and getattr(value, "ndim", None) != 0 else value)
        except TypeError:
            size = math.nan
        if not size >= 0:
            raise ValueError(f"bucket needs a length or a sequence in {self.by!r}, not {value!r}.")
        if size > self.max_total:
            raise ValueError(
                f"A row has length {size:g} in {self.by!r}, and bucket's max_total is {self.max_total:g}. "
                "Raise max_total, or filter or cut such rows first."
            )
        return size
