"""A Ray actor as a worker. It runs the program of a worker process, and gets the same requests."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowline.engine.workers.backends.process.pool import POLL_SECONDS, Died, Worker
from flowline.engine.workers.backends.ray import cluster
from flowline.engine.workers.remote.server import Server
from flowline.model import cores


class Lost(Exception):
    """An actor has gone through no fault of its rows, which can therefore be sent to another."""


class FlowlineWorker:
    """This class runs on the cluster. It has a server for its own `Actor`, and one for each guest."""

    def __init__(self, index: int, share: int) -> None:
        cores.become_worker(index, share)
        self._servers = defaultdict[int, Server](Server)

    def answer(self, key: int, request: bytes) -> bytes:
        return self._servers[key].answer(request)

    def close(self, key: int) -> None:
        self._servers.pop(key).close()

    def node(self) -> str:
        return str(cluster.connect().get_runtime_context().get_node_id())


@functools.cache
def _remote(target: Any) -> Any:
    return cluster.connect().remote(target)


def _nothing() -> None:
    pass


class Actor(Worker):
    """Stands for one actor, on the driver."""

    def __init__(self, index: int, share: int, need: cluster.Amounts) -> None:
        super().__init__(index, None)
        self._ray, self._session = cluster.connect(), cluster.session()
        #: Whether it may have died before its next request: since an earlier run, or with a guest.
        self.is_stale = False
        self.node = ""
        # Given no amounts at all, Ray picks a machine that has CPUs, and reserves none.
        amounts = cluster.ray_options({"CPU": 0, **need}) if need else {}
        self._handle = _remote(FlowlineWorker).options(scheduling_strategy="SPREAD", **amounts).remote(index, share)
        #: Gives its node, once it runs.
        self.started = self._handle.node.remote()
        self._ended: Any = None
        self._sharing = {self}

    @property
    def server_count(self) -> int:
        return len(self._sharing)

    def guest(self) -> Actor:
        """A further copy of the task in this actor, for when it is paused and there is no room for another."""
        guest = copy.copy(self)
        Worker.__init__(guest, self.index, None)
        guest.is_stale = False
        self._sharing.add(guest)
        return guest

    def is_alive(self) -> bool:
        return self._session == cluster.session()

    def exchange(self, request: bytes, check: Callable[[], float]) -> bytes:
        if not self.is_alive():
            raise Lost("Ray was shut down")
        try:
            reply: bytes = self._result(self._handle.answer.remote(id(self), request), check)
        except self._ray.exceptions.RayError as error:
            if self.is_stale or getattr(error, "preempted", False) or not self._node_answers(check):
                raise Lost(str(error)) from error
            raise Died(f"died. Ray says: {str(error).strip().rstrip('.')}") from None
        self.is_stale = False
        return reply

    def _result(self, reference: Any, check: Callable[[], float]) -> Any:
        while True:
            with suppress(self._ray.exceptions.GetTimeoutError):
                return self._ray.get(reference, timeout=check())

    def _node_answers(self, check: Callable[[], float]) -> bool:
        """Ray's list of nodes would not do: it shows a dead one as alive for some seconds."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        def check_without_timeout() -> float:
            with suppress(TimeoutError):
                return check()
            return POLL_SECONDS

        there = NodeAffinitySchedulingStrategy(self.node, soft=False)
        probe = _remote(_nothing).options(num_cpus=0, max_retries=0, scheduling_strategy=there).remote()
        try:
            self._result(probe, check_without_timeout)
        except self._ray.exceptions.RayError:
            return False
        return True

    def ask_to_end(self) -> None:
        if self.shipment and self.is_alive():
            self._ended = self._handle.close.remote(id(self))

    def kill(self, after_seconds: float = 0) -> None:
        self._sharing.discard(self)
        if not self.is_alive():
            return
        has_ended = self._ended is not None and self._ray.wait([self._ended], timeout=after_seconds)[0]
        if not (has_ended and self._sharing):
            for other in list(self._sharing):
                other.is_stale = True
            self._ray.kill(self._handle)

    def let_go(self) -> None:
        self._session = ("", "")
