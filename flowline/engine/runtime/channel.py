"""A bounded buffer between a thread that runs an iterator and the thread that reads it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from flowline.engine.runtime.events import IDLE, Events
from flowline.engine.runtime.wakeup import Cancelled, Wakeup
from flowline.engine.runtime.weight import Gauge, Machinery
from flowline.model.iterators import stop

W = TypeVar("W", bound=Wakeup)


class Channel(Machinery):
    """Holds at most `rows` items, and fewer if they weigh more than `budget` bytes.

    `reader` is set when there is an item or the end, and the first time `on_first` is called too.

    >>> wakeup = Wakeup()
    >>> channel = Channel(wakeup, rows=4)
    >>> channel.pour(iter("abc"))
    >>> list(channel.drain(wakeup.wait))
    ['a', 'b', 'c']
    """

    def __init__(
        self, reader: Wakeup, rows: int, budget: int | None = None, on_first: Callable[[], object] | None = None
    ) -> None:
        self.has_ended = False
        #: The writer waits for this while the channel is full.
        self.room = Wakeup()
        self._items: deque[Any] = deque()
        self._error: Any = None
        self._rest: Iterator[Any] = iter(())
        self._reader, self._rows, self._budget, self._on_first = reader, rows, budget, on_first
        self._capacity, self._gauge, self._due = rows, Gauge(), 1

    @property
    def is_readable(self) -> bool:
        return bool(self._items or self.has_ended)

    def unread(self) -> list[Any]:
        return list(self._items.copy())

    def put(self, item: object) -> bool:
        """Add an item, and say whether there is room for another."""
        self._items.append(item)
        if self._on_first:
            self._announce()
        self._reader.set()
        self._due -= 1
        if not self._due and self._budget:
            _, self._due = self._gauge.weigh(item)
            self._capacity = max(min(self._rows, self._gauge.rows_in(self._budget)), 1)
        return len(self._items) < self._capacity and not self.room.closed

    def use_room(self, room: W) -> W:
        """Wake the writer through `room` from now on."""
        before, self.room = self.room, room
        if before.closed:
            room.close(before.closed)
        return room

    def has_room(self) -> bool:
        """Raises `Cancelled` once the channel is closed."""
        if self.room.closed:
            raise Cancelled
        return len(self._items) < self._capacity

    def _announce(self) -> None:
        on_first, self._on_first = self._on_first, None
        if on_first:
            on_first()

    def end(self, error: object = None, last: Iterable[Any] = ()) -> None:
        """Add the `last` items, however many, and after them the end or `error`."""
        self._items += last
        self._error, self.has_ended = error, True
        self._announce()
        self._reader.set()

    def leave_to_reader(self, source: Iterator[Any]) -> None:
        """In place of `pour`: have the reader run `source` itself."""
        self._rest = source
        self.end()

    def pour(
        self,
        source: Iterable[Any],
        keep: Callable[[Any], Any] | None = None,
        wait: Callable[[Wakeup], object] = Wakeup.wait,
    ) -> None:
        """Run `source` on this thread, to its end or until the channel is closed. Each item goes through `keep`."""
        put = self.put
        try:
            try:
                self.has_room()
                for item in map(keep, source) if keep else source:
                    if not put(item):
                        del item
                        while not self.has_room():
                            wait(self.room)
            finally:
                stop(source)
        except BaseException as error:
            self.end(error)
        else:
            self.end()

    def drain(self, wait: Callable[[], object] | None, fail: Callable[[Any], object] | None = None) -> Events:
        """The items. While there are none it calls `wait`, and yields `IDLE` if that gives it or there is no `wait`.

        `fail` raises the error that has ended the channel.
        """
        items = self._items
        try:
            while True:
                while items:
                    if self.room.is_awaited and len(items) <= self._capacity // 2 + 1:
                        item = [items.popleft()]
                        self.room.set()
                        yield item.pop()
                    else:
                        yield items.popleft()
                has_ended = self.has_ended  # Only now: while this was suspended, another may have taken the wake-up.
                if items:
                    continue
                if self._reader.closed and (self.room.closed or not has_ended):
                    raise self._reader.closed  # The writer was cut short, so this must not look like the end.
                if has_ended:
                    break
                self.room.set()
                if not wait or wait() is IDLE:
                    yield IDLE
            try:
                yield from self._rest
            except Exception as error:
                self._error = error
            if self._error is not None:
                if fail:
                    fail(self._error)
                raise self._error
        finally:
            self.close()
            self._error = None
            items.clear()

    def close(self) -> None:
        """Stop the writer."""
        self.room.close(Cancelled())
