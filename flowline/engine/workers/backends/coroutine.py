"""The back end of an `async def` step: its workers are tasks on the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from flowline.engine.runtime.channel import Channel
from flowline.engine.runtime.event_loop import AsyncWakeup, cancel, pour
from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import Cancelled, CancelScope
from flowline.engine.workers.backends.base import Backend
from flowline.engine.workers.caller import Caller, DirectCaller
from flowline.engine.workers.deadlocks import Wait
from flowline.engine.workers.exclusive import mutex_of
from flowline.engine.workers.limits import CapacityLimiter, recheck_seconds
from flowline.engine.workers.task import Args, Task
from flowline.engine.workers.worker_group import Assignment, WorkerGroup
from flowline.model.failures import timed_out
from flowline.model.iterators import stop
from flowline.model.step import FunctionStep


class CoroutineBackend(Backend):
    """Awaits the function on the event loop. Without workers, the run's thread waits for one call at a time."""

    def __init__(self, step: FunctionStep) -> None:
        super().__init__(step)
        if step.has_unsafe_operator and not step.options.has_workers_given:
            self._mutex = mutex_of(step.operator)
            self.limiter = self._mutex.limiter

    def caller(self, task: Task, run: Run, limiter: CapacityLimiter, scope: CancelScope) -> Caller:
        return _LoopCaller(task, run, scope, limiter)

    def start_workers(self, assignment: Assignment) -> WorkerGroup:
        return _TaskGroup(assignment, self.limiter_for(assignment.run))

    def serial_caller(self, task: Task, run: Run, scope: CancelScope) -> Caller:
        run.loop()  # It raises if this is the loop's own thread, and that is no row's fault.
        return _WaitingCaller(task, run, scope, self.limiter_for(run))

    def limiter_for(self, run: Run) -> CapacityLimiter:
        # A plain call blocks its loop, where coroutines may hold every permit.
        if asyncio._get_running_loop() and not run.settings.suspends:
            return CapacityLimiter(self.limiter.capacity)
        return self.limiter.current()


class _WaitingCaller(DirectCaller):
    """Waits on its thread for one coroutine at a time, and has a permit only while that runs."""

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        with ExitStack() as stack:
            stack.callback(coroutine.close)  # If the wait for a permit is cancelled, it never starts.
            with self.permit():
                stack.pop_all()
                return super().wait(coroutine)


class _LoopCaller(Caller):
    """Makes attempts in the coroutine that asks."""

    wakeup: AsyncWakeup

    def __init__(self, task: Task, run: Run, scope: CancelScope, limiter: CapacityLimiter) -> None:
        super().__init__(task, run, scope, limiter)
        self.wakeup, self._timeout = AsyncWakeup(), task.step.options.timeout

    async def acquire(self) -> None:
        if not self.limiter.request(self.wakeup):
            with Wait(self.task.step, self._holders_in_the_way) as wait:
                while not self.limiter.request(self.wakeup):
                    await self.wakeup.wait_async(recheck_seconds(len(self.limiter.waiting)))
                    wait.check()

    def substituted(self) -> AbstractContextManager[None]:
        return self.limiter.substituted(self.wakeup)

    def release(self) -> None:
        self.limiter.release(self.wakeup)

    async def attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        (args,) = rows
        if not self._timeout:
            return [await self.task.attempt_async(args)]
        try:
            return [await self._in_time(self.task.attempt_async, args)]
        except TimeoutError as error:
            return [self.task.failed(error, args)]

    async def _in_time(self, function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        try:
            async with asyncio.timeout(self._timeout) as limit:
                return await function(*args)
        except TimeoutError:
            if not limit.expired():
                raise
            raise timed_out(self.task.step) from None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def pour(self, children: Any, channel: Channel) -> None:
        await pour(
            children if hasattr(children, "__anext__") else _as_async(children), channel, self._next, self._pause
        )

    async def _next(self, rows: AsyncIterator[Any], end: object) -> Any:
        return await (self._in_time(anext, rows, end) if self._timeout else anext(rows, end))

    async def _pause(self, room: Awaitable[None]) -> None:
        self.release()  # A run that nobody reads must not keep the others waiting.
        await room
        await self.acquire()


async def _as_async(rows: Iterator[Any]) -> AsyncIterator[Any]:
    try:
        for row in rows:
            yield row
    finally:
        stop(rows)


class _TaskGroup(WorkerGroup):
    """Each worker is a task, which ends when it finds no work. Only the loop's thread changes their number."""

    def __init__(self, assignment: Assignment, limiter: CapacityLimiter) -> None:
        super().__init__(assignment)
        self._loop, self._limiter = self._run.loop(), limiter
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_start_due = False

    def _wake_one(self) -> None:
        if not (
            self._is_start_due or self._run.wakeup.closed
        ):  # One callback starts as many workers as there is work for.
            self._is_start_due = True
            self._loop.loop.call_soon_threadsafe(self._start_workers)

    def _start_workers(self) -> None:
        self._is_start_due = False
        for _ in range(min(self.idle, len(self._backlog)) if self._backlog.has_work else 0):
            self.idle -= 1
            task = asyncio.create_task(self._work())
            self._tasks.add(task)
            task.add_done_callback(self._when_done)

    def _when_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if (task.cancelled() or task.exception()) and not self._scope.is_cancelled:
            self._handler.note_cancelled()
            self._rest()

    async def _work(self) -> None:
        caller, served = _LoopCaller(self._task, self._run, self._scope, self._limiter), 0
        try:
            with caller.substituted():
                while self._backlog.has_work:
                    await caller.acquire()
                    await self._handler.serve(caller)
                    caller.release()
                    served += 1
                    if not served % 64:
                        await asyncio.sleep(0)  # A function that never suspends must not keep the loop to itself.
        except Cancelled:
            pass
        except Exception as error:
            self._handler.fail(error)
        finally:
            caller.release()
        self._rest()

    def _rest(self) -> None:
        self._backlog.note_idle_worker()
        self.idle += 1
        if self._backlog.has_work:  # It came just before this worker counted as idle.
            self._wake_one()

    def close(self) -> None:
        if not self._scope.is_cancelled:
            super().close()
            if self._tasks:
                self._loop.clean_up(cancel, self._tasks, caller=self._run.callers_loop)


BACKEND = CoroutineBackend
