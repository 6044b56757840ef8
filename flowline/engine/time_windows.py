"""The state of open time windows.

Rows that arrive one after another and belong to the same windows form a run. Generated code appends
to the current run for as long as stamps stay within `lane`, and calls `advance` for any other stamp.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import chain
from operator import itemgetter
from typing import Any

from flowline.engine.clock import Clock
from flowline.engine.run import Run
from flowline.engine.step import Step
from flowline.engine.windows import Window
from flowline.errors import LateRowError

_BEFORE_ALL: Any = float("-inf")
#: A run: its first window, its last window, its turn to arrive, and a list for each column.
_Run = tuple[Any, ...]
_NO_RUN: _Run = (None, None, 0)
_ARRIVAL = itemgetter(2)


class _Never:
    def __le__(self, stamp: object) -> bool:
        return False


_NEVER = _Never()


class Timing:
    """What the scopes and keys of one step share in a run."""

    def __init__(self, step: Step, run: Run) -> None:
        self.step, self.run = step, run
        self.clock: Clock | None = None
        self.scope_is_new = True
        self.columns = [itemgetter(3 + index) for index in range(len(step.inputs))]  # Of a run.

    def clock_for(self, stamp: Any) -> Clock:
        if self.clock is None or (self.scope_is_new and not self.clock.reads(stamp)):
            self.clock = Clock(self.step, stamp)
        elif self.scope_is_new:
            self.clock.check_first(stamp)
        self.scope_is_new = False
        return self.clock


class TimeWindows:
    """The open windows of one scope, or of one key in it."""

    __slots__ = (
        "_clock", "_closed", "_columns", "_current", "_negative", "_only", "_shared", "_timing", "_waiting",
        "_wants_start", "lane",
    )  # fmt: skip

    def __init__(self, timing: Timing) -> None:
        self._timing, self._columns = timing, timing.columns
        self._clock: Clock | None = None
        self._wants_start = timing.step.windowing.start is not None
        self._waiting: list[_Run] = []  # A heap of the runs of which no window has closed.
        self._shared: list[_Run] = []  # The runs that closed windows share with open ones, in order of arrival.
        self._current = _NO_RUN
        self._only: int | None = None  # The open window, where there is never more than one.
        self._closed: int = _BEFORE_ALL  # Windows up to this one are closed.
        self._negative: int = _BEFORE_ALL  # Of those that start before 0, windows up to this one were opened.
        #: The least stamp that the current run takes, the first that it does not, and its list for each column.
        self.lane: tuple[Any, ...] = (_NEVER, None, *self._columns)

    def advance(self, stamp: Any, row: Any) -> Iterable[Window]:
        """The windows that `stamp` closes. Once they are taken, `lane` is where its row goes."""
        clock = self._clock
        if clock is None:
            clock = self._clock = self._timing.clock_for(stamp)
        is_int = type(stamp) is int and clock.counts_ints
        ticks, step = stamp if is_int else clock.ticks(stamp), clock.step
        last, position = ticks // step, self._only
        if position is None or last <= position:
            return self._advance(clock, stamp, ticks, (ticks - clock.size) // step + 1, last, row)
        # The usual case: one tumbling window follows another, and `lane` alone holds it.
        self._only, lane, end = last, self.lane, (last + 1) * step
        low, high = (stamp, end) if is_int else clock.bounds(stamp, end)
        self.lane = (low, high, []) if len(lane) == 3 else (low, high, *[[] for _ in lane[2:]])
        return ((position, clock.start(position * step) if self._wants_start else None, lane[2:]),)

    @property
    def stride(self) -> int:
        """A window's length in whole stamps, while generated code can go from one to the next by itself. Else 0."""
        clock = self._clock
        return clock.step if clock and clock.counts_ints and self._only is not None and type(self.lane[1]) is int else 0

    def catch_up(self, *lane: Any) -> None:
        """Take over the window that generated code has reached."""
        self._only, self.lane = lane[1] // self.stride - 1, lane

    def _leave_shortcut(self) -> None:
        if self._only is not None:
            self._current = (self._only, self._only, 0, *self.lane[2:])
            self._waiting, self._closed, self._negative = [self._current], self._only - 1, min(self._only, -1)
            self._only = None

    def _advance(self, clock: Clock, stamp: Any, ticks: int, first: int, last: int, row: Any) -> Iterator[Window]:
        self._leave_shortcut()
        size, step = clock.size, clock.step
        negative = max(self._negative, last) if ticks < 0 else self._negative
        oldest = first if first >= 0 or first <= negative else 0
        is_late = oldest <= min(last, self._closed)
        if is_late:
            self._refuse(stamp, row)
        else:
            self._negative = negative
            if (closed := (ticks - size - clock.lateness) // step) > self._closed:
                yield from self._close(closed)
        if is_late or first > last:  # The second lies in a gap between windows.
            self.lane = (_NEVER, None, *([] for _ in self._columns))
            return
        run = self._current
        if run[0] != first or run[1] != last:
            run = self._current = (first, last, run[2] + 1, *[[] for _ in self._columns])
            heappush(self._waiting, run)
        next_closing = (self._closed + 1) * step + size + clock.lateness
        end = min((last + 1) * step, first * step + size, next_closing)
        self.lane = (*clock.bounds(stamp, end), *run[3:])
        if size == step and not clock.lateness:
            self._only, self._waiting, self._current = last, [], _NO_RUN

    def finish(self) -> Iterator[Window]:
        """The windows that are open when their scope ends."""
        self._timing.scope_is_new = True
        self._leave_shortcut()
        return self._close(-_BEFORE_ALL)

    def _close(self, through: int) -> Iterator[Window]:
        waiting, runs, position = self._waiting, self._shared, self._closed + 1
        self._closed = through
        while runs or waiting:
            if not runs:
                position = max(position, waiting[0][0])
            if self._negative < position < 0:
                position = 0
            if position > through:
                return
            while waiting and waiting[0][0] <= position:
                runs.append(heappop(waiting))
            runs.sort(key=_ARRIVAL)
            window = [list(chain.from_iterable(map(column, runs))) for column in self._columns]
            runs = self._shared = [run for run in runs if run[1] > position]
            assert self._clock
            yield position, self._clock.start(position * self._clock.step) if self._wants_start else None, window
            position += 1

    def refusal(self, stamp: Any) -> Exception:
        """The error for a stamp that cannot be compared with those before it."""
        assert self._clock
        return self._clock.refusal(stamp)

    def _refuse(self, stamp: Any, row: Any) -> None:
        step = self._timing.step
        if not step.windowing.skip_late:
            raise LateRowError(
                f"{step} got the stamp {stamp!r} after a window that it belongs to had closed. "
                "Use lateness= to wait for rows that arrive out of order, per= or key= if the stamps of "
                'several clocks are mixed, or on_late="skip" to leave late rows out.'
            )
        self._timing.run.count_skipped(step, "late", row)
