"""Runs `async def` steps: all of a pipeline's coroutines on one event loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

from flowline.engine.bell import Bell, Stopped
from flowline.engine.channel import Channel
from flowline.engine.events import Event
from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers.callers import Caller, Delegate
from flowline.engine.workers.crew import Crew

T = TypeVar("T")

#: How long cancelled coroutines get to clean up.
_GRACE_SECONDS = 2.0
_END = object()


class EventLoop:
    """A loop that runs on another thread: the pipeline's own, or that of the caller of `astream`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._thread: threading.Thread | None = None

    @classmethod
    def on_new_thread(cls) -> EventLoop:
        self = cls(asyncio.new_event_loop())
        self._thread = threading.Thread(target=self._serve, name="flowline event loop", daemon=True)
        self._thread.start()
        return self

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:  # It cancels what is left, and closes the loop.
            runner.get_loop().run_forever()

    def is_current(self) -> bool:
        return asyncio._get_running_loop() is self.loop

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def complete(self, coroutine: Coroutine[Any, Any, object]) -> None:
        future = self.submit(coroutine)
        if not self.is_current():  # As it can be where garbage collection ends a pipeline.
            future.result()

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.loop.stop)
        if self._thread and not self.is_current():
            self._thread.join(_GRACE_SECONDS)


def loop_for(run: Run) -> EventLoop:
    """The pipeline's own loop if it has one, or else the loop that `astream` was called from, if any."""
    if run.callers_loop and not run.resources.kept("loop"):
        return EventLoop(run.callers_loop)
    loop = run.resources.loop()
    if loop.is_current():
        raise RuntimeError("A coroutine of this pipeline called it again, and would wait for itself. Use acall there.")
    return loop


class AsyncBell(Bell):
    """A bell that a coroutine waits for."""

    __slots__ = ("_future",)

    def ring(self) -> None:
        self.rung = True
        if self.waiting:
            self.waiting = False
            future = self._future
            with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
                future.get_loop().call_soon_threadsafe(lambda: None if future.done() else future.set_result(None))

    async def rings(self) -> None:
        self._future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.waiting = True
        if not (self.rung or self.closed):
            await self._future
        self.rung = self.waiting = False
        if self.closed:
            raise self.closed


async def pour(source: Any, channel: Channel, timeout: Callable[[], Any] | None = None) -> None:
    """`Channel.pour` for an async iterator. `timeout` gives the context in which each item is awaited."""
    room = channel.use_room(AsyncBell())
    try:
        try:
            while channel.has_room():
                async with timeout() if timeout else contextlib.nullcontext():
                    item = await anext(source, _END)
                if item is _END:
                    break
                if not channel.put(item):
                    del item
                    while not channel.has_room():
                        await room.rings()
                    await asyncio.sleep(0)  # A source that never suspends must not keep the loop to itself.
        finally:
            if hasattr(source, "ag_code"):
                await source.aclose()
    except BaseException as error:
        channel.end(error)
        if isinstance(error, GeneratorExit):
            raise
    else:
        channel.end()


class LoopCaller(Caller):
    """Makes attempts in the coroutine that asks."""

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        (args,) = rows
        if not self.timeout:
            return [await self.task.attempt_async(*args)]
        try:
            async with self._in_time():
                return [await self.task.attempt_async(*args)]
        except TimeoutError as error:
            return [self.task.failed(error, args)]

    @contextlib.asynccontextmanager
    async def _in_time(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.timeout) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise self.timed_out() from None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def pour(self, children: Any, channel: Channel) -> None:
        rows = children if hasattr(children, "__anext__") else _as_async(children)
        await pour(rows, channel, self._in_time if self.timeout else None)


async def _as_async(rows: Iterator[Any]) -> AsyncIterator[Any]:
    for row in rows:
        yield row


class Coroutines(Crew):
    """Each worker is a task on the event loop."""

    def __init__(self, task: Task, run: Run, size: int, tag: int, finished: deque[Event] | None) -> None:
        super().__init__(task, run, size, tag, finished)
        self._loop = loop_for(run)
        self._caller = LoopCaller(task, run, self.closed)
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
            task.add_done_callback(self._tasks.discard)

    async def _work(self) -> None:
        served = 0
        try:
            while self.may_work():
                await self.serve(self._caller)
                served += 1
                if not served % 64:
                    await asyncio.sleep(0)  # A function that never suspends must not keep the loop to itself.
        except asyncio.CancelledError:
            if not self.closed.is_set():
                self._run.bell.close(RuntimeError(f"The event loop of {self._task.step} was shut down."))
            raise
        except Stopped:
            pass
        self.starved |= not self.todo
        self.idle += 1
        if self.may_work():  # A job came just before this worker counted as idle.
            self.wake()

    def close(self) -> None:
        if self.closed.is_set():
            return
        super().close()
        if self._tasks and self._loop.loop.is_running():
            with contextlib.suppress(RuntimeError, TimeoutError, concurrent.futures.CancelledError):
                cancelled = self._loop.submit(self._cancel())
                if not self._loop.is_current():
                    cancelled.result(_GRACE_SECONDS)

    async def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)


class LoopDelegate(Delegate):
    """Waits on its thread for one coroutine at a time, for an async step without workers."""

    def __init__(self, task: Task, run: Run, closed: threading.Event) -> None:
        super().__init__(task, run, closed)
        self._loop = loop_for(run)

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._loop.submit(function(*args))

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        return [self.outcome(self.task.attempt_async, args) for args in rows]

    def children(self, rows: Any) -> Iterator[Any]:
        if not hasattr(rows, "__anext__"):
            yield from rows
            return
        try:
            while (child := self.call(_next, rows)) is not _END:
                yield child
        finally:
            if getattr(rows, "ag_frame", None) and not rows.ag_running and self._loop.loop.is_running():
                self._loop.complete(_close(rows))


async def _next(rows: AsyncIterator[Any]) -> Any:
    return await anext(rows, _END)


async def _close(rows: Any) -> None:
    await rows.aclose()
