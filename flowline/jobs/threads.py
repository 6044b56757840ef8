"""The threads on which nodes run. One Ctrl-C stops them, whatever they are doing."""

from __future__ import annotations

import threading
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from contextvars import copy_context
from typing import Any

#: How long a thread is given to end by itself, and how long to clean up once it has been interrupted.
_CANCEL_SECONDS, _CLEAN_UP_SECONDS = 0.25, 1.0
#: A wait is cut into spells, since only between them is an interrupt heard off the main thread, or on Windows.
SPELL_SECONDS = 0.1


class Call:
    """Calls `func` on a new thread, and then `when_done` with itself. The process does not wait for it at exit."""

    def __init__(self, func: Callable[[], Any], when_done: Callable[[Call], None] = lambda call: None) -> None:
        self.result: Any = None
        self.error: BaseException | None = None
        self.done = threading.Event()
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._run, func, when_done), name="flowline-node", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def _run(self, func: Callable[[], Any], when_done: Callable[[Call], None]) -> None:
        with suppress(KeyboardInterrupt):  # `interrupt` may come just after the call has ended.
            try:
                self.result = func()
            except BaseException as error:
                self.error = error
            self.done.set()
            when_done(self)

    def interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in the thread, as soon as it runs Python code."""
        import ctypes

        if self._thread.is_alive() and not self.done.is_set():
            target = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(KeyboardInterrupt))


def stop(calls: Collection[Call]) -> None:
    """Interrupt the calls that do not end soon, and give up on those that are stuck in a system call."""
    _wait(calls, _CANCEL_SECONDS)
    for call in calls:
        call.interrupt()
    _wait(calls, _CLEAN_UP_SECONDS)


def _wait(calls: Collection[Call], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for call in calls:
        call.done.wait(max(0, deadline - time.monotonic()))


def awaited(awaitable: Awaitable[Any]) -> Any:
    """Await it on a thread of its own, since this one may have a running loop, as in a notebook."""
    import asyncio

    running: list[asyncio.Task[Any]] = []

    async def main() -> Any:
        running.extend(asyncio.all_tasks())
        return await awaitable

    call = Call(lambda: asyncio.run(main()))
    try:
        call.start()
        while not call.done.wait(SPELL_SECONDS):
            pass
    except BaseException:
        for task in running:
            with suppress(RuntimeError):  # Its loop has just closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        call.done.wait(_CLEAN_UP_SECONDS)
        stop([call])
        raise
    if call.error is not None:
        raise call.error
    return call.result
