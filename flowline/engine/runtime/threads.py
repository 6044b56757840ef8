"""Owns the threads of one run, so that whatever ends the run also ends them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context

#: How long closing waits for calls in progress. A call that takes longer ends its thread when it returns.
_GRACE_SECONDS = 2.0
#: On a thread that `start_thread` has started: the thread that did so, and those that started that one.
starters: ContextVar[tuple[threading.Thread, ...]] = ContextVar("starters", default=())


class Threads:
    """Holds a run's threads, and the functions that tell them to end."""

    def __init__(self) -> None:
        self._closers: list[Callable[[], object]] = []
        self._joined: list[threading.Thread] = []

    def on_close(self, closer: Callable[[], object]) -> None:
        self._closers.append(closer)

    def forget(self, closer: Callable[[], object]) -> None:
        """Drop a closer that has run, since a branch of a fork starts anew for each row of its scope."""
        try:  # noqa: SIM105 (suppress() would cost each call more than the rest of this method)
            self._closers.remove(closer)
        except ValueError:
            pass

    def start(self, target: Callable[[], object], name: str) -> None:
        """Start a thread that `close` waits for."""
        thread = start_thread(target, name)
        if len(self._joined) % 256 == 255:
            self._joined = [other for other in self._joined if other.is_alive()]
        self._joined.append(thread)

    def close(self, wait: bool) -> None:
        """Call the closers, last first, and wait for the threads. If Ctrl-C interrupts this, it can be called again."""
        for closer in self._closers[::-1]:
            closer()
            self.forget(closer)
        if not self._joined:
            return
        deadline = time.monotonic() + (_GRACE_SECONDS if wait else _GRACE_SECONDS / 10)
        for thread in self._joined[:]:
            join(thread, max(deadline - time.monotonic(), 0))
        self._joined.clear()

    def disown(self) -> None:
        """In a forked child, the threads are gone, and the closers could wait for locks that they held."""
        self._closers, self._joined = [], []


def start_thread(target: Callable[[], object], name: str) -> threading.Thread:
    """Start a thread in a copy of this context. It is a daemon, so that one stuck in user code never holds up exit."""
    context = copy_context()
    context.run(starters.set, (threading.current_thread(), *starters.get()))
    thread = threading.Thread(target=context.run, args=(target,), name=name, daemon=True)
    thread.start()
    return thread


def join(thread: threading.Thread | None, seconds: float | None) -> None:
    """Wait for `thread`, unless it is this one: garbage collection can close a run on any thread."""
    if thread and thread is not threading.current_thread():
        thread.join(seconds)
