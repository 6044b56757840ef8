"""The diagram of a job: its nodes, and the data sources between them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowline.api.drawable import Drawable
from flowline.display.diagram import Arrow, Box, Diagram
from flowline.io import IO, SQL, Excel, Generic, Value
from flowline.jobs import settings
from flowline.jobs.binding import MANAGED, Binding
from flowline.jobs.graph import Graph, Task
from flowline.jobs.places import source_of
from flowline.jobs.wiring import wirings_of
from flowline.model.preview import counted


class JobGraph(Drawable):
    """What `draw` gives."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks

    def _diagram(self) -> Diagram:
        return job_diagram(self._tasks, {})

    def __repr__(self) -> str:
        return f"<JobGraph of {counted(len(self._tasks), 'node')}>"


def draw(*nodes: Any) -> JobGraph:
    """The graph of the job that `run(*nodes)` would run. A notebook shows it, and it has `to_mermaid()` and `to_svg()`.

    No node runs, and the inputs need not exist.
    """
    if not (wirings := wirings_of(nodes)):
        raise TypeError("There is nothing to draw. Give at least one node, or a module of them.")
    return JobGraph(Graph(wirings, Binding(Path(".flowline").absolute(), "default")).tasks)


def job_diagram(tasks: Sequence[Task], status: Mapping[str, str]) -> Diagram:
    """`tasks` are in order, and `status` tells what became of each in some run."""
    diagram, boxes = Diagram(), dict[str, Box]()
    ends: dict[Task, Box] = {}

    def box_of(data: IO, declared: IO, is_written: bool = False) -> Box:
        if data.place not in boxes:
            boxes[data.place] = _add_data(diagram, source_of(data), source_of(declared), is_written)
        return boxes[data.place]

    for task in tasks:
        wiring = task.wiring
        reads = [*map(box_of, task.reads, (*wiring.inputs, *wiring.depends_on))]
        passed = set(reads[: len(task.inputs)])
        facts = filter(None, (("skippable" if wiring.skippable else ""), status.get(task.name)))
        box = diagram.add("row", "node", task.name, [" · ".join(facts)])
        diagram.arrows += [Arrow(read, box, read not in passed) for read in dict.fromkeys(reads)]
        for writer, data in task.before.items():
            if all(output.place != data.place for output in writer.outputs):  # Such as a file in the folder it reads.
                diagram.arrows.append(Arrow(ends[writer], box, dashed=True))
        writes = [box_of(data, declared, True) for data, declared in zip(task.outputs, wiring.outputs, strict=True)]
        diagram.arrows += [Arrow(box, written) for written in writes]
        ends[task] = writes[0] if len(writes) == 1 else box
    return diagram


def _add_data(diagram: Diagram, data: IO, declared: IO, is_written: bool) -> Box:
    name = getattr(data, "name", None)
    if isinstance(data, Value):
        # Without a name, nothing tells whether it is a secret.
        held = [settings.shown(name, data.load())] if name and data._held and not is_written else []
        return diagram.add("value", "Value", name or "", held)
    if declared.place == MANAGED + Path(data.place).name and name == getattr(declared, "name", None):
        return diagram.add("data", type(data).__name__, str(name))
    first, *rest = [*([name] if isinstance(name, str) else []), *_whereabouts(data)]
    return diagram.add("data", type(data).__name__, first, rest)


def _whereabouts(data: IO) -> Iterator[str]:
    """From its place, which holds no password."""
    if isinstance(data, Generic):
        yield data.place.removeprefix("generic:").rpartition("@")[0].rpartition(".")[2]
        return
    yield data.container_place().removeprefix(os.path.join(os.path.realpath(os.curdir), ""))
    if isinstance(data, Excel) and data.sheet is not None:
        yield f"sheet {data.sheet}"
    if isinstance(data, SQL):
        yield f"table {data.table}" if data.table else "a query"
