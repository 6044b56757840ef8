"""Which rows of a source one process reads, and in which order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

#: Up to this length a permutation is sorted out of random numbers. Past it, each element is computed alone.
_SORTED_LENGTH = 1 << 16
_BLOCK = 4096
_ROUNDS = 6


@dataclass(frozen=True)
class Split:
    """A rank's shard, and within it one loader worker's part. Each is `(index, count)`."""

    shard: tuple[int, int] = (0, 1)
    uneven: Literal["drop", "pad"] | None = None
    worker: tuple[int, int] = (0, 1)

    @property
    def start(self) -> int:
        return self.shard[0] + self.shard[1] * self.worker[0]

    @property
    def stride(self) -> int:
        return self.shard[1] * self.worker[1]

    def positions(self, length: int) -> range:
        """Its places in the epoch's order. Those past `length` are padding, and wrap around."""
        count = self.shard[1]
        end = {None: length, "drop": length // count * count, "pad": -(-length // count) * count}[self.uneven]
        return range(self.start, end, self.stride)

    def of(self, rows: Iterator[Any], first: int) -> Iterator[Any]:
        """Its rows, from its `first` on, of a source whose length is not known."""
        evened = rows if self.uneven is None or self.shard[1] == 1 else self._evened(rows)
        return itertools.islice(evened, self.start + first * self.stride, None, self.stride)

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
        import numpy as np

        from flowline.engine.randomness import hashes

        self._key, self._length = key, length
        self._sorted = None
        if length <= _SORTED_LENGTH:
            self._sorted = np.argsort(hashes(key, np.arange(length, dtype=np.uint64)), kind="stable")

    def at(self, positions: Any) -> Any:
        import numpy as np

        if self._sorted is not None:
            return self._sorted[positions]
        # The network permutes a larger range. Whatever lands outside ours goes through it again.
        values = self._feistel(positions.astype(np.uint64))
        outside = np.flatnonzero(values >= self._length)
        while len(outside):
            values[outside] = self._feistel(values[outside])
            outside = outside[values[outside] >= self._length]
        return values.astype(np.int64)

    def _feistel(self, values: Any) -> Any:
        from flowline.engine.randomness import hashes

        bits = (self._length - 1).bit_length()
        low_bits, high_bits = bits // 2, bits - bits // 2
        for round_ in range(_ROUNDS):
            low, high = values & ((1 << low_bits) - 1), values >> low_bits
            mixed = (high ^ hashes((self._key, round_), low)) & ((1 << high_bits) - 1)
            values = (low << high_bits) | mixed
        return values


class Order:
    """The rows that a split reads in one lap over an indexable source.

    `indexes_at` gives the indexes at an array of places in the epoch's order. `lap_key` shuffles the split's own rows.
    """

    def __init__(
        self, length: int, split: Split, indexes_at: Callable[[Any], Any] | None, lap_key: tuple[Any, ...] | None
    ) -> None:
        self._length, self._positions, self._indexes_at = length, split.positions(length), indexes_at
        self._of_split = lap_key and Permutation(lap_key, len(self._positions))

    def identities(self, first: int, count: int = _BLOCK) -> Sequence[int]:
        """Those of `count` rows from its `first` on: each one's index, plus the length for each wrap of padding."""
        positions = self._positions[first : first + count]
        if self._indexes_at is None or not positions:
            return positions
        import numpy as np

        numbers = np.arange(first, first + len(positions))
        numbers = self._of_split.at(numbers) if self._of_split else numbers
        wraps, places = np.divmod(self._positions.start + numbers * self._positions.step, self._length)
        return (self._indexes_at(places) + wraps * self._length).tolist()  # type: ignore[no-any-return]

    def identity_blocks(self, first: int) -> Iterator[Sequence[int]]:
        return (self.identities(start) for start in range(first, len(self._positions), _BLOCK))

    def index_blocks(self, first: int) -> Iterator[Sequence[int]]:
        length = self._length
        is_padded = self._positions and self._positions[-1] >= length
        for block in self.identity_blocks(first):
            yield [identity % length for identity in block] if is_padded else block

    def index_at(self, number: int) -> int:
        return sum(identity % self._length for identity in self.identities(number, 1))
