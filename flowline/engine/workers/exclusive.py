"""Keeps two threads from entering an operator that is not thread-safe, whatever runs and pipelines share it."""

from __future__ import annotations

import os
import types
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from contextvars import ContextVar
from threading import RLock, get_ident
from typing import Any

from flowline.engine.runtime.wakeup import CancelScope
from flowline.engine.workers.deadlocks import Wait, substitutes
from flowline.engine.workers.limits import RECHECK_SECONDS, CapacityLimiter
from flowline.engine.workers.waits_for import waits_for_this_thread
from flowline.model.iterators import stop
from flowline.model.step import FunctionStep
from flowline.model.verbs import FlatMapStep

_END = object()
#: Inside a call with a timeout: what is cancelled once that call has been left behind.
timed_call: ContextVar[CancelScope] = ContextVar("timed call")


class Mutex:
    """The lock of one operator or step, and a limiter by which its coroutines take turns."""

    def __init__(self, owner: object) -> None:
        self._owner = owner  # So that no other object gets its id.
        self.reset()

    def reset(self) -> None:
        self.lock, self.limiter = RLock(), CapacityLimiter(1)
        #: The substitute lock of each call in progress, and its thread.
        self.calls: dict[Any, int] = {}

    def acquire(self, lock: Any) -> Any:
        """Take `lock`, or else the substitute of a call that waits for this thread, and give the one that it took.

        A call that times out meanwhile is never made. Behind a call that hangs, their threads would pile up.
        """
        scope = timed_call.get(None) or CancelScope()
        with Wait(self._owner, lambda: (self,) if lock is self.lock else ()) as wait:
            try:
                while not lock.acquire(timeout=RECHECK_SECONDS):
                    scope.raise_if_cancelled()
                    calls = self.calls.copy().items()
                    lock = next((inner for inner, thread in calls if waits_for_this_thread(thread)), lock)
                    wait.check()
                scope.raise_if_cancelled()
            except BaseException:
                _release_if_held(lock)
                raise
        return lock

    def holders_of(self, substitute: Any) -> tuple[Mutex, ...]:
        """It has one holder at a time, for which it stands itself."""
        return (self,) if substitute in self.calls else ()


def _release_if_held(lock: Any) -> None:
    """Ctrl-C can come just after a lock was taken."""
    with suppress(RuntimeError):
        lock.release()


_mutexes: weakref.WeakValueDictionary[int, Mutex] = weakref.WeakValueDictionary()  # By id: operators need no hash.
_making = RLock()
_NONE: dict[Any, Any] = {}


def mutex_of(owner: object) -> Mutex:
    with _making:
        return _mutexes.setdefault(id(owner), Mutex(owner))


def function_of(step: FunctionStep) -> Callable[..., Any]:
    """What to call for `step`: its function, behind a lock if its calls must not overlap."""
    if step.has_unsafe_operator:
        return _Exclusive(step, mutex_of(step.operator))
    # A call that times out is left behind and no longer counts, so there the back end's limiter does this.
    if step.runs_on_any_thread and step.options.has_workers_given and step.options.workers == 1:
        return _Exclusive(step, mutex_of(step))
    return step.func


class _Exclusive:
    """Calls a function under a lock. A generator or coroutine has the lock while it runs, and not while suspended."""

    __slots__ = ("_expands", "_func", "_mutex")

    def __init__(self, step: FunctionStep, mutex: Mutex) -> None:
        self._func, self._mutex, self._expands = step.func, mutex, isinstance(step, FlatMapStep)

    def __call__(self, *args: Any) -> Any:
        inner = RLock()
        result = self._enter(inner, self._func, args)
        if type(result) is types.CoroutineType:
            return self._await(inner, result)
        return self._iterate(inner, result) if self._expands and isinstance(result, Iterator) else result

    def _enter(self, inner: Any, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        mutex, held = self._mutex, substitutes.get(_NONE)
        lock = held.get(mutex, mutex.lock)
        try:
            if not lock.acquire(False):
                lock = mutex.acquire(lock)
        except BaseException:
            _release_if_held(lock)
            raise
        with lock:  # Ctrl-C cannot leave a `with` holding it, so from here on only that does.
            lock.release()
            try:
                mutex.calls[inner] = get_ident()
                substitutes.set({**held, mutex: inner})
                return function(*args)
            finally:
                mutex.calls.pop(inner, None)
                substitutes.set(held)

    def _iterate(self, inner: Any, rows: Iterator[Any]) -> Iterator[Any]:
        try:
            while (row := self._enter(inner, next, (rows, _END))) is not _END:
                yield row
        finally:
            stop(rows)

    async def _await(self, inner: Any, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return await self._drive(inner, coroutine)

    @types.coroutine
    def _drive(self, inner: Any, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume: Callable[..., Any] = coroutine.send
        value: Any = None
        while True:
            try:
                request = self._enter(inner, resume, (value,))
            except StopIteration as result:
                return result.value
            try:
                resume, value = coroutine.send, (yield request)
            except BaseException as error:
                resume, value = coroutine.throw, error


def _after_fork() -> None:
    global _making
    _making = RLock()
    for mutex in list(_mutexes.values()):
        mutex.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
