"""`run`: takes a job's nodes through their turns, one by one or several at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from flowline.api.chain import pipe
from flowline.engine.workers.backends.registry import worker_count
from flowline.fingerprint.reads import current, unrecorded
from flowline.io import IO
from flowline.io.errors import brief
from flowline.jobs.annotations import check_annotations
from flowline.jobs.binding import Binding, flavour
from flowline.jobs.errors import JobError
from flowline.jobs.graph import Frontier, Graph, Task
from flowline.jobs.places import is_value, label, source_of
from flowline.jobs.result import JobResult, Status
from flowline.jobs.threads import SPELL_SECONDS, Call, stop
from flowline.jobs.watching import watching
from flowline.jobs.wiring import Wiring, wirings_of
from flowline.jobs.work import Work, can_be_sent, do_in_worker
from flowline.model.backends import BY_NAME
from flowline.model.options import parse_options
from flowline.model.run_group import RunGroup
from flowline.model.step import Options
from flowline.model.verbs import MapStep

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from flowline.jobs.skipping import Ledger
    from flowline.jobs.store import Store


def run(
    *nodes: Any,
    io: Mapping[Any, IO] | None = None,
    force: bool = False,
    workers: int | Literal["auto"] | None = None,
    executor: Literal["thread", "process", "ray"] | Executor = "thread",
    dry_run: bool = False,
    progress: bool = False,
    root: str | os.PathLike[str] = ".flowline",
) -> JobResult:
    """Run nodes, and the nodes in modules, each after those that write its inputs.

    `io={a: b}` uses `b` wherever the job names `a`. `force` runs skippable nodes too. `workers` nodes run
    at once, on `executor`. `dry_run` only tells what would run, and why. `progress` shows a bar that counts
    the nodes. `root` is the folder in which skippable nodes are remembered.
    """
    job = Job(wirings_of(nodes), Binding(Path(root).expanduser().absolute(), "default"), io)
    return job.run(force, workers, executor, dry_run, progress)


class Job:
    """One run of some nodes."""

    def __init__(self, wirings: Sequence[Wiring], binding: Binding, io: Mapping[Any, IO] | None) -> None:
        if not wirings:
            raise TypeError("There is nothing to run. Give at least one node, or a module of them.")
        if io:
            _swap(wirings, binding, io)
        self.binding, self.graph = binding, Graph(wirings, binding)
        self.result = JobResult(self.graph.tasks, binding)
        self._ledger: Ledger | None = None
        self._store: Store | None = None
        self._do: Callable[[Work, RunGroup], None] = Work.do
        self._groups: set[RunGroup] = set()  # One for each node that is under way.
        self._force = self._in_scenario = self._is_stopping = False
        self._outer_reads = current()  # Those of the node that runs this job, if any.

    def run(
        self, force: bool, workers: Any, executor: Any, dry_run: bool, progress: bool = False, in_scenario: bool = False
    ) -> JobResult:
        given = {"workers": workers, "executor": None if executor == "thread" else executor}
        options = parse_options(given, True, "run", False)  # As for a step, another executor implies workers.
        self._force, self._in_scenario, tasks = force, in_scenario, self.graph.tasks
        for task in tasks:
            if not (task.inputs or task.outputs):
                check_annotations(task.wiring.func, (), (), f"Node {task.name!r}")
        self.graph.refuse_missing_inputs()
        for _, data in self.graph.sources.values():
            if is_value(data):
                self.result._in_memory[data.place] = data.load()
        with ExitStack() as stack:
            if in_scenario or any(task.wiring.skippable for task in tasks):
                self._open_ledger(stack, dry_run)
            elif self.binding.managed and not dry_run:
                from flowline.jobs.store import make_private

                make_private(self.binding.root)
            if dry_run:
                for task in tasks:
                    self._foresee(task)
                return self.result
            take_turn: Callable[[Task], None] = self._take_turn
            if progress:
                from flowline.jobs.progress import with_bar

                take_turn = stack.enter_context(with_bar(take_turn, len(tasks)))
            if not _as_step(options).has_workers:
                for task in tasks:
                    take_turn(task)
            else:
                self._run_at_once(take_turn, options)
        return self.result

    def _open_ledger(self, stack: ExitStack, dry_run: bool) -> None:
        from flowline.jobs.locks import claimed
        from flowline.jobs.skipping import Ledger
        from flowline.jobs.store import Store

        if self._outer_reads is None:  # Or another thread's recording would take this job's reads for its own.
            stack.enter_context(unrecorded())
        store = self._store = stack.enter_context(Store(self.binding.root, create=not dry_run))
        if not dry_run:
            places = {output.place for task in self.graph.tasks for output in task.outputs if output.is_durable()}
            stack.enter_context(claimed(store, places))
        self._ledger = Ledger(store, self.binding.scenario if self._in_scenario else None)
        stack.callback(store.keep_digests, self._ledger.digests.new)

    def _foresee(self, task: Task) -> None:
        reason = self._plain_reason(task)
        if reason is None and self._ledger:
            due = [(t, data) for t, data in task.before.items() if self.result.status[t.name] == "would run"]
            reason = self._ledger.check(task, pending={data.place for _, data in due}).reason
            if reason is None and due:
                reason = f"unless {due[0][0].name!r} leaves {label(due[0][1])} as it is"
        self._report(task, "would run" if reason else "skipped", reason)

    def _plain_reason(self, task: Task) -> str | None:
        return "it is not skippable" if not task.wiring.skippable else "force=True" if self._force else None

    def _take_turn(self, task: Task) -> None:
        work = Work(task.wiring.func, task.inputs, task.outputs, task.wiring.takes)
        self._groups.add(group := RunGroup())
        try:
            if self._is_stopping:
                raise KeyboardInterrupt
            if self._ledger and task.wiring.skippable:
                reason = self._do_unless_done(task, work, group, self._ledger)
            else:
                reason = self._plain_reason(task)
                with group:
                    self._do(work, group)
        except BaseException as error:
            self._report(task, "failed", f"it raised {type(error).__name__}")
            # Not add_note(), which sets an attribute, and so fails on an exception that is a frozen dataclass.
            vars(error).setdefault("__notes__", []).append(f"In node {task.name!r}")
            raise
        finally:
            self._groups.discard(group)
        self.result._in_memory.update(work.kept)
        if group.failures:
            self.result.failures[task.name] = group.failures
        self._report(task, "skipped" if reason is None else "partial" if group.failures else "ran", reason)
        if self._store:
            self._remember(task, self._store, has_written=reason is not None)

    def _remember(self, task: Task, store: Store, has_written: bool) -> None:
        from flowline.jobs.authors import note_output

        for data in task.outputs if self._in_scenario else ():
            _, left = self.result._left.get(data.place, (None, None))
            note_output(store, self.binding.scenario, data, left, has_written)
        store.flush()

    def _do_unless_done(self, task: Task, work: Work, group: RunGroup, ledger: Ledger) -> str | None:
        """Return why it was done, or None if it was skipped."""
        with unrecorded():
            check = ledger.check(task)
        if (reason := self._plain_reason(task) or check.reason) is None:
            work.kept.update((data.place, data.load()) for data in task.outputs if is_value(data))
            if self._outer_reads is not None:
                self._outer_reads.note("unseen", f"the skipped node {task.name!r}")
            return None
        with watching([*task.reads, *task.outputs]) as reads, group:
            reads.note_values(check.hasher.values)
            self._do(work, group)
        with unrecorded():
            ledger.record(task, check, reads, is_partial=bool(group.failures))
        return reason

    def _report(self, task: Task, status: Status, reason: str | None) -> None:
        if status in ("ran", "partial", "skipped"):
            self.result._note_outputs(task, self._ledger.outputs if self._ledger else {})
        self.result.status[task.name] = status
        self.result.reasons[task.name] = reason or "its inputs, code and outputs are unchanged"

    def _run_at_once(self, take_turn: Callable[[Task], None], options: Options) -> None:
        """After a failure no node starts, and those that have started finish. After Ctrl-C they are stopped."""
        count = worker_count(step := _as_step(options))
        running: dict[Call, Task] = {}
        with ExitStack() as stack:
            if not step.backend.is_local:
                nodes = [*filter(can_be_sent, (task.wiring.func for task in self.graph.tasks))]
                chain = pipe.input("work").map(
                    "work", "done", partial(do_in_worker, nodes=nodes), workers=count, executor=options.executor
                )
                elsewhere = stack.enter_context(chain.output("done"))
                self._do = partial(Work.do_through, elsewhere=elsewhere, is_near=step.backend is BY_NAME["process"])
            try:
                self._schedule(take_turn, count, running)
            except BaseException:
                self._is_stopping = True
                for group in self._groups.copy():
                    group.cancel()
                stop(running)
                raise

    def _schedule(self, take_turn: Callable[[Task], None], count: int, running: dict[Call, Task]) -> None:
        from queue import Empty, SimpleQueue

        frontier, ended = Frontier(self.graph.tasks), SimpleQueue[Call]()
        first: BaseException | None = None
        while running or (frontier.ready and first is None):
            while frontier.ready and len(running) < count and first is None:
                task = frontier.take()
                running[call := Call(partial(take_turn, task), ended.put)] = task
                call.start()
            try:
                task = running.pop(call := ended.get(timeout=SPELL_SECONDS))
            except Empty:
                continue
            if call.error is None:
                frontier.finish(task)
            elif first is None:
                first = call.error
            else:
                vars(first).setdefault("__notes__", []).append(f"In node {task.name!r}, meanwhile: {call.error!r}")
        if first is not None:
            raise first


def _swap(wirings: Sequence[Wiring], binding: Binding, io: Mapping[Any, IO]) -> None:
    places = {data.place for w in wirings for data in (*w.inputs, *w.outputs, *w.depends_on)}
    for data, other in io.items():
        if not (isinstance(data, IO) and isinstance(other, IO)):
            raise TypeError(
                f"io= maps data sources to data sources, not {data!r} to {brief(other)}. Data goes in Value()."
            )
        if data.place not in places:  # Or a test with a mistyped path would write the real file.
            raise JobError(f"io= swaps {data!r}, which no node of this job reads or writes.")
        binding.swap(data.place, flavour(source_of(data)), source_of(other) if source_of(data) is not data else other)


def _as_step(options: Options) -> MapStep:
    """A job's `workers=` and `executor=` mean what they do on a step."""
    return MapStep(name="", site="", func=do_in_worker, options=options)
