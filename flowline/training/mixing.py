"""Interleaves several sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from flowline.engine.events import stop
from flowline.errors import SchemaError
from flowline.options import amount, whole_number
from flowline.sources import open_rows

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
        return self.interleave(lambda _, source: iter(source))

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[Any]:
        rows = self.interleave(lambda _, source: open_rows(source, names))
        try:
            yield from zip(rows) if len(names) == 1 else rows
        finally:
            stop(rows)

    def interleave(self, open_source: Callable[[int, Any], Iterator[Any]], epoch: int = 0) -> Iterator[Any]:
        import numpy as np

        from flowline.engine.randomness import fractions

        opened: list[Iterator[Any]] = []
        try:
            opened += (open_source(number, source) for number, source in enumerate(self.sources))
            live, weights = list(opened), list(self.weights)
            for block in count():
                if not live:
                    return
                edges = np.cumsum(weights)
                draws = fractions((self.seed, "mix", epoch), block * _DRAWS_AT_ONCE, _DRAWS_AT_ONCE) * edges[-1]
                for choice in np.searchsorted(edges[:-1], draws, side="right").tolist():
                    if (row := next(live[choice], _END)) is _END:
                        del live[choice], weights[choice]
                        break
                    yield row
        finally:
            stop(*opened)
