"""The few threads on which all `acall`s of a pipeline run their plain steps."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable

from flowline.engine.runtime.threads import join
from flowline.engine.runtime.wakeup import Wakeup

#: A thread that has had no work for so long ends, so that a pipeline which is merely dropped leaves none behind.
_IDLE_SECONDS = 0.5
_JOIN_SECONDS = 0.05


class CallThreads:
    """Runs functions on up to `size` threads, which start as they are needed.

    A `ThreadPoolExecutor` would hold up exit while a step is stuck, and could not put a function first in line.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()

    def _reset(self) -> None:
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._urgent, self._waiting = deque[Callable[[], object]](), deque[Callable[[], object]]()
        self._threads: set[threading.Thread] = set()
        self._resting: dict[Wakeup, threading.Thread] = {}

    def submit(self, function: Callable[[], object], is_urgent: bool) -> None:
        """`function` must not raise."""
        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            if self._resting:
                self._resting.popitem()[0].set()
            elif len(self._threads) < self._size:
                thread = threading.Thread(target=self._work, name="flowline acall", daemon=True)
                thread.start()
                self._threads.add(thread)
            (self._urgent if is_urgent else self._waiting).append(function)

    def count_waiting(self) -> int:
        return len(self._urgent) + len(self._waiting)

    def _work(self) -> None:
        wakeup, thread, may_rest = Wakeup(), threading.current_thread(), True
        while True:
            with self._lock:
                self._resting.pop(wakeup, None)
                function = line.popleft() if (line := self._urgent or self._waiting) else None
                if function is None and may_rest:
                    wakeup.clear()
                    self._resting[wakeup] = thread
                elif function is None:
                    self._threads.discard(thread)
                    return
            may_rest = function is not None
            if function:
                function()
                del function
            else:
                wakeup.wait(_IDLE_SECONDS)

    def close(self) -> None:
        """End the threads that have no work. A later `submit` starts others."""
        if self._pid == os.getpid():
            with self._lock:
                resting, self._resting = self._resting, {}
                self._threads -= set(resting.values())
            for wakeup, thread in resting.items():
                wakeup.set()
                join(thread, _JOIN_SECONDS)
