"""Reads ahead for a step's workers, within bounds."""

from __future__ import annotations

import sys
from collections import deque
from itertools import islice
from time import perf_counter
from typing import Any

from flowline.engine.bounds import BUDGET, most_in_flight, worker_count
from flowline.engine.events import IDLE, PENDING, TICK, Event, Events
from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.engine.weight import Gauge
from flowline.engine.workers.crew import Crew, Threads
from flowline.model.step import Step

#: How long it reads ahead before finished rows are handed on.
_SLICE_SECONDS = 0.001
#: The most rows that it reads between two looks at the clock and at their weight. A prime, to follow no pattern.
_MAX_STRIDE = 53
#: While workers have a backlog, their reader sleeps up to this long, rather than take the GIL from them for each row.
_NAP_SECONDS = 0.005
#: Rows quicker than this are mostly the reader's own work, and come in runs anyway.
_QUICK_SECONDS = 0.00005


class InFlight:
    """The rows in flight. Their limit starts low, and doubles whenever both the reader and a worker have waited."""

    def __init__(self, events: Events, run: Run, task: Task, tag: int, ordered: bool) -> None:
        self.order: deque[Event] = deque()  # All events in flight or, where order does not matter, the finished.
        self.ended = False
        self.error: Exception | None = None  # What ended the input. The rows before it are delivered first.
        self._events, self._run, self._task, self._tag, self._ordered = events, run, task, tag, ordered
        step, workers = task.step, worker_count(task.step)
        batch_size = step.options.batch_size or 1
        self._fewest, self._most = (workers + 1) * batch_size, most_in_flight(step)
        self.limit = (2 if task.is_lazy or task.is_batch else 4) * workers * batch_size
        self._inputs, self._stride, self._due = Gauge(), 1, 1
        self._waited = False
        self._may_nap = step.options.executor == "thread" and type(self) is InFlight
        self._seconds_a_row, self._timed_rows, self._timed_since = 0.0, 0, perf_counter()

        crew: type[Crew] = Threads
        if step.is_async and step.options.executor == "thread":
            from flowline.engine.workers.coroutines import Coroutines

            crew = Coroutines
        self.crew = crew(task, run, workers, tag, None if ordered else self.order)
        self._is_serial = step.may_run_anywhere and step.options.workers == 1
        # A call's first job waits to see whether a second one comes. If none does, it needs no thread.
        self._holds_first = step.may_run_anywhere and run.is_call and not self._is_serial
        run.on_close(self.crew.close)
        if run.tally:
            run.tally.queues.append(self)

    @property
    def count(self) -> int:
        # In this order: a job that finishes meanwhile is counted twice, and not missed.
        return len(self.crew.unfinished) + len(self.order)

    @property
    def awaited_steps(self) -> tuple[Step, ...]:
        """Its steps, if its reader cannot go on until a worker has finished something."""
        is_awaited = self.order[0][0] is PENDING if self.order else bool(self.crew.unfinished)
        return self._task.steps * is_awaited

    def first_row(self, read: int) -> int:
        """The number of the first input row in flight, when `read` have been read. Any thread may ask."""
        try:
            row = self.order[0][1] if self._ordered else read - self.count
        except IndexError:
            return read
        return read if row is None else row[0] if type(row) is tuple else row

    def fill(self) -> bool:
        """Read ahead for a while, and say whether anything came."""
        if self.crew.starved and self._waited and 4 * self.count >= 3 * self.limit:
            self._grow()
        came, start = False, perf_counter()
        while not self.ended and (room := self._room() - self.count) > 0:
            before, wanted = perf_counter(), min(room, max(self._due, 1))
            try:
                count, last, signal = self._read(wanted)
            except Exception as error:
                if self._run.bell.closed:
                    raise
                self.error, count, last, signal = error, 0, None, None
            now, self._due = perf_counter(), self._due - count
            if self._due <= 0 and last is not None:
                is_light = self._inputs.measure(last) > 1 and now - before < _SLICE_SECONDS / 8
                self._due = self._stride = min(2 * self._stride, _MAX_STRIDE) if is_light else 1
            del last
            self._timed_rows += count
            came |= count > 0 or signal is not IDLE
            if signal is None and count < wanted:
                self.ended = True
                self._at_end()
            if signal or now - start > _SLICE_SECONDS:
                break
        return came

    def before_waiting(self, awaited: object = None) -> bool:
        """Make sure that the wait will end. Says whether there is no need for it after all."""
        self._waited = True
        self._holds_first = False
        self.crew.hurry(awaited or (self.order[0] if self.order else None))
        self.crew.wake_all()
        if self.crew.starved and self._make_room():
            return True
        if self._may_nap and self.crew.todo:
            self._plan_nap()
        return False

    def _plan_nap(self) -> None:
        now, run = perf_counter(), self._run
        if now - self._timed_since > 4 * _NAP_SECONDS:
            self._seconds_a_row = (now - self._timed_since) / max(self._timed_rows, 1)
            self._timed_rows, self._timed_since = 0, now
        nap = min(len(self.crew.todo) * self._seconds_a_row / 2, _NAP_SECONDS)
        if not _QUICK_SECONDS < self._seconds_a_row < nap / 2:
            nap = 0
        run.nap = nap if run.nap is None else min(nap, run.nap)

    def close(self) -> None:
        if (tally := self._run.tally) and self.order and self._ordered:
            tally.first_dropped = min(tally.first_dropped, self.first_row(sys.maxsize))
        self.ended, self.error = True, None
        self.order.clear()
        self._dismiss_crew()

    def _dismiss_crew(self) -> None:
        self.crew.close()
        self._run.forget(self.crew.close)
        if self._run.tally and self in self._run.tally.queues:
            self._run.tally.queues.remove(self)

    def _read(self, wanted: int) -> tuple[int, Event, Event]:
        """Take in up to `wanted` events. Gives their number, the last of them, and any signal that cut them short."""
        crew, order, count, last = self.crew, self.order, 0, None
        is_plain = self._ordered and type(self) is InFlight and not self._holds_first
        todo, may_block = crew.todo, not self._run.source_is_ready
        for event in islice(self._events, wanted):
            if event[0] is PENDING and is_plain:
                order.append(event)
                todo.append(event)
                if crew.idle:
                    crew.wake()
            elif event is IDLE or event is TICK:
                return count, last, event
            else:
                self._admit(event)
                # The next item may be long in coming, so what is ready goes first. A tick does so for workers' rows.
                if may_block and order and order[0][0] is not PENDING:
                    return count + 1, event, TICK
            count += 1
            last = event
        return count, last, None

    def _room(self) -> int:
        if self._inputs.bytes:
            return min(self.limit, max(self._inputs.rows_in(BUDGET), self._fewest))
        return self.limit

    def _make_room(self) -> bool:
        """Raise the limit, if that is what keeps it from reading on."""
        if self.ended or not self.count >= self._room() == self.limit < self._most:
            return False
        self._grow()
        return True

    def _grow(self) -> None:
        self.limit = min(2 * self.limit, self._most)
        self.crew.starved = self._waited = False

    def _admit(self, event: Event) -> None:
        if self._ordered or event[0] is not PENDING:
            self.order.append(event)
        else:
            self.crew.unfinished.append(None)
        if event[0] is PENDING:
            self._start(event)

    def _start(self, job: Event) -> None:
        self._send(job)

    def _send(self, work: Any) -> None:
        self.crew.todo.append(work)
        if self._is_serial:
            self.crew.work_here()
        elif not (self._holds_first and len(self.crew.todo) == 1):
            self._holds_first = False
            self.crew.wake_all()

    def _at_end(self) -> None:
        if self._holds_first:
            self.crew.work_here()
