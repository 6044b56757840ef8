"""What a run of a job gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from flowline.io import IO
from flowline.jobs.contents import Left, as_left
from flowline.jobs.errors import JobError
from flowline.jobs.graph import Task
from flowline.model.failures import Failure

Status = Literal["ran", "skipped", "partial", "failed", "would run"]


class JobResult(Mapping[IO, Any]):
    """Maps each of a job's data sources to its data, which is loaded when it is first asked for.

    An output that has been overwritten by then raises `JobError`.
    """

    def __init__(self, tasks: Sequence[Task], bind: Callable[[IO], IO]) -> None:
        #: By the name of each node, in the order in which they ended.
        self.status: dict[str, Status] = {}
        #: Why each node ran or was skipped.
        self.reasons: dict[str, str] = {}
        #: The rows that each "partial" node's pipelines dropped: the first 1,000.
        self.failures: dict[str, list[Failure]] = {}
        self._tasks, self._bind = tasks, bind
        self._in_memory: dict[str, Any] = {}  # By place, since a later run replaces what a `Value` holds.
        self._loaded: dict[IO, Any] = {}
        self._index: tuple[dict[IO, None], set[str]] | None = None
        self._left: dict[str, tuple[IO, Left]] = {}

    def _note_outputs(self, task: Task, digests: Mapping[str, str | None]) -> None:
        for data in task.outputs:
            if data.place not in self._in_memory and (left := as_left(data, digests.get(data.place))):
                self._left[data.place] = data, left

    def _is_replaced(self, place: str) -> bool:
        if place not in self._left:
            return False
        data, left = self._left[place]
        return not left.is_in(data)

    def _keys(self) -> tuple[dict[IO, None], set[str]]:
        if self._index is None:
            wirings = [task.wiring for task in self._tasks]
            declared = dict.fromkeys(data for w in wirings for data in (*w.inputs, *w.depends_on, *w.outputs))
            self._index = declared, {data.place for task in self._tasks for data in (*task.reads, *task.outputs)}
        return self._index

    def __contains__(self, data: object) -> bool:
        return isinstance(data, IO) and self._bind(data).place in self._keys()[1]

    def __getitem__(self, data: IO) -> Any:
        if isinstance(data, IO) and (bound := self._bind(data)).place in self._in_memory and bound.rows() is not bound:
            return self._in_memory[bound.place]
        if data not in self:
            raise KeyError(f"{data!r} is not a data source of this job.")
        if data not in self._loaded:
            bound = self._bind(data)
            loaded = bound.load()
            if self._is_replaced(bound.place):
                raise JobError(
                    f"{bound!r} has been overwritten since this run. Take result[data] before anything else writes "
                    "there, or call the data source's load() for what is there now."
                )
            self._loaded[data] = loaded
        return self._loaded[data]

    def __iter__(self) -> Iterator[IO]:
        return iter(self._keys()[0])

    def __len__(self) -> int:
        return len(self._keys()[0])

    def __str__(self) -> str:
        width = max(map(len, self.status), default=0)
        return "\n".join(f"{name:<{width}}  {status:<9}  {self.reasons[name]}" for name, status in self.status.items())

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in Counter(self.status.values()).items())
        return f"<JobResult: {counts or 'no nodes'}>"
