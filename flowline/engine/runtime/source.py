"""The input rows of one run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from itertools import compress, repeat
from operator import length_hint
from typing import Any

from flowline.engine.runtime.events import Origin, unpack_origin
from flowline.model.blocks import BlockFlow
from flowline.model.iterators import stop

_KNOW_THEIR_LENGTH: tuple[type, ...] = (type(iter([])), type(iter(())), type(iter(range(0))))


class Source:
    """Owns the iterator of a run's input rows, counts them, and gives each the number that errors show.

    >>> source = Source(iter("abc"))
    >>> rows = source.feed(source.rows, counted=True)
    >>> next(rows), next(rows), source.rows_read(), source.identify(None)
    ('a', 'b', 2, (1, ()))
    """

    __slots__ = ("_feed", "_number_at", "flow", "is_in_memory", "is_ready", "open_table", "rows", "rows_read")

    def __init__(
        self,
        rows: Any,
        is_in_memory: bool = False,
        number_at: Callable[[int], int] | None = None,
        open_table: Callable[[tuple[str, ...], bool], Any] | None = None,
    ) -> None:
        #: Reads the same rows by columns, if they are a table's. See `running.tables.open_table`.
        self.open_table = open_table
        #: How the run has read them in blocks, if it has.
        self.flow: BlockFlow | None = None
        #: The user's own iterator, until the run starts.
        self.rows = rows
        #: Whether its rows all exist already, so that making one cannot change another.
        self.is_in_memory = is_in_memory
        #: Whether it gives its next item at once, so that reading ahead cannot hold up a finished row.
        self.is_ready = is_in_memory
        self.rows_read: Callable[[], int] = int
        self._number_at = number_at
        self._feed: object = None

    def feed(self, rows: Iterator[Any], counted: bool) -> Iterator[Any]:
        """What the first stage reads. `rows` are the user's own, or come from a reader that stands before those."""
        self._feed = rows
        self.is_ready |= rows is not self.rows
        if not counted:
            return rows
        # The count is seldom read, so it is kept for less than `enumerate` would cost.
        unread, total = (rows, length_hint(rows)) if type(rows) in _KNOW_THEIR_LENGTH else (None, sys.maxsize)
        unread = unread or repeat(True, total)
        self.rows_read = lambda: total - length_hint(unread)
        return rows if unread is rows else compress(rows, unread)

    def identify(self, origin: Origin) -> tuple[int, tuple[Any, ...]]:
        """The number of the input row that an event came from, and its values if they are known."""
        position, values = unpack_origin(origin, max(self.rows_read() - 1, 0))
        return self._number_at(position) if self._number_at else position, values

    def start(self) -> None:
        """From here on the feed owns the user's iterator."""
        self.rows = self.open_table = None

    def close(self) -> None:
        """Close the feed and, if the run never started, the user's iterator. Only the run's own thread may."""
        feed, self._feed = self._feed, None
        stop(feed, self.rows)
