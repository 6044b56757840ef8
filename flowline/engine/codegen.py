"""Writes the generator function of one stage: levels become loops, columns locals, and filters `if`s."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import singledispatchmethod
from typing import Any

from flowline.engine import ops
from flowline.engine.bell import Stopped
from flowline.engine.collector_code import Collector, collector, held_row
from flowline.engine.events import IDLE, PENDING, TICK, stop
from flowline.engine.failures import Failed, unpaired
from flowline.engine.line import Line, Place, Stage
from flowline.engine.ops import ALWAYS, Op, Slot
from flowline.engine.source import Site
from flowline.engine.step import Step
from flowline.engine.tasks import Task
from flowline.engine.workers.policy import serial_function
from flowline.engine.writer import Writer, assign, listed, packed

_END = object()
_NO_ROWS = iter(())


@dataclass
class Conventions:
    """What all stages of a program agree on."""

    #: What `row` holds: nothing, since the run can count; the input row's number; or its number and values.
    row: str
    #: Whether loops must notice that another thread has closed the run.
    stoppable: bool
    #: Gives the function `(run, row, *given)` that starts a fork.
    fork: Callable[[ops.Fork], Callable[..., Any]]
    tags: dict[object, int] = field(default_factory=dict)

    def tag(self, kind: Place | Op) -> int:
        return self.tags.setdefault(kind, len(self.tags))


class StageCode(Writer):
    """The code of `line.stages[index]`: a function of `(events, run, row, *line.given)`."""

    def __init__(self, line: Line, index: int, conventions: Conventions, is_main: bool) -> None:
        super().__init__()
        self.line, self.index, self.conventions = line, index, conventions
        self.stage = line.stages[index]
        self.ends_run = is_main and index == len(line.stages) - 1
        self.prologue: list[str] = []
        self._ticks = line.reads_ahead(index)
        self._iterators: list[str] = []
        self._ops: dict[Place, list[Op]] = defaultdict(list)
        for op in self.stage.ops:
            self._ops[op.place].append(op)
        self._last_reader = _last_readers(self.stage)
        self._collectors = {
            op: collector(op, self) for op in self.stage.ops if isinstance(op, ops.Cut | ops.Gather | ops.Pack)
        }
        self._ending: dict[Place, list[Collector]] = defaultdict(list)
        for op, code in self._collectors.items():
            self._ending[op.end].append(code)

    def function(self) -> Callable[..., Any]:
        given = [self.variable(slot) for slot in self.line.given]
        with self.block(f"def stage({', '.join(['events', 'run', 'row', *given])}):"):
            self.add(lambda: assign([name for name in self.unset if name not in given], "None"))
            with self.block("try:"):
                if self.ends_run:
                    self.add("run.open()")
                if self._ticks or self.conventions.stoppable:
                    self.add("bell = run.bell")
                self.add(lambda: "; ".join(self.prologue))
                self._body()
            with self.block("except BaseException as error:"):
                with self.block("try:"):
                    self.add("blame(error, run, globals(), locals())")
                with self.block("finally:"):
                    closed = [*self._iterators, *["events"] * bool(self.index)]
                    cleanup = f"{self.name(stop, 'stop')}({', '.join(closed)})"
                    self.add(f"try: {cleanup}" if self.ends_run else cleanup)
                    if self.ends_run:
                        self.add("finally: run.finish()")
                self.add(f"if type(error) is not {self.name(Stopped, 'Stopped')}: raise" if self.ends_run else "raise")
            if self.ends_run:
                self.add("else: run.finish()")
            self.add("return; yield")
        return self.compile("stage")

    def _body(self) -> None:
        root = self.line.root
        self._row(root)
        if self.index:
            self._receive()
        for place in root.flow.places[root.phase + 1 :]:
            if place not in self.stage.arriving:
                self._row(place)

    def _receive(self) -> None:
        before = self.line.stages[self.index - 1]
        arriving = self.stage.arriving
        if isinstance(queue := before.boundary, ops.Queue) and queue.is_direct:
            outcome = self._outcome(queue)
            event = listed(["row", *"_" * len(queue.args), *map(self.variable, arriving[queue.place])])
            with self.block(f"for {event}, {outcome} in events:"):
                self._spread(outcome, queue.outs)
                self._row(queue.place)
                self._attend()
            return
        if self._is_bare(self.index - 1):
            ((place, slots),) = arriving.items()
            with self.block(f"for {packed(self._fields(slots, self.variable))} in events:"):
                self._row(place)
                self._attend()
            return
        places = sorted(arriving, key=lambda place: (-place.flow.depth, place.phase))  # The most frequent first.
        with self.block("for event in events:"):
            only = len(places) == 1 and not self._ticks
            if not only:
                self.add("tag = event[0]")
            for number, place in enumerate(places):
                if only:
                    self._handle(place, before)
                else:
                    with self.block(f"{'elif' if number else 'if'} tag == {self.conventions.tag(place)}:"):
                        self._handle(place, before)
            if self._ticks:
                self.add("else: yield event; continue" if places else "yield event")
            self._attend()

    def _handle(self, place: Place, before: Stage) -> None:
        queue = before.boundary if isinstance(before.boundary, ops.Queue) and before.boundary.place is place else None
        outcome = [] if queue is None else [self._outcome(queue)]
        slots = _layout(place, before)
        self.add(f"{listed(['_', 'row', *outcome, *map(self.variable, slots)])} = event; event = None")
        if queue:
            self._take_outcome(outcome[0], queue.outs, tuple(call.step for call in queue.calls))
        self._row(place)

    def _outcome(self, queue: ops.Queue) -> str:
        return self.variable(queue.outs[0]) if len(queue.outs) == 1 else "outcome"

    def _take_outcome(self, outcome: str, outs: list[Slot], steps: tuple[Step, ...]) -> None:
        if not steps[0].skips:  # Otherwise a `Settle` looks at it.
            self.add(f"if type({outcome}) is {self.name(Failed, 'Failed')}: {self._fail(outcome, steps)}")
        self._spread(outcome, outs)

    def _spread(self, outcome: str, outs: list[Slot]) -> None:
        if len(outs) > 1:
            self.add(f"{listed(map(self.target, outs))} = {outcome}; {outcome} = None")

    def _fail(self, outcome: str, steps: tuple[Step, ...]) -> str:
        return f"run.fail({outcome}, {self.name(steps, 'steps')}, row)"

    def _row(self, place: Place) -> None:
        """One row of `place`: its ops, its event, the rows under it, and its next phase."""
        with self.at(place):
            for code in self._ending[place]:
                code.write_end()
            here = self._ops[place]
            for op in here:
                if not _makes_children(op):
                    self._write(op)
            if place in self.stage.leaving:
                self._send(place)
            for op in here:
                if _makes_children(op):
                    self._write(op)
        for following in place.flow.places[place.phase + 1 : place.phase + 2]:
            if following not in self.stage.arriving and place.flow is not self.line.root.flow:
                self._row(following)

    def _attend(self) -> None:
        """End a turn of a loop."""
        if self._ticks:
            self.add(f"if bell.rung: yield {self.name(TICK, 'TICK')}")
        if self.conventions.stoppable:
            self.add("if bell.closed: raise bell.closed")

    # Events.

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
        values = [self.read(slot) for slot in self.stage.leaving[place]]
        if queue.is_direct:
            self.add(f"yield {listed(['row', *self.args(queue), *values])}")
            return
        job = f"yield [{', '.join([self.name(PENDING, 'PENDING'), 'row', packed(self.args(queue)), *values])}]"
        if (condition := self.test(queue.guard)) == "True":
            self.add(job)
        else:
            nothing = packed(["None"] * len(queue.outs))
            self.add(f"if {condition}: {job}")
            self.add(f"else: yield {listed([str(self.conventions.tag(place)), 'row', nothing, *values])}")

    # Ops.

    @singledispatchmethod
    def _write(self, op: Op) -> None:
        """A `Queue` is written with its place's event, and a `Pair` runs after the stage."""

    @_write.register
    def _(self, op: ops.Call) -> None:
        step = op.step
        self.enter(op.guard)
        args = self.args(op)
        site = Site(step, args)
        dead = [slot for slot in dict.fromkeys(slot for slot, _ in op.args) if self._last_reader.get(slot) is op]
        if step.supervised:
            caller, task = self.temporary("call"), self.name(Task([step]), "task")
            self.prologue.append(f"{caller} = {self.name(serial_function, 'supervise')}({task}, run)")
            if step.verb == "filter" and not step.skips:
                self.reset(op.outs)
            outcome = self.target(op.outs[0]) if len(op.outs) == 1 else "outcome"
            self.add(f"{outcome} = {caller}({', '.join(args)})")
            self._take_outcome(outcome, op.outs, (step,))
        else:
            for index, declared in step.input_checks.items() if step.checks_args else ():
                self.check(declared, args[index], site)
            call = f"{self.name(step.func, step.verb)}({', '.join(args)})"
            if step.verb == "filter":
                self.define(op.outs[0], call, site)
            elif step.verb == "flat_map":
                self.add(f"{self.target(op.outs[0])} = {call}", site)
            else:
                is_plain = len(op.outs) == 1 and not (step.output_checks or step.may_return_empty)
                if dead and is_plain and self.reuse(op.outs[0], dead[-1]):
                    dead.pop()
                targets = [self.target(slot) for slot in op.outs]
                self.add(f"{targets[0]} = {call}" if targets else call, site)
                self.accept(step, targets, site)
        self.add(assign(map(self.variable, dead), "None"))

    @_write.register
    def _(self, op: ops.Settle) -> None:
        failed, succeeded, *outs = op.outs
        self.enter(op.guard)
        self.reset([slot for slot in op.outs if slot.bit])
        (outcome,) = self.args(op)
        with self.block(f"if type({outcome}) is {self.name(Failed, 'Failed')}:"):
            self.add(f"{self.variable(failed)} = True; {self._fail(outcome, (op.step,))}")
        results = f"; {packed([self.target(slot, surely=False) for slot in outs])} = {outcome}" if outs else ""
        self.add(f"else: {self.variable(succeeded)} = True{results}")
        self.add(f"{outcome} = None")

    @_write.register
    def _(self, op: ops.Require) -> None:
        self.enter(op.guard)
        facts = f"{self.name(op.step, 'step')}, {self.name(op.names, 'names')}, {listed(self.args(op))}"
        self.add(f"if not ({self.test(op.tests[0])}): raise {self.name(unpaired, 'unpaired')}({facts})", Site(op.step))

    @_write.register
    def _(self, op: ops.Check) -> None:
        self.enter(op.guard)
        self.check(op.declared, self.args(op)[0], Site(op.step))

    @_write.register
    def _(self, op: ops.AnyOf) -> None:
        self.enter(ALWAYS)
        self.define(op.outs[0], " or ".join(map(self.test, op.tests)))

    @_write.register
    def _(self, op: ops.Unless) -> None:
        self.enter(ALWAYS)
        self.define(op.outs[0], f"not ({self.test(op.tests[0])})")

    @_write.register
    def _(self, op: ops.Choose) -> None:
        self.enter(op.guard)
        target, args = self.target(op.outs[0]), op.args

        def replaced(rival: int, histories: tuple[int, int] | None) -> str:
            if histories is None:
                return self.test(args[rival].guard)
            # A step's history includes that of each step before it.
            new, old = (self.read(args[index].slot) for index in histories)
            return f"{self.test(args[rival].guard)} and {new} != {old} == {new} & {old}"

        # Many branches would nest too deeply as one expression, so each one overwrites those before it.
        self.add(f"{target} = {self.read(args[0].slot)}")
        for (slot, guard), rivals in zip(args[1:], op.rivals[1:], strict=False):
            wins = [self.test(guard), *(f"not ({replaced(*rival)})" for rival in rivals)]
            self.add(f"if {' and '.join(wins)}: {target} = {self.read(slot)}")

    @_write.register
    def _(self, op: ops.Output) -> None:
        self.enter(op.guard)
        self.add(f"yield {packed(self.args(op))}")

    @_write.register
    def _(self, op: ops.Feed) -> None:
        self.enter(ALWAYS)
        self.add(f"yield {listed([str(self.conventions.tag(op)), 'row', *self.args(op)])}")

    @_write.register
    def _(self, op: ops.Pull) -> None:
        self.enter(op.guard)
        self.add(f"yield ({self.conventions.tag(op)}, row, {packed(self.args(op))})")

    @_write.register
    def _(self, op: ops.Lift) -> None:
        self.enter(ALWAYS)
        for slot, value in zip(op.outs, [self.test(op.tests[0]), *self.args(op)], strict=True):
            self.add(f"{self.variable(slot)} = {value}")

    @_write.register
    def _(self, op: ops.Cut | ops.Gather | ops.Pack) -> None:
        self.enter(op.guard)
        self._collectors[op].write_row()

    @_write.register
    def _(self, op: ops.Fork) -> None:
        self.enter(ALWAYS)
        given = [self.read(slot) for line in op.lines for slot in line.given]
        self.add(f"yield from {self.name(self.conventions.fork(op), 'fork')}({', '.join(['run', 'row', *given])})")

    @_write.register
    def _(self, op: ops.Loop) -> None:
        if len(op.sources) == 1:
            self._loop(op, op.sources[0])
        else:
            self._loop_side_by_side(op)
        for source in op.sources:
            if source.args:
                self.add(f"{self.variable(source.args[0].slot)} = None")

    def _loop(self, loop: ops.Loop, source: ops.Rows) -> None:
        self.enter(source.guard)
        item, site = self._item(source), self._site(source)
        rows = "events" if isinstance(source, ops.Input) else self._iterable(source) if source.args else "(None,)"
        targets = item
        if isinstance(source, ops.Input) and self._ticks:
            self.add("number = -1")
        elif isinstance(source, ops.Input) and self.conventions.row != "none":
            targets, rows = f"row, {item}", "enumerate(events)"
        with self.block(f"for {targets} in {rows}:", site):
            if isinstance(source, ops.Input) and self._ticks:
                self.add(f"if {item} is {self.name(IDLE, 'IDLE')}: yield {item}; continue")
                self.add("row = number = number + 1")
            self._bind(source, site)
            self._row(loop.flow.place())
            self._attend()

    def _loop_side_by_side(self, loop: ops.Loop) -> None:
        self.enter(ALWAYS)
        end, sites = self.name(_END, "END"), [self._site(source) for source in loop.sources]
        items = [self.temporary("item") for _ in loop.sources]
        iterators = [self._iterable(source) for source in loop.sources]
        for source, rows, site in zip(loop.sources, iterators, sites, strict=True):
            start = f"{self.name(source.step, 'step')}.children" if isinstance(source, ops.Expand) else "iter"
            self.add(
                f"{rows} = {start}({rows}) if {self.test(source.guard)} else {self.name(_NO_ROWS, 'NO_ROWS')}", site
            )
        with self.block("while True:"):
            for item, rows, site in zip(items, iterators, sites, strict=True):
                self.add(f"{item} = next({rows}, {end})", site)
            self.add(f"if {' and '.join(f'{item} is {end}' for item in items)}: break")
            for source, item, site in zip(loop.sources, items, sites, strict=True):
                with self.block(f"if {item} is {end}:"):
                    for slot in source.outs:
                        self.add(f"{self.variable(slot)} = {slot.absent}")
                with self.block("else:"):
                    if isinstance(source, ops.Expand):
                        self.add(f"{self.variable(source.outs[0])} = True")
                    self.add(f"{self._item(source)} = {item}")
                    self._bind(source, site)
            self._row(loop.flow.place())
            self._attend()

    def _iterable(self, source: ops.Rows) -> str:
        rows = self.target(source.args[0].slot, surely=False)
        if isinstance(source, ops.Expand):
            self._iterators.append(rows)
        return rows

    def _site(self, source: ops.Rows) -> Site | None:
        if not isinstance(source, ops.Expand):
            return None
        rows, *args = self.args(source)
        return Site(source.step, args, f"{self.name(source.step, 'step')}.children({rows})")

    def _item(self, source: ops.Rows) -> str:
        """What a source's next item is assigned to."""
        if isinstance(source, ops.Replay):
            return packed(held_row(source.place) + [self.variable(slot) for slot in source.outs])
        return self.variable(source.outs[2]) if len(source.outs) > 2 else "_"

    def _bind(self, source: ops.Rows, site: Site | None) -> None:
        """Check an item of the source or of a flat_map, and spread it over its columns."""
        if not isinstance(source, ops.Input | ops.Expand):
            return
        step, targets = source.step, [self.variable(slot) for slot in source.outs[2:]]
        if isinstance(source, ops.Input):
            site, row = Site(step), self.conventions.row
            self.accept(step, targets, site)
            if row == "values":
                self.add(f"row = (row, {listed(targets)})")
        elif site:
            self.accept(step, targets, site)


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
