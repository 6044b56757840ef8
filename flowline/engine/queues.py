"""The stage that stands between rows and workers: it hands on what they have finished, in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from operator import indexOf, itemgetter
from typing import Any

from flowline.engine.batching import BatchesInFlight, batches
from flowline.engine.children import ParentsInFlight
from flowline.engine.events import IDLE, PENDING, TICK, Event, Events
from flowline.engine.in_flight import InFlight
from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.model.iterators import Chained, stop
from flowline.model.ops import Queue

#: Handing on more rows than this between top-ups would wake the garbage collector for nothing.
_MAX_TURN = 256
_tag = itemgetter(0)


def task_of(queue: Queue) -> Task:
    if len(queue.calls) == 1:
        return Task([queue.calls[0].step])
    values: list[Any] = [*queue.args]
    wiring = []
    for call in queue.calls:
        made = {slot: index for index, slot in enumerate(values) if index >= len(queue.args)}
        wiring.append([made[arg.slot] if arg.slot in made else queue.args.index(arg) for arg in call.args])
        values += call.outs
    return Task(
        [call.step for call in queue.calls], wiring, [values.index(slot) for slot in queue.outs], len(queue.args)
    )


def queue_stage(queue: Queue, tag: int, is_last: bool) -> Callable[..., Events]:
    task, ordered = task_of(queue), queue.ordered
    if queue.is_direct:
        return lambda events, run, *_: Chained.of(batches(events, run, task))
    return lambda events, run, *_: Chained.of(_run(events, run, task, tag, ordered, is_last))


def _run(events: Events, run: Run, task: Task, tag: int, ordered: bool, is_last: bool) -> Events:
    """The events for the next stage, in runs. Only the last queue of a line waits; the others yield `IDLE`."""
    kind = BatchesInFlight if task.is_batch else ParentsInFlight if task.is_lazy else InFlight
    ahead = None
    try:
        ahead = kind(events, run, task, tag, ordered)
        bell, crew, order = run.bell, ahead.crew, ahead.order
        while True:
            if bell.closed:
                raise bell.closed
            if is_last:
                bell.rung = False
            if not run.source_is_ready and order and order[0][0] is not PENDING:
                bell.rung = True  # A finished row waits for one item of the source at most.
            progressed = ahead.fill()
            # Where reading cannot block, stop early to top up, so that workers stay busy while the user is.
            tops_up = run.source_is_ready and not ahead.ended
            most = min(len(order), ahead.limit // 4 + 1, _MAX_TURN) if tops_up else len(order)
            finished = _finished(order, most) if ordered else most
            progressed |= finished > 0
            while finished and crew.held:
                crew.release(order[0])
                crew.wake_all()
                finished -= 1
                yield _first(order, 1)
            yield _first(order, finished)
            if ahead.ended and not ahead.count:
                break
            if progressed:
                if bell.rung and not is_last:
                    yield (TICK,)
            elif not ahead.before_waiting():
                if is_last:
                    run.wait()
                else:
                    yield (IDLE,)
        if ahead.error:
            raise ahead.error
    except BaseException as error:
        run.note_error(error)
        raise
    finally:
        if ahead:
            ahead.close()
        stop(events)


def _finished(order: deque[Event], most: int) -> int:
    """How many of the first `most` events are ready."""
    try:
        return indexOf(map(_tag, islice(order, most)), PENDING)
    except ValueError:
        return most


def _first(order: deque[Event], count: int) -> Iterator[Event]:
    return map(deque.popleft, repeat(order, count))
