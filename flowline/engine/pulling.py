"""Hands `reduce` its rows as iterators, while the stages before it are still making them."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Container, Iterator
from itertools import chain, tee
from operator import itemgetter
from typing import Any

from flowline.engine.events import IDLE, TICK, Event, Events, stop
from flowline.engine.line import Line, Place
from flowline.engine.ops import Fork, Loop, Op, Pull
from flowline.engine.run import Run


class _Rows(chain[Any]):
    """A chain that can be referred to weakly."""


def in_other_loops(op: Pull, line: Line) -> list[Place]:
    """The places that pass `op` from other loops of its scope. Loops take turns, so these need not be held."""

    def loop_of(place: Place) -> Op | None:
        makers = (above.flow.maker for above in place.lineage() if above.flow.parent is op.flow.parent)
        return next((maker for maker in makers if isinstance(maker, Loop)), None)

    own = loop_of(op.place)
    # The branches of a fork do not take turns.
    if own is None or any(isinstance(other, Fork) for stage in line.stages for other in stage.ops):
        return []
    leaving = next(stage.leaving for stage in line.stages if stage.boundary is op)
    return [place for place in leaving if loop_of(place) not in (None, own)]


def pull(
    events: Events, run: Run, tag: int, row_tag: int, end_tag: int | None, width: int, later_tags: Container[int] = ()
) -> Events:
    """Replace each scope's events of `row_tag` with one event `(tag, row, had_rows, *iterators)`.

    The next stage calls the user's function with these. Other events that pass while it reads are
    held until it returns. A scope ends with `end_tag`, or without one at the end of the line.
    Its rows end sooner at an event of `later_tags`, which are those of `in_other_loops`.
    """
    held: deque[Event] = deque()
    error: BaseException | None = None
    in_scope = False
    lent: Any = None

    def scope_rows(first: Event) -> Iterator[Any]:
        nonlocal error, in_scope
        yield first[2]
        del first
        try:
            for event in events:
                if event[0] == row_tag:
                    yield event[2]
                elif event is IDLE:
                    run.wait()
                elif event is TICK:
                    run.bell.rung = False
                else:
                    held.append(event)
                    if event[0] == end_tag:
                        in_scope = False
                        return
                    if event[0] in later_tags:
                        return
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = run.blamed = raised  # It is not the reducing step's fault, nor for that step to swallow.
            raise

    def columns(rows: Iterator[Any]) -> list[Iterator[Any]]:
        return [rows] if width == 1 else [map(itemgetter(i), copy) for i, copy in enumerate(tee(rows, width))]

    def lend(rows: Iterator[Any], unread: list[Any]) -> list[Iterator[Any]]:
        nonlocal lent
        lent = weakref.ref(both := _Rows(rows, unread))
        return columns(both)

    try:
        for event in events:
            if event[0] == row_tag:
                if not in_scope:  # Otherwise the function returned without reading all of its rows.
                    in_scope, rows = True, scope_rows(event)
                    unread: list[Any] = []
                    yield (tag, event[1], True, *lend(rows, unread))
                    if lent() is not None:  # The function kept an iterator, as when it returns map(str, values).
                        unread += rows
                    del unread
                    stop(rows)
                    if error:
                        raise error
                    while held:
                        yield held.popleft()
                continue
            if event[0] == end_tag:
                if not in_scope:
                    yield (tag, event[1], False, *columns(iter(())))
                in_scope = False
            yield event
        if end_tag is None and not in_scope:
            yield (tag, None, False, *columns(iter(())))
    finally:
        error = None
        stop(events)
