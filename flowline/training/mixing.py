"""Interleaves several sources."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from fractions import Fraction
from functools import lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from flowline.errors import SchemaError
from flowline.model.options import amount, one_of, whole_number
from flowline.training.indexing import Reader, is_indexable, length_of
from flowline.training.order import Order, Permutation, Split

if TYPE_CHECKING:
    from flowline.training.cursors import EarlierWeights, Pairs, Reading

_ENDLESS = 1 << 44  # The rows of a mix without an end: months of reading, and still exact as a float.
#: A share of a small source can be empty by chance. It counts as empty after so many passes for each other share.
_PATIENCE = 32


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
    """What `mix` gives. It can be iterated as often as its sources can.

    Where all sources can be indexed, the row at any place is computed. Otherwise rows are drawn one by one.
    """

    until = "all"  # For those that were pickled without one.

    def __init__(self, sources: list[Any], weights: list[float], seed: int, until: str = "all") -> None:
        self.sources, self.weights, self.seed, self.until = sources, weights, seed, until

    def __iter__(self) -> Iterator[Any]:
        return self._rows(())

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[Any]:
        with closing(self._rows(names)) as rows:
            yield from zip(rows) if len(names) == 1 else rows

    def counts(self, lengths: Sequence[Any], weights: Sequence[float]) -> list[int]:
        """How many rows it takes from sources of these lengths."""
        if self.until == "all":
            return list(lengths)
        shares = [*map(Fraction, weights)]
        if self.until == "first":
            end = min(length / share for length, share in zip(lengths, shares, strict=True))
        else:
            end = _ENDLESS / sum(shares)
        return [round(end * share) for share in shares]

    def order(
        self, lengths: list[int], key: Any, earlier: EarlierWeights = (), share: tuple[int, int] = (0, 1)
    ) -> tuple[int, Callable[[Any], Any]]:
        """Its length, and a function from places to indexes in the sources, as if those were joined end to end.

        `key` is that of a shuffled epoch, or 0. A `share` of an endless mix takes every so many rows of each source.
        """
        import numpy as np

        from flowline.training.turns import ChangingTurns

        if self.until == "forever" and 0 in lengths:
            raise _empty(lengths.index(0))
        turns_key = (self.seed, "mix", key) if share == (0, 1) else (self.seed, "mix", key, share)
        turns = ChangingTurns(lengths, [*earlier, (sys.maxsize, self.weights)], self.counts, turns_key)
        offsets = np.cumsum([0, *lengths])

        @lru_cache(2 * len(lengths))
        def shuffled(part: int, restarts: int) -> Permutation:
            own_key = (self.seed, "again", key, part, restarts) if restarts else (key, "order", part)
            return Permutation(own_key, lengths[part])

        def indexes_at(places: Any) -> Any:
            parts, numbers = turns.at(places)
            for part, at in _places_by_part(parts) if key or self.until == "forever" else ():
                passes, own = np.divmod(share[0] + numbers[at] * share[1], lengths[part])
                for later, of_pass in _places_by_part(passes - passes.min()):
                    if (restarts := int(passes.min()) + later) or key:
                        own[of_pass] = shuffled(part, restarts).at(own[of_pass])
                numbers[at] = own
            return offsets[parts] + numbers

        return turns.length, indexes_at

    def reader(self, lengths: list[int], names: tuple[str, ...]) -> Reader:
        """Gives the rows at the indexes that `order` gives."""
        import numpy as np

        from flowline.training.cursors import row_reader

        readers, offsets = [row_reader(part, names) for part in self.sources], np.cumsum([0, *lengths])

        def read(indexes: Any) -> Iterable[Any]:
            parts = np.searchsorted(offsets, indexes, "right") - 1
            rows = {part: iter(readers[part](indexes[at] - offsets[part])) for part, at in _places_by_part(parts)}
            return map(next, map(rows.__getitem__, parts.tolist()))

        return read

    def _rows(self, names: tuple[str, ...]) -> Generator[Any, None, None]:
        from flowline.running.sources import open_rows
        from flowline.training.cursors import Reading

        for source in filter(is_indexable, self.sources if names else ()):
            open_rows(source, names)  # It refuses a table that lacks a column.
        with closing(self._read_after(Reading(names), None)) as pairs:
            for row, _ in pairs:
                yield row

    def _read_after(self, how: Reading, cursor: Any, earlier: EarlierWeights = ()) -> Pairs:
        from flowline.training.cursors import drawn, numbered, read

        if all(map(is_indexable, self.sources)):
            lengths = [length_of(source, how.names) or 0 if how.names else len(source) for source in self.sources]
            length, indexes_at = self.order(lengths, how.order_key or 0)
            blocks = Order(length, Split(how.share), None, None).index_blocks(cursor or 0)
            rows = map(self.reader(lengths, how.names), map(indexes_at, map(_as_array, blocks)))
            yield from numbered(chain.from_iterable(rows), cursor or 0)
            return
        sources = []
        for part, source in enumerate(self.sources):
            own = how._replace(shuffle_key=how.shuffle_key and (*how.shuffle_key, part))
            sources.append(
                partial(_endless, part, source, own) if self.until == "forever" else partial(read, source, own)
            )
        key = (self.seed, "mix", how.draw_key)
        yield from drawn(sources, self.weights, key, cursor, ends_with_first=self.until == "first", earlier=earlier)


def _endless(part: int, source: Any, how: Reading, cursor: Any) -> Pairs:
    """Pass after pass over a source. The shares move on by one each time, since some may be smaller than others."""
    from flowline.training.cursors import read

    restarts, within = cursor or (how.restarts, None)
    (index, shares), in_vain = how.share, -(within is not None)
    while in_vain <= _PATIENCE * (shares - 1):
        own = how._replace(restarts=restarts, share=((index + restarts) % shares, shares))
        in_vain += 1
        with closing(read(source, own, within)) as pairs:
            for row, after in pairs:
                in_vain = 0
                yield row, (restarts, after)
        restarts, within = restarts + 1, None
    raise _empty(part)


def _as_array(block: range) -> Any:
    import numpy as np

    return np.arange(block.start, block.stop, block.step)


def _places_by_part(parts: Any) -> Iterator[tuple[int, Any]]:
    """Each number in an array, with the places at which it stands."""
    import numpy as np

    counts = np.bincount(parts)
    present = np.flatnonzero(counts)
    places = np.argsort(parts.astype(np.min_scalar_type(len(counts))), kind="stable")  # Small integers sort by radix.
    return zip(present.tolist(), np.split(places, np.cumsum(counts[present])[:-1]), strict=True)


def _empty(part: int) -> SchemaError:
    return SchemaError(f'Source {part} of a mix with until="forever" gave no row, so its weight cannot be held.')
