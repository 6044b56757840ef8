"""Times the calls of one step, wherever they run, in bounded memory."""

from __future__ import annotations

import math
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from time import perf_counter, thread_time, time
from typing import Any, NamedTuple

from flowline.engine import mail
from flowline.observing.watching import Watch

#: Durations are counted in bins that are 1% wide.
_BINS_PER_E = 100
#: A call that was off its core for less than this is not asked why.
_BRIEF_SECONDS = 100e-6
_meters: weakref.WeakValueDictionary[str, Meter] = weakref.WeakValueDictionary()

if sys.platform == "linux":
    from resource import RUSAGE_THREAD, getrusage

    def times_blocked() -> int:
        """How often this thread has given up its core, or 0 where the system does not say."""
        return getrusage(RUSAGE_THREAD).ru_nvcsw
else:
    times_blocked = int


class Span(NamedTuple):
    """A stretch of time in which the function ran."""

    start: float
    end: float
    process: int  # 0 for this one.
    thread: int


class Meter:
    """Sums all calls, and keeps the first `max_spans` for the timeline."""

    def __init__(self, max_spans: int, bias: float = 0.0, timeout: float | None = None) -> None:
        self.bias = bias  # What a span measures when nothing runs in it.
        self.span_count = self.calls = self.errors = 0
        self.begun = 0  # Calls in this process, with those that never returned.
        self.seconds = self.longest = 0.0
        #: The time for which it had a core, or was waiting for one.
        self.cpu_seconds = 0.0
        self._timeout = timeout or math.inf
        self.spans: list[Span] = []
        self._max_spans, self._bins, self._lock = max_spans, Counter[int](), threading.RLock()
        self._token = os.urandom(16).hex()
        _meters[self._token] = self

    def __call__(self, args: Sequence[Any] = ()) -> Watch:
        self.begun += 1
        return _Timing(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _RemoteMeter, (self._token, self.bias)

    def add_span(self, start: float, end: float, cpu_seconds: float, thread: int, process: int = 0) -> None:
        end = min(end, start + self._timeout)  # The run has left it behind by then.
        with self._lock:
            self.span_count += 1
            self.seconds += end - start
            self.cpu_seconds += min(cpu_seconds, end - start)
            if len(self.spans) < self._max_spans:
                self.spans.append(Span(start, end, process, thread))

    def add_call(self, seconds: float, raised: bool) -> None:
        with self._lock:
            self.calls += 1
            self.errors += raised
            self.longest = max(self.longest, seconds)
            self._bins[round(math.log(seconds + 1e-9) * _BINS_PER_E)] += 1

    def percentile(self, percent: int) -> float | None:
        bins = sorted(self._bins)
        for number, below in zip(bins, accumulate(self._bins[number] for number in bins), strict=True):
            if 100 * below >= percent * self.calls:
                return math.exp(number / _BINS_PER_E)
        return None


def calibrate() -> tuple[float, float]:
    """The seconds that an empty span measures, and those that it costs."""
    meter, count, start = Meter(0), 200, thread_time()
    for _ in range(count):
        with (watch := meter()):
            pass
        watch.end()
    return meter.percentile(50) or 0.0, (thread_time() - start) / count


class _RemoteMeter:
    """What a `Meter` becomes in a worker process. Times travel by the wall clock, which machines share."""

    def __init__(self, token: str, bias: float) -> None:
        self._token, self.bias, self._to_wall_clock = token, bias, time() - perf_counter()

    def __call__(self, args: Sequence[Any]) -> Watch:
        return _Timing(self)

    def add_span(self, start: float, end: float, cpu_seconds: float, thread: int) -> None:
        mail.post(
            _span_arrived, self._token, start + self._to_wall_clock, end - start, cpu_seconds, thread, os.getpid()
        )

    def add_call(self, seconds: float, raised: bool) -> None:
        mail.post(_call_arrived, self._token, seconds, raised)


_FROM_WALL_CLOCK = perf_counter() - time()


def _span_arrived(token: str, start: float, seconds: float, cpu_seconds: float, thread: int, process: int) -> None:
    if meter := _meters.get(token):
        start += _FROM_WALL_CLOCK
        meter.add_span(start, start + seconds, cpu_seconds, thread, process)


def _call_arrived(token: str, seconds: float, raised: bool) -> None:
    if meter := _meters.get(token):
        meter.add_call(seconds, raised)


class _Timing(Watch):
    __slots__ = ("_blocks", "_cpu", "_meter", "_seconds", "_start")

    def __init__(self, meter: Meter | _RemoteMeter) -> None:
        self._meter, self._seconds, self._start = meter, 0.0, 0.0

    def resume(self) -> None:
        self._blocks, self._cpu = times_blocked(), thread_time()  # System calls, which stay outside what is timed.
        self._start = perf_counter()

    def pause(self) -> None:
        end = max(perf_counter() - self._meter.bias, self._start)
        if self._start:  # A reduce can hand its iterators on, to be read after it has returned.
            cpu_seconds = max(thread_time() - self._cpu, 0.0)
            if end - self._start > cpu_seconds + _BRIEF_SECONDS and times_blocked() == self._blocks > 0:
                cpu_seconds = end - self._start  # It waited for nothing but a core, on a busy machine.
            self._meter.add_span(self._start, end, cpu_seconds, threading.get_ident())
            self._seconds, self._start = self._seconds + end - self._start, 0.0

    def end(self, error: BaseException | None = None) -> None:
        self._meter.add_call(self._seconds, error is not None)
