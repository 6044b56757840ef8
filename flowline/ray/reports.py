"""Brings the rows that tasks skip to the driver, which logs and counts them and calls `on_error=`, as for any run."""

from __future__ import annotations

import asyncio
import pickle
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from flowline.engine.runtime.error_handler import refuse_too_many
from flowline.engine.runtime.failure_log import FailureLog, Notice
from flowline.engine.workers.backends.ray import cluster
from flowline.engine.workers.remote.pickling import PicklableFailure
from flowline.model.failures import Failed
from flowline.model.step import Step, with_inner_steps
from flowline.ray.shipping import dumps


class FlowlineReports:
    """An actor beside the driver. A task waits in it for the driver's answer, so no row gets ahead of its report."""

    def __init__(self) -> None:
        self._letters = asyncio.Queue[tuple[bytes, asyncio.Future[bytes]]]()
        self._answer: asyncio.Future[bytes] | None = None

    async def send(self, letter: bytes) -> bytes:
        self._letters.put_nowait((letter, answer := asyncio.Future[bytes]()))
        return await answer

    async def receive(self, answer: bytes) -> bytes:
        """Answer the last letter, and wait for the next."""
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)
        letter, self._answer = await self._letters.get()
        return letter


class Ledger:
    """The driver's account of one `apply`."""

    def __init__(self, steps: Sequence[Step], columns: tuple[str, ...]) -> None:
        self.log = FailureLog(columns)
        self._own_steps, self._steps = set(steps), list(with_inner_steps(steps))
        self._seen: set[bytes] = set()  # A block is computed again after a machine is lost, or for each reader.
        self._errors: Counter[Step] = Counter()
        self._verdict: Failed | None = None

    def open(self, owner: object) -> Any:
        """The actor to send letters to, for as long as `owner` lives. None if no step can skip a row."""
        if not any(step.may_leave_out_rows for step in self._steps):
            return None
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        ray, session = cluster.connect(), cluster.session()
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(num_cpus=0, scheduling_strategy=here, max_concurrency=10**6)(FlowlineReports).remote()
        weakref.finalize(owner, lambda: session == cluster.session() and ray.kill(actor)).atexit = False
        serve = (self._serve, actor, session)
        threading.Thread(target=copy_context().run, args=serve, name="flowline reports", daemon=True).start()
        return actor

    def _serve(self, actor: Any, session: object) -> None:
        answer, ray = b"", cluster.connect()
        with suppress(ray.exceptions.RayError):
            while session == cluster.session():
                # Not ray.get: a thread that is inside it when Ray shuts down can take the process with it.
                letter = actor.receive.remote(answer).future().result()
                try:
                    self._enter(pickle.loads(letter))
                except BaseException as error:
                    self._verdict = self._verdict or Failed(error, "")
                answer = dumps(self._verdict and PicklableFailure(self._verdict))

    def _enter(self, notices: dict[bytes, Notice]) -> None:
        for mark, notice in notices.items():
            if mark in self._seen or self._verdict:
                continue
            self._seen.add(mark)
            step: Any = self._steps[notice.step]
            if notice.failed and step in self._own_steps:
                self._errors[step] += 1
                refuse_too_many(step, self._errors[step], notice.failed.error)
            self.log.add(notice._replace(step=step))


def send(actor: Any, notices: dict[bytes, Notice], steps: dict[int, Step], columns: tuple[str, ...]) -> None:
    """Report from a task, and raise what the driver raised over it."""
    ray, letter = cluster.connect(), dumps(notices)
    try:
        verdict = pickle.loads(ray.get(actor.send.remote(letter)))
    except ray.exceptions.RayActorError:  # The dataset has outlived the driver's copy of it.
        log = FailureLog(columns)
        for notice in pickle.loads(letter).values():
            log.add(notice._replace(step=steps[notice.step]))
        return
    if verdict:
        raise verdict.error
