"""The reader's side of a queue: each strategy turns jobs into one kind of work, and names the handler for that."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from itertools import count
from time import perf_counter
from typing import Any, ClassVar, Protocol

from flowline.engine.runtime.channel import Channel
from flowline.engine.runtime.events import Event
from flowline.engine.runtime.weight import Machinery
from flowline.engine.workers.bounds import BUDGET, MAX_CHILDREN
from flowline.engine.workers.handlers import BatchHandler, BlockHandler, Parent, ParentHandler, QueueHandler, RowHandler
from flowline.engine.workers.reorder_buffer import ReorderBuffer
from flowline.engine.workers.sharing import Share
from flowline.engine.workers.task import Task
from flowline.engine.workers.worker_group import Assignment, Workers
from flowline.model.failures import Failed


class Host(Protocol):
    """This is what a strategy may ask of its queue."""

    def wait_for(self, parent: Parent) -> Event:
        """Read ahead, or else wait, until the parent's channel may have changed. `IDLE` stands for the wait."""

    def stop_workers(self) -> None: ...


class Rows(Machinery):
    """Submits each job as it comes."""

    handler: ClassVar[type[QueueHandler]] = RowHandler
    #: How many pieces of work the queue reads ahead for each worker, at first.
    depth: ClassVar[int] = 4
    #: Whether each job is a piece of work at once, of which the queue must tell the workers.
    submits_each: ClassVar[bool] = True

    def __init__(self, assignment: Assignment, workers: Workers, buffer: ReorderBuffer) -> None:
        self._task, self._run, self._size, self._backlog, _ = assignment
        self._workers, self._buffer = workers, buffer

    def submitter(self, host: Host) -> Any:
        """The function that the queue calls with each job, once that is in the buffer."""
        return self._backlog.put

    def room(self) -> int:
        """How many more jobs it may be given before the next `flush`."""
        return sys.maxsize

    @property
    def wants_jobs(self) -> bool:
        """Whether it has a batch that further jobs would help to fill."""
        return False

    def flush(self, is_forced: bool) -> None:
        """Submit the jobs that it holds, if they are due or it `is_forced` to."""

    def is_blocking(self) -> bool:
        """Whether nothing can leave the queue before it has submitted the jobs that it holds."""
        return False

    def close(self, host: Host) -> None:
        host.stop_workers()


class Blocks(Rows):
    """Submits each job, which is a whole block, as it comes."""

    handler, depth = BlockHandler, 2


class Batches(Rows):
    """Submits jobs in lists of `batch_size`, or of fewer once the first has waited for `max_wait`."""

    handler, depth, submits_each = BatchHandler, 2, False

    def __init__(self, assignment: Assignment, workers: Workers, buffer: ReorderBuffer) -> None:
        super().__init__(assignment, workers, buffer)
        self._batch_size, self._max_wait = self._task.step.options.batch_size or 1, self._task.step.options.max_wait
        self._batch: list[Event] = []
        self._deadline: float | None = None

    def submitter(self, host: Host) -> Any:
        return self._batch.append

    def room(self) -> int:
        return self._batch_size - len(self._batch)

    @property
    def wants_jobs(self) -> bool:
        return bool(self._batch)

    def flush(self, is_forced: bool) -> None:
        if not self._batch:
            return
        if self._max_wait is not None:
            self._deadline = self._deadline or perf_counter() + self._max_wait
        if is_forced or not self.room() or (self._deadline and perf_counter() >= self._deadline):
            self._backlog.put(self._batch)
            self._batch, self._deadline = [], None
            self._workers.notify()
        elif self._deadline:
            self._run.waiter.end_by(self._deadline)

    def is_blocking(self) -> bool:
        if not self._buffer.ordered:
            return len(self._buffer) - self._buffer.followers == len(self._batch) > 0
        return bool(self._batch) and self._buffer.first() is self._batch[0]

    def close(self, host: Host) -> None:
        self._batch = []
        super().close(host)


class SharedBatches(Rows):
    """Submits jobs to the run's share in batches that all runs fill."""

    depth, submits_each = 2, False

    def __init__(self, share: Share) -> None:
        self._share = share

    def submitter(self, host: Host) -> Any:
        return self._share.unsent.append

    def room(self) -> int:
        return self._share.room()

    @property
    def wants_jobs(self) -> bool:
        return self._share.is_short


class Parents(Rows):
    """Keeps a flat_map with workers lazy: a job's outcome is an iterator over a bounded channel of its children."""

    handler, depth, submits_each = ParentHandler, 2, False

    def __init__(self, assignment: Assignment, workers: Workers, buffer: ReorderBuffer) -> None:
        super().__init__(assignment, workers, buffer)
        self._numbers = count()
        self._unread = 0  # The parents whose children have not all been read.
        self._is_closed = False

    def submitter(self, host: Host) -> Any:
        return lambda job: self._add(job, host)

    def _add(self, job: Event, host: Host) -> None:
        buffer = self._buffer
        on_first = None if buffer.ordered else lambda: buffer.finish(job)
        channel = Channel(self._run.wakeup, MAX_CHILDREN, BUDGET // (2 * self._size), on_first)
        parent = Parent(next(self._numbers), job[1], self._task.args_of(job), channel)
        job[2] = self._children(parent, host)
        self._unread += 1
        self._backlog.put(parent)
        self._workers.notify()
        if buffer.ordered:
            buffer.finish(job)  # It can leave at once, since reading its children does the waiting.
            if not self._run.source.is_ready:
                self._run.wakeup.set()  # And it should, before the source's next item, which may be long in coming.

    def _children(self, parent: Parent, host: Host) -> Iterator[Any]:
        def fail(error: Any) -> None:
            failed = error if type(error) is Failed else self._task.failed(error, parent.args)
            self._run.errors.fail(failed, self._task.steps, parent.origin)

        try:
            yield from parent.channel.drain(lambda: host.wait_for(parent), fail)
        finally:
            self._backlog.release(parent.channel)
            self._workers.wake_all()
            self._unread -= 1
            if self._is_closed:
                self.close(host)

    def close(self, host: Host) -> None:
        """A later queue may hold parents still, even after an error. If nobody reads those, the run's end stops all."""
        self._is_closed = True
        if not self._unread:
            host.stop_workers()


def strategy_for(task: Task) -> type[Rows]:
    if task.takes_blocks:
        return Blocks
    return Batches if task.is_batch else Parents if task.is_lazy else Rows
