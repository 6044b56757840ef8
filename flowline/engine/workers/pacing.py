"""Decides how far a queue reads ahead, and how much it reads at a time."""

from __future__ import annotations

from time import perf_counter

from flowline.engine.runtime.weight import LIGHT, Gauge
from flowline.engine.workers.bounds import BUDGET

#: How long a queue reads ahead before it hands on finished rows.
SLICE_SECONDS = 0.001
#: The most rows that it reads between two looks at the clock and at their weight. A prime, to follow no pattern.
_MOST_AT_A_TIME = 53
#: While workers have a backlog, their reader sleeps up to this long, rather than take the GIL from them for each row.
_MAX_DELAY_SECONDS = 0.005
#: Rows quicker than this are mostly the reader's own work, and come in bursts anyway.
_QUICK_SECONDS = 0.00005


class ReadAheadLimit:
    """Bounds the rows in flight, in number and in bytes. The number starts low, and grows only where that helps.

    >>> limit = ReadAheadLimit(first=8, fewest=3, most=4096)
    >>> limit.grow(); limit.allowed
    16
    >>> limit.note_read(2, b"x" * (16 << 20), seconds=0.0); limit.allowed
    3
    """

    def __init__(self, first: int, fewest: int, most: int) -> None:
        self.rows, self._fewest, self._most = first, fewest, most
        self._inputs = Gauge()
        self._interval, self._due = 1, 2  # Two rows are always allowed, and a call's only row then needs no weighing.

    @property
    def allowed(self) -> int:
        """How many rows may be in flight, which for heavy ones is fewer than `rows`."""
        return min(self.rows, max(self._inputs.rows_in(BUDGET), self._fewest))

    @property
    def at_a_time(self) -> int:
        """How many rows to read before the next `note_read`."""
        return max(self._due, 1)

    @property
    def may_grow(self) -> bool:
        return self.allowed == self.rows < self._most

    def grow(self) -> None:
        self.rows = min(2 * self.rows, self._most)

    def note_read(self, count: int, last: object, seconds: float) -> None:
        """`count` rows were read in `seconds`. While they are light and quick, ever fewer of them are looked at."""
        self._due -= count
        if self._due <= 0 and last is not None:
            self._inputs.weigh(last)
            is_light = self._inputs.bytes <= LIGHT and seconds < SLICE_SECONDS / 8
            self._due = self._interval = min(2 * self._interval, _MOST_AT_A_TIME) if is_light else 1


class Pace:
    """Follows how long a row takes, to tell for how long the reader can leave its threads alone."""

    def __init__(self) -> None:
        self._seconds_a_row, self._rows, self._since = 0.0, 0, perf_counter()

    def note_read(self, count: int) -> None:
        self._rows += count

    def delay(self, backlog: int) -> float:
        """The seconds for which the reader may ignore wake-ups, since the workers have `backlog` rows to do."""
        if (now := perf_counter()) - self._since > 4 * _MAX_DELAY_SECONDS:
            self._seconds_a_row = (now - self._since) / max(self._rows, 1)
            self._rows, self._since = 0, now
        delay = min(backlog * self._seconds_a_row / 2, _MAX_DELAY_SECONDS)
        return delay if _QUICK_SECONDS < self._seconds_a_row < delay / 2 else 0.0
