"""The worker's side of the conversation: it serves one task, inside another process than the caller's."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import partial
from typing import Any

from flowline.engine.runtime.failure_log import Outbox, numbers_of
from flowline.engine.runtime.reads import recording_reads
from flowline.engine.runtime.resources import Resources
from flowline.engine.runtime.run import Run, Settings
from flowline.engine.runtime.source import Source
from flowline.engine.workers.remote.pickling import Codec, cannot_send
from flowline.engine.workers.remote.protocol import LAST, Probe, Reply, Request, encode_reply, seal_item, take_chunk
from flowline.engine.workers.remote.shared_memory import SharedMemory
from flowline.engine.workers.remote.shipment import Shipment
from flowline.engine.workers.task import Args, Task
from flowline.model.failures import Failed
from flowline.model.iterators import stop

#: The most children of a flat_map in one reply.
_MAX_CHILDREN = 1024


class Server:
    """Answers the requests of one caller after another."""

    def __init__(self, memory: SharedMemory | None = None, owns_process: bool = True) -> None:
        self._codec, self._owns_process = Codec(memory), owns_process
        self._progress = memory.progress if memory else [0]
        self._session: _Session | None = None
        self._setup_reads: Any = None
        self._items: Iterator[Any] = iter(())  # Those of a flat_map go on from one request to the next.
        self._probes: Sequence[Probe] = ()

    def close(self) -> None:
        stop(self._items)
        session, self._session = self._session, None
        if session:
            session.close()

    def answer(self, data: bytes) -> bytes:
        try:
            request: Request = self._codec.loads(data)
        except Exception as error:
            return self._refuse(Failed(cannot_send("A row", "to", error), ""))
        if self._owns_process:
            with contextlib.suppress(OSError):
                os.chdir(request.folder)
        if request.action == "set up":
            return self._set_up(request.argument)
        seal = self._codec.sealer(request.room)
        with recording_reads(request.records_reads) as reads:
            items, seconds = self._do(request, partial(seal_item, seal=seal))
        if reads is not None and self._setup_reads is not None:
            reads.merge(self._setup_reads)  # The worker may have been set up for an earlier run.
        assert self._session
        timings = [probe.take_timings() for probe in self._probes]
        return encode_reply(Reply(items, seconds, self._session.outbox.take(), timings, reads), seal)

    def _refuse(self, failed: Failed) -> bytes:
        self._codec.forget()
        return encode_reply(Reply([], refusal=failed), self._codec.sealer())

    def _set_up(self, shipment: Shipment) -> bytes:
        try:
            self.close()
            with recording_reads(shipment.records_reads) as self._setup_reads:
                self._session = _Session(shipment.unpack(self._codec))
        except BaseException as error:
            return self._refuse(Failed(error, "", is_fatal=True))
        return encode_reply(Reply([]), self._codec.sealer())

    def _do(self, request: Request, keep: Callable[[Any], Any]) -> tuple[list[Any], float]:
        session, rows = self._session, request.argument
        assert session
        if request.action == "drop":
            stop(self._items)
            return [], 0.0
        if request.action != "more":
            self._probes = request.probes
            session.use(self._probes)
        if request.action == "call":
            return take_chunk(session.outcomes(rows, self._progress), len(rows), keep)
        if request.action == "expand all":
            return [*map(keep, session.families(rows, self._progress))], 0.0
        if request.action == "expand":
            self._items = session.families(rows, self._progress)
        taken = take_chunk(self._items, 1 if session.task.is_timed else _MAX_CHILDREN, keep)  # Each child is timed.
        if request.action == "expand":
            rows.clear()  # The parents that it has not reached are handed back.
        return taken


class _Session:
    """Holds a task with its operators set up, and the loop on which its coroutines run."""

    def __init__(self, task: Task) -> None:
        self.task = self._plain_task = task
        self.outbox = Outbox(numbers_of(task.steps) if task.step.needs_outer_run else {})
        self._loop: Any = None
        # This stands for the caller's run, for a function that is a pipeline. Its origins are indexes into a chunk.
        self._outer = Run(Resources([]), Source(None), self.outbox, Settings())
        self._exit = contextlib.ExitStack()
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            for operator in {id(step.operator): step.operator for step in task.steps if step.operator}.values():
                self._complete(operator.setup)
                self._exit.callback(self._complete, operator.teardown)
            undo.pop_all()

    def close(self) -> None:
        try:
            self._exit.close()
        finally:
            if self._loop:
                self._loop.close()
            self._outer.finish()
            self._outer.resources.close()

    def use(self, probes: Sequence[Probe]) -> None:
        self.task = self._plain_task.wrapped([probe.wrap for probe in probes]) if probes else self._plain_task

    def _complete(self, function: Callable[[], Any]) -> None:
        if inspect.iscoroutine(result := function()):
            self.wait(result)

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        async def run() -> Any:  # A runner takes only Python's own kind of coroutine.
            return await coroutine

        self._loop = self._loop or asyncio.Runner()
        return self._loop.run(run())

    def clean_up(self, function: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self.wait(function())

    def _attempt(self, args: Args, index: int) -> Any:
        if not self.task.step.needs_outer_run:
            return self.task.attempt(args, self)
        with self._outer.calling(index):
            return self.task.attempt(args, self)

    def outcomes(self, rows: Sequence[Args], progress: Any) -> Iterator[Any]:
        """`progress[0]` says which row it is at, for the case that this process dies."""
        for progress[0], args in enumerate(rows):
            yield self._attempt(args, progress[0])

    def families(self, parents: list[Args], progress: Any) -> Iterator[Any]:
        """Each parent's children, the last of which may be a `Failed`, and then `LAST`. Clearing `parents` ends it."""
        for progress[0], args in enumerate(parents):
            children = self._attempt(args, progress[0])
            try:
                yield from (children,) if type(children) is Failed else children
            except GeneratorExit:
                raise
            except BaseException as error:
                yield self.task.failed(error, args)
            finally:
                stop(children)
            yield LAST
