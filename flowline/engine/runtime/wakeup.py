"""How one thread waits for others, and how such waits are cancelled."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

W = TypeVar("W", bound="Wakeup")

# On Windows, Ctrl-C does not interrupt a wait.
_LONGEST_WAIT = 0.1 if sys.platform == "win32" else None


class Cancelled(BaseException):
    """Unwinds a worker whose run has been closed."""


class Wakeup:
    """An event that one thread waits for, and that clears itself when the wait ends.

    Setting it takes no lock, so it is cheap, and Ctrl-C cannot leave it half done. No wake-up is lost as long as others
    change their state before they call `set`, and the waiter looks at that state after each `wait` or `clear`.

    >>> wakeup = Wakeup()
    >>> wakeup.set()
    >>> wakeup.wait()
    >>> wakeup.is_set
    False
    """

    __slots__ = ("_signals", "closed", "is_awaited", "is_set")
    #: The event loop of its waiter, if that is a coroutine.
    loop: Any = None

    def __init__(self) -> None:
        self.is_set = self.is_awaited = False
        #: Once it is closed, the exception that every wait raises.
        self.closed: BaseException | None = None
        self._signals: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        self.is_set = True
        if self.is_awaited:
            self.is_awaited = False
            self._signal()

    def _signal(self) -> None:
        self._signals.put(None)

    def clear(self) -> None:
        self.is_set = False

    def close(self, reason: BaseException) -> None:
        self.closed = self.closed or reason
        self.set()

    def wait(self, timeout: float | None = None) -> None:
        """Block until it is set. The wait may also end early."""
        self.is_awaited = True
        if not (self.is_set or self.closed):
            try:  # noqa: SIM105 (suppress() would cost more than the rest of this method)
                self._signals.get(timeout=_LONGEST_WAIT if timeout is None else max(timeout, 0))
            except Empty:
                pass
        self.is_set = self.is_awaited = False
        if self.closed:
            raise self.closed

    @property
    def is_frozen(self) -> bool:
        """Whether its waiter cannot go on, as a coroutine cannot once its loop has stopped."""
        return False

    def is_abandoned(self) -> bool:
        """Whether its waiter wants nothing more."""
        return self.closed is not None


def set_together(wakeups: Iterable[Wakeup]) -> None:
    """Set all of `wakeups`, with one message to each event loop. Each message gives up the GIL for a while."""
    by_loop: dict[Any, list[Wakeup]] = {}
    for wakeup in wakeups:
        by_loop.setdefault(wakeup.loop, []).append(wakeup)
    _set_each(by_loop.pop(None, ()))
    for loop, waiting in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(_set_each, waiting)


def _set_each(wakeups: Iterable[Wakeup]) -> None:
    for wakeup in wakeups:
        wakeup.set()


class CancelScope:
    """Ends the waits of a group of workers at once: after `cancel`, each of them raises `Cancelled`."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._wakeups: set[Wakeup] = set()

    def cancel(self) -> None:
        self.is_cancelled = True
        for wakeup in self._wakeups.copy():
            wakeup.close(Cancelled())

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise Cancelled

    @contextmanager
    def watching(self, wakeup: W) -> Iterator[W]:
        """Within this, cancelling the scope closes `wakeup`."""
        self._wakeups.add(wakeup)
        try:
            if self.is_cancelled:
                wakeup.close(Cancelled())
            yield wakeup
        finally:
            self._wakeups.discard(wakeup)

    def sleep(self, seconds: float) -> None:
        deadline = perf_counter() + seconds
        with self.watching(Wakeup()) as wakeup:
            wakeup.wait(seconds)
            while (left := deadline - perf_counter()) > 0:
                wakeup.wait(left)

    def wait_for(self, future: Future[Any], seconds: float | None) -> bool:
        """Wait until `future` is done, or at most `seconds`, and say whether it is."""
        deadline = None if seconds is None else perf_counter() + seconds
        with self.watching(Wakeup()) as wakeup:
            future.add_done_callback(lambda _: wakeup.set())
            while not future.done():
                if deadline is not None and perf_counter() >= deadline:
                    return False
                wakeup.wait(None if deadline is None else deadline - perf_counter())
        self.raise_if_cancelled()
        return True
