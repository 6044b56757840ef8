"""The live row counts of a stream. Generated code keeps them in its own variables, one for each block of lines."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from flowline.engine.runtime.source import Source
from flowline.model.step import Step
from flowline.model.verbs import ConcatStep, OutputStep

if TYPE_CHECKING:
    from flowline.cache.step_cache import StepCache

Side = Literal["rows_in", "rows_out"]
#: Whose rows generated code counts. Those of the input cost nothing, and those of a filter or flat_map about 20 ns.
Counting = Literal["nothing", "input", "steps"]


class Counted(NamedTuple):
    """A row that passes line `since` of a stage is counted, and reaches this side of `step` at `line`."""

    step: Step
    side: Side
    counter: int | None  # None stands for the source's own count, which costs nothing more.
    since: int
    line: int


@dataclass(eq=False)
class Counters:
    """These are the row counters of one generated function."""

    names: list[str] = field(default_factory=list)
    counted: list[Counted] = field(default_factory=list)


class WatchedQueue(Protocol):
    """This is what a progress bar or a profile asks of a queue, from any thread."""

    def awaited_steps(self) -> Sequence[Step]:
        """Its steps, if its reader cannot go on until a worker has finished something."""

    def first_row(self, read: int) -> int:
        """The position of the first input row in flight, when `read` have been read."""


class RowCounts:
    """Gathers the counters of a stream's stages, and knows which rows its queues hold and what it has waited for."""

    def __init__(self, labels: Mapping[Step, str], source: Source, has_steps: bool) -> None:
        self.labels, self.has_steps, self._source = labels, has_steps, source
        #: The seconds waited: in all under "anything", for each step's workers, and for a live "source".
        self.waited: dict[object, float] = defaultdict(float)
        self.caches: dict[Step, StepCache] = {}
        self._readers: dict[Counters, Callable[[], Sequence[float]]] = {}
        self._in_blocks: Counter[tuple[Step, Side]] = Counter()
        self._unreached: list[tuple[Step, Side]] = []
        self._queues: list[WatchedQueue] = []
        self._first_dropped = sys.maxsize

    def so_far(self, counters: Counters) -> Sequence[float]:
        """Where a stage starts to count: the branch of a fork starts anew for each row of its scope."""
        # Floats, since CPython adds them in half the time that it takes for ints.
        return self._readers[counters]() if counters in self._readers else [0.0] * len(counters.names)

    def watch(self, counters: Counters, read: Callable[[], Sequence[float]]) -> None:
        self._readers[counters] = read

    def add(self, step: Step, side: Side, rows: int) -> None:
        """Count the rows of a block."""
        self._in_blocks[step, side] += rows

    def cut_short(self, counters: Counters, line: int) -> None:
        """A stage has ended at `line`, so its last row never reached the steps after it."""
        for step, side, _, since, reached in counters.counted:
            if since <= line < reached:
                self._unreached.append((step, side))

    def totals(self) -> Counter[tuple[Step, Side]]:
        totals = Counter(dict(self._in_blocks))
        for counters, read in list(self._readers.items()):
            values = read()
            for step, side, counter, _, _ in counters.counted:
                totals[step, side] += self._source.rows_read() if counter is None else int(values[counter])
        return totals - Counter(self._unreached[:])

    def add_queue(self, queue: WatchedQueue) -> None:
        self._queues.append(queue)

    def remove_queue(self, queue: WatchedQueue) -> None:
        if queue in self._queues:
            self._queues.remove(queue)

    def note_dropped(self, position: int) -> None:
        """A queue held this input row when the run was stopped."""
        self._first_dropped = min(self._first_dropped, position)

    def first_unfinished(self, read: int) -> int:
        """The position of the first input row that has not left every queue, when `read` have been read."""
        return min(read, self._first_dropped, *(queue.first_row(read) for queue in self._queues[:]))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Add the time that the block takes to what the run's reader is waiting for."""
        awaited: list[object] = [step for queue in self._queues for step in queue.awaited_steps()]
        start = perf_counter()
        yield
        for cause in ["anything", *(awaited or ["source"])]:
            self.waited[cause] += perf_counter() - start


def label_steps(steps: Sequence[Step]) -> dict[Step, str]:
    """A label of its own for the input and for each step that passes rows on: `resize`, `resize#2`."""
    seen: Counter[str] = Counter()
    labels = {}
    for step in steps:
        if not isinstance(step, ConcatStep | OutputStep):
            name = step.name or step.verb
            seen[name] += 1
            labels[step] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return labels
