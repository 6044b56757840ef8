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
from itertools import takewhile
from types import FrameType
from typing import Any

from flowline.engine.runtime.threads import starters

_MODULES = frozenset(["threading", "concurrent.futures._base", "concurrent.futures.thread"])
_WAITS = frozenset(["join", "result", "exception", "wait", "as_completed"])
_pausing = threading.RLock()


def waits_for_this_thread(other: int) -> bool:
    """Whether thread `other` waits for this thread, or one that started it, to end or to complete its future."""
    if sys.version_info >= (3, 12):
        return _look(other)
    # Python 3.11 can collect garbage in the midst of reading a frame, which hangs or crashes the interpreter if the
    # frame is another thread's (see CPython issue 106883).
    with _pausing:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return _look(other)
        finally:
            if was_enabled:
                gc.enable()


def _look(other: int) -> bool:
    frames = sys._current_frames()
    innermost = takewhile(_is_standard, _stack(frames.get(other)))  # So that a busy thread's stack is not walked.
    awaited = [each for frame in innermost if frame.f_code.co_name in _WAITS for each in _awaited(frame.f_locals)]
    if not awaited:
        return False
    ours = set[int]()
    for thread in (threading.current_thread(), *starters.get()):
        ours.add(id(thread))
        for frame in filter(_is_standard, _stack(frames.get(thread.ident or 0))):
            if frame.f_code.co_qualname == "_WorkItem.run":
                ours.add(id(frame.f_locals["self"].future))
    return not ours.isdisjoint(map(id, awaited))


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_standard(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _MODULES


def _awaited(variables: Any) -> list[object]:
    futures = variables.get("fs")
    return [variables.get("self"), *(futures.copy() if isinstance(futures, set | list) else ())]


def _after_fork() -> None:
    global _pausing
    _pausing = threading.RLock()


if hasattr(os, "register_at_fork"):  # A child that began during a pause would never collect again.
    os.register_at_fork(
        before=lambda: _pausing.acquire(), after_in_parent=lambda: _pausing.release(), after_in_child=_after_fork
    )
