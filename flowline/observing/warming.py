"""Starts a pipeline's worker processes before a profile's clock does, so that their start is blamed on no step."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

from flowline.engine.bounds import worker_count
from flowline.engine.queues import task_of
from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.engine.workers.callers import POLL_SECONDS
from flowline.engine.workers.processes import ProcessCaller
from flowline.model.line import Line
from flowline.model.ops import Fork, Queue


def start_processes(line: Line, run: Run) -> None:
    """One that cannot start is left to the run, which raises its error as any run would."""
    closed = threading.Event()

    def start(task: Task, everyone: threading.Barrier) -> None:
        with ProcessCaller(task, run, closed)._process(), suppress(threading.BrokenBarrierError):
            everyone.wait(POLL_SECONDS)  # Or the next thread would be lent this process too.

    barriers = {task: threading.Barrier(worker_count(task.step)) for task in _in_processes(line)}
    starts = [(task, barrier) for task, barrier in barriers.items() for _ in range(barrier.parties)]
    with ThreadPoolExecutor(len(starts) or 1, "flowline profile") as threads:
        try:
            wait([threads.submit(start, *args) for args in starts])
        except KeyboardInterrupt:
            run.was_interrupted = True
            raise
        finally:
            closed.set()


def _in_processes(line: Line) -> Iterator[Task]:
    for stage in line.stages:
        for branch in (branch for op in stage.ops if isinstance(op, Fork) for branch in op.lines):
            yield from _in_processes(branch)
        if isinstance(stage.boundary, Queue) and stage.boundary.calls[0].step.options.executor == "process":
            yield task_of(stage.boundary)
