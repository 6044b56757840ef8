"""Runs `acall` without a thread for each call.

The call's program *suspends*: where its reader would wait for a queue, the generators yield `IDLE` instead, and the
coroutine awaits the run's wake-up. Between two such waits the generators run on the caller's loop if no plain function
of the user's can run in them, and otherwise on one of the pipeline's few threads.
"""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

from flowline.engine.runtime.event_loop import AsyncWakeup, EventLoop
from flowline.engine.runtime.events import IDLE, TICK, Events
from flowline.engine.runtime.reads import is_recording
from flowline.engine.runtime.run import CLOSED, Run
from flowline.engine.workers.backends.registry import is_inside_a_call_of
from flowline.engine.workers.limits import CapacityLimiter, is_inside_a_call
from flowline.errors import IncompleteError
from flowline.model.cores import usable_cores
from flowline.model.operator import Operator
from flowline.model.step import FunctionStep
from flowline.running.call_threads import CallThreads

#: The threads for plain steps, and the calls in progress where a step is shared. A larger `workers=` raises both.
MOST_THREADS, MOST_CALLS = 16, 1024
#: How long a call that is cancelled waits for its thread, which may be stuck in a step.
_GRACE_SECONDS = 0.25
#: Inside how many `acall`s this code runs. Each depth has threads of its own, or inner calls could wait for outer ones.
_depth: ContextVar[int] = ContextVar("depth of acall", default=0)


class _CallWakeup(AsyncWakeup):
    """The wake-up of a call's run. It closes once the call's task is cancelled, before the task has noticed."""

    __slots__ = ("_earlier_cancellations", "_task")

    def __init__(self) -> None:
        super().__init__()
        task = asyncio.current_task()
        assert task
        self._task, self._earlier_cancellations = weakref.ref(task), task.cancelling()

    def is_abandoned(self) -> bool:
        if (task := self._task()) and task.cancelling() > self._earlier_cancellations:
            # Its rows are about to be dropped, so it must not wait for them even if `uncancel` follows.
            self.close(IncompleteError(CLOSED))
        return super().is_abandoned()


class AsyncCalls:
    """Holds what the `acall`s of one pipeline share."""

    #: Makes the wake-up for the run of a call.
    wakeup = _CallWakeup

    def __init__(self, steps: Sequence[FunctionStep]) -> None:
        shared = [step for step in steps if step.options.shared]
        plain = [step for step in steps if not step.is_coroutine]
        #: Whether a call has anything to wait for that needs no thread.
        self.suspends = bool(shared) or len(plain) < len(steps)
        self._may_block = any(step.options.cache or callable(step.options.on_error) for step in steps)
        self._may_block |= any(not step.options.shared for step in plain)
        self._plain = plain
        self._needs_setup = any(map(_has_setup, steps))
        self._thread_count = max([MOST_THREADS, *(_workers(step) for step in plain if not step.options.shared)])
        self._threads: dict[int, CallThreads] = {}
        wanted = (_workers(step) * (4 * (step.options.batch_size or 0) or 1) for step in steps)
        self._admission = CapacityLimiter(max([MOST_CALLS, *wanted])) if shared else None

    def threads(self) -> CallThreads:
        depth = _depth.get()
        return self._threads.get(depth) or self._threads.setdefault(depth, CallThreads(self._thread_count))

    async def set_up(self, function: Callable[[], object]) -> None:
        await _on_thread(self.threads(), partial(_deeper().run, function))

    async def rows(self, events: Events, run: Run, set_up: Callable[[], object]) -> list[Any]:
        """All of `events`, which are those of `run`. Its wake-up is an `AsyncWakeup`."""
        blocks = self._may_block or self._makes_own_batches(run)
        if self._needs_setup and not (blocks or run.resources.is_set_up):
            try:
                await self.set_up(set_up)
            except Exception:
                run.resources.stats.calls += 1  # The run, which would count itself, never opens.
                run.resources.stats.failures += 1
                raise
        call, threads = _Call(events, run), self.threads() if blocks else None
        admission = None if _depth.get() else self._admission
        run.callers_loop = loop = EventLoop(asyncio.get_running_loop())
        try:
            while admission and not admission.request(run.wakeup):
                await run.waiter.wait_async()
            while not (await _on_thread(threads, call.advance, call.has_started) if threads else call.advance()):
                await run.waiter.wait_async()
            return call.rows
        except BaseException as error:
            if (stopped := call.stop(threads)) and not isinstance(error, GeneratorExit):
                await stopped.wait_async(_GRACE_SECONDS)
            if not isinstance(error, GeneratorExit):
                await loop.finish_cleaning_up()
            raise
        finally:
            if admission:
                admission.release(run.wakeup)

    def _makes_own_batches(self, run: Run) -> bool:
        """Whether a shared step with a plain function cannot share this run's rows, so that the reader calls it."""
        if is_recording():
            return bool(self._plain)
        return is_inside_a_call() and any(is_inside_a_call_of(step, run) for step in self._plain)

    def count_waiting(self) -> int:
        """How many calls wait for their turn to begin, or for a thread."""
        unadmitted = len(self._admission.waiting) if self._admission else 0
        return unadmitted + sum(threads.count_waiting() for threads in self._threads.copy().values())

    def close(self) -> None:
        for threads in self._threads.copy().values():
            threads.close()


class _Call:
    """Runs the generators of one call, in a context of its own, on whichever thread has its turn."""

    __slots__ = ("_context", "_events", "_has_ended", "_lock", "_run", "has_started", "rows")

    def __init__(self, events: Events, run: Run) -> None:
        self._events, self._run, self._context, self._lock = events, run, _deeper(), threading.Lock()
        self.has_started = self._has_ended = False
        self.rows: list[Any] = []

    def advance(self) -> bool:
        """Go on until the call has ended, which gives True, or must wait."""
        self.has_started = True
        with self._lock:
            return self._context.run(self._advance)

    def _advance(self) -> bool:
        run = self._run
        try:
            if run.wakeup.closed:
                raise run.wakeup.closed
            for row in self._events:
                if row is TICK:
                    run.wakeup.clear()
                elif row is not IDLE:
                    self.rows.append(row)
                elif run.pins:
                    run.waiter.wait()
                else:
                    return False
        except BaseException:
            self._has_ended = True
            self._events.close()
            raise
        return True

    def stop(self, threads: CallThreads | None) -> AsyncWakeup | None:
        """End the call early. If a thread has to do that, the wake-up that this gives says when it has."""
        if self._has_ended:
            return None
        self._run.wakeup.close(IncompleteError(CLOSED))
        if not threads:
            self._close()
        if not (threads and self.has_started):
            return None
        stopped = AsyncWakeup()
        if self._lock.locked():  # It has one of the threads, and all others may be as stuck as that one.
            threading.Thread(target=self._close, args=(stopped,), name="flowline close", daemon=True).start()
        else:
            threads.submit(partial(self._close, stopped), is_urgent=True)
        return stopped

    def _close(self, stopped: AsyncWakeup | None = None) -> None:
        try:
            self._run.close(wait=False, release=False)
            with self._lock:
                self._context.run(self._events.close)
        except Exception:
            import logging

            logging.getLogger("flowline").exception("Closing a call that was cancelled has raised an error.")
        finally:
            if stopped:
                stopped.set()


async def _on_thread(threads: CallThreads, function: Callable[[], Any], is_urgent: bool = False) -> Any:
    """What `function` gives or raises. asyncio's own futures would replace a TimeoutError, and lose its notes."""
    done, outcome = AsyncWakeup(), list[Any]()

    def attempt() -> None:
        try:
            outcome.extend((function(), False))
        except BaseException as error:
            outcome.extend((error, True))
        done.set()

    threads.submit(attempt, is_urgent)
    await done.wait_async()
    if outcome.pop():  # Popped, so that no frame keeps the error in a cycle.
        raise outcome.pop()
    return outcome.pop()


def _deeper() -> Context:
    context = copy_context()
    context.run(_depth.set, _depth.get() + 1)
    return context


def _workers(step: FunctionStep) -> int:
    return usable_cores() if step.options.workers == "auto" else step.options.workers


def _has_setup(step: FunctionStep) -> bool:
    """Whether the step's first call would wait for an operator's setup, or for its function to be pickled."""
    operator = step.operator
    has_own_setup = operator and getattr(operator.setup, "__func__", None) is not Operator.setup
    return bool(has_own_setup) or not step.backend.is_local
