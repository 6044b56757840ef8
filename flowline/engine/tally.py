"""The live counts of a stream. Generated code keeps them in its own variables, one for each block of lines."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from flowline.model.step import Step

if TYPE_CHECKING:
    from flowline.engine.in_flight import InFlight

Side = Literal["rows_in", "rows_out"]
#: Whose rows generated code counts. Those of the input cost nothing, and those of a filter or flat_map about 20 ns.
Counts = Literal["nothing", "input", "steps"]


class Counted(NamedTuple):
    """A row that passes line `since` of a stage is counted, and reaches this side of `step` at `line`."""

    step: Step
    side: Side
    counter: int | None  # None stands for the run's own count of the source, which costs nothing more.
    since: int
    line: int


@dataclass(eq=False)
class Counters:
    """Those of one stage."""

    names: list[str] = field(default_factory=list)
    counted: list[Counted] = field(default_factory=list)


class Tally:
    def __init__(self, labels: Mapping[Step, str], has_steps: bool = True) -> None:
        self.labels, self.has_steps = labels, has_steps
        self.rows_read: Callable[[], int] = int
        self.readers: dict[Counters, Callable[[], Sequence[float]]] = {}
        self.queues: list[InFlight] = []
        #: The first input row that a queue held when the run was stopped.
        self.first_dropped = sys.maxsize
        self._unreached: list[tuple[Step, Side]] = []

    def so_far(self, counters: Counters) -> Sequence[float]:
        """Where a stage starts to count: the branch of a fork starts anew for each row of its scope."""
        # Floats, since CPython adds them in half the time that it takes for ints.
        return self.readers[counters]() if counters in self.readers else [0.0] * len(counters.names)

    def cut_short(self, counters: Counters, line: int) -> None:
        """A stage has ended at `line`, so its last row never reached the steps after it."""
        for step, side, _, since, reached in counters.counted:
            if since <= line < reached:
                self._unreached.append((step, side))

    def counts(self) -> Counter[tuple[Step, Side]]:
        counts: Counter[tuple[Step, Side]] = Counter()
        for counters, read in list(self.readers.items()):
            values = read()
            for step, side, counter, _, _ in counters.counted:
                counts[step, side] += self.rows_read() if counter is None else int(values[counter])
        return counts - Counter(self._unreached[:])


def label_steps(steps: Sequence[Step]) -> dict[Step, str]:
    """A label of its own for the input and for each step that passes rows on: `resize`, `resize#2`."""
    seen: Counter[str] = Counter()
    labels = {}
    for step in steps:
        if step.verb not in ("concat", "output"):
            name = step.name or step.verb
            seen[name] += 1
            labels[step] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return labels
