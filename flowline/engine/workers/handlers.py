"""The workers' side of a queue: each handler takes one kind of work from the backlog, does it, and reports it done."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.engine.runtime.channel import Channel
from flowline.engine.runtime.events import Event, Origin
from flowline.engine.runtime.wakeup import Wakeup
from flowline.engine.runtime.weight import LIGHT, weigh
from flowline.engine.workers.backlog import Backlog
from flowline.engine.workers.caller import NOT_RUN, Caller, complete
from flowline.engine.workers.policy import Policy
from flowline.engine.workers.reorder_buffer import ReorderBuffer
from flowline.engine.workers.results import PLAIN, awaited, checked_row
from flowline.engine.workers.task import Args, Task
from flowline.model.failures import Failed, was_cancelled


class Parent(NamedTuple):
    """A parent is a row that a lazy flat_map expands. Its children reach the reader through its channel."""

    number: int
    origin: Origin
    args: Args
    channel: Channel


class Handler(ABC):
    """All workers of a group share one handler."""

    @abstractmethod
    async def serve(self, caller: Caller) -> None:
        """Do one piece of work, if there is one left."""

    def serve_on_thread(self, caller: Caller) -> None:
        complete(self.serve(caller))

    @abstractmethod
    def fail(self, error: BaseException) -> None:
        """The machinery has failed, as when the system has no more threads. Nobody may wait on."""

    @abstractmethod
    def note_cancelled(self) -> None:
        """A worker's coroutine was cancelled, and not by its group."""


class QueueHandler(Handler):
    """Serves the queue of one run. It sets `reader` after each change that the reader may wait for."""

    def __init__(self, task: Task, policy: Policy, backlog: Backlog, buffer: ReorderBuffer, reader: Wakeup) -> None:
        self._task, self._policy, self._backlog, self._buffer, self._reader = task, policy, backlog, buffer, reader
        self._due = 1  # Results until the next one is weighed.

    async def serve(self, caller: Caller) -> None:
        if taken := self._backlog.take(caller.chunk):
            await self._do(caller, taken)

    def fail(self, error: BaseException) -> None:
        self._reader.close(error)

    def note_cancelled(self) -> None:
        self.fail(was_cancelled(self._task.step))

    @abstractmethod
    async def _do(self, caller: Caller, taken: list[Any]) -> None: ...

    def _finish(self, jobs: Sequence[Event], outcomes: Sequence[Any]) -> None:
        handed_back, due, finish = [], self._due, self._buffer.finish
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome is NOT_RUN:
                handed_back.append(job)
                continue
            job[2] = outcome
            due -= 1
            if not due:
                due = self._backlog.hold(job, outcome)
            finish(job)
        self._due = due
        if handed_back:
            self._backlog.hand_back(handed_back)
        self._reader.set()


class RowHandler(QueueHandler):
    """Calls the function for each job."""

    async def _do(self, caller: Caller, jobs: list[Event]) -> None:
        rows, origins = list(map(self._task.args_of, jobs)), [job[1] for job in jobs]
        self._finish(jobs, await self._policy.rows(caller, rows, origins))

    def serve_on_thread(self, caller: Caller) -> None:
        """Where the policy has nothing to do, a plain loop serves many jobs, at a tenth of the cost for each."""
        task, step = self._task, self._task.step
        needs_policy = step.options.is_paced or step.options.retries or step.options.cache or step.needs_outer_run
        if needs_policy or not caller.calls_in_place:
            return super().serve_on_thread(caller)
        backlog, buffer, reader, others = self._backlog, self._buffer, self._reader, caller.limiter.waiting
        take, tag, ordered, due = backlog.pop, buffer.tag, buffer.ordered, 1
        function, takes_one = task.bare_function or (lambda *args: task.attempt(args, caller)), task.takes_one
        is_bare = task.bare_function is not None
        while True:
            try:
                job = take()
            except IndexError:
                return None
            try:
                outcome = function(job[2]) if takes_one else function(*job[2])
                if type(outcome) not in PLAIN and is_bare:
                    outcome = checked_row(step, awaited(step, outcome, caller))
            except BaseException as error:
                outcome = task.failed(error, task.args_of(job))
            job[2] = outcome
            due -= 1
            if not due:
                due, outcome = backlog.hold(job, outcome), None
            if ordered:
                job[0] = tag
            else:
                buffer.finish(job)
            if not reader.is_set:
                reader.set()
            if others or (due == 1 and not backlog.has_work):  # After a heavy result, the budget may be spent.
                return None


class BatchHandler(QueueHandler):
    """Calls the function for each list of jobs."""

    async def _do(self, caller: Caller, batches: list[list[Event]]) -> None:
        (jobs,) = batches
        outcomes = await self._policy.batch(caller, self._task.columns_of(jobs), [job[1] for job in jobs])
        is_light = weigh(outcomes) <= LIGHT * len(jobs) // 16  # Then no row of it needs weighing by itself.
        self._due = len(jobs) + 1 if is_light else 1
        self._finish(jobs, outcomes)


class BlockHandler(QueueHandler):
    """Calls a vectorized function for each block."""

    async def _do(self, caller: Caller, jobs: list[Event]) -> None:
        from flowline.engine.workers.vectorized import in_pieces

        (job,) = jobs
        self._finish(jobs, [await in_pieces(self._policy.rows, caller, self._task.args_of(job), job[1])])


class ParentHandler(QueueHandler):
    """Expands each parent into its channel."""

    async def _do(self, caller: Caller, parents: list[Parent]) -> None:
        """An outcome is an iterator of the parent's children, or a list if they have all been made."""
        rows, origins = [parent.args for parent in parents], [parent.origin for parent in parents]
        served = list(zip(parents, await self._policy.rows(caller, rows, origins), strict=True))
        if handed_back := [parent for parent, outcome in served if outcome is NOT_RUN]:
            # Workers wait for room in their parent's channel, so the one that is read next must be taken first.
            self._backlog.hand_back(handed_back, in_order=True)
            self._reader.set()
        for parent, outcome in served:
            if type(outcome) is Failed:
                parent.channel.end(outcome)
            elif type(outcome) is list:
                self._hold(parent.channel, outcome)
                parent.channel.end(last=outcome)
            elif outcome is not NOT_RUN:
                await caller.pour(outcome, parent.channel)
                self._hold(parent.channel, parent.channel.unread())

    def _hold(self, channel: Channel, children: list[Any]) -> None:
        if children:
            self._backlog.hold(channel, children)
            if channel.room.closed:  # Its reader has gone, and will not release it.
                self._backlog.release(channel)
