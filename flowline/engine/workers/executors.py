"""The back end for a user's own `concurrent.futures.Executor`, which may or may not leave this process."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextvars import copy_context
from multiprocessing.util import Finalize
from typing import Any

from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers.callers import NOT_RUN, Delegate
from flowline.engine.workers.remote import Server, for_travel, next_chunk_size, take_chunk, until_failure
from flowline.engine.workers.skips import report_chunk
from flowline.engine.workers.transfer import Codec, cannot_travel
from flowline.errors import WorkerError
from flowline.model.failures import Failed

#: In an executor's process: the tasks that are set up there, by their token. The oldest is torn down.
_servers: OrderedDict[str, tuple[Server, Codec]] = OrderedDict()
_servers_lock = threading.Lock()
_MAX_SERVERS = 16


class _Shipment:
    """A task, pickled only once and only if the executor needs that."""

    def __init__(self, task: Task) -> None:
        self.task, self.token = task, os.urandom(16).hex()
        self._data: bytes | Exception | None = None

    def data(self) -> bytes | Exception:
        if self._data is None:
            self._data = _pickled(self.task.portable())
        return self._data


class _Chunk:
    """What the executor is given to call. Pickled, it becomes `_serve_elsewhere`, and so lambdas can travel."""

    def __init__(self, caller: ExecutorCaller, rows: Sequence[Args]) -> None:
        self._caller, self._rows, self._context = caller, rows, copy_context()

    def __call__(self) -> tuple[list[Any], float, None]:
        attempts = map(self._caller.attempt_here, self._rows)
        outcomes, seconds = self._context.run(take_chunk, attempts, len(self._rows))
        return outcomes, seconds, None

    def __reduce__(self) -> tuple[Any, ...]:
        from functools import partial

        shipment = self._caller.shipment
        return partial, (_serve_elsewhere, shipment.token, shipment.data(), [_pickled(args) for args in self._rows])


def _pickled(value: object) -> bytes | Exception:
    try:
        return Codec().dumps(value)
    except Exception as error:
        return WorkerError(f"{type(error).__name__}: {error}")


def _unpickled(data: bytes | Exception, codec: Codec, what: str) -> Any:
    try:
        if isinstance(data, Exception):
            raise data
        return codec.loads(data)
    except Exception as error:
        raise cannot_travel(what, "to", error) from error


def _close_servers() -> None:
    while _servers:
        _servers.popitem()[1][0].close()


def _serve_elsewhere(token: str, task: bytes | Exception, rows: list[Any]) -> tuple[list[bytes], float, bytes]:
    """The outcomes, the seconds that they took, and what inner pipelines skipped."""
    try:
        with _servers_lock:
            if token not in _servers:
                if not _servers:
                    Finalize(None, _close_servers, exitpriority=0)  # A multiprocessing worker skips `atexit`.
                codec = Codec()
                _servers[token] = Server(_unpickled(task, codec, "The step's function")), codec
                if len(_servers) > _MAX_SERVERS:
                    _servers.popitem(last=False)[1][0].close()
            _servers.move_to_end(token)
            server, codec = _servers[token]
    except Exception as error:
        return [Codec().dumps(for_travel(Failed(error, "", is_fatal=True), False))], 0.0, Codec().dumps([])

    def outcome(data: bytes | Exception) -> bytes:
        try:
            args = _unpickled(data, codec, "A row")
            # A generator cannot wait in someone else's process, so a flat_map's rows come back together.
            result = list(server.children(args)) if server.task.is_lazy else server.attempt(args)
        except WorkerError as error:
            result = Failed(error, "")
        try:
            return codec.dumps(for_travel(result, server.task.is_batch or server.task.is_lazy))
        except Exception as error:
            return codec.dumps(for_travel(Failed(cannot_travel("A result", "from", error), ""), False))

    outcomes, seconds = take_chunk(map(outcome, rows), len(rows))
    return outcomes, seconds, codec.dumps(server.take_skips())


class ExecutorCaller(Delegate):
    def __init__(self, task: Task, run: Run, closed: threading.Event) -> None:
        super().__init__(task, run, closed)
        self.shipment = run.resources.keep(("shipment", task.key), lambda: _Shipment(task))
        self.may_chunk &= not (task.is_lazy or task.nests)
        self._to_set_up = [step for step in task.steps if step.operator]
        self._on_loop: Delegate | None = None

    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        return self.task.step.options.executor.submit(function, *args)

    def close(self) -> None:
        if self._on_loop:
            self._on_loop.close()

    def attempt_here(self, args: Args) -> Any:
        """One attempt on a thread of the executor."""
        try:
            while self._to_set_up:
                self.run.resources.set_up(self._to_set_up[-1])
                self._to_set_up.pop()
        except Exception as error:
            return self.task.failed(error, args)._replace(is_fatal=True)
        if not self.task.step.is_async:
            return self.task.attempt(*args)
        from flowline.engine.workers.loop_delegate import LoopDelegate

        self._on_loop = self._on_loop or LoopDelegate(self.task, self.run, self.closed)
        return self._on_loop.outcome(self.task.attempt_async, args)

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        try:
            outcomes, seconds, skips = self.call(_Chunk(self, rows))
        except Exception as error:
            return [self._failure(error, rows[0]), *[NOT_RUN] * (len(rows) - 1)]
        if self.may_chunk:
            self.chunk = next_chunk_size(self.chunk, len(outcomes), seconds, was_cut=len(outcomes) < len(rows))
        if skips is not None:  # The chunk has left this process.
            report_chunk(self.run, self.task.steps, self.rows, Codec().loads(skips))
            outcomes = [self._arrived(data, args) for data, args in zip(outcomes, rows, strict=False)]
        elif self.task.is_lazy and type(outcomes[0]) is not Failed and not self.task.step.is_async:
            outcomes = [self.children(outcomes[0])]
        return outcomes + [NOT_RUN] * (len(rows) - len(outcomes))

    def _failure(self, error: Exception, args: Args) -> Failed:
        """Anything but a timeout means that the executor is broken or shut down, and no other row will fare better."""
        if isinstance(error, BrokenExecutor):
            cause, error = error, WorkerError(f"The executor of {self.task.step} has lost a worker: {error}")
            error.__cause__ = cause
        return self.task.failed(error, args)._replace(is_fatal=not isinstance(error, TimeoutError))

    def _arrived(self, data: bytes, args: Args) -> Any:
        try:
            outcome = Codec().loads(data)
        except Exception as error:
            outcome = Failed(cannot_travel("A result", "from", error), "")
        if type(outcome) is Failed:
            return outcome if outcome.view else outcome._replace(view=self.task.failed(outcome.error, args).view)
        return until_failure(outcome) if self.task.is_lazy else outcome
