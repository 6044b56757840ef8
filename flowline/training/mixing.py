"""Interleaves several sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from flowline.errors import SchemaError
from flowline.model.iterators import stop
from flowline.model.options import amount, whole_number
from flowline.running.sources import open_rows
from flowline.training.indexing import is_indexable, length_of

_DRAWS_AT_ONCE = 256
_END = object()


def mix(sources: Iterable[Iterable[Any]], weights: Sequence[float] | None = None, seed: int = 0) -> Mix:
    """One source that takes each next row from one of `sources`, drawn by `weights`, until all have ended.

    Each keeps its own order, and one that ends leaves the draw, so every row comes exactly once.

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
    return Mix(sources, shares, whole_number(seed, "seed", "mix", least=0))


class Mix:
    """What `mix` gives. It can be iterated as often as its sources can."""

    def __init__(self, sources: list[Any], weights: list[float], seed: int) -> None:
        self.sources, self.weights, self.seed = sources, weights, seed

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
            opened += map(open_source, self.sources)
            if all(map(is_indexable, self.sources)):
                from flowline.training.turns import Turns

                lengths = [length_of(source, names) if names else len(source) for source in self.sources]
                for choice in Turns(lengths, self.weights, (self.seed, "mix", 0)):
                    yield next(opened[choice])
            else:
                yield from self._drawn(list(opened))
        finally:
            stop(*opened)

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
                    del live[choice], weights[choice]
                    break
                yield row
