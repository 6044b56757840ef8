"""Compiles a line of stages into a chain of generators.

>>> import inspect
>>> from flowline import pipe
>>> p = pipe.input("n").map("n", "n", abs).window("n", "total", 2, 2, sum).output("total")
>>> first, second = p._runner.plain.generators
>>> print(*inspect.getsource(first).splitlines()[4:10], sep="\\n")
        for v4 in events:
            v4 = map_0(v4)
            if type(v4) is not usual_0: v4, usual_0 = accept_result_1(step_2, v4, run); last_usual_0 = usual_0
            rows1.append(v4)
            if len(rows1) == 2:
                yield rows1
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from flowline.engine.codegen.stage import StageCode
from flowline.engine.codegen.stage_writer import Conventions
from flowline.engine.runtime.counts import Counting
from flowline.engine.runtime.events import Events
from flowline.engine.runtime.pairing import Side, pair_branches, pair_in_line
from flowline.engine.runtime.reducing import in_other_loops, lend_bare_rows, lend_rows, takes_bare_rows
from flowline.engine.runtime.run import Run
from flowline.engine.workers.queue import through_queue, through_share
from flowline.engine.workers.serial import inline_batches
from flowline.engine.workers.task import Task
from flowline.model import ops
from flowline.model.iterators import Chained
from flowline.model.ops import Line
from flowline.model.step import calling
from flowline.model.verbs import ReduceStep, ShuffleStep

#: A function of `(events, run, row, *given)` that gives the events for the next one.
Generator = Callable[..., Events]


class Variant(NamedTuple):
    """Tells one compiled form of a pipeline from another."""

    run_per_row: bool = False  # For `batch`.
    stoppable: bool = False  # It runs on a thread of its own.
    has_marks: bool = False  # Each output row ends with a mark to resume from.
    for_calls: bool = False  # Its source is one row in a tuple.
    counting: Counting = "nothing"
    notes_arguments: bool = False  # A job records what it reads.
    #: Whether its source is read in blocks, which are turned into rows on the way or else reach the output.
    blocks: Literal[None, "to rows", "to output"] = None
    prefetches: bool = False  # Its output rows wait for their reader.
    suspends: bool = False  # For `acall`: it yields `IDLE` rather than wait.


class Program:
    """A program is the compiled form of a line. It holds no state, and serves any number of runs at once."""

    def __init__(self, line: Line, variant: Variant, is_part: bool = False) -> None:
        """With `is_part`, it runs within a flow of blocks, and the run goes on after its end."""
        stages = list(line.all_stages())
        every_op = [op for stage in stages for op in stage.ops]
        calls = [call for op in every_op for call in (op.calls if isinstance(op, ops.Queue) else [op])]
        steps = [op.step for op in calls if isinstance(op, ops.StepOp)]
        lags = bool(variant.blocks) or any(isinstance(op, ops.Queue | ops.Pack) for op in every_op)
        lags |= any(isinstance(stage.boundary, ops.StreamingReduce) and len(stage.leaving) > 1 for stage in line.stages)
        row: Any = "position" if lags or any(step.may_leave_out_rows for step in steps) else "none"
        row = "values" if any(step.skips or step.needs_outer_run for step in calling(steps)) else row
        #: Whether events say which input row they came from. Otherwise that is the last one read.
        self.numbers_rows = row != "none"
        #: Whether the source may yield `IDLE` rather than block.
        self.takes_idle = line.reads_ahead()
        #: Whether a run leaves nothing in its `Run`, so that one-row calls can share one.
        self.is_stateless = not (
            self.numbers_rows
            or any(isinstance(step, ReduceStep | ShuffleStep) for step in steps)
            or any(step.is_supervised or step.operator or step.is_random for step in calling(steps))
        )
        owns_run = not (is_part or (variant.for_calls and self.is_stateless))
        self._conventions = Conventions(
            row, variant.stoppable, variant.counting, variant.notes_arguments, owns_run, self._fork
        )
        self._is_for_calls = variant.for_calls
        self.generators = self._compile(line, is_main=True)
        del self._conventions

    def start(self, source: Iterable[Any], run: Run) -> Events:
        events: Any = source
        for generator in self.generators:
            events = generator(events, run, None)
        return events  # type: ignore[no-any-return]

    def _compile(self, line: Line, is_main: bool) -> list[Generator]:
        generators = []
        for index, stage in enumerate(line.stages):
            generators.append(StageCode(line, index, self._conventions, is_main).function())
            if stage.boundary:
                generators.append(self._boundary(line, index, stage.boundary))
        return generators

    def _boundary(self, line: Line, index: int, op: ops.Op) -> Generator:
        tag = self._conventions.tag
        if isinstance(op, ops.Queue):
            task, how = Task.of(op), (tag(op.place), op.ordered, not line.reads_ahead(index + 1))
            if op.is_inline:
                return lambda events, run, *_: Chained.of(inline_batches(events, run, task))
            if self._is_for_calls and op.step.options.shared and not op.step.options.cache and _is_input(op.place.flow):
                return lambda events, run, *_: through_share(events, run, task, *how)
            return lambda events, run, *_: Chained.of(through_queue(events, run, task, *how))
        assert isinstance(op, ops.StreamingReduce | ops.Pair)
        made, end = tag(op.flow.place()), tag(op.end)
        if isinstance(op, ops.Pair):
            sides = self._sides(op, [0] * len(op.feeds))
            return lambda events, *_: pair_in_line(events, made, sides, end)
        if self._conventions.row == "none" and takes_bare_rows(line.stages[index]):
            return lambda events, run, *_: lend_bare_rows(events, run, made, len(op.args))
        settings = (made, tag(op), end if op.end in line.stages[index].leaving else None, len(op.args))
        later = frozenset(map(tag, in_other_loops(op, line)))
        return lambda events, run, *_: lend_rows(events, run, *settings, later)

    def _fork(self, fork: ops.Fork) -> Callable[..., Events]:
        branches = [(self._compile(line, is_main=False), len(line.given)) for line in fork.lines]
        lines = [next(i for i, branch in enumerate(fork.branches) if feed in branch) for feed in fork.pair.feeds]
        made, sides = self._conventions.tag(fork.pair.flow.place()), self._sides(fork.pair, lines)

        def start(run: Run, row: Any, *given: Any) -> Events:
            started = []
            for generators, count in branches:
                events: Any = None
                for generator in generators:
                    events = generator(events, run, row, *given[:count])
                started.append(events)
                given = given[count:]
            return pair_branches(started, made, sides)

        return start

    def _sides(self, pair: ops.Pair, lines: list[int]) -> list[Side]:
        return [
            Side(self._conventions.tag(feed), tuple(slot.absent for slot in carried), line)
            for feed, carried, line in zip(pair.feeds, pair.carried, lines, strict=True)
        ]


def _is_input(flow: ops.Flow) -> bool:
    """Whether its rows are the input rows, of which a call has one."""
    maker = flow.place().maker
    return isinstance(maker, ops.Loop) and isinstance(maker.sources[0], ops.Input)
