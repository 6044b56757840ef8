"""The peak memory of this process together with its workers."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_SAMPLE_SECONDS = 0.02


class Usage(NamedTuple):
    total_bytes: int = 0
    workers_bytes: int = 0
    workers: int = 0


class PeakMemory:
    """The highest sum, at any `look`, of the most resident memory that each living process has had."""

    def __init__(self) -> None:
        self.peak = Usage()

    def look(self) -> None:
        own = psutil.Process()
        workers = [*filter(None, map(_most_bytes, own.children(recursive=True)))]
        self.peak = max(self.peak, Usage(_most_bytes(own) + sum(workers), sum(workers), len(workers)))

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Keep looking, for the sake of processes that do not last. It takes time from what runs meanwhile."""
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self.look()

        (thread := threading.Thread(target=sample, name="flowline memory", daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _most_bytes(process: psutil.Process) -> int:
    """Linux and Windows keep a high-water mark. Elsewhere, there is only the present size."""
    with suppress(psutil.Error, OSError, IndexError):  # It has ended.
        if sys.platform == "linux":
            return int(Path(f"/proc/{process.pid}/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024
        sizes = process.memory_info()
        return int(getattr(sizes, "peak_wset", sizes.rss))
    return 0
