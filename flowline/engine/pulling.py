"""Hands `reduce` its rows as iterators, while the stages before it are still making them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import tee
from operator import itemgetter
from typing import Any

from flowline.engine.events import IDLE, TICK, Event, Events, stop
from flowline.engine.run import Run


def pull(events: Events, run: Run, tag: int, row_tag: int, end_tag: int | None, width: int) -> Events:
    """Replace each scope's events of `row_tag` with one event `(tag, row, had_rows, *iterators)`.

    The next stage calls the user's function with these. Other events that pass while it reads are
    held until it returns. A scope ends with `end_tag`, or without one at the end of the line.
    """
    held: deque[Event] = deque()
    error: BaseException | None = None
    in_scope = False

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
        except GeneratorExit:
            raise
        except BaseException as raised:
            error = run.blamed = raised  # It is not the reducing step's fault, nor for that step to swallow.
            raise

    def columns(rows: Iterator[Any]) -> list[Iterator[Any]]:
        return [rows] if width == 1 else [map(itemgetter(i), copy) for i, copy in enumerate(tee(rows, width))]

    try:
        for event in events:
            if event[0] == row_tag:
                if not in_scope:  # Otherwise the function returned without reading all of its rows.
                    in_scope, rows = True, scope_rows(event)
                    yield (tag, event[1], True, *columns(rows))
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
