"""What Ray Data's tasks call: one segment of a pipeline, run by the local engine over one block."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count
from operator import itemgetter
from typing import Any

import numpy as np
from more_itertools import map_reduce

from flowline.engine.runtime.failure_log import Outbox
from flowline.engine.runtime.source import Source
from flowline.engine.runtime.tracking import Tracking
from flowline.engine.runtime.windows import ByKey
from flowline.engine.workers.backends.ray import cluster
from flowline.engine.workers.remote.client import working_folder
from flowline.engine.workers.remote.module_state import Setting, apply_settings, pickled_with_settings
from flowline.engine.workers.remote.pickling import Codec, PicklableFailure, cannot_send
from flowline.io.names import columns_to_read, numbered
from flowline.markers import EMPTY
from flowline.model import cores
from flowline.model.failures import unpaired
from flowline.model.step import calling, with_inner_steps
from flowline.ray import reports
from flowline.ray.blocks import as_table, column_names, pa, rows_of, tables_of
from flowline.ray.keys import stable_hash
from flowline.ray.segments import Segment
from flowline.ray.shipping import dumps
from flowline.running.runner import Runner
from flowline.running.sources import open_rows

#: Hidden columns: what a row's number follows from, the group that rows go to, their place in the output, and they.
TAG, GROUP, ORDER, ROWS = "flowline tag", "flowline group", "flowline order", "flowline rows"
_TASK_SHIFT = 36

#: Sorting by it gives the order of a local run.
Order = tuple[int, ...]


@dataclass
class Job:
    """What all tasks of one segment are sent."""

    segment: bytes
    seed: tuple[int, ...]
    folder: str
    #: The attributes of the driver's modules that its functions can reach.
    settings: tuple[Setting, ...]
    groups: int = 1  # How many the keys of a window are dealt out to.
    #: If rows are tagged: for each task that tagged some, the number of its first.
    firsts: dict[int, int] = field(default_factory=dict)
    reports: Any = None
    #: Tells its tasks from those of other segments.
    token: bytes = field(default_factory=lambda: os.urandom(16))


def jobs_for(segments: list[Segment], seed: tuple[int, ...], cpus: int = 1) -> list[Job]:
    try:
        return [_job_for(segment, seed, cpus) for segment in segments]
    except Exception as error:
        raise cannot_send("The pipeline", "to", error) from error


def _job_for(segment: Segment, seed: tuple[int, ...], cpus: int) -> Job:
    steps = [step for step, _ in segment.recipe]
    # Not the steps themselves, whose `on_error=` is called on the driver and need not pickle.
    functions = [step.func for step in calling(with_inner_steps(steps)) if not step.inner_steps]
    return Job(dumps(segment, steps, cpus), seed, working_folder(), pickled_with_settings(functions, Codec())[1])


class _Window(tuple[Any, ...]):
    """A window's identity. Those of the rows that come from it start with it, and so tell their order."""

    order: Order


class Engine:
    """Its operators are set up from its first block until it is closed."""

    def __init__(self, job: Job) -> None:
        self._job, self._cpus = job, _own_cpus()
        with _as_on_the_driver(job.folder, self._cpus):
            apply_settings(job.settings, Codec())
            self._segment: Segment = pickle.loads(job.segment)
        self._leaving: Any = self._segment.exit.func if self._segment.exit else []
        self._runner = self._segment.runner()

    def close(self) -> None:
        if runner := vars(self).pop("_runner", None):
            with _as_on_the_driver(self._job.folder, self._cpus):
                runner.resources.close()

    __del__ = close

    def __call__(self, block: Any) -> Iterator[Any]:
        with _as_on_the_driver(self._job.folder, self._cpus):
            try:
                yield from self._groups(block) if self._segment.cutter else self._rows(block)
            except Exception as error:
                _drop_unknown_number(error)
                raise
            finally:
                self._leaving.clear()

    def _rows(self, block: Any) -> Iterator[Any]:
        runner, names = self._runner, _columns_for(self._runner.names, block)
        first = None
        if self._job.firsts:
            task, position = _first_tag(block)
            first = self._job.firsts[task] + position
        with _BlockRun(self._job, self._segment, runner, first) as run:
            rows = run.start(rows_of(block, names), count(first or 0), as_table(block, names, runner.names))
            for table in tables_of(rows, runner.columns, of_this_task(self._job.token, {})):
                run.report()
                yield table
        if self._segment.needed:
            yield self._by_group(((first or 0, position), row) for position, row in enumerate(self._leaving))

    def _groups(self, block: Any) -> Iterator[Any]:
        rows = sorted((row for part in rows_of(block, [ROWS]) for row in pickle.loads(part)), key=itemgetter(0))
        windows = self._windows(rows)
        with contextlib.closing(windows), _BlockRun(self._job, self._segment, self._runner, None) as run:
            # The engine asks for a row's identity right after the row, but a live source is read ahead.
            identities: dict[int, _Window] = {}
            source = (identities.setdefault(n, identity) and row for n, (identity, row) in enumerate(windows))
            for _ in run.start(source, map(identities.pop, count())):
                pass
        leaving = [((*_window_of(row[-1][-1]).order, position), row) for position, row in enumerate(self._leaving)]
        if self._segment.needed:
            yield self._by_group(leaving)
            return
        # The rows of one window stay together. The first entry is there because Ray cannot sort nothing.
        windows = map_reduce(leaving, lambda item: item[0][:-1], lambda item: item[1][:-1])
        orders = ["", *("".join(f"{part:012x}" for part in order) for order in windows)]
        yield pa.table({ORDER: orders, ROWS: pa.array(map(dumps, [[], *windows.values()]), pa.large_binary())})

    def _windows(self, rows: list[tuple[Order, Any, tuple[Any, ...]]]) -> Any:
        """Each window's identity and row. Locally they come as they close, and then by their keys' first rows."""
        cutter = self._segment.cutter
        assert cutter
        runner, reading = cutter.runner(), list[Order]()
        key_at = runner.names.index(runner.columns[1])
        firsts = ByKey[Order](lambda: reading[0])

        def source() -> Iterator[tuple[Any, ...]]:
            for order, _, values in rows:
                reading[:] = [order]
                firsts[values[key_at]]
                yield *values, None
            reading.clear()

        with _BlockRun(self._job, cutter, runner, None) as run:
            for number, ((*lists, key), *others) in enumerate(run.start(source(), map(itemgetter(1), rows))):
                identity = _Window(key[-1])
                identity.order = (0, *reading[0], number) if reading else (1, *firsts[others[0]], number)
                yield identity, (*lists, *others)

    def _by_group(self, leaving: Iterable[tuple[Order, tuple[Any, ...]]]) -> Any:
        """One pickle for each group, so that Ray shuffles a few large rows rather than many small ones."""
        step, job = self._segment.exit, self._job
        assert step
        needed = [step.inputs.index(name) for name in self._segment.needed]
        groups = defaultdict[int, list[Any]](list, {0: []})  # Ray cannot group nothing.
        group_of: dict[Any, list[Any]] = {}
        for order, (*values, key) in leaving:
            if step.on_empty == "pass" and any(values[at] is EMPTY for at in needed):
                raise unpaired(step, step.inputs, values)
            try:
                group = group_of.get(values[needed[0]])
            except TypeError as error:
                error.add_note(f"In {step}, whose key is {self._segment.needed[0]!r}")
                raise
            if group is None:
                group = group_of[values[needed[0]]] = groups[stable_hash(values[needed[0]]) % job.groups]
            group.append((order, key[-1], values))
        return pa.table({GROUP: list(groups), ROWS: pa.array(map(dumps, groups.values()), pa.large_binary())})


def _columns_for(names: tuple[str, ...], block: Any) -> list[str]:
    """Columns that are only numbered, as those of a file without a header are, go by position."""
    present = [name for name in column_names(block) if name != TAG]
    return columns_to_read(names, present, "The dataset", by_position=present == numbered(len(present)))


def _window_of(identity: Any) -> _Window:
    while type(identity) is not _Window:
        identity = identity[0]
    return identity


class _BlockRun:
    """Runs a segment over one block. Without its first row's number, rows get negative ones, which are hidden."""

    def __init__(self, job: Job, segment: Segment, runner: Runner, first: int | None) -> None:
        self._job, self._runner, self._events = job, runner, iter(())
        self._outbox, self._steps = Outbox(segment.numbers), {number: step for step, number in segment.numbers.items()}
        self._block = (job.token, _task().task_idx, next(of_this_task((job.token, "blocks"), count())))
        self._reported: Counter[object] = Counter()
        self._number_at: Any = (lambda position: -1 - position) if first is None else first.__add__

    def start(self, rows: Iterator[Any], identities: Iterator[Any], table: Any = None) -> Iterator[Any]:
        """`table` holds the same rows, for steps that take blocks."""
        source = Source(open_rows(rows, self._runner.names), True, self._number_at, self._runner.table_opener(table))
        tracking = Tracking(self._job.seed, identities=identities)
        self._events = self._runner.start(self._runner.new_run(source, self._outbox, tracking=tracking))
        return self._events

    def report(self) -> None:
        """Send each notice under a mark that is the same if the block is computed again."""
        marked, has_input_rows = {}, bool(self._runner.input.site)
        for notice in self._outbox.take():
            if notice.kind == "worked":  # The driver need hear that only once.
                marked[f"step {notice.step} worked".encode()] = notice._replace(values=())
                continue
            self._reported[notice.step, notice.row] += 1
            mark: tuple[Any, ...] = (self._block, notice.step, notice.row, self._reported[notice.step, notice.row])
            notice = notice._replace(row=max(notice.row, -1), values=notice.values if has_input_rows else ())
            if notice.failed:
                _drop_unknown_number(notice.failed.error)
                mark += (re.sub(r" at 0x\w+", "", notice.failed.view),)
                notice = notice._replace(failed=PicklableFailure(notice.failed))
            marked[blake2b(repr(mark).encode(errors="replace"), digest_size=12).digest()] = notice
        if marked:
            reports.send(self._job.reports, marked, self._steps, self._runner.names)

    def __enter__(self) -> _BlockRun:
        return self

    def __exit__(self, *error: object) -> None:
        getattr(self._events, "close", bool)()
        self.report()


def _drop_unknown_number(error: BaseException) -> None:
    notes = getattr(error, "__notes__", [])
    notes[:] = [re.sub(r", at input row -\d+", "", note, count=1) for note in notes]


def _task() -> Any:
    """Ray's API for developers, which has no public home."""
    from ray.data._internal.execution.interfaces import TaskContext

    return TaskContext.get_current()


def of_this_task(key: object, initial: Any) -> Any:
    """State that lasts from one block of a task to its next, and starts anew when the task is tried again."""
    return _task().kwargs.setdefault("flowline", {}).setdefault(key, initial)


def _own_cpus() -> int:
    return max(int(cluster.connect().get_runtime_context().get_assigned_resources().get("CPU", 1)), 1)


@contextlib.contextmanager
def _as_on_the_driver(folder: str, cpus: int) -> Iterator[None]:
    """Relative paths mean the same, and "auto" is the task's CPUs. Ray reuses the process, so both are put back."""
    before, cores.share = cores.share, cpus
    try:
        with contextlib.chdir(folder) if os.path.isdir(folder) else contextlib.nullcontext():
            yield
    finally:
        cores.share = before


def pipeline(block: Any, job: Job) -> Iterator[Any]:
    """Ray Data shows this name for the operator."""
    with contextlib.closing(Engine(job)) as engine:
        yield from engine(block)


def unpack(block: Any, names: tuple[str, ...]) -> Iterator[Any]:
    """The output rows of the last segment, once they are sorted."""
    rows = (row[0] if len(names) == 1 else row for part in rows_of(block, [ROWS]) for row in pickle.loads(part))
    yield from tables_of(rows, names, of_this_task((ROWS, names), {}))


def tag_rows(block: Any, names: tuple[str, ...]) -> Iterator[Any]:
    """The columns that the pipeline reads, and each row's task and place in that task, as one number."""
    found = _columns_for(names, block)
    earlier, tagged = of_this_task((TAG, names), {}), of_this_task(TAG, [_task().task_idx << _TASK_SHIFT])
    for table in [block] if isinstance(block, pa.Table) else tables_of(rows_of(block, found), found, earlier):
        tagged[0] += len(table)
        yield table.select(found).append_column(TAG, pa.array(np.arange(tagged[0] - len(table), tagged[0])))


def count_rows(block: Any) -> Any:
    task, position = _first_tag(block)
    return pa.table({"task": [task], "position": [position], "rows": [len(block)]})


def _first_tag(block: Any) -> tuple[int, int]:
    return divmod(int(block[TAG][0].as_py()), 1 << _TASK_SHIFT)
