"""`run`: takes a job's nodes through their turns, one by one or several at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from flowline.api.chain import pipe
from flowline.api.pipeline import Pipeline
from flowline.engine.bounds import worker_count
from flowline.io import IO
from flowline.io.errors import brief
from flowline.jobs.binding import Binding, flavour
from flowline.jobs.errors import JobError
from flowline.jobs.graph import Frontier, Graph, Task
from flowline.jobs.places import is_durable, is_value, label, source_of
from flowline.jobs.result import JobResult, Status
from flowline.jobs.wiring import Wiring, wirings_of
from flowline.jobs.work import Work, do_in_worker
from flowline.model.options import parse_options
from flowline.model.step import Options, Step

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from flowline.jobs.skipping import Ledger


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
        self._elsewhere: Pipeline | None = None
        self._force = False

    def run(
        self, force: bool, workers: Any, executor: Any, dry_run: bool, progress: bool = False, in_scenario: bool = False
    ) -> JobResult:
        given = {"workers": workers, "executor": None if executor == "thread" else executor}
        options = parse_options(given, "map", "run", False)  # As for a step, another executor implies workers.
        self.graph.refuse_missing_inputs()
        self._force, tasks = force, self.graph.tasks
        for _, data in self.graph.sources.values():
            if is_value(data):
                self.result._in_memory[data.place] = data.load()
        with ExitStack() as stack:
            if in_scenario or any(task.wiring.skippable for task in tasks):
                self._open_ledger(stack, dry_run, in_scenario)
            if dry_run:
                for task in tasks:
                    self._foresee(task)
                return self.result
            take_turn: Callable[[Task], None] = self._take_turn
            if progress:
                from flowline.jobs.progress import with_bar

                take_turn = stack.enter_context(with_bar(take_turn, len(tasks)))
            if options.workers == 1 and options.executor == "thread":
                for task in tasks:
                    take_turn(task)
            else:
                self._run_at_once(take_turn, options)
        return self.result

    def _open_ledger(self, stack: ExitStack, dry_run: bool, in_scenario: bool) -> None:
        from flowline.jobs.locks import claimed
        from flowline.jobs.skipping import Ledger
        from flowline.jobs.store import Store

        store = stack.enter_context(Store(self.binding.root, create=not dry_run))
        if not dry_run:
            places = {output.place for task in self.graph.tasks for output in task.outputs if is_durable(output)}
            stack.enter_context(claimed(store, places))
        self._ledger = Ledger(store, self.binding.scenario if in_scenario else None)
        stack.callback(self._ledger.contents.save)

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
        reason, ledger = self._plain_reason(task), self._ledger
        try:
            check = ledger.check(task) if ledger and task.wiring.skippable else None
            reason = reason or (check.reason if check else None)
            if reason is None:
                self.result._in_memory.update((data.place, data.load()) for data in task.outputs if is_value(data))
                return self._report(task, "skipped", None)
            work = Work(task.wiring.func, task.inputs, task.outputs)
            if self._elsewhere:
                work.do_through(self._elsewhere)
            else:
                work.do()
            if ledger:
                ledger.record(task, check, work)
        except BaseException as error:
            self._report(task, "failed", f"it raised {type(error).__name__}")
            # Not add_note(), which sets an attribute, and so fails on an exception that is a frozen dataclass.
            vars(error).setdefault("__notes__", []).append(f"In node {task.name!r}")
            raise
        self.result._in_memory.update(work.kept)
        if work.failures:
            self.result.failures[task.name] = work.failures
        return self._report(task, "partial" if work.failures else "ran", reason)

    def _report(self, task: Task, status: Status, reason: str | None) -> None:
        if status in ("ran", "partial", "skipped"):
            self.result._note_outputs(task, self._ledger.outputs if self._ledger else {})
        self.result.status[task.name] = status
        self.result.reasons[task.name] = reason or "its inputs, code and outputs are unchanged"

    def _run_at_once(self, take_turn: Callable[[Task], None], options: Options) -> None:
        """After a failure no node starts, and those that have started finish."""
        from concurrent.futures import Future, ThreadPoolExecutor
        from queue import SimpleQueue

        count = worker_count(Step(verb="map", name="", site="", options=options))
        frontier, errors = Frontier(self.graph.tasks), list[BaseException]()
        running: dict[Future[None], Task] = {}
        ended: SimpleQueue[Future[None]] = SimpleQueue()
        with ThreadPoolExecutor(count, "flowline-node") as threads, ExitStack() as stack:
            if options.executor != "thread":
                chain = pipe.input("work").map("work", "done", do_in_worker, workers=count, executor=options.executor)
                self._elsewhere = stack.enter_context(chain.output("done"))
            while running or (frontier.ready and not errors):
                while frontier.ready and len(running) < count and not errors:
                    task = frontier.take()
                    running[future := threads.submit(copy_context().run, take_turn, task)] = task
                    future.add_done_callback(ended.put)
                task = running.pop(future := ended.get())
                if (error := future.exception()) is not None:
                    errors.append(error)
                else:
                    frontier.finish(task)
        if errors:
            vars(errors[0])["__notes__"] += [f"{vars(e)['__notes__'][-1]}, meanwhile: {e!r}" for e in errors[1:]]
            raise errors[0]


def _swap(wirings: Sequence[Wiring], binding: Binding, io: Mapping[Any, IO]) -> None:
    places = {data.place for w in wirings for data in (*w.inputs, *w.outputs, *w.depends_on)}
    for data, other in io.items():
        if not (isinstance(data, IO) and isinstance(other, IO)):
            raise TypeError(f"io= maps data nodes to data nodes, not {data!r} to {brief(other)}. Data goes in Value().")
        if data.place not in places:  # Or a test with a mistyped path would write the real file.
            raise JobError(f"io= swaps {data!r}, which no node of this job reads or writes.")
        binding.swap(data.place, flavour(source_of(data)), source_of(other) if source_of(data) is not data else other)
