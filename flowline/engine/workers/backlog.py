"""The work that waits for a queue's workers, and the back-pressure that keeps them from running too far ahead."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from flowline.engine.runtime.weight import LIGHT, Gauge
from flowline.engine.workers.bounds import BUDGET


class Backlog:
    """Holds work in the order in which it came: jobs, lists of jobs for a batch, or the parents of a lazy flat_map.

    Workers pause while the results that wait unread weigh more than `BUDGET`. That cannot stall the reader. Work is
    taken in order, so whatever the reader waits for was taken before the results that lie behind it. The exception is
    work that was handed back, and `prioritize` lets that through.

    >>> backlog = Backlog(workers=2)
    >>> for job in "abcde":
    ...     backlog.put(job)
    >>> backlog.take(8)
    ['a', 'b', 'c']
    >>> backlog.hand_back(["b", "c"]); backlog.prioritize("c")
    >>> backlog.take(1)
    ['c']
    """

    def __init__(self, workers: int) -> None:
        self._work: deque[Any] = deque()
        #: The deque's own methods, since they are called for each row. `pop` raises IndexError if it is empty.
        self.put: Callable[[Any], None] = self._work.append
        self.pop: Callable[[], Any] = self._work.popleft
        self._workers = workers
        self._lock = threading.RLock()  # Reentrant, since garbage collection may close the run from any line.
        self._is_closed = False
        self._has_starved = False
        self._handed_back = 0  # How many at the front of `_work` were.
        self._is_first_awaited = False
        self._results = Gauge()
        self._held: dict[int, int] = {}  # The bytes of the heavy results that wait, by the id of what holds each.
        self._held_bytes = 0

    def __len__(self) -> int:
        return len(self._work)

    def count_rows(self, are_batches: bool) -> int:
        return sum(map(len, self._work.copy())) if are_batches else len(self._work)

    @property
    def has_work(self) -> bool:
        """Whether a worker should take something now."""
        return bool(self._work) and (self._held_bytes < BUDGET or self._is_first_awaited) and not self._is_closed

    def take(self, most: int) -> list[Any]:
        """Up to `most` pieces of work, but only a fair share, so that the last rows are spread over all workers."""
        taken = []
        with self._lock:
            share = min(most, -(-len(self._work) // self._workers))
            self._has_starved |= share < most
            try:
                for _ in range(share):
                    taken.append(self._work.popleft())
            except IndexError:
                pass  # It has been closed.
            self._handed_back, self._is_first_awaited = max(self._handed_back - share, 0), False
        return taken

    def hand_back(self, work: list[Any], in_order: bool = False) -> None:
        """Put `work` first again. `in_order` sorts it with the work that was handed back before."""
        with self._lock:
            if self._is_closed:
                return
            if in_order:
                work = sorted(work + [self._work.popleft() for _ in range(self._handed_back)])
                self._handed_back = 0
            self._handed_back += len(work)
            self._work.extendleft(reversed(work))

    def prioritize(self, awaited: object) -> None:
        """The reader waits for `awaited`. If that was handed back, it goes next, and even over the budget."""
        with self._lock:
            for index, work in enumerate(list(islice(self._work, self._handed_back))):
                if work is awaited:
                    del self._work[index]
                    self._work.appendleft(work)
                    self._is_first_awaited = True
                    break

    def hold(self, holder: object, result: object) -> int:
        """Count `result` against the budget until `holder` is released. Says how many results may go unweighed."""
        weight, due = self._results.weigh(result)
        if weight > LIGHT:
            with self._lock:
                self._held[id(holder)] = weight
                self._held_bytes += weight
        return due

    def release(self, holder: object) -> None:
        with self._lock:
            self._held_bytes -= self._held.pop(id(holder), 0)

    @property
    def holds_results(self) -> bool:
        return bool(self._held)

    @property
    def has_starved(self) -> bool:
        """Whether a worker has found less to do than it could have done, since `forget_starving`."""
        return self._has_starved

    def note_idle_worker(self) -> None:
        self._has_starved |= not self._work

    def forget_starving(self) -> None:
        self._has_starved = False

    def close(self) -> None:
        """It takes no lock, so that it works after Ctrl-C or a fork has left one held."""
        self._is_closed = True
        self._work.clear()
