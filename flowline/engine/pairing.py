"""Joins the time windows of several steps by position."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flowline.engine.events import Event, Events, stop


class Side(NamedTuple):
    """Its events are `(tag, row, position, *values)`, with rising positions."""

    tag: int
    absent: tuple[Any, ...]  # The values where it has no window.
    line: int = 0  # Which branch of a fork it comes from.


class _Queues:
    def __init__(self, tag: int, sides: Sequence[Side]) -> None:
        self.by_tag: dict[int, deque[Event]] = {side.tag: deque() for side in sides}
        self._tag = tag
        self._sides = [(self.by_tag[side.tag], side.absent) for side in sides]

    def ready(self, awaited: Sequence[deque[Event]]) -> Iterator[Event]:
        """Paired events, for as long as each awaited side has shown how far it has come."""
        queues = self.by_tag.values()
        while all(awaited) and any(queues):
            position = min([queue[0][2] for queue in queues if queue])
            row, values = None, ()
            for queue, absent in self._sides:
                if queue and queue[0][2] == position:
                    row = queue[0][1]
                    values += queue.popleft()[3:]
                else:
                    values += absent
            yield (self._tag, row, position, *values)


def pair_in_line(events: Events, tag: int, sides: Sequence[Side], end_tag: int) -> Events:
    """Pair windows that arrive on one line, within scopes that `end_tag` ends. Other events pass."""
    queues = _Queues(tag, sides)
    by_tag, everyone = queues.by_tag, list(queues.by_tag.values())
    try:
        for event in events:
            if event[0] in by_tag:
                by_tag[event[0]].append(event)
                if all(everyone):
                    yield from queues.ready(everyone)
                continue
            if event[0] == end_tag:
                yield from queues.ready(())
            yield event
        yield from queues.ready(())
    finally:
        stop(events)


def pair_branches(lines: Sequence[Events], tag: int, sides: Sequence[Side]) -> Events:
    """Pair the windows of one scope that come from separate lines, pulling whichever is behind."""
    queues = _Queues(tag, sides)
    by_tag, live = queues.by_tag, list(sides)
    try:
        while live:
            behind = next(side for side in live if not by_tag[side.tag])
            for event in lines[behind.line]:
                if event[0] in by_tag:
                    by_tag[event[0]].append(event)
                    break
                yield event
            else:
                live = [side for side in live if side.line != behind.line]
            yield from queues.ready([by_tag[side.tag] for side in live])
    finally:
        stop(*lines)
