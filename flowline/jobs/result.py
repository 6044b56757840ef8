"""What a run of a job gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from flowline.engine.failures import Failure
from flowline.io import IO
from flowline.io.file import AtPath
from flowline.jobs.errors import JobError
from flowline.jobs.places import is_value, source_of

if TYPE_CHECKING:
    from flowline.jobs.graph import Task

Status = Literal["ran", "skipped", "partial", "failed", "would run"]


class JobResult(Mapping[IO, Any]):
    """Maps each of a job's data nodes to its data, which is loaded when it is first asked for."""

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
        self._left: dict[str, tuple[tuple[int, ...], str | None]] = {}

    def _note_files(self, task: Task, digests: Mapping[str, str | None]) -> None:
        """Note how a node left its local files, so that a later run's data cannot pass for this one's."""
        for data in task.outputs:
            if not is_value(data) and (stamp := _stamp(data)):
                self._left[data.place] = stamp, digests.get(data.place) or data.fingerprint()

    def _is_replaced(self, data: IO) -> bool:
        if data.place not in self._left:
            return False
        stamp, digest = self._left[data.place]
        return _stamp(source_of(data)) != stamp and data.fingerprint() != digest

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
            raise KeyError(f"{data!r} is not a data node of this job.")
        if data not in self._loaded:
            bound = self._bind(data)
            loaded = bound.load()
            if self._is_replaced(bound):
                raise JobError(
                    f"{bound!r} has been overwritten with other data since this run. Take result[node] before the "
                    "next run, or call the data node's load() for what is there now."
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


def _stamp(data: IO) -> tuple[int, ...] | None:
    if not (isinstance(data, AtPath) and isinstance(data.path, Path) and data.path.is_file()):
        return None
    status = data.path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
