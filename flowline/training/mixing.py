"""Interleaves several sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import count
from typing import Any, Literal

from flowline.errors import SchemaError
from flowline.model.iterators import stop
from flowline.model.options import amount, one_of, whole_number
from flowline.running.sources import open_rows
from flowline.training.indexing import column_reader, is_indexable, length_of, reader
from flowline.training.order import Permutation

_DRAWS_AT_ONCE = 256
_END = object()
_ENDLESS = 1 << 44  # The rows of a mix without an end: months of reading, and still exact as a float.


def mix(
    sources: Iterable[Iterable[Any]],
    weights: Sequence[float] | None = None,
    seed: int = 0,
    *,
    until: Literal["all", "first", "forever"] = "all",
) -> Mix:
    """One source that takes each next row from one of `sources`, drawn by `weights`.

    Until "all" have ended, every row comes exactly once, and a source that ends leaves the draw. The weights hold
    throughout if it stops with the "first" to end, or goes on "forever", starting each again in a new order.

    >>> rows = list(mix([list("abc"), list("XY")], weights=[3, 1], seed=1))
    >>> [row for row in rows if row.islower()], len(rows)
    (['a', 'b', 'c'], 5)
    """
    sources = list(sources)
    weights = [1] * len(sources) if weights is None else list(weights)
    if not sources or len(weights) != len(sources):
        raise SchemaError(f"mix needs sources and a weight for each, not {len(sources)} and {len(weights)}.")
    if any(isinstance(source, str | bytes) for source in sources):
        raise SchemaError("mix takes a list of sources, each an iterable of rows, not text.")
    shares = [float(amount(weight, "each weight", "mix")) for weight in weights]
    one_of(until, "until", ("all", "first", "forever"), "mix")
    if until == "forever" and any(isinstance(source, Iterator) for source in sources):
        raise SchemaError('mix with until="forever" starts its sources again, which an iterator cannot do.')
    return Mix(sources, shares, whole_number(seed, "seed", "mix", least=0), until)


class Mix:
    """What `mix` gives. It can be iterated as often as its sources can."""

    until = "all"  # For those that were pickled without one.

    def __init__(self, sources: list[Any], weights: list[float], seed: int, until: str = "all") -> None:
        self.sources, self.weights, self.seed, self.until = sources, weights, seed, until

    def counts(self, lengths: list[Any]) -> list[int]:
        """How many rows it takes from sources of these lengths."""
        if self.until == "all":
            return lengths
        shares = [*map(Fraction, self.weights)]
        if self.until == "first":
            end = min(length / share for length, share in zip(lengths, shares, strict=True))
        elif 0 in lengths:
            raise _empty(lengths.index(0))
        else:
            end = _ENDLESS / sum(shares)
        return [round(end * share) for share in shares]

    def order(self, part: int, length: int, lap: int, key: Any = 0) -> Permutation:
        """That of a source when it has started again `lap` times. `key` is that of a shuffled epoch."""
        return Permutation((self.seed, "again", key, part, lap), length)

    def __iter__(self) -> Iterator[Any]:
        return self._rows(iter, None)

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[Any]:
        rows = self._rows(lambda source: open_rows(source, names), names)
        try:
            yield from zip(rows) if len(names) == 1 else rows
        finally:
            stop(rows)

    def _rows(self, open_source: Callable[[Any], Iterator[Any]], names: tuple[str, ...] | None) -> Iterator[Any]:
        opened: list[Iterator[Any]] = []
        try:
            if self.until == "forever":
                opened += map(partial(self._endless, open_source, names), range(len(self.sources)))
            else:
                opened += map(open_source, self.sources)
            if all(map(is_indexable, self.sources)):
                from flowline.training.turns import Turns

                lengths = [length_of(source, names) if names else len(source) for source in self.sources]
                for choice in Turns(self.counts(lengths), self.weights, (self.seed, "mix", 0)):
                    yield next(opened[choice])
            else:
                yield from self._drawn(list(opened))
        finally:
            stop(*opened)

    def _endless(
        self, open_source: Callable[[Any], Iterator[Any]], names: tuple[str, ...] | None, part: int
    ) -> Iterator[Any]:
        import numpy as np

        source, first_epoch = self.sources[part], getattr(self.sources[part], "epoch", 0)
        rows: Iterator[Any]
        for lap in count():
            if lap and is_indexable(source):
                length = (length_of(source, names) or 0) if names else len(source)
                order = self.order(part, length, lap)
                read = reader(source, names) if names else column_reader(source)
                blocks = (np.arange(at, min(at + _DRAWS_AT_ONCE, length)) for at in range(0, length, _DRAWS_AT_ONCE))
                rows = (row for block in blocks for row in read(order.at(block)))
            else:
                if lap and hasattr(source, "set_epoch"):
                    source.set_epoch(first_epoch + lap)
                rows = open_source(source)
            try:
                if (row := next(rows, _END)) is _END:
                    raise _empty(part)
                yield row
                yield from rows
            finally:
                stop(rows)

    def _drawn(self, live: list[Iterator[Any]]) -> Iterator[Any]:
        """For sources whose ends show only when they are reached."""
        import numpy as np

        from flowline.engine.runtime.randomness import fractions

        weights = list(self.weights)
        for block in count():
            if not live:
                return
            edges = np.cumsum(weights)
            draws = fractions((self.seed, "mix", 0), block * _DRAWS_AT_ONCE, _DRAWS_AT_ONCE) * edges[-1]
            for choice in np.searchsorted(edges[:-1], draws, side="right").tolist():
                if (row := next(live[choice], _END)) is _END:
                    if self.until == "first":
                        return
                    del live[choice], weights[choice]
                    break
                yield row


def _empty(part: int) -> SchemaError:
    return SchemaError(f'Source {part} of a mix with until="forever" gave no row, so its weight cannot be held.')
