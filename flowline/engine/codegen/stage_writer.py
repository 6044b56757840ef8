"""What the writers of ops need to know of the stage that they write for: its conventions, and its events."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from flowline.engine.codegen.writer import Writer, listed, packed
from flowline.engine.runtime.counts import Counting
from flowline.engine.runtime.events import TICK
from flowline.engine.runtime.reads import note_arguments
from flowline.model import ops
from flowline.model.failures import Failed
from flowline.model.ops import Line, Op, Place, Slot
from flowline.model.step import FunctionStep


@dataclass
class Conventions:
    """All stages of a program agree on these."""

    #: What the variable `row` holds, of the three kinds of `Origin`.
    row: Literal["none", "position", "values"]
    #: Whether loops must notice that another thread has closed the run.
    stoppable: bool
    counting: Counting
    #: Whether each call's arguments are noted, for a job that records what it reads.
    notes_arguments: bool
    #: Whether the last stage opens and finishes the run.
    owns_run: bool
    #: Gives the function `(run, row, *given)` that starts a fork.
    fork: Callable[[ops.Fork], Callable[..., Any]]
    tags: dict[object, int] = field(default_factory=dict)

    def tag(self, kind: Place | Op) -> int:
        return self.tags.setdefault(kind, len(self.tags))


class Collector(Protocol):
    """Writes the code of an op that keeps rows."""

    def write_row(self) -> None: ...

    def write_end(self) -> None:
        """The code for the end of the rows' scope."""


class StageWriter(Writer, ABC):
    """Writes `line.stages[index]`. Ops that make rows of their own call back `write_row` for the code of those."""

    def __init__(self, line: Line, index: int, conventions: Conventions) -> None:
        super().__init__(conventions.counting)
        self.line, self.index, self.conventions = line, index, conventions
        self.stage = line.stages[index]
        #: Whether a queue reads ahead through this stage, which must then let `TICK` and `IDLE` pass.
        self.is_read_ahead = line.reads_ahead(index)
        self.prologue: list[str] = []
        #: The variables of the iterators that the stage must close.
        self.iterators: list[str] = []
        self.collectors: dict[Op, Collector] = {}
        self.last_reader = _last_readers(self.stage)

    @abstractmethod
    def write_row(self, place: Place, count: Callable[[], None] | None = None) -> None:
        """One row of `place`: its ops, its event, the rows under it, and its next phase. `count` counts its origin."""

    def write_checkpoint(self) -> None:
        """Emit the checks that let a later queue deliver rows, and another thread cancel the run."""
        if self.is_read_ahead:
            self.add(f"if wakeup.is_set: yield {self.name(TICK, 'TICK')}")
        if self.conventions.stoppable:
            self.add("if wakeup.closed: raise wakeup.closed")

    def take_outcome(self, outcome: str, outs: list[Slot], steps: tuple[FunctionStep, ...]) -> None:
        if not steps[0].skips:  # Otherwise a `HandleFailure` looks at it.
            self.add(f"if type({outcome}) is {self.name(Failed, 'Failed')}: {self.failure(outcome, steps)}")
        self.spread(outcome, outs)

    def spread(self, outcome: str, outs: list[Slot]) -> None:
        if len(outs) > 1:
            self.add(f"{listed(map(self.target, outs))} = {outcome}; {outcome} = None")

    def failure(self, outcome: str, steps: tuple[FunctionStep, ...]) -> str:
        return f"run.errors.fail({outcome}, {self.name(steps, 'steps')}, row)"

    def note_arguments(self, args: list[str]) -> None:
        if self.conventions.notes_arguments:
            self.add(f"{self.name(note_arguments, 'note_arguments')}({listed(args)})")

    def is_untagged(self, index: int) -> bool:
        """Whether the events that leave a stage are all of one kind, and so need no tag."""
        stage = self.line.stages[index]
        if index == len(self.line.stages) - 1 or stage.boundary or self.line.reads_ahead(index):
            return False
        return len(stage.leaving) == 1 and not stage.forks

    def untagged_event(self, values: list[str]) -> str:
        return packed(values if self.conventions.row == "none" else ["row", *values])

    def event(self, place: Place, text: Callable[[Slot], str]) -> str:
        """The statement that sends a row of `place` to the next stage."""
        values = [*map(text, self.stage.leaving[place])]
        if self.is_untagged(self.index):
            return f"yield {self.untagged_event(values)}"
        return f"yield {listed([str(self.conventions.tag(place)), 'row', *values])}"


def makes_children(op: Op) -> bool:
    """Whether it gives rows under its own place, which must follow that place's event."""
    return isinstance(op, ops.Fork) or (isinstance(op, ops.Makes) and op.flow.parent is op.place)


def _last_readers(stage: ops.Stage) -> dict[Slot, Op]:
    """For each value, the op after which it is dead, if that is on the value's own row."""
    last: dict[Slot, Op] = {}
    kept = {slot for slots in stage.leaving.values() for slot in slots}
    for op in stage.ops:
        for slot in op.reads():
            last[slot] = op
            if slot.bit or op.place is not slot.place or makes_children(op) or isinstance(op, ops.Queue):
                kept.add(slot)
    return {slot: op for slot, op in last.items() if slot not in kept}
