"""A Ray actor as a worker. It runs the program of a worker process, and gets the same requests."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowline.engine.workers import ray_cluster
from flowline.engine.workers.callers import POLL_SECONDS
from flowline.engine.workers.pool import Died, Worker
from flowline.engine.workers.worker_process import Responder
from flowline.model import cores


class Lost(Exception):
    """An actor has gone through no fault of its rows, which can therefore be sent to another."""


class FlowlineWorker:
    """What runs on the cluster."""

    def __init__(self, index: int, share: int) -> None:
        cores.worker_number, cores.share = index, share
        self._seats = defaultdict[int, Responder](lambda: Responder(None))

    def answer(self, seat: int, request: bytes) -> bytes:
        return self._seats[seat].answer(request)

    def close(self, seat: int) -> None:
        self._seats.pop(seat).close()

    def node(self) -> str:
        return str(ray_cluster.connect().get_runtime_context().get_node_id())


@functools.cache
def _remote(target: Any) -> Any:
    return ray_cluster.connect().remote(target)


def _nothing() -> None:
    pass


class Actor(Worker):
    def __init__(self, index: int, share: int, need: ray_cluster.Amounts) -> None:
        super().__init__(index, None)
        self._ray, self._session = ray_cluster.connect(), ray_cluster.session()
        self.progress = -1  # Nothing outlives it to tell.
        #: Whether it may have died before its next request: since an earlier run, or with a guest.
        self.is_stale = False
        self.node = ""
        # Given no amounts at all, Ray picks a machine that has CPUs, and reserves none.
        amounts = ray_cluster.ray_options({"CPU": 0, **need}) if need else {}
        self._handle = _remote(FlowlineWorker).options(scheduling_strategy="SPREAD", **amounts).remote(index, share)
        #: Gives its node, once it runs.
        self.started = self._handle.node.remote()
        self._ended: Any = None
        self._sharing = {self}

    @property
    def seats(self) -> int:
        return len(self._sharing)

    def guest(self) -> Actor:
        """A further copy of the task in this actor, for when it is paused and there is no room for another."""
        guest = copy.copy(self)
        Worker.__init__(guest, self.index, None)
        guest.progress, guest.is_stale = -1, False
        self._sharing.add(guest)
        return guest

    def is_alive(self) -> bool:
        return self._session == ray_cluster.session()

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
        if self.is_set_up and self.is_alive():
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
