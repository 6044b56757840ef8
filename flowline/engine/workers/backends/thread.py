"""The default back end: calls run on threads of this process, or on the reader's own where others would not help."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from time import perf_counter, process_time
from typing import TYPE_CHECKING, Any

from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.threads import join, start_thread
from flowline.engine.runtime.wakeup import CancelScope
from flowline.engine.workers.backends.base import Backend
from flowline.engine.workers.backends.thread_trial import ThreadTrial
from flowline.engine.workers.caller import Caller, Delegate, DirectCaller, InlineCaller
from flowline.engine.workers.exclusive import timed_call
from flowline.engine.workers.limits import CapacityLimiter
from flowline.engine.workers.task import Args, Task
from flowline.engine.workers.worker_group import Assignment, ThreadGroup, WorkerGroup
from flowline.model.step import FunctionStep

if TYPE_CHECKING:
    from concurrent.futures import Future

_GRACE_SECONDS = 0.5
_CALLS_IN_A_ROW = 16


class ThreadBackend(Backend):
    """Calls the function on the worker's thread or, for a step with a timeout, on one that it can leave behind."""

    def __init__(self, step: FunctionStep) -> None:
        super().__init__(step)
        is_by_default = step.options.workers == "auto" and not step.options.has_workers_given
        self._trial = ThreadTrial(self.worker_count(step)) if is_by_default else None
        if step.has_unsafe_operator:
            self.limiter = CapacityLimiter(1)  # So that waiting for the operator is no part of a timed call.

    def caller(self, task: Task, run: Run, limiter: CapacityLimiter, scope: CancelScope) -> Caller:
        return (TimeoutCaller if task.is_timed else DirectCaller)(task, run, scope, limiter)

    def start_workers(self, assignment: Assignment) -> WorkerGroup:
        task = assignment.task
        if task.is_timed or assignment.run.settings.is_shared:  # A shared step's own run has no reader.
            return super().start_workers(assignment)
        # Without workers, the reader makes every call, and `exclusive` keeps to any limit.
        limiter = self.limiter.current() if task.step.has_workers else CapacityLimiter(math.inf)
        return _ThreadsOrInline(assignment, limiter, None if task.is_lazy else self._trial)


class _ThreadsOrInline(ThreadGroup):
    """Lets the reader do the work itself: for a step without workers, a call's only job, or where threads lose."""

    def __init__(self, assignment: Assignment, limiter: CapacityLimiter, trial: ThreadTrial | None) -> None:
        task, run = assignment.task, assignment.run
        super().__init__(assignment, lambda scope: DirectCaller(task, run, scope, limiter))
        self._trial, self._own_caller = trial, InlineCaller(task, run, self._scope, limiter)
        self._is_inline = not self._task.step.has_workers or bool(trial and trial.is_inline)
        self._awaits_second = self._run.settings.is_call  # A call's first job waits to see whether it stays alone.
        self._last = (0, perf_counter(), process_time()) if trial else None

    def notify(self) -> None:
        if self._is_inline:
            # A few short calls in a row spare the queue a pass for each. `note_input` does any that are left.
            if not (self._trial and self._run.source.is_ready and len(self._backlog) < _CALLS_IN_A_ROW):
                self._work_here()
        elif self._awaits_second:
            if len(self._backlog) > 1:
                self.wake_all()
        else:
            self._wake_one()

    def wake_all(self) -> None:
        self._awaits_second = False
        super().wake_all()

    def note_input(self, rows: int, has_ended: bool) -> None:
        if self._is_inline or (has_ended and self._awaits_second):
            self._work_here()
        if self._trial and self._last and not has_ended:
            last, self._last = self._last, (len(self._backlog), perf_counter(), process_time())
            batch = self._task.jobs_a_call
            backlog, seconds, cpu_seconds = (now - before for now, before in zip(self._last, last, strict=True))
            self._trial.add(rows / batch - backlog, seconds, cpu_seconds)
            self._is_inline = self._trial.is_inline
            if self._is_inline:
                self._work_here()  # So that the threads run out of work, and rest.

    def _work_here(self) -> None:
        if self._backlog:
            with nullcontext() if self._is_inline else self._own_caller.permit():  # Inline steps have no limit.
                while self._backlog:
                    self._handler.serve_on_thread(self._own_caller)

    def close(self) -> None:
        super().close()
        self._own_caller.close()


class TimeoutCaller(Delegate):
    """Makes attempts on a second thread, which it leaves behind if one takes too long."""

    _requests: SimpleQueue[Any] | None = None

    async def attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        (args,) = rows
        try:
            return [self.delegated(self.call(self.task.attempt, args, self))]
        except Exception as error:
            return [self.failure(error, args)]

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        from concurrent.futures import Future

        if (requests := self._requests) is None:
            requests = SimpleQueue()
            self._thread = start_thread(partial(_serve, requests), "flowline timed call")
            self._requests = requests
        future, context, self._last_call = Future[Any](), copy_context(), CancelScope()
        context.run(timed_call.set, self._last_call)
        requests.put((future, context.run, (function, *args)))
        if self.scope.is_cancelled:  # Just now, and perhaps before there was a thread to end.
            self._dismiss()
        return future

    def abandon(self, future: Future[Any]) -> None:
        future.cancel()
        self._last_call.cancel()
        self._dismiss()

    def close(self) -> None:
        super().close()
        if self._dismiss():
            join(self._thread, _GRACE_SECONDS)

    def _dismiss(self) -> bool:
        requests, self._requests = self._requests, None
        if requests:
            requests.put(None)
        return bool(requests)


def _serve(requests: SimpleQueue[Any]) -> None:
    for future, function, args in iter(requests.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)
        del future, function, args


BACKEND = ThreadBackend
