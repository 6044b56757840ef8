"""The shape of a running pipeline: flows of rows, and a straight line of stages that they pass through."""

from __future__ import annotations

from dataclasses import dataclass, field

from flowline.model.ops import Makes, Op, Queue, Slot


@dataclass(eq=False, repr=False)
class Flow:
    """Rows that come one after another under each row of the parent, as in one nested loop."""

    parent: Place | None
    maker: Makes = field(init=False)
    places: list[Place] = field(default_factory=list)
    known: int = 0  # The bits of the flags that are true on each of its rows.

    def __post_init__(self) -> None:
        self.depth: int = self.parent.flow.depth + 1 if self.parent else 0

    def place(self, phase: int = 0) -> Place:
        while len(self.places) <= phase:
            self.places.append(Place(self, len(self.places)))
        return self.places[phase]


@dataclass(eq=False, repr=False)
class Place:
    """A moment in the life of a flow's row. Each phase starts when all rows under the one before have ended."""

    flow: Flow
    phase: int

    def following(self) -> Place:
        return self.flow.place(self.phase + 1)

    def lineage(self) -> list[Place]:
        """This place, and those that it lies under."""
        places = [self]
        while parent := places[-1].flow.parent:
            places.append(parent)
        return places


#: The places whose rows travel between two stages as events, with the slots that each event carries.
Crossing = dict[Place, list[Slot]]


@dataclass(eq=False, repr=False)
class Stage:
    """One generated function, and the queue, pull or pair that may follow it."""

    ops: list[Op] = field(default_factory=list)
    arriving: Crossing = field(default_factory=dict)
    leaving: Crossing = field(default_factory=dict)
    boundary: Op | None = None

    @property
    def reads_ahead(self) -> bool:
        return isinstance(self.boundary, Queue) and not self.boundary.is_direct


@dataclass(eq=False, repr=False)
class Line:
    """Stages that run under one row of `root`: the whole run, or for a branch of a `Fork` one row of its scope."""

    root: Place
    stages: list[Stage]
    given: list[Slot] = field(default_factory=list)  # Slots from outside a branch.

    def reads_ahead(self, start: int = 0) -> bool:
        """Whether a queue, at or after stage `start`, reads ahead of its reader."""
        return any(stage.reads_ahead for stage in self.stages[start:])
