"""The workers of an `async def` step, which are tasks on the event loop."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from flowline.engine.bell import Stopped
from flowline.engine.channel import Channel
from flowline.engine.events import Event
from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers.callers import Caller
from flowline.engine.workers.crew import Crew
from flowline.engine.workers.event_loop import cancel, loop_for, pour
from flowline.model.iterators import stop

#: The seats of which the coroutines that led to this code hold one each.
_seated: ContextVar[tuple[asyncio.Semaphore, ...]] = ContextVar("seated", default=())


class _Seats:
    """A step's semaphore for each loop, for as long as a run on that loop needs it."""

    def __init__(self) -> None:
        self._by_loop: weakref.WeakValueDictionary[object, asyncio.Semaphore] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    def on(self, loop: asyncio.AbstractEventLoop, count: int) -> asyncio.Semaphore:
        with self._lock:
            return self._by_loop.setdefault(loop, asyncio.Semaphore(count))


class LoopCaller(Caller):
    """Makes attempts in the coroutine that asks, which holds one of the step's `seats` meanwhile."""

    def __init__(self, task: Task, run: Run, closed: threading.Event, seats: asyncio.Semaphore) -> None:
        super().__init__(task, run, closed)
        self._seats, self._is_seated = seats, False

    async def sit_down(self) -> None:
        self._is_seated = await self._seats.acquire()

    def stand_up(self) -> None:
        if self._is_seated:
            self._is_seated = False
            self._seats.release()

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        (args,) = rows
        if not self.timeout:
            return [await self.task.attempt_async(*args)]
        try:
            return [await self._in_time(self.task.attempt_async, *args)]
        except TimeoutError as error:
            return [self.task.failed(error, args)]

    async def _in_time(self, function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        try:
            async with asyncio.timeout(self.timeout) as limit:
                return await function(*args)
        except TimeoutError:
            if not limit.expired():
                raise
            raise self.timed_out() from None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def pour(self, children: Any, channel: Channel) -> None:
        rows = children if hasattr(children, "__anext__") else _as_async(children)
        await pour(rows, channel, (lambda *args: self._in_time(anext, *args)) if self.timeout else anext, self._pause)

    async def _pause(self, room: Awaitable[None]) -> None:
        self.stand_up()  # A run that nobody reads must not keep the others waiting.
        await room
        await self.sit_down()


async def _as_async(rows: Iterator[Any]) -> AsyncIterator[Any]:
    try:
        for row in rows:
            yield row
    finally:
        stop(rows)


class Coroutines(Crew):
    """Each worker is a task on the event loop. All runs on that loop share the step's `workers=` as seats."""

    def __init__(self, task: Task, run: Run, size: int, tag: int, finished: deque[Event] | None) -> None:
        super().__init__(task, run, size, tag, finished)
        self._loop = loop_for(run)
        self._seats = run.resources.keep(("seats", task.step), _Seats).on(self._loop.loop, size)
        # A step without workers is serial only within a run. One that calls its own pipeline would wait for itself.
        if size == 1 or self._seats in _seated.get():
            self._seats = asyncio.Semaphore(size)
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_called = False

    def wake(self) -> None:
        if not self._is_called:  # One call starts as many workers as there is work for.
            self._is_called = True
            self._loop.loop.call_soon_threadsafe(self._hire)

    def _hire(self) -> None:
        self._is_called = False
        for _ in range(min(self.idle, len(self.todo)) if self.may_work() else 0):
            self.idle -= 1
            task = asyncio.create_task(self._work())
            self._tasks.add(task)
            task.add_done_callback(self._when_done)

    def _when_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled() and not self.closed.is_set():
            self._run.bell.close(RuntimeError(f"A call of {self._task.step} was cancelled, or its loop shut down."))

    async def _work(self) -> None:
        caller, served = LoopCaller(self._task, self._run, self.closed, self._seats), 0
        if self._seats not in _seated.get():
            _seated.set((*_seated.get(), self._seats))
        try:
            while self.may_work():
                await caller.sit_down()
                await self.serve(caller)
                caller.stand_up()
                served += 1
                if not served % 64:
                    await asyncio.sleep(0)  # A function that never suspends must not keep the loop to itself.
        except Stopped:
            pass
        finally:
            caller.stand_up()
        self.starved |= not self.todo
        self.idle += 1
        if self.may_work():  # A job came just before this worker counted as idle.
            self.wake()

    def close(self) -> None:
        if not self.closed.is_set():
            super().close()
            if self._tasks:
                self._loop.clean_up(cancel, self._tasks)
