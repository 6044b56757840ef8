"""`flowline run` and `flowline explain` of a job or a scenario."""

from __future__ import annotations

import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from types import NoneType
from typing import Any

from flowline import Scenario, draw, run
from flowline.cli.errors import UsageError, guess, say
from flowline.cli.streams import Streams
from flowline.cli.targets import Job
from flowline.cli.values import as_type
from flowline.io import IO, Value
from flowline.io.file import AtPath, file_name
from flowline.jobs.graph import Graph
from flowline.jobs.places import label, source_of
from flowline.jobs.wiring import Wiring, wirings_of
from flowline.model.callables import signature_types
from flowline.model.column_types import alternatives


def run_job(job: Job, options: Namespace, streams: Streams) -> None:
    if not (wirings := _wirings(job)):
        raise UsageError(f"{options.target} is a scenario that was opened without its nodes.")
    if options.progress is None:
        options.progress = os.isatty(2) and not options.dry_run
    names = "force", "dry_run", "workers", "executor", "progress"
    keywords = {name: value for name in names if (value := getattr(options, name))}
    with chdir(options.folder):
        swaps = dict(_setting(name, text, wirings) for name, text in options.set or ())
        options.root = options.root and Path(options.root).expanduser().absolute()
    if isinstance(job, Scenario) or options.scenario is not None:
        with _scenario(job, options) as scenario:
            while swaps and not options.dry_run:
                scenario.__setitem__(*swaps.popitem())
            result = scenario.submit(io=swaps, **keywords)
    else:
        result = run(job, io=swaps, root=options.root or ".flowline", **keywords)
    for name in result.failures:
        say(f"The node {name!r} dropped failed rows, so it will run again next time.")
    streams.print(str(result))


def explain_job(job: Job, mermaid: bool) -> str:
    if mermaid:
        return (job if isinstance(job, Scenario) else draw(job)).to_mermaid()
    lines = []
    for task in Graph(_wirings(job), job.__getitem__ if isinstance(job, Scenario) else lambda data: data).tasks:
        lines.append(task.name + (" (skippable)" if task.wiring.skippable else ""))
        watched = task.reads[len(task.inputs) :]
        for verb, nodes in (("reads", task.inputs), ("watches", watched), ("writes", task.outputs)):
            lines += [f"  {verb:<8}{_short(data)}" for data in nodes]
        if task.before:
            lines.append(f"  {'after':<8}{', '.join(earlier.name for earlier in task.before)}")
    return "\n".join(lines)


def _short(data: IO) -> str:
    return label(data).replace(repr(os.path.join(os.getcwd(), ""))[:-1], "'")


def _wirings(job: Job) -> Sequence[Wiring]:
    return job._wirings if isinstance(job, Scenario) else wirings_of(job)


@contextmanager
def _scenario(job: Job, options: Namespace) -> Iterator[Scenario]:
    if isinstance(job, Scenario):
        if options.scenario not in (None, job.name) or options.root:
            raise UsageError(f"{options.target} is the scenario {job.name!r}, so it takes no --scenario or --root.")
        yield job
        return
    try:
        name, root = file_name(options.scenario, "A scenario's name"), options.root or Path(".flowline")
    except ValueError as error:
        raise UsageError(str(error)) from None
    known = Scenario.list(root)
    if name not in known:
        say(f"The scenario {name!r} is new.{guess(name, known)}")
    with ExitStack() as stack:
        if options.dry_run and not root.exists():  # A dry run leaves nothing behind.
            root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flowline-")))
        scenario = Scenario(name, job, root=root)
        if options.dry_run and name not in known:
            stack.callback(scenario.delete)
        yield scenario


def _setting(name: str, text: str, wirings: Sequence[Wiring]) -> tuple[IO, IO]:
    """The data source of this name, and the one that takes its place."""
    written = {data.place for wiring in wirings for data in wiring.outputs}
    named: dict[str, dict[str, IO]] = {}
    for wiring in wirings:
        for data in map(source_of, (*wiring.inputs, *wiring.depends_on, *wiring.outputs)):
            if (
                isinstance(data, AtPath | Value)
                and data.name
                and not (isinstance(data, Value) and data.place in written)
            ):
                named.setdefault(data.name, {})[data.place] = data
    if name not in named:
        hint = f" It has: {', '.join(named)}." if named else " A parameter is a Value with a name=."
        raise UsageError(f"--set: the job has no parameter {name!r}.{guess(name, named) or hint}")
    data, *others = named[name].values()
    if others:
        raise UsageError(f"--set: {len(others) + 1} data sources of the job are named {name!r}.")
    if not isinstance(data, AtPath):
        return data, Value(as_type(text, _kinds(data, wirings), f"--set {name}"), name=name)
    if not text:
        raise UsageError(f"--set {name} takes a path.")
    return data, replace(data, path=text)


def _kinds(parameter: IO, wirings: Sequence[Wiring]) -> list[Any]:
    """The type of its declared value, and then those that its nodes' annotations allow."""
    kinds: list[Any] = [type(value) for value in vars(parameter)["_held"] if value is not None]
    for wiring in wirings:
        annotations, _ = signature_types(wiring.func, len(wiring.inputs), wiring.name)
        for data, annotation in zip(wiring.inputs, annotations, strict=True):
            if data.place == parameter.place:
                kinds += [kind for kind in alternatives(annotation) if kind is not object]
    return kinds if any(kind is not NoneType for kind in kinds) else [object]
