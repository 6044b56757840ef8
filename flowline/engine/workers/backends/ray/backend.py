"""The back end of `executor="ray"`: that of processes, with actors for workers and machines that can be lost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import CancelScope
from flowline.engine.workers.backends.process.backend import ProcessBackend, ProcessCaller
from flowline.engine.workers.backends.process.pool import Pool, Worker
from flowline.engine.workers.backends.ray import cluster
from flowline.engine.workers.backends.ray.actor import Lost
from flowline.engine.workers.backends.ray.pool import ActorPool, NoActors
from flowline.engine.workers.caller import Caller
from flowline.engine.workers.limits import CapacityLimiter
from flowline.engine.workers.remote.shipment import Shipment, pack
from flowline.engine.workers.task import Args, Task
from flowline.errors import WorkerError
from flowline.model.failures import Failed
from flowline.model.iterators import stop
from flowline.model.step import FunctionStep

#: A row can bring down its whole machine, and must not do so to one after another.
_MOST_LOSSES = 8


class RayBackend(ProcessBackend):
    """Keeps a pool of actors. With `workers="auto"`, their number follows the cluster from run to run."""

    @classmethod
    def worker_count(cls, step: FunctionStep) -> int:
        if step.options.workers != "auto":
            return step.options.workers
        return max(cluster.how_many_fit(dict(step.options.resources), cluster.machines()), 1)

    def caller(self, task: Task, run: Run, limiter: CapacityLimiter, scope: CancelScope) -> Caller:
        cluster.connect()
        size = self.worker_count(self.step)
        if self.step.options.has_workers_given:
            limiter.resize(size)
        return _RayCaller(task, run, scope, limiter, self.pool(task, run), self.shipment(task, run), size)

    def _new_pool(self, run: Run) -> Pool:
        return ActorPool(self.worker_count(self.step), self.step, run.resources)

    def _pack(self, task: Task) -> Shipment | WorkerError:
        return pack(task)  # Each machine has its own environment variables.

    def warm_up(self, task: Task, run: Run) -> None:
        try:
            super().warm_up(task, run)
        except NoActors as refusal:
            raise refusal.args[0] from None


class _RayCaller(ProcessCaller):
    """Sends rows again when their actor is lost through no fault of theirs."""

    _pool: ActorPool

    def __init__(
        self,
        task: Task,
        run: Run,
        scope: CancelScope,
        limiter: CapacityLimiter,
        pool: Pool,
        shipment: Shipment | WorkerError,
        size: int,
    ) -> None:
        super().__init__(task, run, scope, limiter, pool, shipment)
        #: The callers of this queue in this run that hold an actor for a parent.
        self._busy = self._pool.enter(self, scope, size)
        self._held: Worker | NoActors | None = None

    @contextmanager
    def permit(self) -> Iterator[None]:
        """A flat_map takes a parent only once it has an actor, or later parents could pause on all that there are."""
        if self.task.is_lazy:
            try:
                self._held = self._pool.borrow(self._checker(None, grace=0), self._shipment, lambda: not self._busy)
            except NoActors as refusal:
                self._held = refusal
            self._busy.add(self)
        try:
            with super().permit():
                yield
        finally:
            self._busy.discard(self)
            held, self._held = self._held, None
            if isinstance(held, Worker):
                self._pool.give_back(held)

    @property
    def is_permit_wanted(self) -> bool:
        return self.task.is_lazy or super().is_permit_wanted

    def _borrow(self) -> Worker:
        held, self._held = self._held, None
        if isinstance(held, NoActors):
            raise held
        return held or super()._borrow()

    def close(self) -> None:
        self._pool.leave(self)
        super().close()

    async def attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        outcomes = await super().attempt(rows, origins)
        for index, outcome in enumerate(outcomes) if self.task.is_lazy else ():
            if isinstance(outcome, Iterator):
                outcomes[index] = self._resumed(outcome, rows[index], origins[index])
        return outcomes

    def _attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        losses = count(1)
        while True:
            try:
                return super()._attempt(rows, origins)
            except NoActors as refusal:
                return self._fatal(refusal.args[0], rows)
            except Lost as lost:
                if next(losses) == _MOST_LOSSES:
                    return self._fatal(self._gave_up(lost), rows)
                self._pool.drop_lost()

    def _resumed(self, children: Iterator[Any], args: Args, origin: Origin) -> Iterator[Any]:
        """A parent's children. If their actor is lost, another makes them again, and the first ones are passed over."""
        given = 0
        try:
            for losses in count(1):
                try:
                    made = 0
                    for made, child in enumerate(children, 1):
                        if made > given:
                            given = made
                            yield child
                    break
                except Lost as lost:
                    if losses == _MOST_LOSSES:
                        raise self._gave_up(lost) from None
                (outcome,) = self._attempt([args], [origin])
                if type(outcome) is Failed:
                    raise outcome.error
                children = iter(outcome)
        finally:
            with suppress(Lost):
                stop(children)
        if made < given:
            raise WorkerError(f"{self.task.step} lost a machine after {given} rows, and then gave only {made}.")

    def _gave_up(self, lost: Lost) -> WorkerError:
        return WorkerError(f"{self.task.step} has lost {_MOST_LOSSES} actors in turn with the same rows: {lost}")

    def _fatal(self, error: WorkerError, rows: Sequence[Args]) -> list[Any]:
        return [self.task.failed(error, args)._replace(is_fatal=True) for args in rows]


BACKEND = RayBackend
