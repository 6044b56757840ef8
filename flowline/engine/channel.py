"""A bounded buffer between a thread that runs an iterator and the thread that reads it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from flowline.engine.bell import Bell, Stopped
from flowline.engine.events import IDLE, Events
from flowline.engine.weight import Gauge
from flowline.model.iterators import stop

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
        """Raises `Stopped` once the channel is closed."""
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
                self.has_room()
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
                while items:
                    if self.room.waiting and len(items) <= self._capacity // 2 + 1:
                        item = [items.popleft()]
                        self.room.ring()
                        yield item.pop()
                    else:
                        yield items.popleft()
                ended = self.ended  # Only now: while it was suspended, somebody else may have taken the ring.
                if items:
                    continue
                if self._bell.closed and (self.room.closed or not ended):
                    raise self._bell.closed  # The writer was cut short, so this must not look like the end.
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
            self.error = None
            items.clear()

    def close(self) -> None:
        """Stop the writer."""
        self.room.close(Stopped())
