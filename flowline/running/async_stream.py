"""Runs a pipeline from a coroutine. The run itself has a thread, so that no step can block the caller's loop."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any, Self

from flowline.engine.ahead import LIVE_BYTES, LIVE_ROWS, Ahead
from flowline.engine.bell import Stopped
from flowline.engine.bounds import BUDGET
from flowline.engine.channel import Channel
from flowline.engine.events import IDLE, Events
from flowline.engine.run import Run
from flowline.engine.tally import Tally
from flowline.engine.workers.event_loop import AsyncBell, EventLoop, cancel, pour
from flowline.model.failures import Failure
from flowline.model.iterators import stop
from flowline.running.results import Outcome, Skipped


def read_async(source: AsyncIterable[Any], run: Run, may_idle: bool) -> Events:
    """The items of `source`, which a task on the caller's loop reads."""
    channel, loop = Channel(run.bell, LIVE_ROWS, LIVE_BYTES), EventLoop(run.callers_loop)
    tasks: list[asyncio.Task[None]] = []

    async def start() -> None:
        tasks.append(asyncio.create_task(pour(aiter(source), channel)))

    try:
        loop.complete(start())
        yield from channel.drain(None if may_idle else run.wait)
    finally:
        if not channel.ended:
            loop.clean_up(cancel, tasks)


class AsyncStream(Outcome):
    """The rows of a lazy run, for `async for`. It is also an async context manager, with `aclose()`."""

    def __init__(self, rows: Events, columns: tuple[str, ...], run: Run, prefetch: int) -> None:
        self.columns, self._run = columns, run
        self._rows = _rows(rows, run, prefetch)

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        return self._rows

    async def __anext__(self) -> Any:
        return await anext(self._rows)

    async def aclose(self) -> None:
        """Stop the run's threads and tasks, and close its generators."""
        await self._rows.aclose()
        if inspect.isasyncgen(source := self._run.unstarted):
            await source.aclose()
        elif not self._run.bell.closed:
            stop(source)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def _report(self) -> tuple[list[Failure], Skipped]:
        return self._run.failures, self._run.skipped

    def _tally(self) -> Tally | None:
        return self._run.tally


async def _rows(rows: Events, run: Run, prefetch: int) -> AsyncGenerator[Any, None]:
    run.callers_loop, bell = asyncio.get_running_loop(), AsyncBell()
    ahead, is_cancelled = Ahead(rows, run, bell, prefetch, BUDGET), False
    try:
        for count, row in enumerate(ahead.channel.drain(None)):
            if row is IDLE:
                await bell.rings()
                continue
            yield row
            if count % 256 == 255:
                await asyncio.sleep(0)  # Rows that are always ready must not keep the loop to themselves.
    except Stopped:
        pass
    except asyncio.CancelledError:
        is_cancelled = True
        raise
    finally:
        if ahead.channel.ended:
            ahead.close()
        else:
            await _close_on_a_thread(ahead, wait=not is_cancelled)


async def _close_on_a_thread(ahead: Ahead, wait: bool) -> None:
    """Closing waits for threads, and for tasks on this very loop."""
    # Not asyncio.to_thread: the loop's executor may be full, or shut down while async generators are finalised.
    closed = AsyncBell()

    def close() -> None:
        try:
            ahead.close(wait)
        finally:
            closed.ring()

    threading.Thread(target=close, name="flowline close", daemon=True).start()
    await closed.rings()
