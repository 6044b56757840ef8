"""Lets a thread wait for coroutines, which run on the pipeline's event loop."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import CancelScope
from flowline.model.failures import timed_out, was_cancelled
from flowline.model.step import FunctionStep

if TYPE_CHECKING:
    import asyncio

    from flowline.engine.runtime.event_loop import EventLoop


class LoopBridge:
    """Runs a coroutine of `step` to its end, and cancels that at the step's timeout or with `scope`.

    Most steps never return a coroutine, so asyncio is imported, and the loop started, only when one does.
    """

    __slots__ = ("_loop", "_run", "_scope", "_step", "_tasks")

    def __init__(self, step: FunctionStep, run: Run, scope: CancelScope) -> None:
        self._step, self._run, self._scope = step, run, scope
        self._loop: EventLoop | None = None
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def is_frozen(self) -> bool:
        return self._loop is not None and self._loop.is_frozen

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            self._scope.raise_if_cancelled()
            self._loop = self._loop or self._run.loop()
            future = self._loop.submit(self._outcome(coroutine))
        except BaseException:
            coroutine.close()
            raise
        try:
            if not self._scope.wait_for(future, self._step.options.timeout):
                raise timed_out(self._step)
        except BaseException:
            if self._scope.is_cancelled:
                self.close()  # It waits for the coroutine's clean-up, which a second cancellation would cut short.
            else:
                future.cancel()
            raise
        if future.cancelled():
            raise was_cancelled(self._step)
        outcome: list[Any] = list(future.result())  # Emptied below, so that this frame keeps no error or result.
        del future
        if outcome.pop():
            raise outcome.pop()
        return outcome.pop()

    async def _outcome(self, coroutine: Coroutine[Any, Any, Any]) -> tuple[Any, bool]:
        """Its result or its exception, and which it is. asyncio would let `SystemExit` end the loop."""
        import asyncio

        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        try:
            if self._scope.is_cancelled:
                coroutine.close()
                return None, False
            return await coroutine, False
        except BaseException as error:
            if isinstance(error, GeneratorExit) or (isinstance(error, asyncio.CancelledError) and task.cancelling()):
                raise
            return error, True
        finally:
            self._tasks.discard(task)

    def clean_up(self, function: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        if self._loop:
            self._loop.clean_up(function)

    def close(self) -> None:
        if self._loop and self._tasks:
            from flowline.engine.runtime.event_loop import cancel

            self._loop.clean_up(cancel, self._tasks)
