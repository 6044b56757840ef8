"""Times the calls of one step, wherever they run, in bounded memory."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from time import perf_counter, thread_time, time
from typing import Any, NamedTuple

from more_itertools import iter_except

from flowline.model.step import FunctionStep
from flowline.observing.watching import Watch, Watched

#: Durations are counted in bins that are 1% wide.
_BINS_PER_E = 100
#: A call that was off its core for less than this is not asked why.
_BRIEF_SECONDS = 100e-6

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

    def __call__(self, args: Sequence[Any] = ()) -> Watch:
        self.begun += 1
        return _Timing(self)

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


class MeterProbe:
    """Puts `meter` on a step whose function is called elsewhere. A copy in another process keeps its timings."""

    def __init__(self, kind: type[FunctionStep], meter: Any) -> None:
        self._kind, self._meter = kind, meter

    def __reduce__(self) -> tuple[Any, ...]:
        return MeterProbe, (self._kind, _Timings(self._meter.bias))

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return Watched(function, self._kind, self._meter)

    def take_timings(self) -> Any:
        return self._meter.take()

    def add_timings(self, timings: Any) -> None:
        process, its_offset, spans, calls = timings
        shift = its_offset - _wall_clock_offset()
        for start, end, cpu_seconds, thread in spans:
            self._meter.add_span(start + shift, end + shift, cpu_seconds, thread, process)
        for seconds, raised in calls:
            self._meter.add_call(seconds, raised)


def _wall_clock_offset() -> float:
    """Times travel by the wall clock, which machines share."""
    return time() - perf_counter()


class _Timings:
    """Stands in for a `Meter` in a worker."""

    def __init__(self, bias: float) -> None:
        self.bias, self._spans, self._calls = bias, deque[Any](), deque[Any]()

    def __call__(self, args: Sequence[Any]) -> Watch:
        return _Timing(self)

    def add_span(self, *span: Any) -> None:
        self._spans.append(span)

    def add_call(self, *call: Any) -> None:
        self._calls.append(call)

    def take(self) -> tuple[Any, ...]:
        taken = (list(iter_except(kept.popleft, IndexError)) for kept in (self._spans, self._calls))
        return os.getpid(), _wall_clock_offset(), *taken


class _Timing(Watch):
    """Times one call."""

    __slots__ = ("_blocks", "_cpu", "_meter", "_seconds", "_start")

    def __init__(self, meter: Meter | _Timings) -> None:
        self._meter, self._seconds, self._start = meter, 0.0, 0.0

    def resume(self) -> None:
        self._blocks, self._cpu = times_blocked(), thread_time()  # System calls, which stay outside what is timed.
        self._start = perf_counter()

    def defer(self) -> None:
        self._start = 0.0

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
