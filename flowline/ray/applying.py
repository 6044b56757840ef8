"""`apply`: a pipeline as operators of a Ray Data dataset."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from flowline.api.pipeline import Pipeline
from flowline.engine.runtime.failure_log import Report
from flowline.engine.workers.backends.ray import cluster
from flowline.engine.workers.backends.ray.pool import release_unused
from flowline.errors import WorkerError
from flowline.extras import require
from flowline.model.options import parse_resources, whole_number
from flowline.model.step import Step, calling, with_inner_steps
from flowline.ray import tasks
from flowline.ray.reports import Ledger
from flowline.ray.segments import segments_of
from flowline.running.results import Outcome, Result

_ledgers: weakref.WeakKeyDictionary[Any, Ledger] = weakref.WeakKeyDictionary()


def apply(
    p: Pipeline,
    dataset: Any,
    *,
    seed: int | None = None,
    resources: Mapping[str, float] | None = None,
    workers: int | None = None,
) -> Any:
    """A Ray Data dataset with the rows of `p.stream(rows, seed=seed)` over the rows of `dataset`, in that order.

    Each task runs the whole pipeline over a block, with the `resources` given, by default one CPU. With
    `workers`, up to so many actors do, and each sets the operators up once rather than for each block. A step
    that needs the whole stream is refused. Random steps and windows by key need each row's number, for
    which `dataset` is computed at once.
    """
    if not isinstance(p, Pipeline):
        raise TypeError(f"apply takes a pipeline first, as .output(...) gives, not a {type(p).__name__}.")
    runner = p._runner
    segments, steps = segments_of(runner), runner.steps
    data = require("ray.data", extra="ray")
    if not isinstance(dataset, data.Dataset):
        raise TypeError(f"apply takes a Ray Data dataset, not a {type(dataset).__name__}. flowline.ray.read makes one.")
    options = _task_options(steps, resources)
    if workers is not None:
        most = whole_number(workers, "workers", "apply")
        # An actor still takes one block at a time, but on the thread that knows its task.
        options["compute"] = data.ActorPoolStrategy(min_size=1, max_size=most, enable_true_multi_threading=True)
    jobs = tasks.jobs_for(segments, runner.tracking(seed).seed, max(int(options.get("num_cpus", 1)), 1))
    ledger = Ledger(steps, runner.names)
    actor = ledger.open(owner=jobs[0])
    release_unused()

    dataset = in_order(dataset)
    groups = 0
    if runner.random_steps or len(segments) > 1:
        dataset, jobs[0].firsts = _held_and_numbered(dataset, runner.names)
        groups = max(dataset.num_blocks(), cluster.how_many_fit({}, cluster.machines()))
        if not jobs[0].firsts:  # Ray cannot group a dataset without rows.
            del jobs[1:]
    for job in jobs:
        job.reports, job.groups = actor, groups
        arguments = {"fn_kwargs" if workers is None else "fn_constructor_kwargs": {"job": job}}
        function = tasks.pipeline if workers is None else tasks.Engine
        if job is jobs[0]:
            # map_batches gives a GPU only with a batch size, for which it joins blocks and widens their types.
            # This is its form for developers, without that check.
            dataset = dataset.map_batches_internal(function, batch_format=None, **arguments, **options)
        else:
            grouped = dataset.groupby(tasks.GROUP, num_partitions=groups)
            dataset = grouped.map_groups(function, batch_format=None, **arguments, **options)
    if len(jobs) > 1:
        dataset = dataset.sort(tasks.ORDER).map_batches(tasks.unpack, batch_format=None, fn_args=(runner.columns,))
    _ledgers[dataset] = ledger
    return dataset


def report(dataset: Any) -> Outcome:
    """The `failures` and `stats()` of the rows that steps have left out so far, for a dataset that `apply` gave."""
    if dataset not in _ledgers:
        raise ValueError("report takes the very dataset that apply gave, not one that was made from it.")
    log = _ledgers[dataset].log
    return Result([], (), Report(log.failures, log.skipped))


def in_order(dataset: Any) -> Any:
    """A copy whose blocks keep their order, which Ray Data's by default do not."""
    dataset = type(dataset).copy(dataset, _deep_copy=True)
    dataset.context.execution_options.preserve_order = True
    return dataset


def _task_options(steps: Sequence[Step], resources: Mapping[str, float] | None) -> dict[str, Any]:
    """A task gets the most that any of its steps asks for, unless `resources` says otherwise."""
    need = {"CPU": 1.0}
    for name, amount in (pair for step in calling(with_inner_steps(steps)) for pair in step.options.resources):
        need[name] = max(need.get(name, 0), amount)
    need.update(parse_resources(resources or {}, "apply"))
    cluster.refuse_too_much(need, "Each task of apply")
    return {} if need == {"CPU": 1} else cluster.ray_options(need)


def _held_and_numbered(dataset: Any, names: tuple[str, ...]) -> tuple[Any, dict[int, int]]:
    """The computed dataset, and for each task that made a part of it, the number of that part's first row."""
    held = dataset.map_batches(tasks.tag_rows, batch_format=None, fn_args=(names,)).materialize()
    firsts, total = dict[int, int](), 0
    for block in held.map_batches(tasks.count_rows, batch_format=None).iter_rows():
        if firsts.setdefault(block["task"], total) + block["position"] != total:
            raise WorkerError("Ray Data gave blocks out of order, so their rows cannot be numbered. Materialize first.")
        total += block["rows"]
    return held, firsts
