"""Deals placed ops out to a line of stages."""

from __future__ import annotations

from collections.abc import Iterator

from flowline.errors import SchemaError
from flowline.model.ops import (
    Call,
    Feed,
    Fork,
    Line,
    LiveSlots,
    Loop,
    Op,
    Output,
    Pair,
    Place,
    Queue,
    Regroups,
    Stage,
    StreamingReduce,
    Value,
)
from flowline.model.verbs import FlatMapStep
from flowline.plan.forks import find_forks, flatten, needs
from flowline.plan.liveness import fill_live_slots
from flowline.plan.snapshots import fill_snapshots

#: CPython allows 20 nested blocks in a function.
_MAX_NESTED_LOOPS = 8
#: Each stage calls the one before it, and Python's stack holds 1,000 calls by default.
MAX_STAGES = 600


def make_line(
    ops: list[Op], root: Place, exits: LiveSlots | None = None, suspends: bool = False, prefetches: bool = False
) -> Line:
    """The line that runs `ops` under `root`. A branch of a fork sends the events `exits` on.

    In a line that `suspends`, every step that waits for a coroutine or another thread has a queue, since only a queue
    can wait without blocking. The output rows of one that `prefetches` wait for their reader.
    """
    stages = _Schedule(find_forks(ops), suspends).stages
    if len(stages) + sum(stage.boundary is not None for stage in stages) > MAX_STAGES:
        raise SchemaError(
            f"This pipeline needs more than {MAX_STAGES} stages, which is the limit. "
            "Each window takes one, and each reduce or step with workers two."
        )
    line = Line(root, stages, suspends=suspends)
    fill_live_slots(line, exits or {})
    fill_snapshots(line, prefetches)
    for stage in stages:
        for fork in stage.forks:
            for branch in fork.branches:
                inside = set(flatten(branch))
                leaving = {place: slots for place, slots in stage.leaving.items() if _maker(place) in inside}
                fork.lines.append(make_line(branch, fork.place, leaving, suspends))
    return line


def _maker(place: Place) -> Op | None:
    return place.flow.maker if place.flow.parent else None


class _Schedule:
    """Puts each op in the first stage that has its inputs, and that does not overtake a step written before it."""

    def __init__(self, ops: list[Op], suspends: bool) -> None:
        self.stages, self._suspends = [Stage()], suspends
        self._owner = {inner: op for op in ops for inner in flatten([op])}
        self._stage: dict[Op, int] = {}
        self._ready: dict[Op, int] = {}  # The first stage that can read an op's results.
        self._queues: dict[Op, Queue] = {}
        floors: dict[Op, int] = {}
        for op in ops:
            floor = max((floors.get(self._owner.get(earlier, earlier), 0) for earlier in op.after), default=0)
            if not isinstance(op, Output | Feed):
                self._add_with_inputs(op, floor)
                floors[op] = max(floor, self._ready[op])
        last = [op for op in ops if isinstance(op, Output | Feed) and op not in self._stage]
        for op in last:
            self._put(op, len(self.stages) - 1)

    def _needs(self, op: Op) -> Iterator[Op]:
        return (self._owner[need] for need in needs(op) if self._owner.get(need, op) is not op)

    def _inputs(self, op: Op) -> list[Op]:
        # A pair's feeds go into the stage just before it, so it waits for what they wait for.
        feeds = op.feeds if isinstance(op, Pair) else []
        return [need for reader in (op, *feeds) for need in self._needs(reader) if need not in feeds]

    def _add_with_inputs(self, op: Op, floor: int) -> None:
        """A loop over paired siblings needs the later sibling's steps, so those are brought forward."""
        stack = [op]
        while stack:
            if stack[-1] in self._stage:
                stack.pop()
            elif missing := [need for need in self._inputs(stack[-1]) if need not in self._stage]:
                stack += reversed(missing)
            else:
                self._add(stack.pop(), floor)

    def _add(self, op: Op, floor: int) -> None:
        inputs = self._inputs(op)
        floor = max([floor, *(self._ready.get(self._owner.get(earlier, earlier), 0) for earlier in op.after)])
        index = max([floor, *(self._ready[need] for need in inputs)])
        if isinstance(op, Call) and op.step.is_queued and self._fuse(op, index - 1, inputs):
            return
        if isinstance(op, Loop):
            loops = [maker for place in op.place.lineage() if isinstance(maker := _maker(place), Loop)]
            index += sum(self._stage.get(loop) == index for loop in loops) >= _MAX_NESTED_LOOPS
        is_queued = isinstance(op, Call) and (op.step.is_queued or (self._suspends and not op.step.runs_on_any_thread))
        takes_boundary = is_queued or isinstance(op, StreamingReduce | Pair)
        while takes_boundary and self._at(index).boundary:
            index += 1
        self._stage[op] = index
        self._ready[op] = index + (takes_boundary or isinstance(op, Regroups | Fork))
        self._at(self._ready[op])
        if isinstance(op, Call) and takes_boundary:
            queue = self._queues[op] = Queue(guard=op.guard, args=list(op.args), calls=[op])
            queue.place = op.place
            op = queue
        if takes_boundary:
            self.stages[index].boundary = op
        for feed in op.feeds if isinstance(op, Pair) else ():
            self._put(feed, index)
        self._at(index).ops.append(op)

    def _fuse(self, call: Call, index: int, inputs: list[Op]) -> bool:
        """Add `call` to the task of the step before it, so that a row stays with one worker."""
        queue = self.stages[index].boundary if index >= 0 else None
        if not (isinstance(queue, Queue) and queue.place is call.place and call.after == (queue.calls[-1],)):
            return False
        if any(self._ready[need] > index and self._queues.get(need) is not queue for need in inputs):
            return False
        before, step = queue.calls[-1].step, call.step
        # A number of threads is a promise of so many calls at once, which two steps cannot share.
        uses_cores = step.options.workers == "auto" or step.backend.has_own_processes
        if not (uses_cores and step.options == before.options and call.guard.bits == queue.guard.bits):
            return False
        if step.options.batch_size or any(s.is_supervised or isinstance(s, FlatMapStep) for s in (step, before)):
            return False
        queue.calls.append(call)
        queue.args += [Value(*arg) for arg in call.args if self._queues.get(arg.slot.op) is not queue]
        self._stage[call], self._ready[call], self._queues[call] = index, index + 1, queue
        return True

    def _put(self, op: Op, index: int) -> None:
        self._stage[op] = index
        self._at(index).ops.append(op)

    def _at(self, index: int) -> Stage:
        while len(self.stages) <= index:
            self.stages.append(Stage())
        return self.stages[index]
