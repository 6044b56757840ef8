"""The stage that stands between rows and workers: it reads ahead, within bounds, and keeps the order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from operator import indexOf, itemgetter
from time import perf_counter
from typing import Any

from flowline.engine.batching import batches
from flowline.engine.channel import Channel
from flowline.engine.cores import usable_cores
from flowline.engine.events import IDLE, PENDING, TICK, Chained, Event, Events, stop
from flowline.engine.failures import Failed
from flowline.engine.ops import Queue
from flowline.engine.run import Run
from flowline.engine.step import Step
from flowline.engine.tasks import Args, Task
from flowline.engine.weight import Gauge
from flowline.engine.workers.crew import BUDGET, Crew, Threads

#: The most rows in flight. It is far above the number of workers so that one slow row does not idle the rest.
MAX_ROWS = 4096
#: The most children that one parent of a flat_map keeps waiting.
MAX_CHILDREN = 256
#: How long the stage reads ahead before it hands on finished rows.
_SLICE_SECONDS = 0.001
#: The most rows that it reads between two looks at the clock and at their weight. A prime, to follow no pattern.
_MAX_STRIDE = 53
#: Handing on more rows than this between top-ups would wake the garbage collector for nothing.
_MAX_TURN = 256
_tag = itemgetter(0)


def worker_count(step: Step) -> int:
    workers = step.options.workers
    return usable_cores() if workers == "auto" else workers


def most_in_flight(step: Step) -> int:
    return max(MAX_ROWS, 4 * (worker_count(step) + 1) * (step.options.batch_size or 1))


def task_of(queue: Queue) -> Task:
    if len(queue.calls) == 1:
        return Task([queue.calls[0].step])
    values: list[Any] = [*queue.args]
    wiring = []
    for call in queue.calls:
        made = {slot: index for index, slot in enumerate(values) if index >= len(queue.args)}
        wiring.append([made[arg.slot] if arg.slot in made else queue.args.index(arg) for arg in call.args])
        values += call.outs
    return Task(
        [call.step for call in queue.calls], wiring, [values.index(slot) for slot in queue.outs], len(queue.args)
    )


def queue_stage(queue: Queue, tag: int, is_last: bool) -> Callable[..., Events]:
    task, ordered = task_of(queue), queue.ordered
    if queue.is_direct:
        return lambda events, run, *_: Chained.of(batches(events, run, task))
    return lambda events, run, *_: Chained.of(_run(events, run, task, tag, ordered, is_last))


def _run(events: Events, run: Run, task: Task, tag: int, ordered: bool, is_last: bool) -> Events:
    """The events for the next stage, in runs."""
    ahead = None
    try:
        ahead = _ReadAhead(events, run, task, tag, ordered, is_last)
        run.on_close(ahead.crew.close)
        bell, crew, order = run.bell, ahead.crew, ahead.order
        while True:
            if bell.closed:
                raise bell.closed
            if is_last:
                bell.rung = False
            progressed = ahead.fill()
            # Where reading cannot block, stop early to top up, so that workers stay busy while the user is.
            tops_up = run.source_is_ready and not ahead.ended
            most = min(len(order), ahead.limit // 4 + 1, _MAX_TURN) if tops_up else len(order)
            finished = _finished(order, most) if ordered else most
            progressed |= finished > 0
            while finished and crew.held:
                crew.release(order[0])
                crew.wake_all()
                finished -= 1
                yield _first(order, 1)
            yield _first(order, finished)
            if ahead.ended and not ahead.count:
                break
            if progressed:
                if bell.rung and not is_last:
                    yield (TICK,)
            elif not ahead.before_waiting():
                if is_last:
                    run.wait()
                else:
                    yield (IDLE,)
        if ahead.error:
            raise ahead.error
    except BaseException as error:
        run.note_error(error)
        if ahead:
            ahead.crew.close()
        raise
    finally:
        if ahead:
            ahead.close()
        stop(events)


def _finished(order: deque[Event], most: int) -> int:
    """How many of the first `most` events are ready."""
    try:
        return indexOf(map(_tag, islice(order, most)), PENDING)
    except ValueError:
        return most


def _first(order: deque[Event], count: int) -> Iterator[Event]:
    return map(deque.popleft, repeat(order, count))


class _ReadAhead:
    """The rows in flight. Their limit starts low, and doubles whenever both the reader and a worker have waited."""

    def __init__(self, events: Events, run: Run, task: Task, tag: int, ordered: bool, is_last: bool) -> None:
        self.order: deque[Event] = deque()  # All events in flight or, where order does not matter, the finished.
        self.ended = False
        self.error: Exception | None = None
        self._events, self._run, self._task, self._tag = events, run, task, tag
        self._ordered, self._is_last = ordered, is_last
        step, workers = task.step, worker_count(task.step)
        self._batch_size, self._max_wait = step.options.batch_size or 1, step.options.max_wait
        self._fewest = (workers + 1) * self._batch_size
        self._most = most_in_flight(step)
        self.limit = (2 if task.is_lazy or task.is_batch else 4) * workers * self._batch_size
        self._inputs, self._stride, self._due = Gauge(), 1, 1
        self._waited = False
        self._batch: list[Event] = []
        self._batch_deadline = 0.0
        self._channel_budget = BUDGET // (2 * workers)
        self._open_channels = 0

        crew: type[Crew] = Threads
        if step.is_async and step.options.executor == "thread":
            from flowline.engine.workers.event_loop import Coroutines

            crew = Coroutines
        self.crew = crew(task, run, workers, tag, None if ordered else self.order)
        can_work_here = step.may_run_anywhere
        self._is_serial = can_work_here and step.options.workers == 1
        # A call's first job waits to see whether a second one comes. If none does, it needs no thread.
        self._holds_first = can_work_here and run.is_call and not self._is_serial
        self._inline: Channel | None = None

    @property
    def count(self) -> int:
        # In this order: a job that finishes meanwhile is counted twice, and not missed.
        return len(self.crew.unfinished) + len(self.order)

    def fill(self) -> bool:
        """Read ahead for a while, and say whether anything came."""
        if self.crew.starved and self._waited and 4 * self.count >= 3 * self.limit:
            self._grow()
        if self._is_overdue():
            self._send_batch()
        came, start = False, perf_counter()
        while not self.ended and (room := self._room() - self.count) > 0:
            before, wanted = perf_counter(), min(room, max(self._due, 1))
            try:
                count, last, signal = self._read(wanted)
            except Exception as error:
                if self._run.bell.closed:
                    raise
                self.error, count, last, signal = error, 0, None, None  # The rows before it are delivered first.
            now, self._due = perf_counter(), self._due - count
            if self._due <= 0 and last is not None:
                is_light = self._inputs.measure(last) > 1 and now - before < _SLICE_SECONDS / 8
                self._due = self._stride = min(2 * self._stride, _MAX_STRIDE) if is_light else 1
            del last
            came |= count > 0 or signal is not IDLE
            if signal is None and count < wanted:
                self._end()
            if signal or now - start > _SLICE_SECONDS or self._is_overdue():
                break
        return came

    def _read(self, wanted: int) -> tuple[int, Event, Event]:
        """Take in up to `wanted` events. Gives their number, the last of them, and any signal that cut them short."""
        crew, order, count, last = self.crew, self.order, 0, None
        is_plain = self._ordered and not (self._task.is_batch or self._task.is_lazy or self._holds_first)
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

    def _grow(self) -> None:
        self.limit = min(2 * self.limit, self._most)
        self.crew.starved = self._waited = False

    def _room(self) -> int:
        if self._inputs.bytes:
            return min(self.limit, max(self._inputs.rows_in(BUDGET), self._fewest))
        return self.limit

    def _is_overdue(self) -> bool:
        return self._max_wait is not None and bool(self._batch) and perf_counter() >= self._batch_deadline

    def _admit(self, job: Event) -> None:
        if job[0] is not PENDING:
            self.order.append(job)
            return
        if self._ordered:
            self.order.append(job)
        else:
            self.crew.unfinished.append(None)
        if self._task.is_batch:
            self._batch.append(job)
            if len(self._batch) == self._batch_size:
                self._send_batch()
            elif len(self._batch) == 1 and self._max_wait is not None:
                self._batch_deadline = perf_counter() + self._max_wait
        elif self._task.is_lazy:
            channel, args = Channel(self._run.bell, MAX_CHILDREN, self._channel_budget), self._task.args_of(job)
            job[2] = self._children(channel, args, job[1])
            if self._ordered:
                job[0] = self._tag  # It can go on at once: reading its children does the waiting.
            self._open_channels += 1
            self._send((channel, args, None if self._ordered else job))
        else:
            self._send(job)

    def _send_batch(self) -> None:
        batch, self._batch = self._batch, []
        self._send(batch)

    def _send(self, work: Any) -> None:
        crew = self.crew
        crew.todo.append(work)
        if self._is_serial:
            assert isinstance(crew, Threads)
            crew.work_here()
        elif not (self._holds_first and len(crew.todo) == 1):
            self._holds_first = False
            crew.wake_all()

    def _end(self) -> None:
        self.ended = True
        if self._batch:
            self._send_batch()
        if self._holds_first and self.crew.todo:
            assert isinstance(self.crew, Threads)
            if self._task.is_lazy and self._ordered:
                self._inline = self.crew.todo.pop()[0]
            elif not self._task.is_lazy:
                self.crew.work_here()

    def before_waiting(self) -> bool:
        """Make sure that the wait will end. Says whether there is no need for it after all."""
        self._waited = True
        self._holds_first = False
        self.crew.wake_all()
        is_full = self.count >= self._room()
        if is_full and (self.crew.starved or self._batch) and self._room() == self.limit < self._most:
            self._grow()
            return not self.ended
        if self._batch:
            if is_full and self.order and self.order[0] is self._batch[0]:
                self._send_batch()  # The rows between this batch's own have filled the queue.
                return True
            if is_full and not self._ordered and self.count == len(self._batch):
                self._send_batch()
                return True
            if self._max_wait is not None:
                self._run.alarm = min(self._run.alarm or self._batch_deadline, self._batch_deadline)
        return False

    def _children(self, channel: Channel, args: Args, row: Any) -> Iterator[Any]:
        """A parent's children. While it waits for them, it reads further parents."""
        run, task = self._run, self._task

        def wait() -> None:
            # Reading ahead may have taken this channel's ring, so look at it again.
            if not (self.fill() or self.before_waiting() or channel.items or channel.ended):
                run.wait()

        def fail(error: Any) -> None:
            run.fail(error if type(error) is Failed else task.failed(error, args), task.steps, row)

        try:
            while self._holds_first and not self.ended and self.fill():
                pass
            if self._inline is channel:
                yield from _inline_children(task, args, fail)
            else:
                self._holds_first = False
                yield from channel.drain(wait, fail)
        finally:
            self.crew.release(channel)
            self.crew.wake_all()
            self._open_channels -= 1
            if self._is_finished and not self._open_channels:
                self.close()

    _is_finished = False

    def close(self) -> None:
        """Stop the workers, unless a later stage has yet to read children from them. The run's end stops them too."""
        self._is_finished = True
        self.order.clear()
        self.error = None
        if not self._open_channels or self.crew.closed.is_set():
            self.crew.close()
            self._run.forget(self.crew.close)


def _inline_children(task: Task, args: Args, fail: Callable[[Any], None]) -> Iterator[Any]:
    children = task.attempt(*args)
    if type(children) is Failed:
        fail(children)
    try:
        yield from children
    except Exception as error:
        fail(error)
