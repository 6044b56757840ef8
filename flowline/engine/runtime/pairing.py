"""Joins the time windows of several steps by position."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flowline.engine.runtime.events import Event, Events
from flowline.model.iterators import stop


class Side(NamedTuple):
    """Describes one of the steps whose windows pair.

    Its events are `(tag, row, position, *values)`, with rising positions.
    """

    tag: int
    absent: tuple[Any, ...]  # The values where it has no window.
    line: int = 0  # Which branch of a fork it comes from.


class _Pending:
    """Holds the windows of each side that wait for their partners."""

    def __init__(self, tag: int, sides: Sequence[Side]) -> None:
        self.by_tag: dict[int, deque[Event]] = {side.tag: deque() for side in sides}
        self._tag = tag
        self._sides = [(self.by_tag[side.tag], side.absent) for side in sides]

    def take(self) -> Event:
        """The paired event of the least position that waits."""
        position = None
        for queue, _ in self._sides:
            if queue and (position is None or queue[0][2] < position):
                position = queue[0][2]
        row, values = None, ()
        for queue, absent in self._sides:
            if queue and queue[0][2] == position:
                row = queue[0][1]
                values += queue.popleft()[3:]
            else:
                values += absent
        return (self._tag, row, position, *values)

    def rest(self) -> Iterator[Event]:
        while any(self.by_tag.values()):
            yield self.take()


def pair_in_line(events: Events, tag: int, sides: Sequence[Side], end_tag: int) -> Events:
    """Pair windows that arrive on one line, within scopes that `end_tag` ends. Other events pass."""
    pending = _Pending(tag, sides)
    by_tag, everyone = pending.by_tag, list(pending.by_tag.values())
    try:
        for event in events:
            if event[0] in by_tag:
                by_tag[event[0]].append(event)
                while all(everyone):  # Each side has shown how far it has come.
                    yield pending.take()
                continue
            if event[0] == end_tag:
                yield from pending.rest()
            yield event
        yield from pending.rest()
    finally:
        stop(events)


def pair_branches(lines: Sequence[Events], tag: int, sides: Sequence[Side]) -> Events:
    """Pair the windows of one scope that come from separate lines, pulling whichever is behind."""
    pending = _Pending(tag, sides)
    by_tag = pending.by_tag
    pulled = [(by_tag[side.tag], lines[side.line]) for side in sides]
    try:
        while True:
            for queue, line in pulled:
                for event in () if queue else line:
                    if event[0] not in by_tag:
                        yield event
                        continue
                    by_tag[event[0]].append(event)
                    if queue:
                        break
            if not any(by_tag.values()):
                break
            yield pending.take()
    finally:
        stop(*lines)
