"""The back ends: where one worker's attempts run.

Their methods are coroutines so that retries, rates and batches are written once, for threads and for
the event loop. On a thread they never suspend, and `complete` runs them without a loop.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import Any, TypeVar

from flowline.engine.bell import Stopped
from flowline.engine.channel import Channel
from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.model.failures import Failed
from flowline.model.iterators import stop

T = TypeVar("T")

#: The outcome of a row that a worker handed back.
NOT_RUN = object()
#: How often a thread that waits for another process looks whether its run is still open.
POLL_SECONDS = 0.05
_END = object()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as result:
        return result.value  # type: ignore[no-any-return]
    raise AssertionError("Only the event loop's caller suspends.")


class Caller:
    """Makes attempts on its own thread."""

    #: How many rows it would like to get at once.
    chunk = 1
    #: For a task that nests: the input row of each that it is given.
    rows: Sequence[Any] = ()

    def __init__(self, task: Task, run: Run, closed: threading.Event) -> None:
        self.task, self.run, self.closed = task, run, closed
        self.timeout = task.step.options.timeout
        # A timeout and a rate are for each call, and a batch is a chunk already.
        self.may_chunk = not (self.timeout or task.step.options.rate or task.is_batch)
        self.may_chunk &= not (task.nests and task.step.options.retries)  # A retry would lose its place in `rows`.

    def turn(self) -> AbstractContextManager[None]:
        """Within this, its thread takes work and does it."""
        return nullcontext()

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        """An outcome for each row. At least one is other than `NOT_RUN`."""
        return [self.task.attempt(*args) for args in rows]

    async def sleep(self, seconds: float) -> None:
        if self.closed.wait(seconds):
            raise Stopped

    async def pour(self, children: Any, channel: Channel) -> None:
        channel.pour(children)

    def close(self) -> None:
        pass

    def timed_out(self) -> TimeoutError:
        return TimeoutError(f"{self.task.step} took longer than timeout={self.timeout} seconds.")


class Delegate(Caller):
    """Has its attempts made elsewhere in this process, and can stop waiting for them."""

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        """Start `function`, and give its `concurrent.futures.Future`."""
        raise NotImplementedError

    def abandon(self, future: Any) -> None:
        """Nobody waits for the last function any more, which may be running still."""
        future.cancel()

    def call(self, function: Callable[..., T], *args: Any) -> T:
        if self.closed.is_set():
            raise Stopped
        future = self.submit(function, *args)
        deadline = time.monotonic() + (self.timeout or float("inf"))
        try:
            if self.closed.is_set():  # Just now, and perhaps before there was anything to close.
                raise Stopped
            while not _is_done(future, min(POLL_SECONDS, deadline - time.monotonic())):
                if self.closed.is_set():
                    raise Stopped
                if time.monotonic() >= deadline:
                    raise self.timed_out()
        except BaseException:
            self.abandon(future)
            raise
        if self.closed.is_set() and future.cancelled():
            raise Stopped
        return future.result()  # type: ignore[no-any-return]

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        return [self.outcome(self.task.attempt, args) for args in rows]

    def outcome(self, attempt: Callable[..., Any], args: Args) -> Any:
        try:
            outcome = self.call(attempt, *args)
        except Exception as error:
            # Anything but a timeout means that the back end is out of order, and no other row will fare better.
            return self.task.failed(error, args)._replace(is_fatal=not isinstance(error, TimeoutError))
        return self.children(outcome) if self.task.is_lazy and type(outcome) is not Failed else outcome

    def children(self, rows: Any) -> Iterator[Any]:
        """A flat_map's rows, each of which is made as the call was, and within the same timeout."""
        try:
            while (child := self.call(next, rows, _END)) is not _END:
                yield child
        finally:
            if not getattr(rows, "gi_running", False):
                stop(rows)


def _is_done(future: Any, seconds: float) -> bool:
    from concurrent.futures import CancelledError

    try:
        future.exception(max(seconds, 0))
    except TimeoutError:
        return False
    except CancelledError:
        pass
    return True


class Stopwatch(Delegate):
    """Makes attempts on a second thread, which it leaves behind if one takes too long."""

    _requests: Any = None

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        from concurrent.futures import Future
        from queue import SimpleQueue

        if (requests := self._requests) is None:
            requests = SimpleQueue[Any]()
            self._thread = self.run.start_thread(lambda: _serve(requests), "flowline timed call", joined=False)
            self._requests = requests
        future = Future[Any]()
        requests.put((future, copy_context().run, (function, *args)))
        return future

    def abandon(self, future: Any) -> None:
        future.cancel()
        self._dismiss()

    def close(self) -> None:
        if self._dismiss() and self._thread is not threading.current_thread():
            self._thread.join(POLL_SECONDS * 10)

    def _dismiss(self) -> bool:
        requests, self._requests = self._requests, None
        if requests:
            requests.put(None)
        return bool(requests)


def _serve(requests: Any) -> None:
    for future, function, args in iter(requests.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args))
            except BaseException as error:
                future.set_exception(error)
        del future, function, args
