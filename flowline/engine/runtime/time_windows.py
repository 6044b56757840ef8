"""The state of open time windows.

Generated code appends rows for as long as their stamps stay within a *lane*, the range of stamps that change
no window but by joining it, and asks here about any other stamp. Where only one window can be open, it keeps that
window itself, and needs only `Timing`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import chain
from operator import itemgetter
from typing import Any

from flowline.engine.runtime.clock import Clock
from flowline.engine.runtime.error_handler import ErrorHandler
from flowline.errors import LateRowError
from flowline.model.verbs import TimeWindowStep

BEFORE_ALL: Any = float("-inf")
#: The start of a lane that takes no stamp of any type. Its comparison is a built-in, which is quicker than a method.
NEVER = type("Never", (), {"__le__": ().__contains__})()
#: A closed window: its position, and a list for each column.
Window = tuple[int, Sequence[list[Any]]]
#: Rows that came one after another and belong to the same windows: the first window, the last, the order of
#: arrival, and a list for each column.
_Segment = tuple[Any, ...]
_NO_SEGMENT: _Segment = (None, None, 0)
_ARRIVAL = itemgetter(2)


class Timing:
    """Holds what the scopes and keys of one step share in a run: the clock, and the rule for late rows."""

    def __init__(self, step: TimeWindowStep, errors: ErrorHandler) -> None:
        self._step, self._errors = step, errors
        self.clock: Any = None
        self.scope_is_new = True
        #: The step in whole stamps, if generated code can find the window of an `int` by itself. Else 0.
        self.int_step = 0

    def clock_for(self, stamp: Any) -> Clock:
        if self.scope_is_new:
            if self.clock and self.clock.reads(stamp):
                self.clock.check_first(stamp)
            else:
                self.clock = Clock(self._step, stamp)
                self.int_step = self.clock.step if self.clock.counts_ints and type(stamp) is int else 0
            self.scope_is_new = False
        return self.clock  # type: ignore[no-any-return]

    def start(self, position: int) -> Any:
        return self.clock.start(position * self.clock.step)

    def refusal(self, stamp: Any) -> Exception:
        """The error for a stamp that cannot be compared with those before it."""
        return self.clock.refusal(stamp)  # type: ignore[no-any-return]

    def late(self, stamp: Any, row: Any) -> None:
        if not self._step.skips_late:
            raise LateRowError(
                f"{self._step} got the timestamp {stamp!r} after a window that it belongs to had closed. "
                "Use lateness= to wait for rows that arrive out of order, per= or key= if the timestamps of "
                'several clocks are mixed, or on_late="skip" to leave late rows out.'
            )
        self._errors.report("late", self._step, row)


class TimeWindows:
    """Keeps the open windows of a scope, or of one key in it, where they overlap, leave gaps or wait for late rows."""

    __slots__ = ("_closed", "_current", "_negative", "_shared", "_sole", "_timing", "_waiting", "lane")

    def __init__(self, timing: Timing, width: int) -> None:
        self._timing = timing
        self._waiting: list[_Segment] = []  # A heap of the segments of which no window has closed.
        self._shared: list[_Segment] = []  # Those that closed windows share with open ones, in order of arrival.
        self._sole: dict[int, _Segment] = {}  # Where windows do not overlap, each needs only one segment.
        self._current = _NO_SEGMENT
        self._closed: int = BEFORE_ALL  # Windows up to this one are closed.
        self._negative: int = BEFORE_ALL  # Of those that start before 0, windows up to this one were opened.
        #: The least stamp that the current segment takes, the first that it does not, and its list for each column.
        self.lane: tuple[Any, ...] = (NEVER, None) + (None,) * width

    def advance(self, stamp: Any, row: Any) -> Iterable[Window]:
        """The windows that `stamp` closes. Once they are taken, `lane` is where its row goes."""
        timing = self._timing
        clock = timing.clock_for(stamp) if timing.scope_is_new else timing.clock
        is_ticks = type(stamp) is int and clock.counts_ints
        ticks, size, step = stamp if is_ticks else clock.ticks(stamp), clock.size, clock.step
        first, last, closed = (ticks - size) // step + 1, ticks // step, self._closed
        negative = self._negative if ticks >= 0 or last < self._negative else last
        oldest = first if first >= 0 or first <= negative else 0
        if oldest <= closed and oldest <= last:
            timing.late(stamp, row)
            self.lane = (NEVER, None, *self._lists())
            return ()
        self._negative, windows = negative, None
        if (through := (ticks - size - clock.lateness) // step) > closed:
            windows, self._closed, closed = self._close(closed + 1, through), through, through
        if first > last:  # It lies in a gap between windows.
            self.lane = (NEVER, None, *self._lists())
            return windows or ()
        segment = self._current
        if segment[0] != first or segment[1] != last:
            segment = self._sole.get(first) or self._open(first, last, size <= step)
        # The lane ends where the row's windows change, or where another window closes.
        end = min((last + 1) * step, first * step + size, (closed + 1) * step + size + clock.lateness)
        self.lane = ((stamp, end) if is_ticks else clock.bounds(stamp, end)) + segment[3:]
        return windows or ()

    def _lists(self) -> list[list[Any]]:
        return [[]] if len(self.lane) == 3 else [[] for _ in self.lane[2:]]

    def _open(self, first: int, last: int, is_sole: bool) -> _Segment:
        segment = self._current = (first, last, self._current[2] + 1, *self._lists())
        heappush(self._waiting, segment)
        if is_sole:
            self._sole[first] = segment
        return segment

    def finish(self) -> Iterator[Window]:
        """The windows that are open when their scope ends."""
        return self._close(self._closed + 1, -BEFORE_ALL)

    def _close(self, position: int, through: int) -> Iterator[Window]:
        """The windows from `position` on. The row that closes them belongs to later ones alone."""
        waiting, segments = self._waiting, self._shared
        while segments or waiting:
            if not segments and position < waiting[0][0]:
                position = waiting[0][0]
            if self._negative < position < 0:
                position = 0
            if position > through:
                return
            if self._sole:
                yield position, self._sole.pop(heappop(waiting)[0])[3:]
            else:
                while waiting and waiting[0][0] <= position:
                    segments.append(heappop(waiting))
                segments.sort(key=_ARRIVAL)
                window = [list(chain.from_iterable(column)) for column in [*zip(*segments, strict=True)][3:]]
                segments = self._shared = [segment for segment in segments if segment[1] > position]
                yield position, window
            position += 1
