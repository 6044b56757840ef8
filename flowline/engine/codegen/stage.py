"""Writes the generator function of one stage: flows become loops, slots variables, and guards `if`s."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from flowline.engine.codegen.collectors import collector
from flowline.engine.codegen.simple_ops import write_op
from flowline.engine.codegen.stage_writer import Collector, Conventions, StageWriter, makes_children
from flowline.engine.codegen.writer import assign, listed, packed
from flowline.engine.runtime.events import PENDING
from flowline.engine.runtime.snapshot import IMMUTABLE, SOLE_REFERENCE, holds_shared, snapshot
from flowline.model import ops
from flowline.model.iterators import stop
from flowline.model.ops import ALWAYS, Line, Op, Place, Slot, Stage
from flowline.model.verbs import FilterStep, FlatMapStep


class StageCode(StageWriter):
    """Writes a function of `(events, run, row, *line.given)`, which takes the events of the stage before it."""

    def __init__(self, line: Line, index: int, conventions: Conventions, is_main: bool) -> None:
        super().__init__(line, index, conventions)
        self._ends_run = conventions.owns_run and is_main and index == len(line.stages) - 1
        self._ops: dict[Place, list[Op]] = defaultdict(list)
        self._ending: dict[Place, list[Collector]] = defaultdict(list)
        for op in self.stage.ops:
            self._ops[op.place].append(op)
            if isinstance(op, ops.Regroups | ops.Gather | ops.Pack):
                self.collectors[op] = collector(op, self)
                self._ending[op.end].append(self.collectors[op])

    def function(self) -> Callable[..., Any]:
        given = [self.variable(slot) for slot in self.line.given]
        with self.block(lambda: f"def stage({', '.join(['events', 'run', 'row', *given, *self.as_defaults()])}):"):
            self.add(self.recall_statement)
            self.add(lambda: assign([name for name in self.unset if name not in given], "None"))
            with self.block("try:"):
                if self._ends_run:
                    self.add("run.open()")
                if self.is_read_ahead or self.conventions.stoppable:
                    self.add("wakeup = run.wakeup")
                self.add(self._start_counting)
                self.add(lambda: "; ".join(self.prologue))
                self._body()
                if self._ends_run:
                    self.add("run.finish()")
            with self.block("except BaseException as error:"):
                self.add("try: blame(error, run, globals(), locals())")
                with self.block("finally:"):
                    self._clean_up()
                self.add("raise")
            self.add("return; yield")
        return self.compile("stage")

    def _clean_up(self) -> None:
        owned = [*self.iterators, "events"] if self.index else self.iterators  # The source is the run's.
        closing = f"{self.name(stop, 'stop')}({', '.join(owned)})"
        if self._ends_run:
            self.add(f"try: {closing}")
            self.add("finally: run.finish(error)")
        else:
            self.add(closing)

    def _start_counting(self) -> str:
        """The lambda makes cells of the counters, which any thread can read, also once the stage has ended."""
        if not self.counters.counted:
            return ""
        names = listed(self.counters.names)
        return f"{names} = run.counts.so_far(COUNTERS); run.counts.watch(COUNTERS, lambda: {names})"

    def _body(self) -> None:
        root = self.line.root
        self.write_row(root)
        if self.index:
            self._receive(self.line.stages[self.index - 1])
        for place in root.flow.places[root.phase + 1 :]:
            if place not in self.stage.arriving:
                self.write_row(place)

    def write_row(self, place: Place, count: Callable[[], None] | None = None) -> None:
        with self.at(place):
            if count:
                count()
            if (
                isinstance(place.maker, ops.Shuffle)
                and self.index
                and place.maker in self.line.stages[self.index - 1].ops
            ):
                self.count(place.maker.step, "rows_out")
            for code in self._ending[place]:
                code.write_end()
            for op in self._ops[place]:
                if not (makes_children(op) or isinstance(op, ops.Output)):
                    write_op(self, op)
            self._take_snapshots(place)
            for op in self._ops[place]:
                if isinstance(op, ops.Output):
                    write_op(self, op)
            if place in self.stage.leaving:
                self._send(place)
            for op in self._ops[place]:
                if makes_children(op):
                    write_op(self, op)
        for following in place.flow.places[place.phase + 1 : place.phase + 2]:
            if following not in self.stage.arriving and place.flow is not self.line.root.flow:
                self.write_row(following)

    def _take_snapshots(self, place: Place) -> None:
        for slot, is_argument in self.stage.snapshots.items():
            if slot.place is place:
                self.enter(ALWAYS)
                name = self.target(slot, surely=False)
                needs_copy = f"type({name}) not in {self.name(IMMUTABLE, 'IMMUTABLE')}"
                if isinstance(slot.op, ops.Loop) and isinstance(slot.op.sources[0], ops.Input):
                    needs_copy += " and not run.source.is_in_memory"
                is_shared = f"{self.name(sys.getrefcount, 'getrefcount')}({name}) > {SOLE_REFERENCE}"
                needs_copy += f" and ({is_shared} or {self.name(holds_shared, 'holds_shared')}({name}))"
                self.add(f"if {needs_copy}: {name} = {self.name(snapshot, 'snapshot')}({name}, {is_argument})")

    def _receive(self, before: Stage) -> None:
        arriving = self.stage.arriving
        if isinstance(queue := before.boundary, ops.Queue) and queue.is_inline:
            outcome = self._outcome(queue)
            with self.block(f"for {listed([outcome, 'row', *map(self.variable, arriving[queue.place])])} in events:"):
                self.spread(outcome, queue.outs)
                self.write_row(queue.place, partial(self._count_results, queue))
                self.write_checkpoint()
        elif self.is_untagged(self.index - 1):
            ((place, slots),) = arriving.items()
            with self.block(f"for {self.untagged_event([*map(self.variable, slots)])} in events:"):
                self.write_row(place)
                self.write_checkpoint()
        else:
            with self.block("for event in events:"):
                self._dispatch(before)
                self.write_checkpoint()

    def _dispatch(self, before: Stage) -> None:
        """Tell by its tag which place an event is of. The deepest come first, as they are the most frequent."""
        places = sorted(self.stage.arriving, key=lambda place: (-place.flow.depth, place.phase))
        if len(places) == 1 and not self.is_read_ahead:
            self._handle(places[0], before)
            return
        self.add("tag = event[0]")
        for number, place in enumerate(places):
            with self.block(f"{'elif' if number else 'if'} tag == {self.conventions.tag(place)}:"):
                self._handle(place, before)
        if self.is_read_ahead:
            self.add("else: yield event; continue" if places else "yield event")

    def _handle(self, place: Place, before: Stage) -> None:
        queue = before.boundary if isinstance(before.boundary, ops.Queue) and before.boundary.place is place else None
        outcome = [] if queue is None else [self._outcome(queue)]
        if queue and self.counting == "steps" and not queue.sends_only_jobs:
            self.add("was_job = type(event) is list")
        names = ["_", "row", *outcome, *map(self.variable, _slots_in_event(place, before))]
        self.add(f"{listed(names)} = event; event = None")
        if queue:
            self.take_outcome(outcome[0], queue.outs, tuple(call.step for call in queue.calls))
        self.write_row(place, partial(self._count_results, queue) if queue else None)

    def _count_results(self, queue: ops.Queue) -> None:
        for call in queue.calls:
            if isinstance(call.step, FilterStep) and not call.step.skips:
                self.count(call.step, "rows_out", self.variable(call.outs[0]))
            elif not (call.step.skips or isinstance(call.step, FlatMapStep)):  # Else `HandleFailure` or a loop counts.
                self.count(call.step, "rows_out", "True" if queue.sends_only_jobs else "was_job")

    def _outcome(self, queue: ops.Queue) -> str:
        return self.variable(queue.outs[0]) if len(queue.outs) == 1 else "outcome"

    def _send(self, place: Place) -> None:
        queue = self.stage.boundary
        if isinstance(queue, ops.Queue) and queue.place is place:
            self._send_to_queue(queue)
        else:
            self.enter(ALWAYS)
            self.add(self.event(place, self.read))

    def _send_to_queue(self, queue: ops.Queue) -> None:
        self.enter(queue.guard if queue.only_jobs else ALWAYS)
        is_job, args = self.test(queue.guard), self.args(queue)
        for call in queue.calls:
            if call.step.takes_rows:
                self.count(call.step, "rows_in", is_job)
        values = [self.read(slot) for slot in self.stage.leaving[queue.place]]
        with nullcontext() if is_job == "True" else self.block(f"if {is_job}:"):
            self.note_arguments(args)
            if queue.is_inline:
                self._add_to_batch(queue, ["row", *args, *values])
            else:
                self.add(f"yield [{', '.join([self.name(PENDING, 'PENDING'), 'row', packed(args), *values])}]")
        if is_job != "True":
            nothing = packed(["None"] * len(queue.outs))
            self.add(f"else: yield {listed([str(self.conventions.tag(queue.place)), 'row', nothing, *values])}")

    def _add_to_batch(self, queue: ops.Queue, values: list[str]) -> None:
        """The stage first yields a list for each of `values`, and then only says when they are full."""
        lists = [self.temporary("batch") for _ in values]
        self.prologue.append(f"{listed(lists)} = {listed(['[]'] * len(lists))}; yield {listed(lists)}")
        self.add("; ".join(f"{name}.append({value})" for name, value in zip(lists, values, strict=True)))
        self.add(f"if len({lists[0]}) == {queue.step.options.batch_size}: yield True")


def _slots_in_event(place: Place, before: Stage) -> list[Slot]:
    """The slots in an event of `place` that `before` sends."""
    maker = place.maker
    if isinstance(maker, ops.Pair) and (maker is before.boundary or maker in [fork.pair for fork in before.forks]):
        return maker.outs + [slot for slots in maker.carried for slot in slots]
    return maker.outs if isinstance(maker, ops.StreamingReduce) else before.leaving[place]
