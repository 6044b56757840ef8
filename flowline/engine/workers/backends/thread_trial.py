"""Finds out whether the threads that an operator starts by default are any faster than none.

Many short calls that each release the GIL for a moment can spend more time handing it over than they gain. Nothing
but trying shows that, so a step whose threads keep few cores busy now and then runs a little without them.
"""

from __future__ import annotations

_PERIOD_SECONDS = 0.015
#: Handing over the GIL costs some tens of microseconds a call, which fewer calls a second than this never feel.
_MANY_CALLS = 1000
#: A process that keeps less of a core busy is waiting for something, which threads can overlap.
_WAITING = 0.7
_MOST_PERIODS_BETWEEN_TRIALS = 256


class ThreadTrial:
    """Compares the calls a second with and without threads, over periods of a few milliseconds.

    >>> trial = ThreadTrial(workers=2)
    >>> for _ in range(20):
    ...     trial.add(200 if trial.is_inline else 150, seconds=0.02, cpu_seconds=0.02)
    >>> trial.is_inline
    True
    """

    def __init__(self, workers: int) -> None:
        self.is_inline = False
        self._workers = workers
        self._calls = self._seconds = self._cpu_seconds = 0.0
        self._rate_to_beat: float | None = None  # During a trial, that of the other way.
        self._pause, self._periods_left = 4, 2

    def add(self, calls: float, seconds: float, cpu_seconds: float) -> None:
        self._calls += calls
        self._seconds += seconds
        self._cpu_seconds += cpu_seconds
        if (seconds := self._seconds) >= _PERIOD_SECONDS:
            rate, cores = self._calls / seconds, self._cpu_seconds / seconds
            self._calls = self._seconds = self._cpu_seconds = 0.0
            self._end_period(rate, cores)

    def _end_period(self, rate: float, cores: float) -> None:
        rate_to_beat, self._rate_to_beat = self._rate_to_beat, None
        self._periods_left -= 1
        if rate_to_beat is not None:
            has_won = rate > rate_to_beat
            self._periods_left = self._pause = 4 if has_won else min(4 * self._pause, _MOST_PERIODS_BETWEEN_TRIALS)
            self.is_inline ^= not has_won
        elif rate < _MANY_CALLS or cores < _WAITING:
            self.is_inline = False
        elif self._periods_left <= 0 and (self.is_inline or cores < 0.85 * max(self._workers, 2)):
            self._rate_to_beat = rate
            self.is_inline = not self.is_inline
