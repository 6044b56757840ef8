"""The back end of `executor="process"`."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flowline.engine.bell import Stopped
from flowline.engine.failures import Failed
from flowline.engine.preview import preview_row
from flowline.engine.queues import worker_count
from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers.callers import NOT_RUN, POLL_SECONDS, Caller
from flowline.engine.workers.pool import Died, Pool, Process
from flowline.engine.workers.remote import next_chunk_size
from flowline.engine.workers.transfer import cannot_travel
from flowline.errors import WorkerError

#: How long a closed run waits for a chunk, in order to keep its process for the next run.
_GRACE_SECONDS = 1.0


class _Refused(Exception):
    """A request did not reach the function. The process is as it was."""

    def __init__(self, error: BaseException, is_fatal: bool = False) -> None:
        self.error, self.is_fatal = error, is_fatal


class ProcessCaller(Caller):
    def __init__(self, task: Task, run: Run, closed: threading.Event) -> None:
        super().__init__(task, run, closed)
        self._pool = run.resources.keep(("pool", task.key), lambda: Pool(worker_count(task.step)), Pool.close)
        self._pool.drop_dead()
        # A timeout and a rate are for each call, and a batch is a chunk already.
        self._sends_chunks = not (self.timeout or task.step.options.rate or task.is_batch)
        self._wanted = 1
        self._at = 0  # The row of the last chunk that the process was at.

    def close(self) -> None:
        if self.run.was_interrupted:
            self._pool.end_idle(POLL_SECONDS)

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        if self.task.is_lazy:
            return [self._children(args) for args in rows]
        try:
            with self._process() as process:
                outcomes, _ = self._items(process, "call", rows, len(rows))
        except _Refused as refused:
            if len(rows) > 1 and not refused.is_fatal:  # Find the row that cannot travel.
                return [(await self.attempt([args]))[0] for args in rows]
            return [self.task.failed(refused.error, args)._replace(is_fatal=refused.is_fatal) for args in rows]
        except (WorkerError, TimeoutError) as error:
            # The results of the rows before it are lost, so those are done again.
            at = min(self._at, len(rows) - 1)
            return [self.task.failed(error, args) if index == at else NOT_RUN for index, args in enumerate(rows)]
        self.chunk = self._wanted
        for index, outcome in enumerate(outcomes):
            if type(outcome) is Failed and not outcome.view:
                outcomes[index] = outcome._replace(view=preview_row(self.task.step.inputs, rows[index]))
        return outcomes + [NOT_RUN] * (len(rows) - len(outcomes))

    def _children(self, args: Args | None) -> Iterator[Any]:
        try:
            with self._process() as process:
                ended = False
                while not ended:
                    children, ended = self._items(process, "expand", (args, self._wanted), self._wanted)
                    args = None
                    failed = next((i for i, child in enumerate(children) if type(child) is Failed), None)
                    try:
                        yield from children[:failed]
                    except GeneratorExit:
                        self._ask(process, "expand", (None, 0))  # Closes the user's generator.
                        return
                    if failed is not None:
                        self._ask(process, "expand", (None, 0))
                        raise _Refused(children[failed].error)
        except _Refused as refused:
            error = refused.error
        else:
            return
        raise error

    @contextmanager
    def _process(self) -> Iterator[Process]:
        """A process that is set up. It goes back to the pool only if it is known to be idle and well."""
        self._at = 0
        process = self._pool.borrow(lambda: self._check(None, 0), may_exceed=self.task.is_lazy)
        try:
            if not process.is_set_up:
                self._set_up(process)
            yield process
        except BaseException as error:
            if isinstance(error, _Refused) and process.is_set_up:
                self._pool.give_back(process)
                raise
            self._at = process.progress
            self._pool.discard(process)
            if isinstance(error, Died):
                raise WorkerError(f"A worker process of {self.task.step} {error}.") from None
            raise
        self._pool.give_back(process)

    def _set_up(self, process: Process) -> None:
        try:
            self._ask(process, "set up", self.task.portable(), what=f"The function of {self.task.step}")
        except _Refused as refused:
            raise _Refused(refused.error, is_fatal=True) from None
        except Died as died:
            error = WorkerError(f"A worker process of {self.task.step} {died} while it was starting.")
            raise _Refused(error, is_fatal=True) from None
        process.is_set_up = True

    def _items(self, process: Process, verb: str, argument: Any, count: int) -> tuple[list[Any], bool]:
        """The outcomes or children that a request gives, and whether there are no more."""
        try:
            items, done, seconds, ended = self._ask(process, verb, argument, self.timeout)
        except _Unreadable:
            items, done, seconds, ended = None, self._ask(process, "again", None), 0.0, False
        if items is None:  # Find the one that cannot travel, without calling the function again.
            items = [self._one_item(process, index) for index in range(done)]
        elif self._sends_chunks and done:
            self._wanted = next_chunk_size(self._wanted, done, seconds, was_cut=done < count and not ended)
        return items, ended

    def _one_item(self, process: Process, index: int) -> Any:
        try:
            return self._ask(process, "again", index)
        except _Unreadable as unreadable:
            return Failed(cannot_travel("A result", "from", unreadable.args[0]), "")

    def _ask(
        self, process: Process, verb: str, argument: Any, timeout: float | None = None, what: str = "A row"
    ) -> Any:
        try:
            request = process.request(verb, argument)
        except Exception as error:
            raise _Refused(cannot_travel(what, "to", error)) from None
        deadline = timeout and time.monotonic() + timeout
        reply = process.exchange(request, lambda: self._check(deadline, _GRACE_SECONDS))
        try:
            status, value = process.codec.loads(reply)
        except Exception as error:
            process.codec.forget()
            raise _Unreadable(error) from None
        if status == "unreadable":
            process.codec.forget()
            raise _Refused(cannot_travel(what, "to", value.error))
        if status == "failed":
            raise _Refused(value.error)
        return value

    _closed_at: float | None = None

    def _check(self, deadline: float | None, grace: float) -> float:
        now = time.monotonic()
        if self.closed.is_set():
            self._closed_at = self._closed_at or now
            if self.run.was_interrupted or now >= self._closed_at + grace:
                raise Stopped
        if deadline and now >= deadline:
            raise self.timed_out()
        return min(POLL_SECONDS, deadline - now) if deadline else POLL_SECONDS


class _Unreadable(Exception):
    """A reply could not be unpickled."""
