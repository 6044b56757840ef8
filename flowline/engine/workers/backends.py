"""Picks the `Caller` for a step. Each back end is imported when it is first needed."""

from __future__ import annotations

import threading

from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.engine.workers.callers import Caller, Stopwatch


def make_caller(task: Task, run: Run, closed: threading.Event) -> Caller:
    """The back end for a thread that serves `task`."""
    options = task.step.options
    if options.executor == "process":
        from flowline.engine.workers.processes import ProcessCaller

        return ProcessCaller(task, run, closed)
    if options.executor == "ray":
        from flowline.engine.workers.ray_caller import RayCaller

        return RayCaller(task, run, closed)
    if options.executor != "thread":
        from flowline.engine.workers.executors import ExecutorCaller

        return ExecutorCaller(task, run, closed)
    if task.step.is_async:
        from flowline.engine.workers.loop_delegate import LoopDelegate

        return LoopDelegate(task, run, closed)
    return (Stopwatch if options.timeout else Caller)(task, run, closed)
