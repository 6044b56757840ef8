"""A caller is one worker's way of making attempts. Each back end has a kind of its own.

The methods are coroutines so that retries, rates and batches are written once, for threads and for the event loop.
On a thread they never suspend, and `complete` runs them without a loop.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from flowline.engine.runtime.channel import Channel
from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.snapshot import snapshot
from flowline.engine.runtime.wakeup import CancelScope, Wakeup
from flowline.engine.workers.deadlocks import Wait
from flowline.engine.workers.limits import CapacityLimiter, recheck_seconds
from flowline.engine.workers.loop_bridge import LoopBridge
from flowline.engine.workers.task import Args, Task
from flowline.model.failures import Failed, timed_out
from flowline.model.iterators import stop

if TYPE_CHECKING:
    from concurrent.futures import Future

    from flowline.cache.step_cache import StepCache

T = TypeVar("T")

#: The outcome of a row that a worker hands back, to be done later or by another.
NOT_RUN = object()
_END = object()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as result:
        return result.value  # type: ignore[no-any-return]
    raise AssertionError("Only the event loop's caller suspends.")


class _BridgedWakeup(Wakeup):
    """A thread that has its coroutines run by `bridge` cannot go on once that loop has stopped."""

    __slots__ = ("_bridge",)

    def __init__(self, bridge: LoopBridge) -> None:
        super().__init__()
        self._bridge = bridge

    @property
    def is_frozen(self) -> bool:
        return self._bridge.is_frozen


class Caller(ABC):
    """Makes attempts at `task` for one run, until `scope` is cancelled. It needs a permit of `limiter` to work."""

    #: How many rows it would like to get at once.
    chunk = 1
    #: Whether an attempt is just a call of the function, which a handler may then make by itself.
    calls_in_place = False
    #: For the policy: whether its next attempt has waited for the rate already, and the pauses before its last one.
    has_turn, pauses_seen = False, 0
    #: What stores the results of the shared batch that it works on, in the place of its own run's cache.
    cache: StepCache | None = None

    def __init__(self, task: Task, run: Run, scope: CancelScope, limiter: CapacityLimiter) -> None:
        self.task, self.run, self.scope, self.limiter = task, run, scope, limiter
        self.bridge = LoopBridge(task.step, run, scope)
        #: The limiter knows the worker by this.
        self.wakeup: Wakeup = _BridgedWakeup(self.bridge)

    @abstractmethod
    async def attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        """An outcome for each of `rows`, of which at least one is other than `NOT_RUN`."""

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self.bridge.wait(coroutine)

    def clean_up(self, function: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self.bridge.clean_up(function)

    async def sleep(self, seconds: float) -> None:
        self.scope.sleep(seconds)

    async def pour(self, children: Any, channel: Channel) -> None:
        """Move a flat_map's children into `channel`, as fast as they are read."""
        with self.scope.watching(channel.room):
            # A generator may fill the same buffer again while its last child waits.
            channel.pour(children, None if self.task.step.backend.is_remote else snapshot, self._wait_for_room)

    def _wait_for_room(self, room: Wakeup) -> None:
        self.limiter.release(self.wakeup)  # A run that nobody reads must not keep the others waiting.
        room.wait()
        self._acquire()

    @contextmanager
    def permit(self) -> Iterator[None]:
        """Within this, its thread may take work and do it."""
        try:
            self._acquire()
            with self.limiter.substituted(self.wakeup):
                yield
        finally:
            self.limiter.release(self.wakeup)

    @property
    def is_permit_wanted(self) -> bool:
        """Whether it should give up its permit now, and ask anew for further work."""
        return bool(self.limiter.waiting)

    def _acquire(self) -> None:
        if not self.limiter.request(self.wakeup):
            with self.scope.watching(self.wakeup), Wait(self.task.step, self._holders_in_the_way) as wait:
                while not self.limiter.request(self.wakeup):
                    self.wakeup.wait(recheck_seconds(len(self.limiter.waiting)))
                    if not self.limiter.request(self.wakeup) and (lent := self.limiter.lent_to_this_thread()):
                        self.limiter.release(self.wakeup)
                        self.limiter = lent
                    wait.check()

    def _holders_in_the_way(self) -> set[Wakeup]:
        return self.limiter.holders() if self.wakeup in self.limiter.waiting else set()

    def close(self) -> None:
        self.limiter.release(self.wakeup)  # In case Ctrl-C came just as it was to be released.
        self.bridge.close()


class DirectCaller(Caller):
    """Makes attempts on its own thread."""

    calls_in_place = True

    async def attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        return [self.task.attempt(args, self) for args in rows]


class InlineCaller(DirectCaller):
    """The reader of the run uses this caller itself, and so can make a flat_map's children as it reads them."""

    async def pour(self, children: Any, channel: Channel) -> None:
        channel.leave_to_reader(self._each_with_permit(children))

    def _each_with_permit(self, children: Iterator[Any]) -> Iterator[Any]:
        # One substitute for all children, since the generator may keep a run of its own pipeline open between them.
        with self.limiter.substituted(self.wakeup):
            context = copy_context()
        try:
            while True:
                try:
                    self._acquire()
                    child = context.run(next, children, _END)
                finally:
                    self.limiter.release(self.wakeup)
                if child is _END:
                    return
                yield child
        finally:
            stop(children)


class Delegate(Caller):
    """Has its attempts made on another thread, and so can stop waiting for them: at a timeout, or when cancelled."""

    @abstractmethod
    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]: ...

    def abandon(self, future: Future[Any]) -> None:
        """Nobody waits for the last function any more, which may be running still."""
        future.cancel()

    def call(self, function: Callable[..., T], *args: Any) -> T:
        self.scope.raise_if_cancelled()
        future = self.submit(function, *args)
        try:
            if not self.scope.wait_for(future, self.task.step.options.timeout):
                raise timed_out(self.task.step)
        except BaseException:
            self.abandon(future)
            raise
        return future.result()  # type: ignore[no-any-return]

    def failure(self, error: Exception, args: Args) -> Failed:
        """Anything but a timeout from `call` means that the back end is out of order, and no row will fare better."""
        return self.task.failed(error, args)._replace(is_fatal=not isinstance(error, TimeoutError))

    def delegated(self, outcome: Any) -> Any:
        """`outcome`. A lazy flat_map's children are each made as the call was, and within the same timeout."""
        return self._children(outcome) if self.task.is_lazy and type(outcome) is not Failed else outcome

    def _children(self, rows: Any) -> Iterator[Any]:
        try:
            while (child := self.call(next, rows, _END)) is not _END:
                yield child
        finally:
            if not getattr(rows, "gi_running", False):
                stop(rows)
