"""Finds out whether a step holds the GIL, with a thread that asks for it at random moments."""

from __future__ import annotations

import random
import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from flowline.observing.meter import Span, times_blocked

_MAX_SAMPLES = 20_000
#: Fewer samples than this during a step say nothing about it.
_MIN_SAMPLES = 4


def has_gil() -> bool:
    """False on a free-threaded build of Python, until an extension module that needs the GIL turns it on."""
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


class GilProbe:
    def __init__(self) -> None:
        self._samples: list[tuple[float, bool]] = []  # When it asked, and whether it had to wait.
        self._running = threading.Lock()  # Waiting for it is a sleep that the end of the run cuts short.
        self._thread = threading.Thread(target=self._sample, name="flowline profile", daemon=True)

    def __enter__(self) -> None:
        self._running.acquire()
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        self._running.release()
        self._thread.join()

    def _sample(self) -> None:
        jitter = random.Random(0)
        while len(self._samples) < _MAX_SAMPLES:
            # Often at first, for short runs, and then seldom enough to cost nothing.
            pause = jitter.uniform(0.5, 1.5) * min(0.0005 + len(self._samples) * 0.0001, 0.02)
            blocks, due = times_blocked(), time.perf_counter() + pause
            if self._running.acquire(timeout=pause):
                return
            now, blocks = time.perf_counter(), times_blocked() - blocks
            # Blocking once more than for the sleep is exact. Being late could also be the fault of a busy machine.
            was_held = blocks > 1 if blocks else now - due > 0.001
            self._samples.append((due if was_held else now, was_held))

    def share_held(self, spans: Sequence[Span]) -> float | None:
        """The share of the time within `spans` for which some thread held the GIL."""
        if not has_gil():
            return 0.0
        spans = sorted(span for span in spans if not span.process)
        starts, ends = [span.start for span in spans], list(accumulate((span.end for span in spans), max))
        found = [held for at, held in self._samples if (index := bisect_right(starts, at)) and at < ends[index - 1]]
        return sum(found) / len(found) if len(found) >= _MIN_SAMPLES else None
