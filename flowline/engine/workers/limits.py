"""The limits on a step's calls that hold over all runs of its pipeline: how many at once, and how many a second."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from flowline.engine.runtime.wakeup import Wakeup
from flowline.engine.workers.deadlocks import substitutes
from flowline.engine.workers.waits_for import waits_for_this_thread

#: How often a worker that waits for a permit asks again, since nothing says when a holder is stuck.
RECHECK_SECONDS = 0.1
#: How often a second all who stand in one line may ask so.
_MOST_RECHECKS = 500
#: The factors on the gap between calls: for a pause, for a call that succeeds, and the most that they add up to.
_SLOWER, _FASTER, _SLOWEST = 1.5, 0.98, 32
#: The gap that a pause starts from if the step has no rate. As it narrows again, it costs half a second in all.
_FIRST_GAP = 0.01


class CapacityLimiter:
    """Gives out up to `capacity` permits, first come first served. A worker is known by its wake-up.

    No holder waits for the reader of its run, so a stream that nobody reads keeps no permit. One that waits for an
    event loop that has stopped loses its permit.

    >>> limiter, first, second = CapacityLimiter(1), Wakeup(), Wakeup()
    >>> limiter.request(first), limiter.request(second)
    (True, False)
    >>> limiter.release(first)
    >>> second.is_set, limiter.request(second)
    (True, True)
    """

    def __init__(self, capacity: float) -> None:
        self.capacity = capacity
        #: Those who wait, in order. A holder that sees any should release its permit between calls.
        self.waiting: dict[Wakeup, None] = {}
        self._holders: set[Wakeup] = set()
        self._original = self
        self._above: tuple[Wakeup, ...] = ()  # Of a substitute: the workers inside whose calls it stands in.
        self._calls: dict[CapacityLimiter, int] = {}  # The substitute of each call in progress, and its thread.
        self._lock = threading.RLock()  # Reentrant, since garbage collection may close a run from any line.

    def request(self, worker: Wakeup) -> bool:
        """Say whether `worker` holds a permit. If not, it is set once it does."""
        with self._lock:
            if worker in self._holders:
                return True
            if not self.waiting and len(self._holders) < self.capacity:
                self._holders.add(worker)
                return True
            must_look = not self.waiting or worker in self.waiting  # Not always, since holders may be many.
            self.waiting[worker] = None
            self._grant()
            while must_look and (frozen := {holder for holder in self._holders - {worker} if holder.is_frozen}):
                self._holders -= frozen
                self._grant()
            return worker in self._holders

    def release(self, worker: Wakeup) -> None:
        """Give up a permit, or the wait for one. It does no harm to call this without either."""
        with self._lock:
            self.waiting.pop(worker, None)
            self._holders.discard(worker)
            self._grant()

    def resize(self, capacity: float) -> None:
        with self._lock:
            self.capacity = capacity
            self._grant()

    def _grant(self) -> None:
        while self.waiting and len(self._holders) < self.capacity:
            worker = next(iter(self.waiting))
            self._holders.add(worker)
            del self.waiting[worker]
            worker.set()

    def current(self) -> CapacityLimiter:
        """The limiter for a run that starts here: this one, or within one of its own calls a substitute."""
        limiter: CapacityLimiter = substitutes.get({}).get(self, self)
        return limiter

    def lent_to_this_thread(self) -> CapacityLimiter | None:
        """The substitute of a call that waits for this thread, which lacks that call's context."""
        calls = self._original._calls.copy().items()
        return next((other for other, thread in calls if other is not self and waits_for_this_thread(thread)), None)

    def holders(self) -> set[Wakeup]:
        return self._holders.copy()

    def holders_of(self, substitute: CapacityLimiter) -> tuple[Wakeup, ...]:
        return substitute._above

    @contextmanager
    def substituted(self, worker: Wakeup) -> Iterator[None]:
        """Make calls inside this. A function that calls its own pipeline would otherwise wait for its own permit."""
        substitute = CapacityLimiter(self.capacity)
        substitute._original, substitute._above = self._original, (*self._above, worker)
        token = substitutes.set({**substitutes.get({}), self._original: substitute})
        try:
            self._original._calls[substitute] = threading.get_ident()
            yield
        finally:
            self._original._calls.pop(substitute, None)
            with suppress(ValueError):  # Garbage collection can end a coroutine in any context.
                substitutes.reset(token)


def recheck_seconds(waiting: int) -> float:
    """The time between the rechecks of each of so many waiters. A long line would leave no time for their work.

    >>> recheck_seconds(3), recheck_seconds(5000)
    (0.1, 10.0)
    """
    return max(RECHECK_SECONDS, waiting / _MOST_RECHECKS)


def is_inside_a_call() -> bool:
    """Whether this code runs inside a call that holds a permit or a mutex of any step."""
    return bool(substitutes.get(None))


class RateLimiter:
    """Hands out evenly spaced moments for calls, and none during a pause.

    A pause means that a service has refused a call, and so that `per_second` is too high for it. At the old rate, the
    same rows would be refused again until their retries ran out. So each pause widens the gaps, each call that
    succeeds narrows them again, and the rows that were refused go before the others. That holds without a rate too,
    or all workers would come back at once.
    """

    def __init__(self, per_second: float | None) -> None:
        self._gap = self._least_gap = 1 / per_second if per_second else 0.0
        self._lock = threading.RLock()
        self._latest = self._latest_taken = self._pause_end = -math.inf
        self._awaited: set[float] = set()
        self._pauses = 0

    async def acquire(self, sleep: Callable[[float], Awaitable[None]], refusals: int = 0) -> int:
        """Wait for a moment. Gives the number of pauses so far, which `pause` needs if the call is refused.

        Each of a row's `refusals` doubles the gap before its call, so that its last attempts find the quota refilled.
        """
        gaps = min(2**refusals, _SLOWEST)
        while True:
            while not refusals and (left := self._pause_end - time.monotonic()) > 0:
                await sleep(left)
            pauses = self._pauses
            if await self._next_moment(sleep, gaps) >= self._pause_end and pauses == self._pauses:
                return pauses

    async def _next_moment(self, sleep: Callable[[float], Awaitable[None]], gaps: int) -> float:
        with self._lock:
            now = time.monotonic()
            earliest = max(self._latest, self._latest_taken) + gaps * self._gap
            moment = self._latest = max(earliest, now, self._pause_end)
            self._awaited.add(moment)
        try:
            if moment > now:
                await sleep(moment - now)
        except BaseException:
            with self._lock:  # A run that was closed does not keep the next one waiting for its moments.
                self._awaited.discard(moment)
                self._latest = max([self._latest_taken, *self._awaited])
            raise
        with self._lock:
            self._awaited.discard(moment)
            self._latest_taken = max(self._latest_taken, moment)
        return moment

    def pause(self, seconds: float, pauses_seen: int) -> None:
        """Let no call start for so long."""
        with self._lock:
            if pauses_seen == self._pauses:  # Otherwise the call began before the gaps were last widened.
                usual = self._least_gap or min(seconds, _FIRST_GAP)
                self._gap = min(max(self._gap * _SLOWER, usual), (self._least_gap or _FIRST_GAP) * _SLOWEST)
                self._latest, self._pauses = -math.inf, self._pauses + 1
            self._pause_end = max(self._pause_end, time.monotonic() + seconds)

    def note_success(self) -> None:
        self._gap = max(self._gap * _FASTER, self._least_gap)
