"""Tells whether another thread is blocked until this one has finished.

A function may call its own pipeline from a thread that it starts, or from a thread pool. That thread has none of the
function's context, so nothing says on whose behalf it works, and it would wait for ever for the lock or permit that
the function holds. The stacks of the two threads show it, and are looked at only after a wait has lasted a while.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from flowline.engine.runtime.threads import starters

_WAITS = frozenset(["join", "result", "exception", "wait", "as_completed"])


class _Stacks:
    """Reads all threads' stacks with garbage collection paused.

    On Python 3.11, a collection inside `sys._current_frames` can hang the whole interpreter (CPython issue 106883).
    """

    def __init__(self) -> None:
        self._turn, self._has_paused = threading.RLock(), False

    def take(self) -> dict[int, FrameType]:
        """Each thread's innermost frame. It gives none rather than wait for its turn, since callers look again."""
        try:
            if not self._turn.acquire(blocking=False):
                return {}
            try:
                self._has_paused |= gc.isenabled()
                gc.disable()
                return sys._current_frames()
            finally:
                self._resume()
        finally:
            with suppress(RuntimeError):  # It had no turn. Only the lock knows, if Ctrl-C came just after `acquire`.
                self._turn.release()

    def _resume(self) -> None:
        if self._has_paused:
            gc.enable()
            self._has_paused = False

    def after_fork(self) -> None:
        self._turn = threading.RLock()
        self._resume()


_stacks = _Stacks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stacks.after_fork)


def waits_for_this_thread(other: int) -> bool:
    """Whether thread `other` waits for this thread, or one that started it, to end or to complete its future."""
    frames, ours = _stacks.take(), set[int]()
    for thread in (threading.current_thread(), *starters.get()):
        ours.add(id(thread))
        for frame in _standard_frames(frames.get(thread.ident or 0)):
            if frame.f_code.co_qualname == "_WorkItem.run":
                ours.add(id(frame.f_locals["self"].future))
    waits = (frame for frame in _standard_frames(frames.get(other)) if frame.f_code.co_name in _WAITS)
    return any(id(awaited) in ours for frame in waits for awaited in _awaited(frame.f_locals))


def _standard_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if frame.f_globals.get("__name__") in ("threading", "concurrent.futures._base", "concurrent.futures.thread"):
            yield frame
        frame = frame.f_back


def _awaited(variables: Any) -> list[object]:
    futures = variables.get("fs")
    return [variables.get("self"), *(futures.copy() if isinstance(futures, set | list) else ())]
