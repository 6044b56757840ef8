"""Gathers what the queues of a run ask of its next wait, since only the last of them does the waiting."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable
from contextlib import nullcontext
from typing import TYPE_CHECKING, cast

from flowline.engine.runtime.counts import RowCounts
from flowline.engine.runtime.wakeup import Wakeup

if TYPE_CHECKING:
    from flowline.engine.runtime.event_loop import AsyncWakeup


class Waiter:
    """This is the one place where the reader of a run blocks."""

    __slots__ = ("_coalesce_delay", "_counts", "_deadline", "_wakeup")

    def __init__(self, wakeup: Wakeup, counts: RowCounts | None) -> None:
        self._wakeup, self._counts = wakeup, counts if counts and counts.has_steps else None
        self._deadline = self._coalesce_delay = math.inf

    def end_by(self, deadline: float) -> None:
        """Make the next wait end at this time by `perf_counter`, at the latest."""
        self._deadline = min(self._deadline, deadline)

    def allow_delay(self, seconds: float) -> None:
        """Let the next wait ignore wake-ups for so long, unless another queue allows less."""
        self._coalesce_delay = min(self._coalesce_delay, seconds)

    def wait(self) -> None:
        deadline, delay = self._deadline, self._coalesce_delay
        self._deadline = self._coalesce_delay = math.inf
        with self._counts.waiting() if self._counts else nullcontext():
            if deadline < math.inf:
                self._wakeup.wait(deadline - time.perf_counter())
                return
            if 0 < delay < math.inf:
                time.sleep(delay)
            self._wakeup.wait()

    def wait_async(self) -> Awaitable[None]:
        """The wait of a run that suspends, whose wake-up is an `AsyncWakeup`."""
        deadline = self._deadline
        self._deadline = self._coalesce_delay = math.inf
        timeout = deadline - time.perf_counter() if deadline < math.inf else None
        return cast("AsyncWakeup", self._wakeup).wait_async(timeout)
