"""A dataset's source, opened for one lap of one epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any, NamedTuple

from flowline.engine.events import stop
from flowline.errors import SchemaError
from flowline.sources import is_in_memory, open_rows
from flowline.training.indexing import is_indexable, length_of, take
from flowline.training.mixing import Mix
from flowline.training.order import Order, Split


class Lap(NamedTuple):
    rows: Iterator[Any]
    identities: Iterator[int]
    index_at: Callable[[int], int]


class EpochSource:
    def __init__(self, source: Any, names: tuple[str, ...], shuffle: bool, seed: int) -> None:
        self._source, self._names, self._shuffle, self._seed = source, names, shuffle, seed
        self._parts = source.sources if isinstance(source, Mix) else [source]
        self._is_indexable = is_indexable(source)
        self.is_in_memory = all(is_in_memory(part) or isinstance(part, dict) for part in self._parts)
        self._was_opened = self._had_rows = False
        for part in self._parts:
            if is_indexable(part) or not hasattr(part, "__iter__"):
                open_rows(part, names)  # It refuses what is no source, and a table that lacks a column.
            if shuffle and not is_indexable(part):
                raise SchemaError(
                    f"shuffle=True needs a source with a length and indexing, which a {type(part).__name__} lacks. "
                    "Make a list of it, or mix its rows through a buffer with the verb .shuffle(...)."
                )

    def length(self) -> int | None:
        lengths = [length_of(part, self._names) for part in self._parts]
        return None if None in lengths else sum(filter(None, lengths))

    def open(self, epoch: int, lap: int, split: Split, first: int) -> Lap:
        """The split's rows from its `first` on."""
        if self._is_indexable:
            order = self._order(self._source, split, (self._seed, epoch), lap)
            rows = take(self._source, order.index_blocks(first), self._names)
            return Lap(rows, chain.from_iterable(order.identity_blocks(first)), order.index_at)
        if self._was_opened and any(isinstance(part, Iterator) for part in self._parts):
            raise _used_up("is an iterator, which can be read only once")
        self._was_opened = True
        identities = count(split.start + first * split.stride, split.stride)
        return Lap(self._read(epoch, split, first), identities, lambda number: split.start + number * split.stride)

    def _order(self, source: Any, split: Split, key: tuple[int, ...], lap: int = 0) -> Order:
        return Order(length_of(source, self._names) or 0, split, key if self._shuffle else None, lap)

    def _read(self, epoch: int, split: Split, first: int) -> Iterator[Any]:
        def open_part(number: int, part: Any) -> Iterator[Any]:
            if not self._shuffle:
                return open_rows(part, self._names)
            return take(part, self._order(part, Split(), (self._seed, epoch, number)).index_blocks(0), self._names)

        source = self._source
        rows = source.interleave(open_part, epoch * self._shuffle) if isinstance(source, Mix) else open_part(0, source)
        try:
            for row in rows:
                self._had_rows = True
                yield from split.of(chain((row,), rows), first)
                return
            if self._had_rows:
                raise _used_up("gave no rows, though it did before")
        finally:
            stop(rows)


def _used_up(reason: str) -> SchemaError:
    return SchemaError(
        f"The dataset's source {reason}, so there is nothing to read again. "
        "Pass a list, a table, or an object whose __iter__ starts from the beginning."
    )
