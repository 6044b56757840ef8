"""The caller's side of the conversation with a worker."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.reads import current_reads
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import CancelScope
from flowline.engine.workers.caller import Caller
from flowline.engine.workers.limits import CapacityLimiter
from flowline.engine.workers.remote.protocol import LAST, Action, Reply, Request, next_chunk_size
from flowline.engine.workers.task import Args, Task
from flowline.model.failures import Failed
from flowline.model.step import with_inner_steps


class Client(Caller):
    """A caller that sends rows away in chunks, and hands each part of a reply to whoever it is for."""

    def __init__(self, task: Task, run: Run, scope: CancelScope, limiter: CapacityLimiter) -> None:
        super().__init__(task, run, scope, limiter)
        probes, options = run.settings.probes, task.step.options
        self.probes = [probes[step] for step in task.steps if probes]
        # A timeout, a rate and a cache's record of reads are for each call, and a batch is a chunk already.
        self.may_chunk = not (options.timeout or options.is_paced or options.cache or task.is_batch)

    def request(self, action: Action, argument: Any = None) -> Request:
        return Request(action, argument, working_folder(), (), self.probes, current_reads() is not None)

    def accept(self, reply: Reply, origins: Sequence[Origin]) -> None:
        """Pass on what `reply` says beside its items. `origins` are those of the request's rows."""
        for probe, timings in zip(self.probes, reply.timings, strict=False):
            probe.add_timings(timings)
        if reply.reads is not None and (reads := current_reads()) is not None:
            reads.merge(reply.reads)
        steps = list(with_inner_steps(self.task.steps)) if reply.notices else []
        for notice in reply.notices:
            self.run.errors.report(notice.kind, steps[notice.step], origins[notice.row], notice.failed)

    def resize(self, sent: int, done: int, seconds: float) -> None:
        if self.may_chunk:
            self.chunk = next_chunk_size(self.chunk, sent, done, seconds)

    def with_views(self, outcomes: list[Any], rows: Sequence[Args]) -> list[Any]:
        """A result that could not be sent has failed where its arguments were not at hand."""
        for index, outcome in enumerate(outcomes) if Failed in map(type, outcomes) else ():
            if type(outcome) is Failed and not outcome.view:
                outcomes[index] = self.task.failed(outcome.error, rows[index])
        return outcomes


def families_of(items: list[Any]) -> tuple[list[Any], list[Any]]:
    """The outcome of each parent whose children are all among `items`, and the children of one that has only begun."""
    families: list[Any] = [[]]
    for item in items:
        if item is LAST:
            families.append([])
        else:
            families[-1].append(item)
    begun = families.pop()
    return [_until_failure(family) if Failed in map(type, family) else family for family in families], begun


def _until_failure(children: list[Any]) -> Iterator[Any]:
    for child in children:
        if type(child) is Failed:
            raise child.error
        yield child


def working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""
