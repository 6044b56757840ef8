"""A job's nodes with their data sources bound, checked and in order."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from flowline.io import IO
from flowline.jobs.errors import JobError
from flowline.jobs.places import Overlaps, is_likely, is_value, source_of
from flowline.jobs.wiring import Wiring


class Task:
    """A node within one job."""

    __slots__ = ("after", "before", "inputs", "name", "number", "outputs", "reads", "wiring")

    def __init__(self, wiring: Wiring, name: str, number: int, bind: Callable[[IO], IO]) -> None:
        self.wiring, self.name, self.number = wiring, name, number
        self.inputs, self.outputs = [*map(bind, wiring.inputs)], [*map(bind, wiring.outputs)]
        self.reads = [*self.inputs, *map(bind, wiring.depends_on)]
        self.before: dict[Task, IO] = {}  # Each with the data that this task takes from it.
        self.after: list[Task] = []

    def follow(self, writer: Task, data: IO) -> None:
        if writer not in self.before:
            self.before[writer] = data
            writer.after.append(self)


class Frontier:
    """The tasks whose turn has come. Of several, the one that was given first goes first."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._waiting = {task: len(task.before) for task in tasks}
        self.ready = sorted((task.number, task) for task in tasks if not task.before)

    def take(self) -> Task:
        return heapq.heappop(self.ready)[1]

    def finish(self, task: Task) -> None:
        for later in task.after:
            self._waiting[later] -= 1
            if not self._waiting[later]:
                heapq.heappush(self.ready, (later.number, later))


class Graph:
    def __init__(self, wirings: Sequence[Wiring], bind: Callable[[IO], IO]) -> None:
        names = _unique_names(wirings)
        tasks = [Task(wiring, next(names), number, bind) for number, wiring in enumerate(wirings)]
        self.writers: dict[str, Task] = {}
        for task in tasks:
            for output in task.outputs:
                if output.place in self.writers:
                    raise _two_writers(self.writers[output.place], task, output)
                self.writers[output.place] = task
        #: What the job reads and does not write.
        self.sources: dict[str, tuple[Task, IO]] = {}
        for task in tasks:
            for data in task.reads:
                if writer := self.writers.get(data.place):
                    task.follow(writer, data)
                else:
                    self.sources.setdefault(data.place, (task, data))
        if outputs := [output for task in tasks for output in task.outputs if not is_value(output)]:
            self._link_overlaps(tasks, outputs)
        self.tasks = _in_order(tasks)

    def _link_overlaps(self, tasks: list[Task], outputs: list[IO]) -> None:
        overlaps = Overlaps(outputs)
        for output in outputs:
            for other in overlaps.beside(output):
                hint = f" It may be the same data as {other!r}: name each sheet or table."
                raise _two_writers(self.writers[output.place], self.writers[other.place], output, hint)
        reads = [(task, source_of(data)) for task in tasks for data in task.reads]
        found = [(task, data, overlaps.of(data)) for task, data in reads]
        for likely in (True, False):
            for task, data, overlapping in found:
                if others := tuple(other for other in overlapping if is_likely(data, other) is likely):
                    # Such an order is a guess, so it gives way where the wiring says otherwise.
                    later = descendants(task)
                    for other in others:
                        if (writer := self.writers[other.place]) not in later:
                            task.follow(writer, data)
                            self.sources.pop(data.place, None)
                        elif data.includes_place(other.container_place()) and data in map(source_of, task.inputs):
                            raise JobError(
                                f"The job has a cycle: {task.name!r} reads {data!r}, which from the second run on "
                                f"would list {other!r}, made from it by {writer.name!r}. Save that elsewhere, "
                                "or narrow the pattern."
                            )

    def refuse_missing_inputs(self) -> None:
        told = [
            f"Node {task.name!r} reads {source_of(data)!r}. There is no data in it, and no node of this job writes it."
            for task, data in self.sources.values()
            if data.is_missing()
        ]
        if told:
            raise JobError(
                "\n".join(told[:5] + ([f"So it is with {len(told) - 5} more inputs."] if len(told) > 5 else []))
            )


def _unique_names(wirings: Sequence[Wiring]) -> Iterator[str]:
    counts: dict[str, int] = {}
    taken = {wiring.name for wiring in wirings}
    for wiring in wirings:
        count = counts[wiring.name] = counts.get(wiring.name, 0) + 1
        while count > 1 and f"{wiring.name}#{count}" in taken:
            count = counts[wiring.name] = count + 1
        yield wiring.name if count == 1 else f"{wiring.name}#{count}"


def _two_writers(first: Task, second: Task, output: IO, hint: str = "") -> JobError:
    who = f"{first.name!r} writes twice to" if first is second else f"Both {first.name!r} and {second.name!r} write"
    return JobError(f"{who} {output!r}. A place has one writer.{hint}")


def descendants(task: Task) -> set[Task]:
    found, unseen = {task}, [task]
    while unseen:
        new = [later for later in unseen.pop().after if later not in found]
        found.update(new)
        unseen += new
    return found


def _in_order(tasks: list[Task]) -> list[Task]:
    frontier, order = Frontier(tasks), []
    while frontier.ready:
        order.append(task := frontier.take())
        frontier.finish(task)
    if len(order) < len(tasks):
        try:
            TopologicalSorter({task: task.before for task in tasks}).prepare()
        except CycleError as error:
            raise JobError(f"The job has a cycle: {_told(error.args[1])}. Save the result to a new place.") from None
    return order


def _told(cycle: Iterable[Task]) -> str:
    return ", ".join(f"{a.name!r} writes {b.before[a]!r} for {b.name!r}" for a, b in pairwise(cycle))
