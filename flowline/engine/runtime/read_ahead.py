"""Reads a source, or a whole run, on a thread of its own: `live=` and `prefetch=`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from flowline.engine.runtime.channel import Channel
from flowline.engine.runtime.events import Events
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.snapshot import snapshot
from flowline.engine.runtime.threads import join, start_thread
from flowline.engine.runtime.wakeup import Wakeup

#: What `live=True` reads ahead of the steps.
LIVE_ROWS, LIVE_BYTES = 256, 16 << 20
#: A thread that is not inside the user's source ends sooner than this once it is told to.
_SOURCE_GRACE_SECONDS = 0.1


def read_live(source: Iterator[Any], run: Run, may_idle: bool, may_refill: bool = True) -> Events:
    """The items of `source`, which a thread of its own reads. They are copied if it `may_refill` a buffer."""
    channel = Channel(run.wakeup, LIVE_ROWS, LIVE_BYTES)
    run.on_close(channel.close)
    thread = start_thread(lambda: channel.pour(source, snapshot if may_refill else None), "flowline source")

    def close() -> None:
        channel.close()
        join(thread, _SOURCE_GRACE_SECONDS)

    run.on_close(close)
    yield from channel.drain(None if may_idle else run.waiter.wait)


class Prefetcher:
    """Moves a whole run to a thread of its own, which keeps up to `count` rows ready for `reader`."""

    def __init__(self, rows: Events, run: Run, reader: Wakeup, count: int, budget: int | None = None) -> None:
        self.channel = Channel(reader, count, budget)
        self._rows, self._run, self._reader = [rows], run, reader
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._run.add_reader(self._reader)
        self._run.on_close(self._interrupt)  # First, since the run may be over as soon as it has started.
        self._thread = start_thread(self._pour, "flowline prefetch")

    def _pour(self) -> None:
        self._thread = threading.current_thread()
        self.channel.pour(self._rows.pop())

    def _interrupt(self) -> None:
        # The run also closes itself, on that thread, when it ends. Its last rows are then still to be read.
        if self._thread is not threading.current_thread() and (reason := self._run.wakeup.closed):
            self._reader.close(reason)
            self.channel.close()
            join(self._thread, _SOURCE_GRACE_SECONDS)

    def close(self, wait: bool = True) -> None:
        wait &= not self._run.was_interrupted
        self.channel.close()
        self._run.close(wait=wait, release=False)
        join(self._thread, _SOURCE_GRACE_SECONDS * (9 if wait else 1))


def prefetched(rows: Events, run: Run, count: int) -> Events:
    reader = Wakeup()
    prefetcher = Prefetcher(rows, run, reader, count)
    try:
        prefetcher.start()
        yield from prefetcher.channel.drain(reader.wait)
    except BaseException as error:
        run.cut_short(error)
        run.note_error(error)
        raise
    finally:
        prefetcher.close()
