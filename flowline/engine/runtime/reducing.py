"""Hands `reduce` its rows as iterators, while the stages before it are still making them."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Container, Iterator
from itertools import chain, islice, repeat, tee
from operator import itemgetter
from typing import Any

from flowline.engine.runtime.events import IDLE, TICK, Event, Events
from flowline.engine.runtime.run import Run
from flowline.model.iterators import stop
from flowline.model.ops import Line, Loop, Op, Place, Stage, StreamingReduce


def in_other_loops(op: StreamingReduce, line: Line) -> list[Place]:
    """The places that pass `op` from other loops of its scope. Loops take turns, so these need not be held."""

    def loop_of(place: Place) -> Op | None:
        makers = (above.flow.maker for above in place.lineage() if above.flow.parent is op.flow.parent)
        return next((maker for maker in makers if isinstance(maker, Loop)), None)

    own = loop_of(op.place)
    # The branches of a fork do not take turns.
    if own is None or any(stage.forks for stage in line.stages):
        return []
    leaving = next(stage.leaving for stage in line.stages if stage.boundary is op)
    return [place for place in leaving if loop_of(place) not in (None, own)]


def takes_bare_rows(stage: Stage) -> bool:
    """Whether the stage ends in a `reduce` of the whole line, to which its rows are all that travels."""
    op = stage.boundary
    if not isinstance(op, StreamingReduce) or stage.forks:
        return False
    return list(stage.leaving) == [op.flow.place()]


def lend_bare_rows(events: Events, run: Run, tag: int, width: int) -> Events:
    """`lend_rows` at two thirds of its cost, where `events` are the rows themselves."""
    error: BaseException | None = None

    def lend(rows: Iterator[Any]) -> Iterator[Any]:
        nonlocal error
        try:
            yield from rows
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = raised
            run.errors.pass_on(error)
            raise

    try:
        first, rest = [*islice(events, 1)], list[Any]()
        had_rows, lent = bool(first), [lend(chain(map(list.pop, repeat(first, len(first))), events, rest))]
        kept = weakref.ref(lent[0])
        yield (tag, None, had_rows, *_columns(lent.pop(), width))
        if error:
            raise error
        (rest if getattr(kept(), "gi_frame", None) else deque[Any](maxlen=0)).extend(events)
    finally:
        error = None
        stop(events)


def _columns(rows: Iterator[Any], width: int) -> list[Iterator[Any]]:
    return [rows] if width == 1 else [map(itemgetter(i), copy) for i, copy in enumerate(tee(rows, width))]


def lend_rows(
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

    def scope_rows(rest: list[Any], first: list[Any]) -> Iterator[Any]:
        """`rest` gets a list of the rows that were not read in time, if there is anyone left to read them."""
        nonlocal error, in_scope
        if first:
            yield first.pop()
        try:
            for event in () if rest else events:
                if event[0] == row_tag:
                    yield event[2]
                    if rest:
                        break
                elif event is IDLE:
                    run.waiter.wait()
                elif event is TICK:
                    run.wakeup.clear()
                else:
                    held.append(event)
                    if event[0] == end_tag:
                        in_scope = False
                    if event[0] == end_tag or event[0] in later_tags:
                        break
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = raised  # It is not the reducing step's fault, nor for that step to swallow.
            run.errors.pass_on(error)
            raise
        if rest:
            yield from rest[0]

    try:
        for event in events:
            if event[0] == row_tag:
                if in_scope:
                    continue  # The function returned without reading all of its rows.
                rest: list[Any] = []
                in_scope, lent = True, [scope_rows(rest, [event[2]])]
                kept = weakref.ref(lent[0])
                yield (
                    (tag, event[1], True, lent.pop())
                    if width == 1
                    else (tag, event[1], True, *_columns(lent.pop(), width))
                )
                if getattr(kept(), "gi_frame", None):  # As when the function returns map(str, values).
                    rest.append([*scope_rows([], [])])
                if error:
                    raise error
                while held:
                    yield held.popleft()
                continue
            if event[0] == end_tag:
                if not in_scope:
                    yield (tag, event[1], False, *[iter(())] * width)
                in_scope = False
            yield event
        if end_tag is None and not in_scope:
            yield (tag, None, False, *[iter(())] * width)
    finally:
        error = None
        stop(events)
