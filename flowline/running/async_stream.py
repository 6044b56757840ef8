"""Runs a pipeline from a coroutine. The run itself has a thread, so that no step can block the caller's loop."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any, Self

from flowline.engine.runtime.channel import Channel
from flowline.engine.runtime.counts import RowCounts
from flowline.engine.runtime.event_loop import AsyncWakeup, EventLoop, cancel, pour
from flowline.engine.runtime.events import IDLE, Events
from flowline.engine.runtime.failure_log import FailureLog, Report
from flowline.engine.runtime.read_ahead import LIVE_BYTES, LIVE_ROWS, Prefetcher
from flowline.engine.runtime.run import Run
from flowline.engine.workers.bounds import BUDGET
from flowline.running.results import Ending, Outcome


def read_async(source: AsyncIterable[Any], run: Run, may_idle: bool) -> Events:
    """The items of `source`, which a task on the caller's loop reads."""
    channel, loop = Channel(run.wakeup, LIVE_ROWS, LIVE_BYTES), run.callers_loop
    assert loop
    tasks: list[asyncio.Task[None]] = []

    async def start() -> None:
        tasks.append(asyncio.create_task(pour(aiter(source), channel)))

    try:
        loop.complete(start())
        yield from channel.drain(None if may_idle else run.waiter.wait)
    finally:
        if not channel.has_ended:
            loop.clean_up(cancel, tasks)


class AsyncStream(Outcome):
    """This is a `Stream` for `async for`. It is also an async context manager, with `aclose()`."""

    def __init__(self, rows: Events, columns: tuple[str, ...], run: Run, log: FailureLog, prefetch: int) -> None:
        self.columns, self._run, self._log = columns, run, log
        self._rows, self._ending = _rows(rows, run, prefetch), Ending(run, log)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._rows)
        except StopAsyncIteration:
            pass
        self._ending.reach()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop the run's threads and tasks, and close its generators."""
        await self._rows.aclose()
        if not self._run.wakeup.closed:  # The run never started.
            if inspect.isasyncgen(source := self._run.source.rows):
                await source.aclose()
            self._run.source.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def _report(self) -> Report:
        return self._log.report()

    def _counts(self) -> RowCounts | None:
        return self._run.counts


async def _rows(rows: Events, run: Run, prefetch: int) -> AsyncGenerator[Any, None]:
    run.callers_loop = EventLoop(asyncio.get_running_loop())
    wakeup = AsyncWakeup()
    prefetcher, is_cancelled = Prefetcher(rows, run, wakeup, prefetch, BUDGET), False
    try:
        prefetcher.start()
        for count, row in enumerate(prefetcher.channel.drain(None)):
            if row is IDLE:
                await wakeup.wait_async()
                continue
            yield row
            if count % 256 == 255:
                await asyncio.sleep(0)  # Rows that are always ready must not keep the loop to themselves.
    except BaseException as error:
        run.cut_short(error)
        is_cancelled = isinstance(error, asyncio.CancelledError)
        raise
    finally:
        if prefetcher.channel.has_ended:
            prefetcher.close()
        else:
            await _close_on_a_thread(prefetcher, wait=not is_cancelled)


async def _close_on_a_thread(prefetcher: Prefetcher, wait: bool) -> None:
    """Closing waits for threads, and for tasks on this very loop."""
    # Not asyncio.to_thread: the loop's executor may be full, or shut down while async generators are finalised.
    closed = AsyncWakeup()

    def close() -> None:
        try:
            prefetcher.close(wait)
        finally:
            closed.set()

    threading.Thread(target=close, name="flowline close", daemon=True).start()
    await closed.wait_async()
