"""The back end by which a thread waits for the coroutines of an `async def` step."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers.callers import Delegate
from flowline.engine.workers.event_loop import END, cancel, loop_for


class LoopDelegate(Delegate):
    """Waits on its thread for one coroutine at a time, for an async step without workers."""

    def __init__(self, task: Task, run: Run, closed: threading.Event) -> None:
        super().__init__(task, run, closed)
        self._loop = loop_for(run)
        self._tasks: set[asyncio.Task[Any]] = set()

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._loop.submit(self._tracked(function, args))

    async def _tracked(self, function: Callable[..., Any], args: Args) -> Any:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            if self.closed.is_set():
                raise asyncio.CancelledError
            return await function(*args)
        finally:
            self._tasks.discard(task)

    def abandon(self, future: Any) -> None:
        if self.closed.is_set():
            self.close()  # It waits for the coroutine's cleanup, which a second cancellation would cut short.
        else:
            future.cancel()

    def close(self) -> None:
        if self._tasks:
            self._loop.clean_up(cancel, self._tasks)

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        return [self.outcome(self.task.attempt_async, args) for args in rows]

    def children(self, rows: Any) -> Iterator[Any]:
        if not hasattr(rows, "__anext__"):
            yield from rows
            return
        try:
            while (child := self.call(anext, rows, END)) is not END:
                yield child
        finally:
            if getattr(rows, "ag_frame", None) and not rows.ag_running:
                self._loop.clean_up(_close, rows)


async def _close(rows: Any) -> None:
    await rows.aclose()
