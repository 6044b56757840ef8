"""A dataset's source, opened for one lap of one epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, count
from typing import Any, NamedTuple

from flowline.errors import SchemaError
from flowline.model.iterators import stop
from flowline.running.sources import is_in_memory, open_rows
from flowline.training.indexing import Reader, is_indexable, is_torch_stream, length_of, reader
from flowline.training.mixing import Mix
from flowline.training.order import Order, Permutation, Split
from flowline.training.probing import Probe

_epoch_order = lru_cache(maxsize=2)(Permutation)  # Each lap of an epoch asks for it.


class Lap(NamedTuple):
    rows: Iterator[Any]
    identities: Iterator[int]
    index_at: Callable[[int], int]


class EpochSource:
    def __init__(self, source: Any, names: tuple[str, ...], shuffle: bool, seed: int) -> None:
        self._source, self._names, self.shuffle, self.seed = source, names, shuffle, seed
        self._parts = source.sources if isinstance(source, Mix) else [source]
        self._is_indexable = all(map(is_indexable, self._parts))
        self.is_in_memory = all(is_in_memory(part) or isinstance(part, dict) for part in self._parts)
        self.is_endless = isinstance(source, Mix) and source.until == "forever"
        self._was_opened = self._had_rows = False
        self.probe = Probe(_unmixed(source), names)
        for part in self._parts:
            if is_indexable(part) or not hasattr(part, "__iter__"):
                open_rows(part, names)  # It refuses what is no source, and a table that lacks a column.
            if isinstance(part, set | frozenset):
                raise SchemaError("A set's order differs between processes, so shards would overlap. Pass sorted(it).")
            if shuffle and not is_indexable(part):
                raise SchemaError(
                    f"shuffle=True needs a source with a length and indexing, which a {type(part).__name__} lacks. "
                    "Make a list of it, or mix its rows through a buffer with the verb .shuffle(...)."
                )

    def length(self) -> int | None:
        """That of an endless mix is more than anyone reads."""
        lengths, source = self._lengths(), self._source
        if not isinstance(source, Mix) or source.until == "all":
            return None if None in lengths else sum(lengths)
        return sum(source.counts(lengths)) if self._is_indexable else None

    def mixture(self) -> list[Any] | None:
        source = self._source
        if not isinstance(source, Mix):
            return None
        return [source.weights, source.seed, self._lengths(), *([] if source.until == "all" else [source.until])]

    def _lengths(self) -> list[Any]:
        return [length_of(part, self._names) for part in self._parts]

    def open(self, epoch: int, lap: int, split: Split, first: int) -> Lap:
        """The split's rows from its `first` on."""
        if self._is_indexable:
            lap_key = ((self.seed, epoch), "lap", lap) if self.shuffle and lap else None
            lengths = self._lengths()
            if isinstance(self._source, Mix) and self._source.until != "all":
                return self._open_weighted(epoch, lengths, split, first, lap_key)
            split.refuse_empty_shards(sum(lengths))
            order = Order(sum(lengths), split, self._indexes_at(epoch, lengths), lap_key)
            rows = chain.from_iterable(map(self._reader(lengths), order.index_blocks(first)))
            return Lap(rows, order.identities(first), order.index_at)
        for part in _unmixed(self._source):
            if self._was_opened and isinstance(part, Iterator):
                raise _used_up("is an iterator, which can be read only once")
            if split.worker[1] > 1 and is_torch_stream(part):
                raise SchemaError(
                    f"The source, a {type(part).__name__}, may shard itself over DataLoader workers, and sharding it "
                    "again would leave rows out. Use num_workers=0, and give the steps workers=."
                )
            if hasattr(part, "set_epoch"):  # Left to count for itself, it would be in another epoch after a restart.
                part.set_epoch(epoch)
        self._was_opened = True
        start = split.dealt + split.start
        identities = count(start + first * split.stride, split.stride)
        return Lap(self._read(split, first), identities, lambda number: start + number * split.stride)

    def _open_weighted(
        self, epoch: int, lengths: list[int], split: Split, first: int, lap_key: tuple[Any, ...] | None
    ) -> Lap:
        """For a mix that takes more or fewer rows than its sources have. A row is known by its place in the mix."""
        import numpy as np

        from flowline.training.turns import Turns

        source, key = self._source, (self.seed, epoch) if self.shuffle else 0
        counts, offsets = source.counts(lengths), np.cumsum([0, *lengths])
        split.refuse_empty_shards(sum(counts))
        turns = Turns(counts, source.weights, (source.seed, "mix", key))
        places, order = Order(sum(counts), split, np.asarray, lap_key), lru_cache(2 * len(lengths))(source.order)

        def indexes_at(block: Any) -> Any:
            parts, numbers = turns.at(block)
            for part, at in _places_by_part(parts):
                laps, own = np.divmod(numbers[at], lengths[part])
                for later, of_lap in _places_by_part(laps - laps.min()):
                    if (lap := int(laps.min()) + later) or self.shuffle:
                        own[of_lap] = order(part, lengths[part], lap, key).at(own[of_lap])
                numbers[at] = own
            return offsets[parts] + numbers

        rows = chain.from_iterable(map(self._reader(lengths), map(indexes_at, places.index_blocks(first))))
        return Lap(rows, places.identities(first), lambda at: int(indexes_at(np.array([places.index_at(at)]))[0]))

    def _indexes_at(self, epoch: int, lengths: list[int]) -> Callable[[Any], Any] | None:
        """The epoch's order. The rows of a mix are numbered as if its sources were joined end to end."""
        source, key = self._source, (self.seed, epoch)
        if not isinstance(source, Mix):
            return _epoch_order((key, "order"), lengths[0]).at if self.shuffle else None
        import numpy as np

        from flowline.training.turns import Turns

        turns = Turns(lengths, source.weights, (source.seed, "mix", key if self.shuffle else 0))
        orders = [Permutation((key, "order", part), length) for part, length in enumerate(lengths) if self.shuffle]
        offsets = np.cumsum([0, *lengths])

        def indexes_at(places: Any) -> Any:
            parts, numbers = turns.at(places)
            for part, at in _places_by_part(parts) if orders else ():
                numbers[at] = orders[part].at(numbers[at])
            return offsets[parts] + numbers

        return indexes_at

    def _reader(self, lengths: list[int]) -> Reader:
        """A new one for each lap, since a source may change between epochs."""
        if len(self._parts) == 1:
            return reader(self._parts[0], self._names)
        import numpy as np

        readers, offsets = [reader(part, self._names) for part in self._parts], np.cumsum([0, *lengths])

        def read(indexes: Any) -> Iterable[Any]:
            parts = np.searchsorted(offsets, indexes, "right") - 1
            rows = {part: iter(readers[part](indexes[at] - offsets[part])) for part, at in _places_by_part(parts)}
            return map(next, map(rows.__getitem__, parts.tolist()))

        return read

    def _read(self, split: Split, first: int) -> Iterator[Any]:
        rows = open_rows(self._source, self._names)
        try:
            for row in rows:
                self._had_rows = True
                yield from split.of(chain((row,), rows), first)
                return
            if self._had_rows:
                raise _used_up("gave no rows, though it did before")
        finally:
            stop(rows)


def _places_by_part(parts: Any) -> Iterator[tuple[int, Any]]:
    """Each number in an array, with the places at which it stands."""
    import numpy as np

    counts = np.bincount(parts)
    present = np.flatnonzero(counts)
    places = np.argsort(parts.astype(np.min_scalar_type(len(counts))), kind="stable")  # Small integers sort by radix.
    return zip(present.tolist(), np.split(places, np.cumsum(counts[present])[:-1]), strict=True)


def _unmixed(source: Any) -> list[Any]:
    return [part for each in source.sources for part in _unmixed(each)] if isinstance(source, Mix) else [source]


def _used_up(reason: str) -> SchemaError:
    return SchemaError(
        f"The dataset's source {reason}, so there is nothing to read again. "
        "Pass a list, a table, or an object whose __iter__ starts from the beginning."
    )
