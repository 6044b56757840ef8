"""Finds out whether the threads that an operator starts by default are any faster than none.

Many short calls that each release the GIL for a moment can spend more time handing it over than they gain. Nothing
but trying shows that, so a step whose threads keep few cores busy now and then runs a little without them.
"""

from __future__ import annotations

from collections import deque

_PERIOD_SECONDS = 0.01
#: Each way is judged by so many periods, unless fewer show it to be clearly slower.
_COMPARED, _CLEARLY_SLOWER = 4, 0.7
#: Handing over the GIL costs some tens of microseconds a call, which fewer calls a second than this never feel.
_MANY_CALLS = 1000
#: A process that keeps less of a core busy is waiting for something, which threads can overlap.
_WAITING = 0.7
#: The periods from one trial to the next. They grow while trials change nothing.
_FIRST_PAUSE, _LONGEST_PAUSE = 16, 1024


class ThreadTrial:
    """Compares the calls a second with and without threads, over periods of a few milliseconds.

    >>> trial = ThreadTrial(workers=2)
    >>> for _ in range(15):
    ...     trial.add(200 if trial.is_inline else 150, seconds=0.02, cpu_seconds=0.02)
    >>> trial.is_inline
    True
    """

    def __init__(self, workers: int) -> None:
        self.is_inline = False
        self._enough_cores = 0.85 * max(workers, 2)
        self._calls = self._seconds = self._cpu_seconds = 0.0
        self._rates = deque[float](maxlen=_COMPARED)  # Of the latest periods in the present way.
        self._is_settling = True  # The period after a change still has the other way's work in it.
        self._rate_to_beat: float | None = None  # During a trial, that of the other way.
        self._pause = self._periods_left = _COMPARED

    def add(self, calls: float, seconds: float, cpu_seconds: float) -> None:
        self._calls += calls
        self._seconds += seconds
        self._cpu_seconds += cpu_seconds
        if (seconds := self._seconds) < _PERIOD_SECONDS:
            return
        rate, cores = self._calls / seconds, self._cpu_seconds / seconds
        self._calls = self._seconds = self._cpu_seconds = 0.0
        if self._is_settling:
            self._is_settling = False
        else:
            self._rates.append(rate)
            self._decide(cores)

    def _decide(self, cores: float) -> None:
        rates, rate_to_beat = list(self._rates), self._rate_to_beat
        rate = sum(rates) / max(len(rates), 1)
        self._periods_left -= 1
        if rate_to_beat is not None:
            if len(rates) == _COMPARED or rate < _CLEARLY_SLOWER * rate_to_beat:
                self._end_trial(has_won=rate > rate_to_beat)
        elif rate < _MANY_CALLS or cores < _WAITING:
            if self.is_inline and len(rates) == _COMPARED:
                self._switch()
        elif self._periods_left <= 0 and (self.is_inline or cores < self._enough_cores):
            self._rate_to_beat = rate
            self._switch()

    def _end_trial(self, has_won: bool) -> None:
        self._rate_to_beat = None
        self._pause = _FIRST_PAUSE if has_won else min(4 * max(self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self._periods_left = self._pause
        if not has_won:
            self._switch()

    def _switch(self) -> None:
        self.is_inline, self._is_settling = not self.is_inline, True
        self._rates.clear()
