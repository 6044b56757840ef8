"""Writes the generator function of one stage: levels become loops, columns locals, and filters `if`s."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flowline.engine.bell import Stopped
from flowline.engine.collector_code import Collector, collector
from flowline.engine.events import PENDING, TICK
from flowline.engine.op_code import write_op
from flowline.engine.tally import Counts
from flowline.engine.writer import Writer, assign, listed, packed
from flowline.model import ops
from flowline.model.failures import Failed
from flowline.model.iterators import stop
from flowline.model.line import Line, Place, Stage
from flowline.model.ops import ALWAYS, Op, Slot
from flowline.model.step import Step


@dataclass
class Conventions:
    """What all stages of a program agree on."""

    #: What `row` holds: nothing, since the run can count; the input row's number; or its number and values.
    row: str
    #: Whether loops must notice that another thread has closed the run.
    stoppable: bool
    #: Whose rows stages count, for `stats()`.
    counts: Counts
    #: Whether the last stage opens and finishes the run.
    owns_run: bool
    #: Gives the function `(run, row, *given)` that starts a fork.
    fork: Callable[[ops.Fork], Callable[..., Any]]
    tags: dict[object, int] = field(default_factory=dict)

    def tag(self, kind: Place | Op) -> int:
        return self.tags.setdefault(kind, len(self.tags))


class StageCode(Writer):
    """The code of `line.stages[index]`: a function of `(events, run, row, *line.given)`."""

    def __init__(self, line: Line, index: int, conventions: Conventions, is_main: bool) -> None:
        super().__init__(conventions.counts)
        self.line, self.index, self.conventions = line, index, conventions
        self.stage = line.stages[index]
        self.ends_run = conventions.owns_run and is_main and index == len(line.stages) - 1
        self.prologue: list[str] = []
        self.ticks = line.reads_ahead(index)
        self.iterators: list[str] = []
        self._ops: dict[Place, list[Op]] = defaultdict(list)
        for op in self.stage.ops:
            self._ops[op.place].append(op)
        self.last_reader = _last_readers(self.stage)
        self.collectors = {
            op: collector(op, self) for op in self.stage.ops if isinstance(op, ops.Cut | ops.Gather | ops.Pack)
        }
        self._ending: dict[Place, list[Collector]] = defaultdict(list)
        for op, code in self.collectors.items():
            self._ending[op.end].append(code)

    def function(self) -> Callable[..., Any]:
        given = [self.variable(slot) for slot in self.line.given]
        with self.block(lambda: f"def stage({', '.join(['events', 'run', 'row', *given, *self.as_defaults()])}):"):
            self.add(lambda: assign([name for name in self.unset if name not in given], "None"))
            with self.block("try:"):
                if self.ends_run:
                    self.add("run.open()")
                if self.ticks or self.conventions.stoppable:
                    self.add("bell = run.bell")
                self.add(self._start_counting)
                self.add(lambda: "; ".join(self.prologue))
                self._body()
            with self.block("except BaseException as error:"):
                with self.block("try:"):
                    self.add("blame(error, run, globals(), locals())")
                with self.block("finally:"):
                    closed = [*self.iterators, *["events"] * bool(self.index)]
                    cleanup = f"{self.name(stop, 'stop')}({', '.join(closed)})"
                    self.add(f"try: {cleanup}" if self.ends_run else cleanup)
                    if self.ends_run:
                        self.add("finally: run.finish()")
                self.add(f"if type(error) is not {self.name(Stopped, 'Stopped')}: raise" if self.ends_run else "raise")
            if self.ends_run:
                self.add("else: run.finish()")
            self.add("return; yield")
        return self.compile("stage")

    def _start_counting(self) -> str:
        """The lambda makes cells of the counters, which any thread can read, also once the stage has ended."""
        if not self.counters.counted:
            return ""
        names = listed(self.counters.names)
        return f"{names} = run.tally.so_far(COUNTERS); run.tally.readers[COUNTERS] = lambda: {names}"

    def _body(self) -> None:
        root = self.line.root
        self.write_row(root)
        if self.index:
            self._receive()
        for place in root.flow.places[root.phase + 1 :]:
            if place not in self.stage.arriving:
                self.write_row(place)

    def _receive(self) -> None:
        before = self.line.stages[self.index - 1]
        arriving = self.stage.arriving
        if isinstance(queue := before.boundary, ops.Queue) and queue.is_direct:
            outcome = self._outcome(queue)
            with self.block(f"for {listed([outcome, 'row', *map(self.variable, arriving[queue.place])])} in events:"):
                self._spread(outcome, queue.outs)
                self.write_row(queue.place, partial(self._count_results, queue))
                self.attend()
            return
        if self._is_bare(self.index - 1):
            ((place, slots),) = arriving.items()
            with self.block(f"for {packed(self._fields(slots, self.variable))} in events:"):
                self.write_row(place)
                self.attend()
            return
        places = sorted(arriving, key=lambda place: (-place.flow.depth, place.phase))  # The most frequent first.
        with self.block("for event in events:"):
            only = len(places) == 1 and not self.ticks
            if not only:
                self.add("tag = event[0]")
            for number, place in enumerate(places):
                if only:
                    self._handle(place, before)
                else:
                    with self.block(f"{'elif' if number else 'if'} tag == {self.conventions.tag(place)}:"):
                        self._handle(place, before)
            if self.ticks:
                self.add("else: yield event; continue" if places else "yield event")
            self.attend()

    def _handle(self, place: Place, before: Stage) -> None:
        queue = before.boundary if isinstance(before.boundary, ops.Queue) and before.boundary.place is place else None
        outcome = [] if queue is None else [self._outcome(queue)]
        slots = _layout(place, before)
        if queue and self.counts == "steps" and not _sends_only_jobs(queue):
            self.add("was_job = type(event) is list")
        self.add(f"{listed(['_', 'row', *outcome, *map(self.variable, slots)])} = event; event = None")
        if queue:
            self.take_outcome(outcome[0], queue.outs, tuple(call.step for call in queue.calls))
        self.write_row(place, partial(self._count_results, queue) if queue else None)

    def _count_results(self, queue: ops.Queue) -> None:
        for call in queue.calls:
            if call.step.skips or call.step.verb == "flat_map":
                continue  # Its `Settle` or its loop counts them.
            was_job = "True" if _sends_only_jobs(queue) else "was_job"
            self.count(call.step, "rows_out", self.variable(call.outs[0]) if call.step.verb == "filter" else was_job)

    def _outcome(self, queue: ops.Queue) -> str:
        return self.variable(queue.outs[0]) if len(queue.outs) == 1 else "outcome"

    def take_outcome(self, outcome: str, outs: list[Slot], steps: tuple[Step, ...]) -> None:
        if not steps[0].skips:  # Otherwise a `Settle` looks at it.
            self.add(f"if type({outcome}) is {self.name(Failed, 'Failed')}: {self.failure(outcome, steps)}")
        self._spread(outcome, outs)

    def _spread(self, outcome: str, outs: list[Slot]) -> None:
        if len(outs) > 1:
            self.add(f"{listed(map(self.target, outs))} = {outcome}; {outcome} = None")

    def failure(self, outcome: str, steps: tuple[Step, ...]) -> str:
        return f"run.fail({outcome}, {self.name(steps, 'steps')}, row)"

    def write_row(self, place: Place, count: Callable[[], None] | None = None) -> None:
        """One row of `place`: its ops, its event, the rows under it, and its next phase. `count` counts its origin."""
        with self.at(place):
            if count:
                count()
            shuffle = self.index and _shuffle_of(place)
            if shuffle and shuffle in self.line.stages[self.index - 1].ops:
                self.count(shuffle.step, "rows_out")
            for code in self._ending[place]:
                code.write_end()
            here = self._ops[place]
            for op in here:
                if not _makes_children(op):
                    write_op(self, op)
            if place in self.stage.leaving:
                self._send(place)
            for op in here:
                if _makes_children(op):
                    write_op(self, op)
        for following in place.flow.places[place.phase + 1 : place.phase + 2]:
            if following not in self.stage.arriving and place.flow is not self.line.root.flow:
                self.write_row(following)

    def attend(self) -> None:
        """End a turn of a loop."""
        if self.ticks:
            self.add(f"if bell.rung: yield {self.name(TICK, 'TICK')}")
        if self.conventions.stoppable:
            self.add("if bell.closed: raise bell.closed")

    def _is_bare(self, index: int) -> bool:
        """Whether the events that leave a stage need no tag."""
        stage = self.line.stages[index]
        is_last = index == len(self.line.stages) - 1
        if is_last or stage.boundary or self.line.reads_ahead(index):
            return False
        return len(stage.leaving) == 1 and not any(isinstance(op, ops.Fork) for op in stage.ops)

    def _fields(self, slots: list[Slot], text: Callable[[Slot], str]) -> list[str]:
        return ["row"] * (self.conventions.row != "none") + [text(slot) for slot in slots]

    def event(self, place: Place, text: Callable[[Slot], str]) -> str:
        """The statement that sends a row of `place` to the next stage."""
        slots = self.stage.leaving[place]
        if self._is_bare(self.index):
            return f"yield {packed(self._fields(slots, text))}"
        return f"yield {listed([str(self.conventions.tag(place)), 'row', *map(text, slots)])}"

    def _send(self, place: Place) -> None:
        queue = self.stage.boundary
        if not (isinstance(queue, ops.Queue) and queue.place is place):
            self.enter(ALWAYS)
            self.add(self.event(place, self.read))
            return
        self.enter(queue.guard if queue.only_jobs else ALWAYS)
        for call in queue.calls:
            if call.step.checks_args:
                self.count(call.step, "rows_in", self.test(queue.guard))
        values = [self.read(slot) for slot in self.stage.leaving[place]]
        if queue.is_direct:
            self._add_to_batch(queue, ["row", *self.args(queue), *values])
            return
        job = f"yield [{', '.join([self.name(PENDING, 'PENDING'), 'row', packed(self.args(queue)), *values])}]"
        if (condition := self.test(queue.guard)) == "True":
            self.add(job)
        else:
            nothing = packed(["None"] * len(queue.outs))
            self.add(f"if {condition}: {job}")
            self.add(f"else: yield {listed([str(self.conventions.tag(place)), 'row', nothing, *values])}")

    def _add_to_batch(self, queue: ops.Queue, values: list[str]) -> None:
        """The stage first yields a list for each of `values`, and then only says when they are full."""
        lists = [self.temporary("batch") for _ in values]
        self.prologue.append(f"{listed(lists)} = {listed(['[]'] * len(lists))}; yield {listed(lists)}")
        self.add("; ".join(f"{name}.append({value})" for name, value in zip(lists, values, strict=True)))
        self.add(f"if len({lists[0]}) == {queue.calls[0].step.options.batch_size}: yield True")


def _sends_only_jobs(queue: ops.Queue) -> bool:
    return queue.only_jobs or not queue.guard.given(queue.place.flow.known).flags


def _shuffle_of(place: Place) -> ops.Shuffle | None:
    maker = place.flow.maker if place.flow.parent and not place.phase else None
    return maker if isinstance(maker, ops.Shuffle) else None


def _makes_children(op: Op) -> bool:
    """Whether it gives rows under its own place, which must follow that place's event."""
    return isinstance(op, ops.Fork) or (isinstance(op, ops.Makes) and op.flow.parent is op.place)


def _layout(place: Place, before: Stage) -> list[Slot]:
    """The slots in an event of `place` that `before` sends."""
    maker = place.flow.maker if place.flow.parent and not place.phase else None
    pairs = [op.pair for op in before.ops if isinstance(op, ops.Fork)]
    if isinstance(maker, ops.Pair) and (maker is before.boundary or maker in pairs):
        return maker.outs + [slot for slots in maker.carried for slot in slots]
    return maker.outs if isinstance(maker, ops.Pull) else before.leaving[place]


def _last_readers(stage: Stage) -> dict[Slot, Op | None]:
    """For each value, the op after which it can be released, if that is on the value's own row."""
    last: dict[Slot, Op | None] = {}
    kept = {slot for slots in stage.leaving.values() for slot in slots}
    for op in stage.ops:
        for slot in op.reads():
            last[slot] = op
            if slot.bit or op.place is not slot.place or _makes_children(op) or isinstance(op, ops.Queue):
                kept.add(slot)
    return {slot: op for slot, op in last.items() if slot not in kept}
