"""Works out which rows and slots travel between stages: only those that a later stage uses."""

from __future__ import annotations

from flowline.model.ops import (
    Collects,
    Fork,
    Line,
    LiveSlots,
    Loop,
    Makes,
    Op,
    Pair,
    Place,
    Queue,
    Regroups,
    Slot,
    StreamingReduce,
)
from flowline.plan.forks import flatten


def fill_live_slots(line: Line, exits: LiveSlots) -> None:
    """Set each stage's `arriving` and `leaving`, and what the line is `given`."""
    liveness = _Liveness(line, exits)
    crossings: list[LiveSlots] = [{} for _ in line.stages[1:]]
    for place, last in liveness.last_use.items():
        for index in range(liveness.born(place), min(last, len(crossings))):
            crossings[index][place] = []
    for slot, last in liveness.last_read.items():
        if slot not in liveness.written:
            line.given.append(slot)
        for index in range(liveness.written.get(slot, last), min(last, len(crossings))):
            crossings[index].setdefault(slot.place, []).append(slot)
    for stage, crossing in zip(line.stages, crossings, strict=False):
        _drop_last_events(crossing, line.root, stage.boundary)
    for stage, arriving, leaving in zip(line.stages, [{}, *crossings], [*crossings, exits], strict=True):
        stage.arriving, stage.leaving = arriving, leaving
    for index, stage in reversed(list(enumerate(line.stages))):
        if isinstance(queue := stage.boundary, Queue):
            # A filter's verdict is counted, even where nothing reads it.
            queue.outs = [
                slot for slot in _results(queue) if len(queue.calls) == 1 or slot.bit or slot in liveness.last_read
            ]
            queue.only_jobs = _only_jobs_matter(line, index, queue)
            if _only_batches(line, index, queue):
                # Hits need a real queue, in which to wait for the misses before them.
                queue.is_inline = not queue.step.options.cache and _stand_alone(line, index, queue, liveness)
            elif not queue.step.options.ordered:
                queue.ordered = not _stand_alone(line, index, queue, liveness)


class _Liveness:
    """Records the stages in which each slot and each place begins and is last needed."""

    def __init__(self, line: Line, exits: LiveSlots) -> None:
        self.written: dict[Slot, int] = {}  # The first crossing that can carry a slot.
        self.last_read: dict[Slot, int] = {}
        self.last_use: dict[Place, int] = {}
        self._root = line.root
        self._born: dict[Place, int] = {}
        for index, stage in enumerate(line.stages):
            for op in stage.ops:
                self._note(op, index)
        for place, slots in exits.items():
            self._use(place, len(line.stages) - 1)
            self.last_use[place] = len(line.stages)
            self.last_read.update(dict.fromkeys(slots, len(line.stages)))

    def born(self, place: Place) -> int:
        return 0 if place.flow is self._root.flow else self._born.get(place, 0)

    def _note(self, op: Op, index: int) -> None:
        self._use(op.place, index)
        for slot in op.reads():
            if not slot.bit & op.place.flow.known:
                self.last_read[slot] = max(index, self.last_read.get(slot, 0))
        if isinstance(op, Collects):
            self._use(op.end, index)
            if isinstance(op, StreamingReduce | Pair):
                self._use(op.end, index + 1)  # The boundary that follows this stage watches for it.
        if isinstance(op, Loop | Fork):
            # From here on, rows travel under this place, so their end has to travel too.
            self._born.setdefault(op.place.following(), index)
        for inner in flatten([op]):
            for slot in _results(inner):
                self.written[slot] = index + isinstance(op, Queue)
            if isinstance(inner, Makes):
                is_in_branch = isinstance(op, Fork) and inner is not op.pair  # It sends all phases of its rows.
                for place in inner.flow.places if is_in_branch else [inner.flow.place()]:
                    self._born[place] = index
        maker = op.pair if isinstance(op, Fork) else op
        if isinstance(maker, Regroups | StreamingReduce | Pair | Queue):
            self._use(maker.place if isinstance(maker, Queue) else maker.flow.place(), index + 1)
        if isinstance(maker, StreamingReduce | Pair):  # Their events are not generated, and so hold every result.
            self.last_read.update(dict.fromkeys(_results(maker), index + 1))

    def _use(self, place: Place, index: int) -> None:
        self.last_use[place] = max(index, self.last_use.get(place, 0))
        if place not in self._born and place.phase and place.flow is not self._root.flow:
            self._born[place] = index  # It follows the phase before it directly.
            self._use(place.flow.place(place.phase - 1), index)


def _results(op: Op) -> list[Slot]:
    if isinstance(op, Loop):
        return [slot for source in op.sources for slot in source.outs]
    if isinstance(op, Queue):
        return [slot for call in op.calls for slot in call.outs]
    return op.outs + [slot for slots in op.carried for slot in slots] if isinstance(op, Pair) else op.outs


def _drop_last_events(crossing: LiveSlots, root: Place, boundary: Op | None) -> None:
    """The root's row starts with the line, and a phase that nothing follows is the end of the line: neither travels."""
    last_phase = root.phase
    for place, slots in crossing.items():
        if slots or place.flow is not root.flow or (isinstance(boundary, Queue) and boundary.place is place):
            last_phase = max(last_phase, *(above.phase for above in place.lineage() if above.flow is root.flow))
    for place in [place for place in crossing if place.flow is root.flow]:
        if not root.phase < place.phase <= last_phase:
            del crossing[place]


def _within(place: Place, row: Place) -> bool:
    return any(above.flow is row.flow for above in place.lineage())


def _only_jobs_matter(line: Line, index: int, queue: Queue) -> bool:
    if any(place is not queue.place and _within(place, queue.place) for place in line.stages[index].leaving):
        return False
    if any(_within(place, queue.place) for place in line.stages[-1].leaving):
        return False
    later = (op for stage in line.stages[index + 1 :] for op in stage.ops if _within(op.place, queue.place))
    sources = (source for op in later for source in (op.sources if isinstance(op, Loop) else [op]))
    return all((op.guard.bits | queue.place.flow.known) & queue.guard.bits == queue.guard.bits for op in sources)


def _only_batches(line: Line, index: int, queue: Queue) -> bool:
    step = queue.step
    if step.options.workers != 1 or step.options.max_wait is not None or not step.runs_on_any_thread:
        return False
    if step.options.shared or line.reads_ahead(index + 1) or line.stages[index].forks:
        return False
    return queue.sends_only_jobs


def _stand_alone(line: Line, index: int, queue: Queue, liveness: _Liveness) -> bool:
    """Make each of the queue's events carry its ancestors' values, so that no others need travel.

    It fails where a later stage has work to do on other rows. With `ordered=False` they then stay in order.
    """
    ancestors = queue.place.lineage()[1:]
    others = [place for place in line.stages[index].leaving if place is not queue.place]
    if line.stages[-1].leaving or any(p not in ancestors or liveness.last_use.get(p, 0) > index for p in others):
        return False
    for stage in line.stages[index:]:
        for place in others:
            if place in stage.leaving:
                stage.leaving.setdefault(queue.place, []).extend(stage.leaving.pop(place))
    return True
