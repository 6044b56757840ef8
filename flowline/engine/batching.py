"""Gathers rows into batches: in a queue, or directly where a step has no workers and no other rows travel."""

from __future__ import annotations

from itertools import islice, takewhile
from time import perf_counter

from flowline.engine.events import IDLE, PENDING, TICK, Event, Events
from flowline.engine.in_flight import InFlight
from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.engine.workers.callers import complete
from flowline.engine.workers.policy import Policy, serial_caller
from flowline.model.failures import Failed
from flowline.model.iterators import stop


class BatchesInFlight(InFlight):
    def __init__(self, events: Events, run: Run, task: Task, tag: int, ordered: bool) -> None:
        super().__init__(events, run, task, tag, ordered)
        self._options = task.step.options
        self._batch: list[Event] = []
        self._deadline = 0.0

    def fill(self) -> bool:
        came = super().fill()
        if self._batch and self._options.max_wait is not None and perf_counter() >= self._deadline:
            self._send_batch()
        return came

    def before_waiting(self, awaited: object = None) -> bool:
        if super().before_waiting(awaited) or (self._batch and self._make_room()):
            return True
        if not self._batch:
            return False
        is_next = self.order[0] is self._batch[0] if self._ordered else self.count == len(self._batch)
        if is_next and self.count >= self._room():
            self._send_batch()  # The rows between this batch's own have filled the queue.
            return True
        if self._options.max_wait is not None:
            self._run.alarm = min(self._run.alarm or self._deadline, self._deadline)
        return False

    def _read(self, wanted: int) -> tuple[int, Event, Event]:
        """Where no finished row can be kept waiting and no clock runs, rows join a batch at half the cost."""
        if not (self._ordered and self._run.source_is_ready) or self._options.max_wait is not None:
            return super()._read(wanted)
        order, batch, size, count, event = self.order, self._batch, self._options.batch_size, 0, None
        for event in islice(self._events, wanted):
            if event[0] is PENDING:
                order.append(event)
                batch.append(event)
                if len(batch) == size:
                    self._send_batch()
                    batch = self._batch
            elif event is IDLE or event is TICK:
                return count, order[-1] if count else None, event
            else:
                order.append(event)
            count += 1
        return count, event, None

    def _start(self, job: Event) -> None:
        self._batch.append(job)
        if len(self._batch) == self._options.batch_size:
            self._send_batch()
        elif len(self._batch) == 1 and self._options.max_wait is not None:
            self._deadline = perf_counter() + self._options.max_wait

    def _send_batch(self) -> None:
        batch, self._batch = self._batch, []
        self._send(batch)

    def _at_end(self) -> None:
        if self._batch:
            self._send_batch()
        super()._at_end()


def batches(events: Events, run: Run, task: Task) -> Events:
    """For each batch, an iterator of `(outcome, row, *values)`.

    `events` first gives the lists that it fills, `(rows, *args, *values)`, and then an item whenever they are full.
    """
    step = task.step
    caller, policy = serial_caller(task, run), Policy(task, run)
    error, is_full, is_plain, width = None, True, not step.supervised, step.width
    may_fail_singly = step.output_checks or step.may_return_empty
    try:
        filling = next(events)
        while is_full:
            try:
                is_full = next(events, False)
            except Exception as raised:
                error, is_full = raised, False  # The rows before it are delivered first.
            if not filling[0]:
                break
            rows, *columns = map(list.copy, filling)
            for column in filling:
                column.clear()
            if is_plain:
                outcomes = task.attempt(*columns[:width])
                if type(outcomes) is Failed:
                    run.fail(outcomes, task.steps, rows[0])
            else:
                with run.calling(rows[0]):
                    outcomes = complete(policy.batch(caller, columns[:width]))
            results = zip(outcomes, rows, *columns[width:])  # noqa: B905 (their lengths are checked, and it is quicker)
            if step.skips or not (may_fail_singly or type(outcomes[0]) is Failed):
                yield results
                continue
            yield takewhile(lambda result: type(result[0]) is not Failed, results)
            for outcome, row in zip(outcomes, rows, strict=True):
                if type(outcome) is Failed:
                    run.fail(outcome, task.steps, row)
        if error:
            raise error
    finally:
        error = None
        stop(events)
