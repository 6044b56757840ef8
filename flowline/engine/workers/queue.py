"""The queue stands between a stage's rows and a step's workers. It reads ahead, and hands on what they have finished.

It has no thread of its own: it is a generator, which runs on the thread that reads the run, the *reader*. Each of its
parts owns its state. The `ReorderBuffer` has the events in flight, the `Backlog` the work that no worker has taken, a
strategy any jobs that are not work yet, and the `WorkerGroup` its workers.

Why it cannot hang
------------------
Outside the user's code, the reader blocks for a permit if it makes a call itself, and otherwise only in
`run.waiter.wait()`. That comes after `_prepare_to_wait`, when one of two things holds.

1. The event that must leave next is with a worker, or on its way to one. That worker sets the run's wake-up when it
   finishes, fails, hands the job back or gives a child. Three things could keep the job from a worker. A batch that
   cannot fill because the queue is full is sent short. A job that was handed back goes first, even if unread results
   have paused the workers. A permit that another run holds comes free, since no holder waits for its own reader.
2. The queue has room, and its input has said `IDLE`: an earlier queue or a live source will set the same wake-up.

All queues of a run share that wake-up, and in `bursts` only the last of a line waits for it or clears it. The others
yield `IDLE` instead, so no finished row is stuck behind a queue that sleeps. The wake-up is cleared before the queues
are looked at and never after, so none is lost. Closing the run closes the wake-up, which makes every wait raise.

The exception is `wait_for`: a loop over a flat_map's children cannot yield `IDLE`, so any queue waits there, and may
take a wake-up that was meant for a later one. That one is then inside `_fill`, and looks at its buffer after that.

In a run that suspends, for `acall`, no queue is the last and those loops do yield `IDLE`. The call does the waiting.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import islice
from time import perf_counter
from typing import cast

from flowline.engine.runtime.events import IDLE, PENDING, TICK, Event, Events, unpack_origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.weight import Machinery
from flowline.engine.workers.backends.registry import backend_of, worker_count
from flowline.engine.workers.backlog import Backlog
from flowline.engine.workers.bounds import most_in_flight
from flowline.engine.workers.handlers import Parent
from flowline.engine.workers.pacing import SLICE_SECONDS, Pace, ReadAheadLimit
from flowline.engine.workers.reorder_buffer import ReorderBuffer
from flowline.engine.workers.sharing import share_of
from flowline.engine.workers.strategies import Rows, SharedBatches, strategy_for
from flowline.engine.workers.task import Task
from flowline.engine.workers.worker_group import Assignment, Workers
from flowline.model.iterators import Chained, stop
from flowline.model.step import Step

#: Handing on more rows than this between two reads would wake the garbage collector for nothing.
_MOST_AT_A_TIME = 256
#: The backlog of a queue whose jobs wait with those of other runs. It stays empty.
_NO_BACKLOG = Backlog(1)


def through_queue(events: Events, run: Run, task: Task, tag: int, ordered: bool, is_last: bool) -> Events:
    """The events for the next stage, as iterables of them. Finished jobs have `tag`."""
    queue = None
    try:
        queue = Queue(events, run, task, _buffer_for(task, run, tag, ordered))
        yield from queue.bursts(is_last)
    except BaseException as error:
        run.note_error(error)
        raise
    finally:
        if queue:
            queue.close()
        stop(events)


def through_share(events: Events, run: Run, task: Task, tag: int, ordered: bool, is_last: bool) -> Events:
    """The events themselves, for a shared step that gets one row at most. A queue would double a call's cost."""
    share = None
    try:
        if not (share := share_of(task, run, ReorderBuffer(tag, ordered=True))):
            yield from Chained.of(through_queue(events, run, task, tag, ordered, is_last))
            return
        for event in events:
            if event[0] is PENDING:
                share.unsent.append(event)
                share.notify()
            while event[0] is PENDING:
                if is_last:
                    run.waiter.wait()
                else:
                    yield IDLE
                if run.wakeup.closed:
                    raise run.wakeup.closed
                if event[0] is PENDING:
                    share.wake_all()
            if is_last and event is IDLE:
                run.waiter.wait()
            elif is_last and event is TICK:
                run.wakeup.clear()
            else:
                yield event
    finally:
        if share:
            share.close()
        stop(events)


def _buffer_for(task: Task, run: Run, tag: int, ordered: bool) -> ReorderBuffer:
    if not task.step.options.cache:
        return ReorderBuffer(tag, ordered)
    from flowline.engine.workers.caching import CachingBuffer

    return CachingBuffer(tag, ordered, task, run)


class Queue(Machinery):
    """Reads `events` ahead for the workers of `task`, within bounds."""

    def __init__(self, events: Events, run: Run, task: Task, buffer: ReorderBuffer) -> None:
        self._events, self._run, self._task, self._buffer = events, run, task, buffer
        size, batch = worker_count(task.step), task.jobs_a_call
        self._workers: Workers
        if task.step.options.shared and (share := share_of(task, run, buffer)):
            self._backlog, self._workers, self._strategy = _NO_BACKLOG, share, cast(Rows, SharedBatches(share))
        else:
            backend, strategy, self._backlog = backend_of(task.step, run), strategy_for(task), Backlog(size)
            handler = strategy.handler(task, backend.policy, self._backlog, buffer, run.wakeup)
            assignment = Assignment(task, run, size, self._backlog, handler)
            self._workers = backend.start_workers(assignment)
            self._strategy = strategy(assignment, self._workers, buffer)
            run.resources.stats.add_backlog(task.step, self._backlog)
        depth = self._strategy.depth
        bounds = depth * size * batch, (size + 1) * batch, most_in_flight(size, batch)
        # A step that has a queue only so that `acall` can suspend takes one row at a time, as in any other run.
        self._limit = ReadAheadLimit(*(bounds if task.step.is_queued else (1, 1, 1)))
        self._pace = Pace() if type(self._strategy) is Rows and task.step.backend.is_local else None
        self._has_input_ended = self._has_waited = self._awaits_children = False
        self._error: Exception | None = None  # What ended the input. The rows before it are delivered first.
        run.on_close(self._workers.close)
        if run.counts:
            run.counts.add_queue(self)

    def bursts(self, is_last: bool) -> Events:
        wakeup, source, buffer = self._run.wakeup, self._run.source, self._buffer
        while True:
            if wakeup.closed:
                raise wakeup.closed
            if is_last:
                wakeup.clear()
            if not source.is_ready and buffer.is_first_ready():
                wakeup.set()  # So that the stage before stops soon: a finished row waits for one input row at most.
            has_read = self._fill()
            # Where reading cannot block, stop early to read again, so that workers stay busy while the user is.
            reads_soon = source.is_ready and not self._has_input_ended
            ready = buffer.count_ready(min(self._limit.rows // 4 + 1, _MOST_AT_A_TIME) if reads_soon else sys.maxsize)
            if ready:
                yield from self._hand_on(ready)
            if self._has_input_ended and not buffer:
                break
            if ready or (has_read and not self._has_input_ended):
                if wakeup.is_set and not is_last:
                    yield (TICK,)
            elif self._prepare_to_wait(buffer.first()):
                if is_last:
                    self._run.waiter.wait()
                else:
                    yield (IDLE,)
        if self._error:
            raise self._error

    def _hand_on(self, count: int) -> Events:
        while count and self._backlog.holds_results:  # Heavy results go singly, as each frees some of the budget.
            self._backlog.release(self._buffer.first())
            self._workers.wake_all()
            count -= 1
            yield self._buffer.take(1)
        yield self._buffer.take(count)

    def _fill(self) -> bool:
        """Read ahead for a while, and say whether anything came."""
        if self._has_input_ended and not self._buffer.handed_back:
            return False
        if self._backlog.has_starved and self._has_waited and 4 * len(self._buffer) >= 3 * self._limit.rows:
            self._grow()
        if self._buffer.handed_back:
            self._submit_handed_back()
        has_read, total, start = False, 0, perf_counter()
        while not self._has_input_ended and (room := self._room()) > 0:
            before, wanted = perf_counter(), min(room, self._limit.at_a_time)
            try:
                count, last, signal = self._read(wanted)
            except Exception as error:
                if self._run.wakeup.closed:
                    raise
                self._error, count, last, signal = error, 0, None, None
            now, total = perf_counter(), total + count
            self._limit.note_read(count, last, now - before)
            del last
            has_read |= count > 0 or signal is not IDLE
            self._has_input_ended = signal is None and count < wanted
            self._strategy.flush(is_forced=False)
            if signal or now - start > SLICE_SECONDS:
                break
        self._strategy.flush(is_forced=self._has_input_ended)
        self._workers.note_input(total, self._has_input_ended)
        if self._pace:
            self._pace.note_read(total)
        return has_read

    def _room(self) -> int:
        return min(self._limit.allowed - len(self._buffer), self._strategy.room())

    def _submit_handed_back(self) -> None:
        while self._buffer.handed_back:
            self._strategy.submitter(self)(self._buffer.handed_back.popleft())
            self._strategy.flush(is_forced=False)
        self._strategy.flush(is_forced=True)  # One of them may be next to leave.
        self._workers.notify()

    def _read(self, wanted: int) -> tuple[int, Event, Event]:
        """Take in up to `wanted` events. Gives their number, the last of them, and any signal that cut them short."""
        add, submit, count, last = self._buffer.add, self._strategy.submitter(self), 0, None
        workers, submits_each = self._workers, self._strategy.submits_each
        if self._task.step.options.cache:  # Only a miss is work, of which the workers must hear.
            submit, submits_each = self._buffer.submitter(submit, workers.notify if submits_each else None), False
        for event in islice(self._events, wanted):
            if event[0] is PENDING:
                add(event)
                submit(event)
                if submits_each and workers.idle:
                    workers.notify()
            elif event is IDLE or event is TICK:
                return count, last, event
            else:
                add(event)
                if not self._run.source.is_ready and self._buffer.is_first_ready():
                    return count + 1, event, TICK  # The next input may be long in coming, so what is ready goes first.
            count += 1
            last = event
        return count, last, None

    def _prepare_to_wait(self, awaited: object) -> bool:
        """Make sure that a wait for `awaited` will end, as this module's docstring says. False means: look again."""
        if self._buffer.handed_back:
            return False
        self._has_waited = True
        if self._backlog:
            self._backlog.prioritize(awaited)
        self._workers.wake_all()
        is_full = not self._has_input_ended and len(self._buffer) >= self._limit.allowed
        if is_full and (self._backlog.has_starved or self._strategy.wants_jobs) and self._limit.may_grow:
            self._grow()
            return False
        if is_full and self._strategy.is_blocking():
            self._strategy.flush(is_forced=True)
            return False
        if self._pace and self._backlog:
            self._run.waiter.allow_delay(self._pace.delay(len(self._backlog)))
        return True

    def _grow(self) -> None:
        """Both the reader and a worker have waited, as behind one slow row, so more rows in flight would help."""
        self._limit.grow()
        self._backlog.forget_starving()
        self._has_waited = False

    def wait_for(self, parent: Parent) -> Event:
        # Reading ahead may have taken this channel's wake-up, so look at the channel again before waiting.
        has_read = self._task.step.is_queued and self._fill()
        if not has_read and self._prepare_to_wait(parent) and not parent.channel.is_readable:
            if self._run.settings.suspends:
                return IDLE
            self._awaits_children = True
            self._run.waiter.wait()
            self._awaits_children = False
        return None

    def awaited_steps(self) -> Sequence[Step]:
        is_awaited = self._awaits_children or (bool(self._buffer) and not self._buffer.is_first_ready())
        return self._task.steps if is_awaited else ()

    def first_row(self, read: int) -> int:
        if not self._buffer.ordered:
            return read - len(self._buffer)
        return read if (first := self._buffer.first()) is None else unpack_origin(first[1], read)[0]

    def close(self) -> None:
        if self._run.counts and self._buffer.ordered:
            self._run.counts.note_dropped(self.first_row(sys.maxsize))
        self._has_input_ended, self._error = True, None
        self._buffer.clear()
        self._strategy.close(self)

    def stop_workers(self) -> None:
        self._workers.close()
        self._run.threads.forget(self._workers.close)
        self._run.resources.stats.remove_backlog(self._task.step, self._backlog)
        if self._run.counts:
            self._run.counts.remove_queue(self)
