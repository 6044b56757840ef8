"""A block, and how a stream of them is cut to other sizes."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from flowline.blocks.columns import Column, Selection, form_of, joined, owned, take, values

Blocks: TypeAlias = Generator["Block", None, None]
#: What is read of a table: the columns of some rows at a time, and the number of those rows.
Parts: TypeAlias = Generator[tuple[Mapping[str, Column], int], None, None]
#: The engine picks blocks that fit the processor's cache, and yet spread a call's fixed cost over many rows.
MOST_ROWS, MOST_BYTES = 1 << 17, 4 << 20


class Block:
    """Holds a column for each name, and each row's position in the run's source. It is never changed.

    >>> block = Block({"n": np.array([5, 6, 7])}, range(10, 13)).take(np.array([0, 2]))
    >>> len(block), block.values("n"), block.position_list()
    (2, [5, 7], [10, 12])
    """

    __slots__ = ("columns", "positions")

    def __init__(self, columns: Mapping[str, Column], positions: Any) -> None:
        self.columns = columns
        self.positions = positions  # A range or an array.

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Selection) -> Block:
        at = self.positions
        if type(rows) is slice:
            if rows == slice(0, len(at)):
                return self
            positions = at[rows]
        else:
            positions = rows * at.step + at.start if type(at) is range else at.take(rows)
        return Block({name: take(column, rows) for name, column in self.columns.items()}, positions)

    def written(self, new: Mapping[str, Column], kept: Collection[str]) -> Block:
        """These rows with the `new` columns, and of all columns only those that are `kept`."""
        return Block({name: new[name] if name in new else self.columns[name] for name in kept}, self.positions)

    def owned(self, names: Iterable[str]) -> dict[str, Column]:
        """These columns, in memory that the user cannot change through the table that they came from."""
        return {name: owned(self.columns[name]) for name in names}

    def values(self, name: str) -> list[Any]:
        return values(self.columns[name], name)

    def position_list(self) -> Sequence[int]:
        return self.positions if type(self.positions) is range else self.positions.tolist()

    def slices(self, size: int) -> Iterable[Block]:
        return (self.take(slice(at, min(at + size, len(self)))) for at in range(0, len(self), size))


def filled(blocks: Iterable[Block], size: int, raised: list[Exception]) -> Generator[list[Block], None, None]:
    """Groups of blocks with a multiple of `size` rows each, and then the rest. An error ends them, and is `raised`.

    A group has several blocks only where their types differ.
    """
    held: list[Block] = []
    missing = size
    try:
        for block in blocks:
            if held:
                held.append(block.take(slice(0, count := min(missing, len(block)))))
                if missing := missing - count:
                    continue
                yield _joined(held)
                held, block = [], block.take(slice(count, len(block)))
            whole = len(block) // size * size
            if whole:
                yield [block.take(slice(0, whole))]
            if whole < len(block):
                held, missing = [block.take(slice(whole, len(block)))], whole + size - len(block)
    except Exception as error:
        raised.append(error)
    if held:
        yield _joined(held)


def _joined(blocks: list[Block]) -> list[Block]:
    found = []
    for _, alike in groupby(blocks, lambda block: [*map(form_of, block.columns.values())]):
        run = list(alike)
        columns = {name: joined([block.columns[name] for block in run]) for name in run[0].columns}
        positions = (block.positions for block in run)
        arrays = [np.arange(at.start, at.stop, at.step) if type(at) is range else at for at in positions]
        found.append(Block(columns, np.concatenate(arrays)))
    return found


def row_bytes(columns: Iterable[Column]) -> int:
    """About how much one row of `columns` weighs."""
    # A column of categories holds all of them, however few its rows, and a row weighs as much as one.
    arrays: list[Column] = [getattr(column, "dictionary", column) for column in columns]
    return sum(8 if type(array) is list else array.nbytes // max(len(array), 1) for array in arrays)


def rows_that_fit(bytes_a_row: int) -> int:
    return min(max(MOST_BYTES // (bytes_a_row + 1), 1), MOST_ROWS)
