"""A back end is where a step's calls run. The pipeline owns one for each step, and all of its runs share that."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import partial

from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import CancelScope
from flowline.engine.workers.caller import Caller
from flowline.engine.workers.limits import CapacityLimiter
from flowline.engine.workers.policy import Policy
from flowline.engine.workers.task import Task
from flowline.engine.workers.worker_group import Assignment, ThreadGroup, WorkerGroup
from flowline.model.cores import usable_cores
from flowline.model.step import FunctionStep


class Backend(ABC):
    """Holds what outlives a run: the step's limits and any processes. A subclass need only define `caller`."""

    def __init__(self, step: FunctionStep) -> None:
        self.step = step
        self.policy = Policy(step)
        self.limiter = CapacityLimiter(self.worker_count(step) if step.options.has_workers_given else math.inf)

    @classmethod
    def worker_count(cls, step: FunctionStep) -> int:
        return usable_cores() if step.options.workers == "auto" else step.options.workers

    @abstractmethod
    def caller(self, task: Task, run: Run, limiter: CapacityLimiter, scope: CancelScope) -> Caller:
        """Make the caller of one worker, on that worker's thread."""

    def limiter_for(self, run: Run) -> CapacityLimiter:
        """The step's limiter, or another one for a run that would wait for itself on that."""
        return self.limiter.current()

    def start_workers(self, assignment: Assignment) -> WorkerGroup:
        """The workers of one run. By default each is a thread with a caller of its own."""
        task, run = assignment.task, assignment.run
        return ThreadGroup(assignment, partial(self.caller, task, run, self.limiter_for(run)))

    def serial_caller(self, task: Task, run: Run, scope: CancelScope) -> Caller:
        """The caller for a step without workers, which the run's own thread uses."""
        return self.caller(task, run, self.limiter_for(run), scope)

    def warm_up(self, task: Task, run: Run) -> None:  # noqa: B027 (most back ends have nothing to start)
        """Start now what the first rows of `run` would otherwise wait for, and raise if that fails."""

    def close(self) -> None:  # noqa: B027
        """The pipeline is closed. This is not called for a back end that `is_local`."""

    def disown(self) -> None:  # noqa: B027
        """This process is a fork of the one that owns the back end."""
