"""Gathers rows into batches: in a queue, or directly where a step has no workers and no other rows travel."""

from __future__ import annotations

from itertools import islice, takewhile
from time import perf_counter
from typing import Any

from flowline.engine.events import Event, Events, stop
from flowline.engine.failures import Failed
from flowline.engine.in_flight import InFlight
from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.engine.workers.callers import complete
from flowline.engine.workers.policy import Policy, serial_caller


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
    """For each batch of events `(row, *args, *values)`, an iterator of `(event, outcome)`."""
    step = task.step
    positions = range(1, 1 + step.width)
    caller, policy = serial_caller(task, run), Policy(task, run)
    size, error, is_plain = step.options.batch_size, None, not step.supervised
    try:
        while error is None:
            batch: list[tuple[Any, ...]] = []
            try:
                batch += islice(events, size)
            except Exception as raised:
                error = raised  # The rows before it are delivered first.
            if not batch:
                break
            columns = [[event[position] for event in batch] for position in positions]
            if is_plain:
                outcomes = task.attempt(*columns)
                if type(outcomes) is Failed:
                    run.fail(outcomes, task.steps, batch[0][0])
            else:
                with run.calling(batch[0][0]):
                    outcomes = complete(policy.batch(caller, columns))
            results = zip(batch, outcomes, strict=True)
            if step.skips or not (step.output_checks or step.may_return_empty or type(outcomes[0]) is Failed):
                yield results
                continue
            yield takewhile(lambda result: type(result[1]) is not Failed, results)
            for event, outcome in zip(batch, outcomes, strict=True):
                if type(outcome) is Failed:
                    run.fail(outcome, task.steps, event[0])
        if error:
            raise error
    finally:
        error = None
        stop(events)
