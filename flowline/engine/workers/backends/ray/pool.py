"""The actors of one task. Ray places them; this only keeps a pool from holding what another one waits for."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable

from flowline.engine.workers.backends.process.pool import POLL_SECONDS, Pool, Worker
from flowline.engine.workers.backends.ray import cluster
from flowline.engine.workers.backends.ray.actor import Actor
from flowline.errors import WorkerError
from flowline.model.step import FunctionStep

#: After so long without an actor, a pool has the others keep only one each.
_STARVED_SECONDS = 5.0
_WARN_SECONDS = 30.0
_MOST_FAILED_STARTS = 3

_pools: weakref.WeakSet[ActorPool] = weakref.WeakSet()


class NoActors(Exception):
    """The step cannot run at all, for the reason in the WorkerError that this holds."""


class ActorPool(Pool):
    """An actor is lent only once it runs, so no row waits for one that the cluster has no room for."""

    def __init__(self, size: int, step: FunctionStep, pipeline: object) -> None:
        super().__init__(size)
        self._step, self._pipeline = step, id(pipeline)
        self._need = {name: amount for name, amount in step.options.resources if amount}
        self._starting: list[Actor] = []
        self._allowed = size
        self._callers: set[object] = set()
        self._groups = weakref.WeakKeyDictionary[object, set[object]]()
        self._waiting: dict[object, Callable[[], bool]] = {}
        self._failed_starts = 0
        self._waiting_since: float | None = None  # While it has callers and no actor that runs.
        self._has_warned = False
        self._adjusting = threading.Lock()
        _pools.add(self)
        # Registered after Ray's own handler, so that it runs first, while operators can still be torn down.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def enter(self, caller: object, group: object, size: int) -> set[object]:
        """Gives a set that the callers of one worker group share."""
        with self._changed:
            if not self._callers:
                self._waiting_since, self._failed_starts = None, 0
                for actor in self._idle:
                    assert isinstance(actor, Actor)
                    actor.is_stale = True
            self._callers.add(caller)
            self._size = size
            return self._groups.setdefault(group, set())

    def leave(self, caller: object) -> None:
        self._callers.discard(caller)

    def borrow(
        self, check: Callable[[], float], shipment: object, is_needed: Callable[[], bool] = lambda: True
    ) -> Worker:
        """`is_needed` tells whether a run stands still for want of this actor."""
        with self._changed:
            if not self._starting and self._is_one_for(is_needed):
                return self._take_one(shipment)
            self._waiting[waiter := object()] = is_needed
        try:
            while True:
                if self._adjusting.acquire(blocking=False):
                    try:
                        self._adjust()
                    finally:
                        self._adjusting.release()
                with self._changed:
                    if not self._is_one_for(is_needed):
                        self._changed.wait(min(check(), POLL_SECONDS))
                    if self._is_one_for(is_needed):
                        return self._take_one(shipment)
        finally:
            with self._changed:
                del self._waiting[waiter]

    def _is_one_for(self, is_needed: Callable[[], bool]) -> bool:
        return bool(self._idle) and (is_needed() or not self._is_anyone_stuck())

    def _is_anyone_stuck(self) -> bool:
        return any(is_needed() for is_needed in list(self._waiting.values()))

    def give_back(self, worker: Worker) -> None:
        super().give_back(worker)
        if len(self._all) > self._allowed and self._need and not self._is_anyone_stuck():
            self._trim(self._allowed)

    def _adjust(self) -> None:
        self._admit_started()
        self._allowed = self._size
        if self._need:
            self._refuse_the_impossible()
            for pool in (*self._rivals(), self):
                pool._trim(pool._fair_share())
        running = [a for a in list(self._all.values()) if isinstance(a, Actor) and a not in self._starting]
        is_stuck = self._is_anyone_stuck() and all(actor.is_paused for actor in running)
        if is_stuck and running and self._need:
            host = min(running, key=lambda actor: actor.server_count)
            self._add(host.guest(), is_running=True)
            return
        room = max(self._allowed - len(self._all), is_stuck and not self._starting)
        cpus = self._need.get("CPU") or cluster.how_many_fit({}, cluster.machines()) // self._size
        wanted = 0 if self._is_closed else len(self._waiting) - len(self._starting) - len(self._idle)
        for _ in range(min(wanted, room)):
            number, need = self._free_index() % self._size, dict(self._step.options.resources)
            self._add(Actor(number, max(int(cpus), 1), need), is_running=False)
        if is_stuck:
            self._limit_the_wait()
        else:
            self._waiting_since, self._has_warned = None, False

    def _add(self, actor: Actor, is_running: bool) -> None:
        with self._changed:
            actor.index = self._free_index()
            self._all[actor.index] = actor
            (self._idle if is_running else self._starting).append(actor)

    def _admit_started(self) -> None:
        ray = cluster.connect()
        starting = {actor.started: actor for actor in self._starting[:] if actor.is_alive()}
        ready = ray.wait(list(starting), num_returns=len(starting), timeout=0)[0] if starting else []
        with self._changed:
            still_starting = {actor for reference, actor in starting.items() if reference not in ready}
            settled = [actor for actor in self._starting if actor not in still_starting]
            self._starting = [actor for actor in self._starting if actor in still_starting]
        failure = None
        for actor in settled:
            try:
                actor.node = ray.get(actor.started) if actor.is_alive() else ""
            except ray.exceptions.RayError as error:
                failure, self._failed_starts = error, self._failed_starts + 1
            if actor.node:
                self._failed_starts = 0
            (self.give_back if actor.node else self.discard)(actor)
        if failure and self._failed_starts >= _MOST_FAILED_STARTS:
            hint = "Every machine needs flowline, and the same versions of Python and Ray"
            raise NoActors(WorkerError(f"The actors of {self._step} do not start. {hint}. Ray says: {failure}"))

    def _refuse_the_impossible(self) -> None:
        try:
            cluster.refuse_too_much(self._need, f"Each actor of {self._step}")
        except WorkerError as error:
            raise NoActors(error) from None
        together = {pool._step: pool._need for pool in list(_pools) if pool._pipeline == self._pipeline}
        for name in self._need:
            if (needed := sum(need.get(name, 0) for need in together.values())) > cluster.total(name) + 1e-9:
                steps = " and ".join(str(step) for step, need in together.items() if name in need)
                facts = f"need {needed:g} {name} for one actor each, and the Ray cluster has {cluster.total(name):g}"
                raise NoActors(WorkerError(f"{steps} run at once and {facts}. Ask for fractions, such as 0.5."))

    def _limit_the_wait(self) -> None:
        self._waiting_since = self._waiting_since or time.monotonic()
        if (waited := time.monotonic() - self._waiting_since) < min(_WARN_SECONDS, patience := _patience()):
            return
        free = cluster.connect().available_resources()
        need = self._need or {"CPU": 0}
        facts = (
            f"{self._step} has waited {waited:.0f} seconds for a Ray actor with {cluster.describe(need)}. "
            f"The cluster has {cluster.describe({name: free.get(name, 0) for name in need})} free"
        )
        if waited >= patience:
            raise NoActors(WorkerError(f"{facts}. To wait longer, set FLOWLINE_RAY_WAIT to a number of seconds."))
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("flowline").warning("%s.", facts)

    def _rivals(self) -> list[ActorPool]:
        return [pool for pool in list(_pools) if pool is not self and pool._need.keys() & self._need.keys()]

    @property
    def _is_in_use(self) -> bool:
        return any(pool._callers for pool in list(_pools) if pool._pipeline == self._pipeline)

    @property
    def _is_starved(self) -> bool:
        since = self._waiting_since
        return bool(self._callers and since and time.monotonic() - since > _STARVED_SECONDS)

    def _fair_share(self) -> int:
        """An equal part of each resource, or all that the others do not want. A pipeline at rest comes last."""
        least, most, rivals = int(self._is_in_use), self._size, self._rivals()
        if any(rival._is_starved for rival in rivals):  # What is free may be scattered over the machines.
            return least
        for name, amount in self._need.items():
            busy = [rival for rival in rivals if name in rival._need and rival._is_in_use]
            total = cluster.total(name)
            left = total - sum(rival._need[name] * min(len(rival._callers) or 1, rival._size) for rival in busy)
            most = min(most, int(max(left, least * total / (len(busy) + 1)) / amount + 1e-9))
        return max(most, least)

    def _trim(self, allowed: int) -> None:
        """End the actors beyond `allowed`. Those that are busy end when they are given back."""
        self._allowed, surplus = allowed, list[Worker]()
        with self._changed:
            count = sum(not (actor and actor.is_paused) for actor in self._all.values())
            while count - len(surplus) > allowed and (self._starting or self._idle):
                surplus.append((self._starting or self._idle).pop())
        self._end(surplus)

    def drop_lost(self) -> None:
        """Forget the idle actors of machines that have gone."""
        nodes = cluster.live_nodes()
        for actor in self._take_idle():
            assert isinstance(actor, Actor)
            (self.give_back if actor.node in nodes and actor.is_alive() else self.discard)(actor)

    def _take_all_unused(self) -> list[Worker]:
        with self._changed:
            starting, self._starting = self._starting, []
        return [*starting, *self._take_idle()]

    def close(self) -> None:
        _pools.discard(self)
        super().close()


def _close_all() -> None:
    for pool in list(_pools):
        pool.close()


def _patience() -> float:
    return float(os.environ.get("FLOWLINE_RAY_WAIT") or 600)


def release_unused() -> None:
    """End the actors that hold resources for pipelines at rest, which Ray Data's tasks would wait for."""
    for pool in list(_pools):
        if pool._need and not pool._is_in_use:
            pool.end_idle()
