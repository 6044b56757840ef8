"""The buffer of the `shuffle` verb.

Row n gets the random key n + [0, 2 × size), and the row with the least key leaves when the buffer is
full. So the buffer always holds the `size` greatest keys so far, and none of its rows is much older
than 2 × size rows: reading those again rebuilds it exactly. Evicting a random slot mixes about as
well, but keeps some rows for size × ln(size).
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from heapq import heappush, heappushpop
from itertools import chain, count
from math import inf, nextafter
from typing import Any

import numpy as np

from flowline.engine.runtime.randomness import fractions
from flowline.engine.runtime.tracking import Tracking

_KEYS_AT_ONCE = 512


class Shuffler:
    """Rows go in as tuples, and come out as `(mark, row)`. Where marks are wanted, a row ends with its address.

    >>> shuffler = Shuffler(Tracking(seed=(0, 0)), step_number=0, size=2, gives_marks=False)
    >>> early = [shuffler.add((n,)) for n in range(4)]
    >>> early[:2], sorted(row for _, row in [*early[2:], *shuffler.finish()])
    ([None, None], [(0,), (1,), (2,), (3,)])
    """

    #: Gives the row that leaves, if one does.
    add: Callable[[tuple[Any, ...]], tuple[Any, Any] | None]

    def __init__(self, tracking: Tracking, step_number: int, size: int, gives_marks: bool) -> None:
        self._key = (tracking.seed, "shuffle", step_number, *tracking.shuffle_key)
        self._size, self._gives_marks, self._scope = size, gives_marks, 0
        self._start(*(tracking.marks.get(step_number) or (None, 0, 0))[1:])

    def _start(self, first: int, first_wanted: int) -> None:
        draw = partial(_keys, (*self._key, self._scope), self._size)
        keys = chain.from_iterable(map(draw, count(first, _KEYS_AT_ONCE)))
        self._buffer = _buffer(enumerate(keys, first), self._size, first_wanted, self._gives_marks)
        self.add = self._buffer.send
        next(self._buffer)

    def finish(self) -> Iterator[tuple[Any, Any]]:
        yield from self._buffer
        self._scope += 1
        self._start(0, 0)


def _keys(seed: tuple[Any, ...], size: int, first: int) -> list[float]:
    # The rows that first fill the buffer share one base, so a source that fits is shuffled evenly.
    bases = np.maximum(np.arange(first, first + _KEYS_AT_ONCE), size - 1)
    return (bases + 2 * size * fractions(seed, first, _KEYS_AT_ONCE)).tolist()  # type: ignore[no-any-return]


def _buffer(
    keys: Iterator[tuple[int, float]], size: int, first_wanted: int, gives_marks: bool
) -> Generator[Any, Any, None]:
    """It is sent rows. Once it is iterated instead, it gives those that are left."""
    heap: list[float] = []  # Bare floats compare several times faster than tuples.
    rows: dict[float, Any] = {}
    # Some rows' addresses and numbers. The first came no later than any row in the buffer.
    restarts: deque[tuple[Any, int]] = deque()
    next_restart, address, start = 0 if gives_marks else sys.maxsize, None, 0
    leaving, first_out, room = None, first_wanted + size, size
    for number, key in keys:
        if (row := (yield leaving)) is None:
            break
        while key in rows:  # Of two equal keys, the later is the greater.
            key = nextafter(key, inf)
        rows[key] = row
        if number >= next_restart:
            restarts.append((row[-1], number))
            next_restart, oldest = number + size // 16 + 8, 0 if room else heap[0] - 2 * size
            while oldest >= size and len(restarts) > 1 and restarts[1][1] <= oldest:
                restarts.popleft()
            address, start = restarts[0]
        if room:
            heappush(heap, key)
            room -= 1
        else:
            row = rows.pop(heappushpop(heap, key))
            if number >= first_out:
                leaving = (address, start, number - size) if gives_marks else None, row
    for out, key in enumerate(sorted(heap), number - len(heap)):
        row = rows.pop(key)
        if out >= first_wanted:
            yield (address, start, out) if gives_marks else None, row
