"""A dataset's source, opened for one lap of one epoch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import lru_cache, partial
from itertools import chain, compress, count, islice, repeat
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from flowline.errors import SchemaError
from flowline.model.iterators import Chained, stop
from flowline.running.sources import Indexes, is_in_memory, kinds_of, open_rows
from flowline.training.bookmarks import Bookmark, Trail
from flowline.training.cursors import Pairs, Reading, pieces_of, read
from flowline.training.indexing import is_indexable, is_torch_stream, length_of, reader
from flowline.training.mixing import Mix
from flowline.training.order import Order, Permutation, Split
from flowline.training.probing import Probe
from flowline.training.state import Position

_epoch_order = lru_cache(maxsize=2)(Permutation)  # Each lap of an epoch asks for it.


class Lap(NamedTuple):
    rows: Iterator[Any]
    identities: Iterator[int]
    index_at: Callable[[int], int]
    #: Gives the bookmark for a run that starts at an input row, where its number is not all that such a run needs.
    bookmark: Callable[[int], Bookmark] | None = None
    #: Where its rows are in the source, for steps that take a table's blocks.
    indexes: Indexes = lambda: None


class EpochSource:
    def __init__(self, source: Any, names: tuple[str, ...], shuffle: bool, seed: int) -> None:
        self.probe = Probe(source.sources if isinstance(source, Mix) else [source], names)
        source = _prepared(source, names, shuffle)
        self._source, self._names, self.shuffle, self.seed = source, names, shuffle, seed
        self._parts = source.sources if isinstance(source, Mix) else [source]
        self._is_indexable = all(map(is_indexable, self._parts))
        self.is_in_memory = all(is_in_memory(part) or isinstance(part, dict) for part in self._parts)
        self.is_endless = isinstance(source, Mix) and source.until == "forever"
        self.is_iterator = any(isinstance(part, Iterator) for part in _unmixed(source))
        self.datasets = [part for part in _unmixed(source) if "flowline.Dataset" in kinds_of(part)]
        #: Whether any row may come early in an epoch. The last rows of a file never do, however files are shuffled.
        self.permutes_rows = shuffle and self._is_indexable
        self._was_opened = self._had_rows = False

    def length(self) -> int | None:
        """That of an endless mix is more than anyone reads."""
        lengths, source = self._lengths(), self._source
        if self.shuffle and not self._is_indexable:
            return None  # A shard's part of it may not follow from the whole.
        if not isinstance(source, Mix) or source.until == "all":
            return None if None in lengths else sum(lengths)
        return sum(source.counts(lengths, source.weights)) if self._is_indexable else None

    def mixture(self) -> list[Any] | None:
        source = self._source
        if not isinstance(source, Mix):
            return None
        return [source.weights, source.seed, self._lengths(), *([] if source.until == "all" else [source.until])]

    def has_one_order(self, split: Split) -> bool:
        """Whether all splits deal out the rows of one order. If not, each reads its share of every source."""
        return split.uneven is not None or not (self.is_endless or (self.shuffle and not self._is_indexable))

    def _lengths(self) -> list[Any]:
        return [length_of(part, self._names) for part in self._parts]

    def follow_revision(self, revision: int, epoch: int) -> None:
        """The datasets in it read an epoch by the rules of the dataset that reads them."""
        for dataset in self.datasets:
            if not (revision and dataset._position.revision):
                dataset._move_to(Position(0) if revision else Position(epoch, revision=0))

    def open(self, epoch: int, lap: int, split: Split, first: int, saved: Bookmark | None = None) -> Lap:
        """The split's rows from its `first` on."""
        shards = (number for dataset in self.datasets for number in dataset._split.shard)
        name = (epoch, lap, split.start, split.stride, split.dealt, *shards)
        start = saved if saved and saved.lap == name else Bookmark(name)
        if self._is_indexable:
            opened = self._open_indexed(epoch, lap, split, first, start)
        else:
            opened = self._open_stream(epoch, split, first, start)
        return _counting_rows(opened, first, start) if isinstance(self._source, Mix) else opened

    def refuse_empty_share(self, epoch: int, split: Split) -> None:
        """Where whole files are dealt out, only the rank that got no row can know it."""
        if split.shard[1] == 1 or split.worker[1] > 1 or self.has_one_order(split):
            return
        if not self.count_rows(epoch, split, range(1)) and self.count_rows(epoch, Split(), range(1)):
            raise SchemaError(
                f"The files of shard {split.shard} hold too few rows in epoch {epoch}, which leaves this rank with no "
                'row. Use fewer ranks, deal out single rows with uneven="pad", or give steps_per_epoch.'
            )

    def count_rows(self, epoch: int, split: Split, numbers: range) -> int:
        """How many of the rows with these numbers the split has. It reads them."""
        rows = self.open(epoch, 0, split, numbers.start).rows
        try:
            return sum(1 for _ in islice(rows, len(numbers)))
        finally:
            stop(rows)

    def _open_indexed(self, epoch: int, lap: int, split: Split, first: int, start: Bookmark) -> Lap:
        source, lengths, key = self._source, self._lengths(), (self.seed, epoch)
        lap_key = (key, "lap", lap) if self.shuffle and lap else None
        if not isinstance(source, Mix):
            split.refuse_empty_shards(lengths[0])
            shuffled = _epoch_order((key, "order"), lengths[0]).at if self.shuffle else None
            order = Order(lengths[0], split, shuffled, lap_key)
            # A new reader for each lap, since a source may change between epochs.
            rows = chain.from_iterable(map(reader(source, self._names), order.index_blocks(first)))
            return Lap(rows, order.identities(first), order.index_at, indexes=partial(order.index_blocks, first))

        # A lap that shuffles its split's rows again has no place at which weights could change, so it keeps its first.
        earlier = [(sys.maxsize, weights) for _, weights in start.earlier_weights] if lap_key else start.earlier_weights
        share, dealing = ((0, 1), split) if self.has_one_order(split) else ((split.start, split.stride), Split())
        length, indexes_at = source.order(lengths, key if self.shuffle else 0, earlier, share)
        dealing.refuse_empty_shards(length)
        gather = source.reader(lengths, self._names)
        if source.until == "all":
            order = Order(length, split, indexes_at, lap_key)
            rows = chain.from_iterable(map(gather, order.index_blocks(first)))
            return Lap(rows, order.identities(first), order.index_at)
        # This mix takes more or fewer rows than its sources have, so a row is known by its place in it.
        places = Order(length, dealing, np.asarray, lap_key)
        return Lap(
            chain.from_iterable(map(gather, map(indexes_at, places.index_blocks(first)))),
            places.identities(first) if dealing is split else count(split.start + first * split.stride, split.stride),
            lambda number: int(indexes_at(np.array([places.index_at(number)]))[0]),
        )

    def _open_stream(self, epoch: int, split: Split, first: int, start: Bookmark) -> Lap:
        if self._was_opened and self.is_iterator:
            raise _used_up("is an iterator, which can be read only once")
        for part in _unmixed(self._source):
            if split.worker[1] > 1 and is_torch_stream(part):
                raise SchemaError(
                    f"The source, a {type(part).__name__}, may shard itself over DataLoader workers, and sharding it "
                    "again would leave rows out. Use num_workers=0, and give the steps workers=."
                )
            if hasattr(part, "set_epoch"):  # Left to count for itself, it would be in another epoch after a restart.
                part.set_epoch(epoch)
        self._was_opened = True
        origin = split.dealt + split.start
        identities = count(origin + first * split.stride, split.stride)
        opened = Lap(iter(()), identities, lambda number: origin + number * split.stride)
        opened = opened._replace(indexes=partial(self._stream_indexes, split, first))
        if not (hasattr(self._source, "_read_after") or hasattr(self._source, "_pieces")):
            return opened._replace(rows=self._dealt(lambda: open_rows(self._source, self._names), split, first))
        how = Reading(self._names, epoch, (self.seed, epoch) if self.shuffle else ())
        # The rows that pad a shard are the epoch's first, which no cursor leads back to.
        can_jump = split.uneven != "pad" or split.shard[1] == 1
        start = start if can_jump and start.row <= first else start._replace(row=0, cursor=None)
        trail = Trail(start)
        rows = trail.rows(self._pairs(how, split, start), first)
        return opened._replace(rows=rows, bookmark=trail.before if can_jump else None)

    def _stream_indexes(self, split: Split, first: int) -> list[range] | None:
        """Those of a source that is read from its start to its end, where they follow from its length alone."""
        if self.shuffle or not hasattr(self._source, "_column_batches"):
            return None
        length = sys.maxsize if split.shard[1] == 1 else self._source._row_count()
        if length is None or (split.shard[1] > 1 and split.uneven == "pad"):
            return None
        split.refuse_empty_shards(length)
        return [split.positions(length)[first:]]

    def table(self) -> Any:
        """The source, which `Lap.indexes` refers to."""
        return self._source

    def _pairs(self, how: Reading, split: Split, start: Bookmark) -> Pairs:
        def after(how: Reading) -> Pairs:
            if isinstance(self._source, Mix):
                return self._source._read_after(how, start.cursor, start.earlier_weights)
            return read(self._source, how, start.cursor)

        if not self.has_one_order(split):
            return after(how._replace(share=(split.start, split.stride)))
        return _following(after(how), split) if start.row else self._dealt(lambda: after(how), split, 0)

    def _dealt(self, open_whole: Callable[[], Iterator[Any]], split: Split, first: int) -> Pairs:
        rows = open_whole()
        try:
            for row in rows:
                self._had_rows = True
                yield from split.of(chain((row,), rows), first)
                return
            if self._had_rows:
                raise _used_up("gave no rows, though it did before")
        finally:
            stop(rows)


def _following(pairs: Pairs, split: Split) -> Pairs:
    with closing(pairs):
        yield from split.following(pairs)


def _counting_rows(lap: Lap, first: int, start: Bookmark) -> Lap:
    """`lap`, with bookmarks that say how far it has been read. The rows are counted in C."""
    unread = repeat(True, sys.maxsize)
    rows = Chained(compress(lap.rows, unread))
    rows.close = lambda: stop(lap.rows)

    def bookmark(number: int) -> Bookmark:
        found = lap.bookmark(number) if lap.bookmark else start
        # One more, since finding that the mix has ended also decides the output.
        return found._replace(unread=max(start.unread, first + sys.maxsize - length_hint(unread) + 1))

    return lap._replace(rows=rows, bookmark=bookmark)


def _prepared(source: Any, names: tuple[str, ...], shuffle: bool) -> Any:
    """The source as it is read. It refuses one that cannot be read as asked."""
    if isinstance(source, Mix):
        parts = [_prepared(part, names, shuffle) for part in source.sources]
        return Mix(parts, source.weights, source.seed, source.until)
    if "flowline.Rows" in kinds_of(source):
        source = source.source
    if shuffle and "flowline.Files" in kinds_of(source):
        return list(open_rows(source, names))
    if is_indexable(source) or not (hasattr(source, "__iter__") or hasattr(source, "__flowline_rows__")):
        open_rows(source, names)  # It refuses what is no source, and a table that lacks a column.
    if isinstance(source, set | frozenset):
        raise SchemaError("A set's order differs between processes, so shards would overlap. Pass sorted(it).")
    shuffles_itself = "flowline.Dataset" in kinds_of(source) and source._source.shuffle
    if shuffle and not (is_indexable(source) or shuffles_itself) and len(pieces_of(source, names) or ()) < 2:
        if hasattr(source, "_pieces"):  # A mistyped pattern counts as one file. Reading it names the real cause.
            with closing(row for row in open_rows(source, names)) as rows:
                next(rows, None)
        is_stored = hasattr(source, "source_files") and hasattr(source, "load")
        name = repr(source) if is_stored else f"this {type(source).__name__}"
        remedy = "Pass its .load()" if is_stored else "Make a list of it"
        raise SchemaError(
            "shuffle=True needs a source with a length and indexing, or of several files or row groups, which "
            f"{name} is not. {remedy}, or mix its rows through a buffer with the verb .shuffle(...)."
        )
    return source


def _unmixed(source: Any) -> list[Any]:
    return [part for each in source.sources for part in _unmixed(each)] if isinstance(source, Mix) else [source]


def _used_up(reason: str) -> SchemaError:
    return SchemaError(
        f"The dataset's source {reason}, so there is nothing to read again. "
        "Pass a list, a table, or an object whose __iter__ starts from the beginning."
    )
