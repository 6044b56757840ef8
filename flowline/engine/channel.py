"""A bounded buffer between a thread that runs an iterator and the thread that reads it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from flowline.engine.bell import Bell, Stopped
from flowline.engine.events import IDLE, Events, stop
from flowline.engine.run import Run
from flowline.engine.weight import Gauge

RoomBell = TypeVar("RoomBell", bound=Bell)


class Channel:
    """Holds at most `rows` items, and fewer if they weigh more than `budget` bytes. `bell` wakes the reader."""

    def __init__(self, bell: Bell, rows: int, budget: int | None = None) -> None:
        self.items: deque[Any] = deque()
        self.ended = False
        self.error: Any = None
        self.room = Bell()  # Wakes the writer.
        self.on_first: Callable[[], object] | None = None  # Called when there is first an item or the end.
        self._bell, self._rows, self._budget = bell, rows, budget
        self._capacity, self._gauge, self._due = rows, Gauge(), 1

    def put(self, item: object) -> bool:
        """Add an item, and say whether there is room for another."""
        self.items.append(item)
        if self.on_first:
            self._announce()
        self._bell.ring()
        self._due -= 1
        if not self._due and self._budget:
            self._due = self._gauge.measure(item)
            self._capacity = max(min(self._rows, self._gauge.rows_in(self._budget)), 1)
        return len(self.items) < self._capacity and not self.room.closed

    def use_room(self, room: RoomBell) -> RoomBell:
        """Wake the writer through `room` from now on."""
        before, self.room = self.room, room
        if before.closed:
            room.close(before.closed)
        return room

    def has_room(self) -> bool:
        if self.room.closed:
            raise Stopped
        return len(self.items) < self._capacity

    def _announce(self) -> None:
        on_first, self.on_first = self.on_first, None
        if on_first:
            on_first()

    def end(self, error: object = None) -> None:
        self.error, self.ended = error, True
        self._announce()
        self._bell.ring()

    def pour(self, source: Iterable[Any]) -> None:
        """Run `source` to its end on this thread, or until the reader closes the channel."""
        put = self.put
        try:
            try:
                for item in source:
                    if not put(item):
                        del item
                        while not self.has_room():
                            self.room.wait()
            finally:
                stop(source)
        except BaseException as error:
            self.end(error)
        else:
            self.end()

    def drain(self, wait: Callable[[], object] | None, fail: Callable[[Any], object] | None = None) -> Events:
        """The items. While there are none it calls `wait`, or without one yields `IDLE`. `fail` raises an error."""
        items = self.items
        try:
            while True:
                ended = self.ended
                while items:
                    if self.room.waiting and len(items) <= self._capacity // 2 + 1:
                        item = [items.popleft()]
                        self.room.ring()
                        yield item.pop()
                    else:
                        yield items.popleft()
                if self._bell.closed and (self.room.closed or not ended):
                    raise self._bell.closed  # Rows may have been thrown away, so this must not look like the end.
                if ended:
                    break
                self.room.ring()
                if wait:
                    wait()
                else:
                    yield IDLE
            if self.error is not None:
                if fail:
                    fail(self.error)
                raise self.error
        finally:
            self.close()

    def close(self) -> None:
        self.error = None
        self.room.close(Stopped())
        self.items.clear()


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
        self._thread = run.start_thread(lambda: self.channel.pour(rows), "flowline prefetch", joined=False)
        run.on_close(self._interrupt)

    def _interrupt(self) -> None:
        # The run also closes itself, on that thread, when it ends. Its last rows are then still to be read.
        if not _is_current(self._thread):
            self.channel.room.close(Stopped())
            self._bell.close(self._run.bell.closed or Stopped())

    def close(self) -> None:
        self.channel.close()
        self._run.close(wait=not self._run.was_interrupted, release=False)
        _join(self._thread, _SOURCE_GRACE_SECONDS * (1 if self._run.was_interrupted else 10))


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


def _is_current(thread: threading.Thread) -> bool:
    return thread is threading.current_thread()


def _join(thread: threading.Thread, seconds: float) -> None:
    if not _is_current(thread):
        thread.join(seconds)
