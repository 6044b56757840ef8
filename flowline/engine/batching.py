"""Batches for a step without workers, where no other rows travel beside them: all in C loops, with no queue."""

from __future__ import annotations

import threading
from itertools import islice, takewhile
from operator import itemgetter
from typing import Any

from flowline.engine.events import Events, stop
from flowline.engine.failures import Failed
from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.engine.workers.callers import Caller, complete
from flowline.engine.workers.policy import Policy


def batches(events: Events, run: Run, task: Task) -> Events:
    """For each batch of events `(row, *args, *values)`, an iterator of `(event, outcome)`."""
    step = task.step
    columns = [itemgetter(1 + index) for index in range(step.width)]
    caller, policy = Caller(task, run, threading.Event()), Policy(task, run)
    size, error = step.options.batch_size, None
    try:
        while error is None:
            batch: list[tuple[Any, ...]] = []
            try:
                batch += islice(events, size)
            except Exception as raised:
                error = raised  # The rows before it are delivered first.
            if not batch:
                break
            outcomes = complete(policy.batch(caller, [list(map(column, batch)) for column in columns]))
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
