"""Whose turn it is at any place in a mix of sources of known lengths, without going through the places before it.

Each source gives rows at the rate of its weight until it ends. Time is cut into blocks of about equally many
rows, so each source's rows before a block follow from its start. Within a block they come at random times.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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

    def __iter__(self) -> Iterator[int]:
        for block in range(-(-self._total // _BLOCK)):
            yield from self._block(block)[1].tolist()

    def at(self, places: Any) -> tuple[Any, Any]:
        """For each of `places`, the source and the number of the row in it."""
        order, found = np.argsort(places), np.empty((2, len(places)), np.int64)
        places, done, block = places[order], 0, 0
        while done < len(places):
            # Rounding down starts a block a little early, so the place may lie in a later one than this.
            block = max(block, int(places[done]) // _BLOCK - 1)
            while self._start(block + 1)[1].sum() <= places[done]:
                block += 1
            before, *rows = self._block(block)
            end = int(np.searchsorted(places, before + len(rows[0])))
            found[:, order[done:end]] = np.array(rows)[:, places[done:end] - before]
            done = end
        return found[0], found[1]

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
