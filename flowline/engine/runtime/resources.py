"""What a pipeline keeps between runs: operators that are set up, the back ends of its steps, and an event loop."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeVar

from flowline.engine.runtime.pipeline_stats import PipelineStats
from flowline.errors import IncompleteError
from flowline.model.step import FunctionStep

if TYPE_CHECKING:
    from flowline.engine.runtime.event_loop import EventLoop

T = TypeVar("T")


class _Users:
    """Counts the pipelines that have an operator set up."""

    def __init__(self) -> None:
        self.count, self.lock = 0, threading.RLock()
        self.loop: EventLoop | None = None  # Where its setup ran, if that is a coroutine.


# By id, since operators need not be hashable. Whoever holds an entry also holds its operator.
_users: weakref.WeakValueDictionary[int, _Users] = weakref.WeakValueDictionary()
_users_lock = threading.RLock()
_all: weakref.WeakSet[Resources] = weakref.WeakSet()


class Resources:
    """Acquires them for the first holder, and releases them after the last: the pipeline, a run or an outer step."""

    def __init__(self, steps: Sequence[FunctionStep]) -> None:
        eager = [step for step in steps if not step.options.cache]  # A cached step is set up at its first miss.
        self._operators = [step for step in eager if step.operator and not step.backend.sets_up_operators]
        self.needed = any(step.operator or step.is_supervised or step.is_queued for step in steps)
        self.stats = PipelineStats(steps)
        #: Whether `Pipeline.setup` has done its work, and nothing has been released since.
        self.is_set_up, self.setup_lock = False, threading.RLock()
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        self._runs: dict[int, Callable[[BaseException], object]] = {}  # What stops each run that has workers.
        self._kept: dict[object, Any] = {}
        self._callers, self._exit = ExitStack(), ExitStack()
        self._is_abandoned = False
        _all.add(self)

    def hold(self, holder: object) -> None:
        with self._lock:
            if not self._holders:
                try:
                    for step in self._operators:
                        self.set_up(step)
                except BaseException:
                    self._release_all()
                    raise
            self._holders.add(holder)

    def release(self, holder: object) -> None:
        with self._lock:
            if holder in self._holders:
                self._holders.remove(holder)
                if not self._holders:
                    self._release_all()

    def hold_for_pipeline(self) -> None:
        """Keep everything until the pipeline is closed or gone."""
        if not self._is_abandoned:
            self.hold("pipeline")

    def open_run(self, key: int, is_inner: bool, stop: Callable[[BaseException], object] | None) -> None:
        with self._lock:
            self.hold(key)
            if not is_inner:  # The outer step holds those of an inner pipeline.
                self.hold_for_pipeline()
            if stop:
                self._runs[key] = stop

    def close_run(self, key: int) -> None:
        self._runs.pop(key, None)
        self.release(key)

    def close(self) -> None:
        """Stop the runs that use workers. One that does not goes on, and keeps its operators until it ends."""
        for stop in self._runs.copy().values():
            stop(IncompleteError("The pipeline was closed while this stream was open."))
        self.release("pipeline")

    def abandon(self) -> None:
        """The pipeline is gone. Its streams run on, and the last of them releases what they need."""
        self._is_abandoned = True
        self.release("pipeline")

    def keep(
        self, key: object, make: Callable[[], T], close: Callable[[T], object] | None = None, makes_calls: bool = False
    ) -> T:
        """What is kept under `key`, made on first use. What `makes_calls` is closed before all that those need."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = made = make()
                if close:
                    (self._callers if makes_calls else self._exit).callback(_only_in, os.getpid(), close, made)
            return self._kept[key]  # type: ignore[no-any-return]

    def kept(self, key: object) -> Any:
        """What is kept under `key`, or None."""
        return self._kept.get(key)

    def forget(self, keys: Iterable[object]) -> None:
        """Drop what is kept under `keys`. None of it may need closing."""
        with self._lock:
            for key in keys:
                self._kept.pop(key, None)

    @property
    def has_loop(self) -> bool:
        return "loop" in self._kept

    def loop(self) -> EventLoop:
        from flowline.engine.runtime.event_loop import EventLoop

        return self.keep("loop", EventLoop.on_new_thread, EventLoop.close)

    def set_up(self, step: FunctionStep) -> None:
        """Set up the step's operator, unless this or another pipeline has."""
        with self._lock:
            operator = step.operator
            if ("operator", id(operator)) in self._kept:
                return
            with _users_lock:
                users = _users.setdefault(id(operator), _Users())
            with users.lock:
                if any(map(inspect.iscoroutinefunction, (operator.setup, operator.teardown))):
                    # What it opens belongs to one loop, which the other pipelines that use it therefore share.
                    if users.count and users.loop:
                        self.keep(("loop", id(users.loop)), users.loop.share, type(users.loop).close)
                        self._kept.setdefault("loop", users.loop)
                    else:
                        users.loop = self.loop()
                if not users.count:
                    try:
                        _complete(operator.setup(), users)
                    except Exception as error:
                        error.add_note(f"In the setup of {step}")
                        raise
                users.count += 1
            self._kept["operator", id(operator)] = users
            self._exit.callback(_only_in, os.getpid(), self._tear_down, operator, users)

    def _tear_down(self, operator: Any, users: _Users) -> None:
        with users.lock:
            users.count -= 1
            if not users.count:
                _complete(operator.teardown(), users)

    def _release_all(self) -> None:
        self.is_set_up = False
        try:
            with self._exit:
                self._callers.close()
        finally:
            self._kept.clear()

    def _after_fork(self) -> None:
        """A forked child inherits the operators as they are, but not the parent's threads or processes."""
        self._lock = threading.RLock()
        self._runs.clear()
        self.is_set_up, self.setup_lock = False, threading.RLock()
        for key, kept in list(self._kept.items()):
            if isinstance(kept, _Users):
                kept.lock, kept.loop = threading.RLock(), None
            else:
                del self._kept[key]
                getattr(kept, "disown", lambda: None)()


def is_set_up(operator: object) -> bool:
    """Whether some pipeline of this process has it set up."""
    return bool((users := _users.get(id(operator))) and users.count)


def _complete(result: Any, users: _Users) -> None:
    if users.loop and inspect.iscoroutine(result):
        users.loop.complete(result)


def _only_in(pid: int, close: Callable[..., object], *args: Any) -> None:
    if os.getpid() == pid:
        close(*args)


def _after_fork() -> None:
    global _users_lock
    _users_lock = threading.RLock()
    for resources in list(_all):
        resources._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
