"""Reads a source, or a whole run, on a thread of its own: `live=` and `prefetch=`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from flowline.engine.bell import Bell, Stopped
from flowline.engine.channel import Channel
from flowline.engine.events import Events
from flowline.engine.run import Run

#: What `live=True` reads ahead of the steps.
LIVE_ROWS, LIVE_BYTES = 256, 16 << 20
#: A thread that is not inside the user's source ends sooner than this once it is told to.
_SOURCE_GRACE_SECONDS = 0.1


def read_live(source: Iterator[Any], run: Run, may_idle: bool) -> Events:
    """The items of `source`, which a thread of its own reads."""
    channel = Channel(run.bell, LIVE_ROWS, LIVE_BYTES)
    thread = run.start_thread(lambda: channel.pour(source), "flowline source", joined=False)
    run.on_close(lambda: _join(thread, _SOURCE_GRACE_SECONDS))
    run.on_close(channel.close)
    yield from channel.drain(None if may_idle else run.wait)


class Ahead:
    """A whole run on a thread of its own, which keeps up to `count` rows ready. `bell` wakes their reader."""

    def __init__(self, rows: Events, run: Run, bell: Bell, count: int, budget: int | None = None) -> None:
        self.channel, self._run, self._bell = Channel(bell, count, budget), run, bell
        self._thread: threading.Thread | None = None
        run.on_close(self._interrupt)  # First, since the run may be over as soon as it has started.
        self._thread = run.start_thread(lambda: self._pour(rows), "flowline prefetch", joined=False)

    def _pour(self, rows: Events) -> None:
        self._thread = threading.current_thread()
        self.channel.pour(rows)

    def _interrupt(self) -> None:
        # The run also closes itself, on that thread, when it ends. Its last rows are then still to be read.
        if self._thread is not threading.current_thread():
            self.channel.close()
            self._bell.close(self._run.bell.closed or Stopped())
            _join(self._thread, _SOURCE_GRACE_SECONDS)

    def close(self, wait: bool = True) -> None:
        wait &= not self._run.was_interrupted
        self.channel.close()
        self._run.close(wait=wait, release=False)
        _join(self._thread, _SOURCE_GRACE_SECONDS * (9 if wait else 1))


def read_ahead(rows: Events, run: Run, count: int) -> Events:
    bell = Bell()
    ahead = Ahead(rows, run, bell, count)
    try:
        yield from ahead.channel.drain(bell.wait)
    except Stopped:
        pass
    except BaseException as error:
        run.note_error(error)
        raise
    finally:
        ahead.close()


def _join(thread: threading.Thread | None, seconds: float) -> None:
    if thread and thread is not threading.current_thread():
        thread.join(seconds)
