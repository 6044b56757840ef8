"""Compiles a line of stages into a chain of generators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from flowline.engine.codegen import Conventions, StageCode
from flowline.engine.events import Events
from flowline.engine.pairing import Side, pair_branches, pair_in_line
from flowline.engine.pulling import in_other_loops, pull, pull_bare, takes_bare_rows
from flowline.engine.queues import queue_stage
from flowline.engine.run import Run
from flowline.engine.tally import Counts
from flowline.model import ops
from flowline.model.line import Line

#: A function of `(events, run, row, *given)` that gives the events for the next one.
Link = Callable[..., Events]


class Program:
    """The compiled form of a line. It holds no state, and serves any number of runs at once."""

    def __init__(
        self, line: Line, stoppable: bool = False, counts: Counts = "nothing", for_calls: bool = False
    ) -> None:
        every_op = list(_every_op(line))
        calls = [call for op in every_op for call in (op.calls if isinstance(op, ops.Queue) else [op])]
        steps = [op.step for op in calls if isinstance(op, ops.StepOp)]
        lags = any(isinstance(op, ops.Queue | ops.Pack) for op in every_op)
        lags |= any(isinstance(stage.boundary, ops.Pull) and len(stage.leaving) > 1 for stage in line.stages)
        row = "number" if lags or any(step.windowing.skip_late for step in steps) else "none"
        row = "values" if any(step.skips or step.nests for step in steps) else row
        #: Whether events say which input row they came from. Otherwise that is the last one read.
        self.numbers_rows = row != "none"
        #: Whether the source may yield `IDLE` rather than block.
        self.takes_idle = line.reads_ahead()
        #: Whether a run leaves nothing in its `Run`, so that one-row calls can share one.
        self.is_stateless = row == "none" and not any(
            step.supervised or step.operator or step.is_random or step.verb in ("reduce", "shuffle") for step in steps
        )
        self._conventions = Conventions(row, stoppable, counts, not (for_calls and self.is_stateless), self._fork)
        self.links = self._compile(line, is_main=True)
        del self._conventions

    def start(self, source: Iterator[Any], run: Run) -> Events:
        events: Any = source
        for link in self.links:
            events = link(events, run, None)
        return events  # type: ignore[no-any-return]

    def _compile(self, line: Line, is_main: bool) -> list[Link]:
        links = []
        for index, stage in enumerate(line.stages):
            links.append(StageCode(line, index, self._conventions, is_main).function())
            if stage.boundary:
                links.append(self._boundary(line, index, stage.boundary))
        return links

    def _boundary(self, line: Line, index: int, op: ops.Op) -> Link:
        tag = self._conventions.tag
        if isinstance(op, ops.Queue):
            return queue_stage(op, tag(op.place), is_last=not line.reads_ahead(index + 1))
        assert isinstance(op, ops.Pull | ops.Pair)
        made, end = tag(op.flow.place()), tag(op.end)
        if isinstance(op, ops.Pair):
            sides = self._sides(op, [0] * len(op.feeds))
            return lambda events, *_: pair_in_line(events, made, sides, end)
        if self._conventions.row == "none" and takes_bare_rows(line.stages[index]):
            return lambda events, run, *_: pull_bare(events, run, made, len(op.args))
        settings = (made, tag(op), end if op.end in line.stages[index].leaving else None, len(op.args))
        later = frozenset(map(tag, in_other_loops(op, line)))
        return lambda events, run, *_: pull(events, run, *settings, later)

    def _fork(self, fork: ops.Fork) -> Callable[..., Events]:
        branches = [(self._compile(line, is_main=False), len(line.given)) for line in fork.lines]
        lines = [next(i for i, branch in enumerate(fork.branches) if feed in branch) for feed in fork.pair.feeds]
        made, sides = self._conventions.tag(fork.pair.flow.place()), self._sides(fork.pair, lines)

        def start(run: Run, row: Any, *given: Any) -> Events:
            started = []
            for links, count in branches:
                events: Any = None
                for link in links:
                    events = link(events, run, row, *given[:count])
                started.append(events)
                given = given[count:]
            return pair_branches(started, made, sides)

        return start

    def _sides(self, pair: ops.Pair, lines: list[int]) -> list[Side]:
        return [
            Side(self._conventions.tag(feed), tuple(slot.absent for slot in carried), line)
            for feed, carried, line in zip(pair.feeds, pair.carried, lines, strict=True)
        ]


def _every_op(line: Line) -> Iterator[ops.Op]:
    for stage in line.stages:
        for op in stage.ops:
            yield op
            for branch in op.lines if isinstance(op, ops.Fork) else ():
                yield from _every_op(branch)
