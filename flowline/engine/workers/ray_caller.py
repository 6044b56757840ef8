"""The back end of `executor="ray"`: that of processes, with actors for workers and machines that can be lost."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from flowline.engine.bounds import worker_count
from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers import ray_cluster
from flowline.engine.workers.callers import NOT_RUN, complete
from flowline.engine.workers.pool import Worker
from flowline.engine.workers.processes import ProcessCaller
from flowline.engine.workers.ray_actor import Lost
from flowline.engine.workers.ray_pool import ActorPool, NoActors
from flowline.errors import WorkerError
from flowline.model.failures import Failed
from flowline.model.iterators import stop

#: A row can bring down its whole machine, and must not do so to one after another.
_MOST_LOSSES = 8


class RayCaller(ProcessCaller):
    _pool: ActorPool

    def __init__(self, task: Task, run: Run, closed: threading.Event) -> None:
        ray_cluster.connect()
        super().__init__(task, run, closed)
        #: The callers of this queue in this run that have their turn.
        self._busy = self._pool.enter(self, closed, worker_count(task.step))
        self._held: Worker | NoActors | None = None

    def _new_pool(self) -> ActorPool:
        return ActorPool(worker_count(self.task.step), self.task.step, self.run.resources)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A flat_map takes a parent only once it has an actor, or later parents could pause on all that there are."""
        if self.task.is_lazy:
            try:
                self._held = self._pool.borrow(lambda: self._check(None, 0), lambda: not self._busy)
            except NoActors as refusal:
                self._held = refusal
            self._busy.add(self)
        try:
            yield
        finally:
            self._busy.discard(self)
            held, self._held = self._held, None
            if isinstance(held, Worker):
                self._pool.give_back(held)

    def _borrow(self) -> Worker:
        held, self._held = self._held, None
        if isinstance(held, NoActors):
            raise held
        return held or super()._borrow()

    def close(self) -> None:
        self._pool.leave(self)
        super().close()

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        outcomes = await self._attempt_somewhere(rows)
        for index, outcome in enumerate(outcomes) if self.task.is_lazy else ():
            if isinstance(outcome, Iterator):
                outcomes[index] = self._resumed(outcome, rows[index], self.rows[index : index + 1])
        return outcomes

    async def _attempt_somewhere(self, rows: Sequence[Args]) -> list[Any]:
        pool, losses = self._pool, count(1)
        while True:
            sent = rows[:1] if pool.suspects > 0 else rows
            pool.suspects = max(pool.suspects - 1, 0)
            try:
                outcomes = await super().attempt(sent)
            except NoActors as refusal:
                return self._fatal(refusal.args[0], rows)
            except Lost as lost:
                if next(losses) == _MOST_LOSSES:
                    return self._fatal(self._gave_up(lost), rows)
                pool.drop_lost()
                continue
            if any(outcome is not NOT_RUN for outcome in outcomes):
                return outcomes + [NOT_RUN] * (len(rows) - len(sent))
            pool.suspects = len(sent)

    def _resumed(self, children: Iterator[Any], args: Args, row: Sequence[Any]) -> Iterator[Any]:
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
                self.rows = row
                (outcome,) = complete(self._attempt_somewhere([args]))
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
