"""The loop on which a pipeline's coroutines run, and what they need to work with threads."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import select
import selectors
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, Self, TypeVar

from flowline.engine.runtime.channel import Channel
from flowline.engine.runtime.snapshot import snapshot
from flowline.engine.runtime.wakeup import Wakeup

T = TypeVar("T")

#: How long cancelled coroutines get to clean up.
_GRACE_SECONDS = 2.0
END = object()
_cleaning_up: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()


class _PreciseSelector(selectors.DefaultSelector):
    """Waits with `select`, since epoll rounds up to a whole millisecond, which costs short waits a tenth."""

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout:
            with contextlib.suppress(ValueError):  # The descriptor's number is too high for `select`.
                select.select([self.fileno()], [], [], timeout)
                timeout = 0
        return super().select(timeout)


class EventLoop:
    """Wraps a loop that runs on another thread: the pipeline's own, or that of the caller of `astream`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._thread: threading.Thread | None = None
        self._sharers: list[None] = []
        self._cleaning_up: tuple[concurrent.futures.Future[object], ...] = ()
        self._is_closed, self._pid = False, os.getpid()

    @classmethod
    def on_new_thread(cls) -> EventLoop:
        # A loop keeps the context that it was made in, which would keep the first run's failures and rows alive.
        return contextvars.Context().run(cls._start)

    @classmethod
    def _start(cls) -> EventLoop:
        self = cls(
            asyncio.SelectorEventLoop(_PreciseSelector()) if sys.platform == "linux" else asyncio.new_event_loop()
        )
        self._thread = threading.Thread(target=self._serve, name="flowline event loop", daemon=True)
        self._thread.start()
        return self

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:  # It cancels what is left, and closes the loop.
            while not self._is_closed:
                # asyncio lets these out of any task and out of the loop. The task has them as its result too.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    runner.get_loop().run_forever()

    @property
    def is_frozen(self) -> bool:
        """Whether it is a caller's loop that has stopped, as between two calls of `run_until_complete`."""
        return not (self._thread or self.loop.is_running())

    def is_current(self) -> bool:
        return asyncio._get_running_loop() is self.loop

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def complete(self, coroutine: Coroutine[Any, Any, object]) -> None:
        future = self.submit(coroutine)
        if not self.is_current():  # As it can be where garbage collection ends a pipeline.
            future.result()

    def clean_up(
        self, function: Callable[..., Coroutine[Any, Any, object]], *args: Any, caller: EventLoop | None = None
    ) -> None:
        """Like `complete`, but never waits long, nor minds that the caller's loop may be gone.

        On the thread of the `caller`'s loop it does not wait at all, and leaves that to `finish_cleaning_up`.
        """
        if self.loop.is_running() and self._pid == os.getpid():
            with contextlib.suppress(RuntimeError, TimeoutError, concurrent.futures.CancelledError):
                future = self.submit(function(*args))
                if caller and caller.is_current():
                    caller._cleaning_up += (future,)
                elif not self.is_current():
                    future.result(_GRACE_SECONDS)

    async def finish_cleaning_up(self) -> None:
        if self._cleaning_up:
            await asyncio.wait(map(asyncio.wrap_future, self._cleaning_up), timeout=_GRACE_SECONDS)

    def share(self) -> Self:
        """From now on it takes one more `close` to end it."""
        self._sharers.append(None)
        return self

    def close(self) -> None:
        try:
            self._sharers.pop()
        except IndexError:
            self.loop.call_soon_threadsafe(self._stop)
            if self._thread and not self.is_current():
                self._thread.join(_GRACE_SECONDS)

    def _stop(self) -> None:
        self._is_closed = True
        self.loop.stop()


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel `tasks` and wait for them. One that is cleaning up already is left to finish that."""
    tasks = list(tasks)
    for task in tasks:
        if not (task in _cleaning_up or task.cancelling()):
            task.cancel()
    if tasks:
        await asyncio.wait(tasks)


class AsyncWakeup(Wakeup):
    """A coroutine of the running loop waits for this wake-up, or now and then a thread that works for it."""

    __slots__ = ("_future", "loop")

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.get_running_loop()
        self._future: asyncio.Future[None] | None = None

    def _signal(self) -> None:
        if (future := self._future) is None:
            super()._signal()
        elif asyncio._get_running_loop() is self.loop:
            _resolve(future)
        else:
            with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
                self.loop.call_soon_threadsafe(_resolve, future)

    async def wait_async(self, timeout: float | None = None) -> None:
        future = self._future = self.loop.create_future()
        self.is_awaited = True
        if not (self.is_set or self.closed):
            timer = None if timeout is None else self.loop.call_later(timeout, _resolve, future)
            try:
                await future
            finally:
                if timer:
                    timer.cancel()
        self._future, self.is_set, self.is_awaited = None, False, False
        if self.closed:
            raise self.closed

    @property
    def is_frozen(self) -> bool:
        return not self.loop.is_running()


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def pour(
    source: AsyncIterator[Any],
    channel: Channel,
    take: Callable[[AsyncIterator[Any], object], Awaitable[Any]] = anext,
    pause: Callable[[Awaitable[None]], Awaitable[None]] = lambda room: room,
) -> None:
    """`Channel.pour` for an async iterator. `take` awaits each item, and `pause` room in the channel."""
    room, task, count = channel.use_room(AsyncWakeup()), asyncio.current_task(), 0
    assert task
    try:
        try:
            while True:
                while not channel.has_room():
                    await pause(room.wait_async())
                if (item := await take(source, END)) is END:
                    break
                channel.put(snapshot(item))  # The source may fill the same buffer again while this item waits.
                del item
                count += 1
                if not count % 64:
                    await asyncio.sleep(0)  # A source that never suspends must not keep the loop to itself.
        finally:
            if getattr(source, "ag_frame", None):
                _cleaning_up.add(task)
                await source.aclose()  # type: ignore[attr-defined]
    except BaseException as error:
        channel.end(error)
        if isinstance(error, GeneratorExit) or (isinstance(error, asyncio.CancelledError) and task.cancelling()):
            raise
    else:
        channel.end()
    finally:
        _cleaning_up.discard(task)
