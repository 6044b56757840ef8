"""The buffer of the `shuffle` verb.

Row n gets the random key n + [0, 2 × size), and the row with the least key leaves when the buffer is
full. So the buffer always holds the `size` greatest keys so far, and none of its rows is much older
than 2 × size rows: reading those again rebuilds it exactly. Evicting a random slot mixes about as
well, but keeps some rows for size × ln(size).
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from heapq import heapify, heappushpop
from typing import Any

import numpy as np

from flowline.engine.randomness import fractions
from flowline.engine.tracking import TrackedRun

_KEYS_AT_ONCE = 512


class Shuffler:
    """Rows go in as tuples, and come out as `(mark, row)`. Where marks are wanted, a row ends with its address."""

    def __init__(self, run: TrackedRun, step_number: int, size: int, gives_marks: bool) -> None:
        self._key, self._size, self._gives_marks = (run.seed, "shuffle", step_number), size, gives_marks
        self._scope = 0
        self._start(*((run.marks or {}).get(step_number) or (None, 0, 0))[1:])

    def _start(self, count: int, first_wanted: int) -> None:
        self._count, self._first_wanted = count, first_wanted
        self._heap: list[tuple[float, int, Any]] = []
        self._keys: list[float] = []
        self._restarts: deque[tuple[Any, int]] = deque()  # Some rows' addresses and numbers, oldest first.

    def add(self, row: tuple[Any, ...]) -> tuple[Any, Any] | None:
        heap, number, size = self._heap, self._count, self._size
        self._count += 1
        if not self._keys:
            # The rows that first fill the buffer share one base, so a source that fits is shuffled evenly.
            bases = np.maximum(np.arange(number, number + _KEYS_AT_ONCE), size - 1)
            self._keys = (bases + 2 * size * fractions((*self._key, self._scope), number, _KEYS_AT_ONCE)).tolist()[::-1]
        entry = (self._keys.pop(), number, row)
        if self._gives_marks and not (self._restarts and number % (size // 16 + 1)):
            self._restarts.append((row[-1], number))
        if len(heap) < size:
            heap.append(entry)
            if len(heap) == size:
                heapify(heap)
            return None
        mark = (*self._restart(), number - size) if self._gives_marks else None
        leaving = heappushpop(heap, entry)
        return (mark, leaving[2]) if number - size >= self._first_wanted else None

    def _restart(self) -> tuple[Any, int]:
        """A row that came no later than any in the buffer."""
        restarts, oldest = self._restarts, self._heap[0][0] - 2 * self._size
        while oldest >= self._size and len(restarts) > 1 and restarts[1][1] <= oldest:
            restarts.popleft()
        return restarts[0]

    def finish(self) -> Iterator[tuple[Any, Any]]:
        heap = sorted(self._heap, reverse=True)
        self._heap = heap[-1:]
        restart = self._restart() if self._gives_marks and heap else None
        self._heap = []
        for number in range(self._count - len(heap), self._count):
            row = heap.pop()[2]
            if number >= self._first_wanted:
                yield restart and (*restart, number), row
        self._scope += 1
        self._start(0, 0)
