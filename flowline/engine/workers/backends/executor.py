"""The back end for a user's own `concurrent.futures.Executor`, which may or may not leave this process."""

from __future__ import annotations

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextvars import copy_context
from functools import partial
from multiprocessing.util import Finalize
from typing import Any

from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import CancelScope
from flowline.engine.workers.backends.base import Backend
from flowline.engine.workers.caller import NOT_RUN, Caller, Delegate
from flowline.engine.workers.limits import CapacityLimiter
from flowline.engine.workers.remote.client import Client, families_of
from flowline.engine.workers.remote.pickling import Codec, cannot_send
from flowline.engine.workers.remote.protocol import Action, Reply, Request, decode_reply, encode_reply, take_chunk
from flowline.engine.workers.remote.server import Server
from flowline.engine.workers.remote.shipment import pack
from flowline.engine.workers.task import Args, Task
from flowline.errors import WorkerError
from flowline.model.failures import Failed
from flowline.model.step import FunctionStep

#: In an executor's process: for each task, the digest of its shipment and its server. The oldest is torn down.
_servers: OrderedDict[str, tuple[bytes, Server]] = OrderedDict()
_servers_lock = threading.Lock()
_MAX_SERVERS = 16


class ExecutorBackend(Backend):
    """Submits chunks of rows to the executor. One that takes too long is left to it."""

    def __init__(self, step: FunctionStep) -> None:
        super().__init__(step)
        self._token = os.urandom(16).hex()

    def caller(self, task: Task, run: Run, limiter: CapacityLimiter, scope: CancelScope) -> Caller:
        return _ExecutorCaller(
            task, run, scope, limiter, run.once((self, task.key), partial(_Setup, task, self._token))
        )

    def warm_up(self, task: Task, run: Run) -> None:
        """Give the executor an empty chunk for each worker. It decides which of them get one."""
        caller = self.caller(task, run, self.limiter, CancelScope())
        assert isinstance(caller, _ExecutorCaller)
        for future in [caller.submit(caller.chunk_of("call", [])) for _ in range(self.worker_count(self.step))]:
            if refusal := _as_reply(future.result()).refusal:
                raise refusal.error


def _as_reply(answer: Reply | bytes) -> Reply:
    return answer if isinstance(answer, Reply) else decode_reply(answer, Codec())


class _Setup:
    """Packs a task once for a run, and only if the executor turns out to need that."""

    def __init__(self, task: Task, token: str) -> None:
        self._task, self.token = task, token
        self._packed: tuple[bytes, bytes] | WorkerError | None = None
        self._lock = threading.Lock()

    def packed(self) -> tuple[bytes, bytes] | WorkerError:
        """The request that sets a server up, and its digest."""
        with self._lock:
            if self._packed is None:
                initializer = getattr(self._task.step.options.executor, "_initializer", None)
                if isinstance(shipment := pack(self._task, initializer=initializer), WorkerError):
                    self._packed = shipment
                else:
                    request = Codec().dumps(Request("set up", shipment))
                    self._packed = request, hashlib.blake2b(request).digest()
            return self._packed


class _Chunk:
    """The executor is given this to call. Pickled, it becomes `_serve_elsewhere`, and so lambdas can travel."""

    def __init__(self, caller: _ExecutorCaller, request: Request, setup: _Setup) -> None:
        self._caller, self._request, self._setup, self._context = caller, request, setup, copy_context()

    def __call__(self) -> Reply:
        return self._context.run(self._caller.attempt_here, self._request.argument)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(packed := self._setup.packed(), WorkerError):
            return _refusing(Failed(packed, "", is_fatal=True))
        try:
            return partial, (_serve_elsewhere, self._setup.token, *packed, Codec().dumps(self._request))
        except Exception as error:
            return _refusing(Failed(cannot_send("A row", "to", error), ""))


def _refusing(failed: Failed) -> tuple[Any, ...]:
    """The pickle of a function that gives this refusal. An error in pickling could break the executor."""
    return partial, (bytes, encode_reply(Reply([], refusal=failed), Codec().sealer()))


def _serve_elsewhere(token: str, setup: bytes, digest: bytes, request: bytes) -> bytes:
    token += f" on {threading.get_ident()}"  # A server answers one request at a time.
    with _servers_lock:
        if not _servers:
            Finalize(None, _close_servers, exitpriority=0)  # A multiprocessing worker skips `atexit`.
        known, server = _servers.pop(token) if token in _servers else (b"", Server(owns_process=False))
        if known != digest and decode_reply(reply := server.answer(setup), Codec()).refusal:
            return reply
        _servers[token] = digest, server
        if len(_servers) > _MAX_SERVERS:
            _servers.popitem(last=False)[1][1].close()
    return server.answer(request)


def _close_servers() -> None:
    while _servers:
        _servers.popitem()[1][1].close()


class _ExecutorCaller(Client, Delegate):
    """Waits for one chunk at a time."""

    def __init__(self, task: Task, run: Run, scope: CancelScope, limiter: CapacityLimiter, setup: _Setup) -> None:
        super().__init__(task, run, scope, limiter)
        self.may_chunk &= not (task.is_lazy or task.step.needs_outer_run)
        self._setup = setup
        self._task_here = task.wrapped([probe.wrap for probe in self.probes]) if self.probes else task

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        return self.task.step.options.executor.submit(function, *args)  # type: ignore[no-any-return]

    def chunk_of(self, action: Action, rows: Sequence[Args]) -> _Chunk:
        return _Chunk(self, self.request(action, rows), self._setup)

    def attempt_here(self, rows: Sequence[Args]) -> Reply:
        """Make the attempts on a thread of the executor."""
        try:
            for step in self.task.steps:
                if step.operator:
                    self.run.resources.set_up(step)
        except Exception as error:
            return Reply([], refusal=Failed(error, "", is_fatal=True))
        attempts = (self._task_here.attempt(args, self) for args in rows)
        return Reply(*take_chunk(attempts, len(rows), self.delegated))

    async def attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        # A generator cannot wait in someone else's process, so there a flat_map's children come back together.
        chunk = self.chunk_of("expand all" if self.task.is_lazy else "call", rows)
        try:
            answer = self.call(chunk)
        except Exception as error:
            return [self.failure(self._explained(error), rows[0]), *[NOT_RUN] * (len(rows) - 1)]
        reply = _as_reply(answer)
        self.accept(reply, origins)
        if not reply.refusal:
            outcomes = families_of(reply.items)[0] if self.task.is_lazy and reply is not answer else reply.items
            self.resize(len(rows), len(outcomes), reply.seconds)
        elif len(rows) == 1 or reply.refusal.is_fatal:
            outcomes = [self.task.failed(reply.refusal.error, rows[0])._replace(is_fatal=reply.refusal.is_fatal)]
        else:  # One of them cannot be sent. Smaller chunks will find it.
            self.chunk, outcomes = 1, await self.attempt(rows[:1], origins[:1])
        return self.with_views(outcomes, rows) + [NOT_RUN] * (len(rows) - len(outcomes))

    def _explained(self, error: Exception) -> Exception:
        if not isinstance(error, BrokenExecutor):
            return error
        lost = WorkerError(f"The executor of {self.task.step} has lost a worker: {error}")
        lost.__cause__ = error
        return lost


BACKEND = ExecutorBackend
