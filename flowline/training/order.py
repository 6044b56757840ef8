"""Which rows of a source one process reads, and in which order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from flowline.engine.runtime.randomness import hashes
from flowline.errors import SchemaError

#: Up to this length a permutation is sorted out of random numbers. Past it, each element is computed alone.
_SORTED_LENGTH = 1 << 16
_FIRST_BLOCK, _LARGEST_BLOCK = 1024, 16384
_ROUNDS = 6


@dataclass(frozen=True)
class Split:
    """A rank's shard, and within it one loader worker's part. Each is `(index, count)`."""

    shard: tuple[int, int] = (0, 1)
    uneven: Literal["drop", "pad"] | None = None
    worker: tuple[int, int] = (0, 1)
    dealt: int = 0  # The places at the start of the epoch's order that another number of ranks has read.

    @property
    def start(self) -> int:
        return self.shard[0] + self.shard[1] * self.worker[0]

    @property
    def stride(self) -> int:
        return self.shard[1] * self.worker[1]

    def before(self, back: int) -> Split:
        """That of the worker so many places earlier. The last comes before the first."""
        index, workers = self.worker
        return replace(self, worker=((index - back) % workers, workers)) if back else self

    def positions(self, length: int) -> range:
        """Its places in the epoch's order. Those past `length` are padding, and wrap around."""
        count, left = self.shard[1], max(length - self.dealt, 0)
        end = {None: left, "drop": left // count * count, "pad": -(-left // count) * count}[self.uneven]
        return range(self.dealt + self.start, self.dealt + end, self.stride)

    def refuse_empty_shards(self, length: int) -> None:
        """Every rank raises, since one that went on would wait for the others for ever."""
        if 0 < length < self.shard[1] and self.uneven != "pad" and not self.dealt:
            raise SchemaError(
                f"The source has {length} rows for {self.shard[1]} shards, which leaves a rank with no row. "
                'Use fewer ranks, cut the source into more rows, or repeat rows with uneven="pad".'
            )

    def of(self, rows: Iterator[Any], first: int) -> Iterator[Any]:
        """Its rows, from its `first` on, of a source whose length is not known."""
        if self.shard[1] > 1:
            turn = list(itertools.islice(rows, self.shard[1]))
            self.refuse_empty_shards(len(turn))
            rows = itertools.chain(iter(turn), rows)
        rows = itertools.islice(rows, self.dealt, None) if self.dealt else rows
        evened = rows if self.uneven is None or self.shard[1] == 1 else self._evened(rows)
        return itertools.islice(evened, self.start + first * self.stride, None, self.stride)

    def following(self, rows: Iterator[Any]) -> Iterator[Any]:
        """Its rows among those that follow one of its own. It cannot pad."""
        rows = itertools.chain(itertools.repeat(None, self.start + 1), rows)
        evened = rows if self.uneven is None or self.shard[1] == 1 else self._evened(rows)
        return itertools.islice(evened, self.start + self.stride, None, self.stride)

    def _evened(self, rows: Iterator[Any]) -> Iterator[Any]:
        from more_itertools import chunked

        count, padding = self.shard[1], None
        for turn in chunked(rows, count):
            padding = padding or turn
            if len(turn) == count or self.uneven == "pad":
                yield from itertools.islice(itertools.chain(turn, itertools.cycle(padding)), count)


class Permutation:
    """A random order of `range(length)` that can be read anywhere, at a cost that does not grow with `length`."""

    def __init__(self, key: tuple[Any, ...], length: int) -> None:
        self._key, self._length = key, length
        self._tables: dict[int, Any] = {}
        self._sorted = None
        if length <= _SORTED_LENGTH:
            self._sorted = np.argsort(hashes(key, np.arange(length, dtype=np.uint64)))  # No two are equal.

    def at(self, positions: Any) -> Any:
        if self._sorted is not None:
            return self._sorted[positions]
        # The network permutes a larger range. Whatever lands outside ours goes through it again.
        values = self._feistel(positions)
        outside = np.flatnonzero(values >= self._length)
        while len(outside):
            values[outside] = again = self._feistel(values[outside])
            outside = outside[again >= self._length]
        return values

    def _feistel(self, values: Any) -> Any:
        bits = (self._length - 1).bit_length()
        low_bits, high_bits = bits // 2, bits - bits // 2
        for round_ in range(_ROUNDS):
            mixed = self._mixed(round_, values & ((1 << low_bits) - 1), low_bits, high_bits)
            mixed ^= values >> low_bits
            values = mixed
        return values

    def _mixed(self, round_: int, low: Any, low_bits: int, high_bits: int) -> Any:
        """The low bits, moved up, above noise that follows from them.

        A round has few different inputs. Once it is asked for half as many at a time, it keeps a table of all.
        """

        def computed(inputs: Any) -> Any:
            noise = hashes((self._key, round_), inputs.view(np.uint64)).view(np.int64) & ((1 << high_bits) - 1)
            return (inputs << high_bits) | noise

        if round_ not in self._tables and 2 * len(low) >= 1 << low_bits:
            self._tables[round_] = computed(np.arange(1 << low_bits, dtype=np.int64))
        return self._tables[round_].take(low) if round_ in self._tables else computed(low)


class Order:
    """The rows that a split reads in one lap over an indexable source.

    `indexes_at` gives the indexes at an array of places in the epoch's order. `lap_key` shuffles the split's own rows.
    """

    def __init__(
        self, length: int, split: Split, indexes_at: Callable[[Any], Any] | None, lap_key: tuple[Any, ...] | None
    ) -> None:
        self._length, self._positions, self._indexes_at = length, split.positions(length), indexes_at
        self._of_split = lap_key and Permutation(lap_key, len(self._positions))
        self._is_padded = bool(self._positions) and self._positions[-1] >= length

    def identities(self, first: int) -> Iterator[int]:
        """Those of its rows from its `first` on: each one's index, plus the length for each wrap of padding."""
        return itertools.chain.from_iterable(map(as_ints, self._blocks(first)))

    def index_blocks(self, first: int) -> Iterator[Any]:
        """Ranges or arrays."""
        for block in self._blocks(first):
            # Only a split's last row can be padding.
            if isinstance(block, range) and block[-1] >= self._length:
                last = block[-1] % self._length
                yield from filter(None, (block[:-1], range(last, last + 1)))
            else:
                yield block if isinstance(block, range) else block % self._length if self._is_padded else block

    def index_at(self, number: int) -> int:
        return sum(identity % self._length for identity in as_ints(self._block(number, 1)))

    def _blocks(self, first: int) -> Iterator[Any]:
        """They start small, so that the first row comes soon, and grow, so that NumPy is called seldom."""
        count = _FIRST_BLOCK
        while first < len(self._positions):
            yield self._block(first, count)
            first, count = first + count, min(count * 4, _LARGEST_BLOCK)

    def _block(self, first: int, count: int) -> Any:
        positions = self._positions[first : first + count]
        if self._indexes_at is None or not positions:
            return positions
        numbers = np.arange(first, first + len(positions), dtype=np.int64)
        numbers = self._of_split.at(numbers) if self._of_split else numbers
        places = self._positions.start + numbers * self._positions.step
        if not self._is_padded:
            return self._indexes_at(places)
        wraps, places = np.divmod(places, self._length)
        return self._indexes_at(places) + wraps * self._length


def as_ints(block: Any) -> Sequence[int]:
    return block if isinstance(block, range) else block.tolist()
