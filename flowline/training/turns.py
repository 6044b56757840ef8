"""Whose turn it is at any place in a mix of sources of known lengths, without going through the places before it.

Each source gives rows at the rate of its weight until it ends. Time is cut into blocks of about equally many
rows, so each source's rows before a block follow from its start. Within a block they come at random times.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowline.engine.runtime.randomness import fractions

_BLOCK = 2048


class Turns:
    def __init__(self, lengths: Sequence[Any], weights: Sequence[float], key: tuple[Any, ...]) -> None:
        self._lengths, self._key = np.array(lengths, np.int64), key
        self._rates = np.maximum(np.array(weights) / max(weights), 1e-200)  # So that no end is infinitely late.
        self._ends = self._lengths / self._rates
        self._total = int(self._lengths.sum())
        # The rows given by each time at which a source ends: all of those that have ended, and the others' shares.
        order = np.argsort(self._ends, kind="stable")
        later_rates = np.append(np.cumsum(self._rates[order][::-1])[::-1][1:], 0)
        self._times = np.append(0, self._ends[order])
        self._given = np.append(0, np.cumsum(self._lengths[order]) + self._ends[order] * later_rates)

    def before(self, place: int) -> Any:
        """Each source's count of rows before a place."""
        block = self._block_of(place)
        start, turns, _ = self._block(block)
        return self._start(block)[1] + np.bincount(turns[: place - start], minlength=len(self._lengths))

    def at(self, places: Any) -> tuple[Any, Any]:
        """For each of `places`, the source and the number of the row in it."""
        order, found = np.argsort(places), np.empty((2, len(places)), np.int64)
        places, done, block = places[order], 0, 0
        while done < len(places):
            block = self._block_of(int(places[done]), block)
            before, *rows = self._block(block)
            end = int(np.searchsorted(places, before + len(rows[0])))
            found[:, order[done:end]] = np.array(rows)[:, places[done:end] - before]
            done = end
        return found[0], found[1]

    def _block_of(self, place: int, least: int = 0) -> int:
        # Rounding down starts a block a little early, so the place may lie in a later one than this.
        block = max(least, place // _BLOCK - 1)
        while self._start(block + 1)[1].sum() <= place:
            block += 1
        return block

    def _start(self, block: int) -> tuple[float, Any]:
        """A block's first moment, and each source's rows before it."""
        if block * _BLOCK >= self._total:
            return self._times[-1], self._lengths
        time = float(np.interp(block * _BLOCK, self._given, self._times))
        return time, np.where(time >= self._ends, self._lengths, np.floor(time * self._rates)).astype(np.int64)

    def _block(self, block: int) -> tuple[int, Any, Any]:
        """The rows before a block, and for each of its own, the source and the number in that."""
        (start, before), (end, after) = self._start(block), self._start(block + 1)
        counts = after - before
        sources = np.repeat(np.arange(len(counts)), counts)
        spans = (np.minimum(self._ends, end) - start)[sources]
        turns = sources[np.argsort(spans * fractions((*self._key, block), 0, len(sources)), kind="stable")]
        numbers = np.empty(len(sources), np.int64)
        numbers[np.argsort(turns, kind="stable")] = np.arange(len(sources)) + (after - np.cumsum(counts))[sources]
        return int(before.sum()), turns, numbers


class ChangingTurns:
    """Turns whose weights change. Each of `periods` is the place at which it ends, and its weights.

    `counts` gives the rows to take from each source, for the rows that they have left and the weights.
    """

    def __init__(
        self,
        lengths: Sequence[int],
        periods: Sequence[tuple[int, Sequence[float]]],
        counts: Callable[[Sequence[int], Sequence[float]], list[int]],
        key: tuple[Any, ...],
    ) -> None:
        self._periods: list[tuple[int, Any, Turns]] = []
        start, taken = 0, np.zeros(len(lengths), np.int64)
        for end, weights in periods:
            own = counts((np.array(lengths) - taken).tolist(), weights)
            turns = Turns(own, weights, (*key, start) if start else key)
            self._periods.append((start, taken, turns))
            self.length = start + sum(own)
            if end >= self.length:
                break
            start, taken = end, taken + turns.before(end - start)

    def at(self, places: Any) -> tuple[Any, Any]:
        """As `Turns.at`."""
        sources, numbers = np.empty((2, len(places)), np.int64)
        periods = np.searchsorted([start for start, _, _ in self._periods], places, "right") - 1
        for period, (start, taken, turns) in enumerate(self._periods):
            own = np.flatnonzero(periods == period)
            sources[own], within = turns.at(places[own] - start)
            numbers[own] = within + taken[sources[own]]
        return sources, numbers
