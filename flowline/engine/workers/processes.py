"""The back end of `executor="process"`."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from flowline.engine.bell import Stopped
from flowline.engine.bounds import worker_count
from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers.callers import NOT_RUN, POLL_SECONDS, Caller
from flowline.engine.workers.pool import Died, Pool, Worker
from flowline.engine.workers.remote import CHUNK_SECONDS, LAST, next_chunk_size, until_failure
from flowline.engine.workers.skips import report_chunk
from flowline.engine.workers.transfer import cannot_travel
from flowline.errors import WorkerError
from flowline.model.failures import Failed
from flowline.model.preview import preview_row

#: How long a closed run waits for a chunk, in order to keep its process for the next run.
_GRACE_SECONDS = 1.0


class _Refused(Exception):
    """A request did not reach the function. The process is as it was."""

    def __init__(self, error: BaseException, is_fatal: bool = False) -> None:
        self.error, self.is_fatal = error, is_fatal


class ProcessCaller(Caller):
    def __init__(self, task: Task, run: Run, closed: threading.Event) -> None:
        super().__init__(task, run, closed)
        self._pool = run.resources.keep(("pool", task.key), self._new_pool, lambda pool: pool.close())
        self._pool.drop_dead()
        self._wrappers = [run.wrappers[step] for step in task.steps if run.wrappers]
        self._at = 0  # The row of the last chunk that the process was at.

    def _new_pool(self) -> Pool:
        return Pool(worker_count(self.task.step))

    def close(self) -> None:
        if self.run.was_interrupted:
            self._pool.end_idle(POLL_SECONDS)

    async def attempt(self, rows: Sequence[Args]) -> list[Any]:
        try:
            outcomes = self._expand(rows) if self.task.is_lazy else self._call(rows)
        except _Refused as refused:
            if len(rows) > 1 and not refused.is_fatal:  # One of them cannot travel. Smaller chunks will find it.
                self.chunk = 1
                return [*await self.attempt(rows[:1]), *[NOT_RUN] * (len(rows) - 1)]
            return [self.task.failed(refused.error, args)._replace(is_fatal=refused.is_fatal) for args in rows]
        except (WorkerError, TimeoutError) as error:
            # The results of the rows before it are lost, so those are done again.
            at = min(self._at, len(rows) - 1) if len(rows) > 1 else 0
            return [self.task.failed(error, args) if index == at else NOT_RUN for index, args in enumerate(rows)]
        return outcomes + [NOT_RUN] * (len(rows) - len(outcomes))

    def _call(self, rows: Sequence[Args]) -> list[Any]:
        with self._process() as process:
            outcomes, seconds = self._items(process, "call", rows)
        self._resize(len(outcomes), len(rows), seconds)
        for index, outcome in enumerate(outcomes):
            if type(outcome) is Failed and not outcome.view:
                outcomes[index] = outcome._replace(view=preview_row(self.task.step.inputs, rows[index]))
        return outcomes

    def _expand(self, parents: Sequence[Args]) -> list[Any]:
        """The children of as many parents as one reply holds. Those of the last may be only beginning."""
        with ExitStack() as borrowed:
            process = borrowed.enter_context(self._process())
            items, seconds = self._items(process, "expand", list(parents))
            families: list[Any] = [[]]
            for item in items:
                if item is LAST:
                    families.append([])
                else:
                    families[-1].append(item)
            begun = families.pop()
            self._resize(len(families), len(parents), seconds)
            if Failed in map(type, items):
                families = list(map(until_failure, families))
            if begun:
                rest = self._rest(begun, process, borrowed.pop_all())
                next(rest)  # From here on, closing it gives the process back.
                families.append(rest)
        return families

    def _rest(self, children: list[Any], process: Worker, borrowed: ExitStack) -> Iterator[Any]:
        """`children`, and the further ones of their parent, which `process` makes as they are asked for."""
        failed = None
        with borrowed:
            with suppress(GeneratorExit):
                process.paused_since = time.monotonic()
                yield None
                while not failed:
                    for child in children:
                        if child is LAST:
                            return
                        if type(child) is Failed:
                            failed = child
                            break
                        yield child
                    else:
                        process.paused_since = math.inf
                        children, _ = self._items(process, "more", None)
                        process.paused_since = time.monotonic()
            self._ask(process, "drop", None)  # Closes the user's generator.
        if failed:
            raise failed.error

    def _resize(self, done: int, sent: int, seconds: float) -> None:
        if self.may_chunk:
            self.chunk = next_chunk_size(self.chunk, done, seconds, was_cut=done < sent)

    def _borrow(self) -> Worker:
        return self._pool.borrow(lambda: self._check(None, 0))

    @contextmanager
    def _process(self) -> Iterator[Worker]:
        """A process that is set up. It goes back to the pool only if it is known to be idle and well."""
        self._at = 0
        process = self._borrow()
        try:
            if not process.is_set_up:
                self._set_up(process)
            if process.wrappers != self._wrappers:
                self._ask(process, "wrap", self._wrappers)
                process.wrappers = self._wrappers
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

    def _set_up(self, process: Worker) -> None:
        try:
            self._ask(process, "set up", self.task.portable(), what=f"The function of {self.task.step}")
        except _Refused as refused:
            raise _Refused(refused.error, is_fatal=True) from None
        except _Unreadable as unreadable:
            raise _Refused(cannot_travel("The error of a setup", "from", unreadable.args[0]), is_fatal=True) from None
        except Died as died:
            error = WorkerError(f"A worker process of {self.task.step} {died} while it was starting.")
            raise _Refused(error, is_fatal=True) from None
        process.is_set_up = True

    def _items(self, process: Worker, verb: str, argument: Any) -> tuple[list[Any], float]:
        """The outcomes or children that a request gives, and the seconds that they took."""
        try:
            items, done, seconds, skips = self._ask(process, verb, argument, self.timeout)
        except _Unreadable:
            items, seconds, (done, skips) = None, CHUNK_SECONDS, self._ask(process, "again", None)
        if skips:
            report_chunk(self.run, self.task.steps, self.rows, skips)
        if items is None:  # Find the one that cannot travel, without calling the function again.
            items = [self._one_item(process, index) for index in range(done)]
        return items, seconds

    def _one_item(self, process: Worker, index: int) -> Any:
        try:
            return self._ask(process, "again", index)
        except _Unreadable as unreadable:
            return Failed(cannot_travel("A result", "from", unreadable.args[0]), "")

    def _ask(self, process: Worker, verb: str, argument: Any, timeout: float | None = None, what: str = "A row") -> Any:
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
