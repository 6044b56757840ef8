"""Wakes the one thread that waits for other threads."""

from __future__ import annotations

import sys
from queue import Empty, SimpleQueue

# On Windows, Ctrl-C does not interrupt a wait.
_LONGEST_WAIT = 0.1 if sys.platform == "win32" else None


class Stopped(BaseException):
    """Unwinds a run that was closed from another thread."""


class Bell:
    """Cheaper than `threading.Event` for a ring that nobody waits for, which is the usual kind.

    The waiter looks at what it waits for after each `wait`, and after each time that it clears `rung`.
    """

    __slots__ = ("_wakeups", "closed", "rung", "waiting")

    def __init__(self) -> None:
        self.rung = self.waiting = False
        self.closed: BaseException | None = None
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        self.rung = True
        if self.waiting:
            self.waiting = False
            self._wakeups.put(None)

    def close(self, reason: BaseException) -> None:
        """Make this and every later wait raise `reason`."""
        self.closed = self.closed or reason
        self.ring()

    def wait(self, timeout: float | None = None) -> None:
        self.waiting = True
        if not (self.rung or self.closed):
            try:  # noqa: SIM105 (suppress() would cost more than the rest of this method)
                self._wakeups.get(timeout=_LONGEST_WAIT if timeout is None else max(timeout, 0))
            except Empty:
                pass
        self.rung = self.waiting = False
        if self.closed:
            raise self.closed
