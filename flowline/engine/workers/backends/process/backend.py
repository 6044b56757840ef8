"""The back end of `executor="process"`: each worker is a thread that borrows a process for one chunk at a time."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.threads import start_thread
from flowline.engine.runtime.wakeup import Cancelled, CancelScope
from flowline.engine.workers.backends.base import Backend
from flowline.engine.workers.backends.process.pool import POLL_SECONDS, Died, Pool, Worker, environment_for
from flowline.engine.workers.caller import NOT_RUN, Caller
from flowline.engine.workers.limits import CapacityLimiter
from flowline.engine.workers.remote.client import Client, families_of
from flowline.engine.workers.remote.pickling import cannot_send
from flowline.engine.workers.remote.protocol import LAST, Action, Reply, decode_reply
from flowline.engine.workers.remote.shared_memory import REQUESTS
from flowline.engine.workers.remote.shipment import Shipment, pack
from flowline.engine.workers.task import Args, Task
from flowline.engine.workers.worker_group import Assignment, WorkerGroup
from flowline.errors import WorkerError
from flowline.model.failures import Failed, timed_out
from flowline.model.step import FunctionStep

#: How long a closed run waits for a chunk, in order to keep its process for the next run.
_GRACE_SECONDS = 1.0


class ProcessBackend(Backend):
    """Keeps a pool of processes for each task that starts with its step, since later steps may be fused with it."""

    def __init__(self, step: FunctionStep) -> None:
        super().__init__(step)
        self._pools: dict[object, Pool] = {}
        self._latest: dict[object, Shipment | WorkerError] = {}
        self._lock = threading.RLock()

    def start_workers(self, assignment: Assignment) -> WorkerGroup:
        self.shipment(assignment.task, assignment.run)  # Now, before the run's other steps can change anything.
        return super().start_workers(assignment)

    def caller(self, task: Task, run: Run, limiter: CapacityLimiter, scope: CancelScope) -> Caller:
        return ProcessCaller(task, run, scope, limiter, self.pool(task, run), self.shipment(task, run))

    def pool(self, task: Task, run: Run) -> Pool:
        with self._lock:
            if task.key not in self._pools:
                self._pools[task.key] = self._new_pool(run)
            return self._pools[task.key]

    def _new_pool(self, run: Run) -> Pool:
        return Pool(self.worker_count(self.step))

    def shipment(self, task: Task, run: Run) -> Shipment | WorkerError:
        """What all workers of `run` are set up with. While nothing changes, it is the same object for each run."""

        def make() -> Shipment | WorkerError:
            packed, latest = self._pack(task), self._latest.get(task.key)
            self._latest[task.key] = packed = latest if packed == latest else packed
            return packed

        return run.once((self, task.key), make)

    def _pack(self, task: Task) -> Shipment | WorkerError:
        return pack(task, environment_for(self.worker_count(self.step)))

    def warm_up(self, task: Task, run: Run) -> None:
        scope, everyone = CancelScope(), threading.Barrier(self.worker_count(self.step))
        caller, errors = self.caller(task, run, self.limiter, scope), list[BaseException]()
        assert isinstance(caller, ProcessCaller)

        def start() -> None:
            try:
                with caller.borrowed(), suppress(threading.BrokenBarrierError):
                    everyone.wait(POLL_SECONDS)  # Or the next thread would be lent this process too.
            except BaseException as error:
                errors.append(error.error if isinstance(error, Refused) else error)
                scope.cancel()

        threads = []
        try:
            threads += [start_thread(start, "flowline warm-up") for _ in range(everyone.parties)]
            for thread in threads:
                thread.join()
        except BaseException as error:
            run.note_error(error)
            raise
        finally:
            scope.cancel()
            caller.close()
        if errors:
            raise errors[0]

    def close(self) -> None:
        with ExitStack() as closing:
            for pool in self._pools.values():
                closing.callback(pool.close)

    def disown(self) -> None:
        for pool in self._pools.values():
            pool.disown()


class Refused(Exception):
    """A request did not reach the function, and the process is as it was."""

    def __init__(self, error: BaseException, is_fatal: bool) -> None:
        self.error, self.is_fatal = error, is_fatal


class ProcessCaller(Client):
    """Has its attempts made by the processes of `pool`. It kills one at a timeout."""

    def __init__(
        self,
        task: Task,
        run: Run,
        scope: CancelScope,
        limiter: CapacityLimiter,
        pool: Pool,
        shipment: Shipment | WorkerError,
    ) -> None:
        super().__init__(task, run, scope, limiter)
        self._pool, self._shipment = pool, shipment
        self._cancelled_at: float | None = None
        pool.drop_dead()

    def close(self) -> None:
        super().close()
        if self.run.was_interrupted:
            self._pool.end_idle(POLL_SECONDS)

    async def attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        outcomes = self._attempt(rows, origins)
        return outcomes + [NOT_RUN] * (len(rows) - len(outcomes))

    def _attempt(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        """The outcomes of the first rows."""
        try:
            return self._expand(rows, origins) if self.task.is_lazy else self._call(rows, origins)
        except Refused as refused:
            if refused.is_fatal or len(rows) == 1:
                return [self.task.failed(refused.error, args)._replace(is_fatal=refused.is_fatal) for args in rows]
        except Died as died:
            if len(rows) == 1 or died.at is not None:
                # The results of the rows before it are lost, so those are done again.
                at = min(died.at or 0, len(rows) - 1)
                return [*[NOT_RUN] * at, self.task.failed(self._death(died), rows[at])]
        except TimeoutError as error:
            return [self.task.failed(error, rows[0])]
        return self._find_culprit(rows, origins)

    def _find_culprit(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        """One of `rows` cannot be sent or ends its process, and nothing says which. So they go one by one."""
        outcomes: list[Any] = []
        for args, origin in zip(rows, origins, strict=True):
            outcomes += self._attempt([args], [origin])
            if type(outcomes[-1]) is Failed or (self.task.is_lazy and type(outcomes[-1]) is not list):
                break  # An iterator of children may hold on to its process.
        self.chunk = 1
        return outcomes

    def _death(self, died: Died) -> WorkerError:
        return WorkerError(f"A worker process of {self.task.step} {died}.")

    def _call(self, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        with self.borrowed() as process:
            reply = self._ask(process, "call", rows, origins)
        self.resize(len(rows), len(reply.items), reply.seconds)
        return self.with_views(reply.items, rows)

    def _expand(self, parents: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        """The children of as many parents as one reply holds. Those of the last may be only beginning."""
        with ExitStack() as borrowed:
            process = borrowed.enter_context(self.borrowed())
            reply = self._ask(process, "expand", list(parents), origins)
            families, begun = families_of(reply.items)
            self.resize(len(parents), len(families), reply.seconds)
            if begun:
                rest = self._rest(begun, process, origins, borrowed.pop_all())
                next(rest)  # From here on, closing it gives the process back.
                families.append(rest)
        return families

    def _rest(self, items: list[Any], process: Worker, origins: Sequence[Origin], borrowed: ExitStack) -> Iterator[Any]:
        """`items`, and the further children of their parent, which `process` makes as they are asked for."""
        failed = None
        try:
            with borrowed:
                with suppress(GeneratorExit):
                    process.pause()
                    yield None
                    while not failed:
                        for item in items:
                            if item is LAST:
                                return
                            if type(item) is Failed:
                                failed = item
                                break
                            yield item
                        else:
                            process.resume()
                            items = self._ask(process, "more", None, origins).items
                            process.pause()
                self._ask(process, "drop", None, origins)
        except Died as died:
            raise self._death(died) from None
        except Refused as refused:
            raise refused.error from None
        if failed:
            raise failed.error

    def _borrow(self) -> Worker:
        return self._pool.borrow(self._checker(None, grace=0), self._shipment)

    @contextmanager
    def borrowed(self) -> Iterator[Worker]:
        """A process that is set up. It goes back to the pool only if it is known to be idle and well."""
        process = self._borrow_set_up()
        try:
            yield process
        except BaseException as error:
            (self._pool.give_back if isinstance(error, Refused) else self._pool.discard)(process)
            raise
        self._pool.give_back(process)

    def _borrow_set_up(self) -> Worker:
        if isinstance(shipment := self._shipment, WorkerError):
            own = WorkerError(*shipment.args)  # Each row's run adds a note to it, and a shared step serves many.
            own.__cause__ = shipment.__cause__
            raise Refused(own, is_fatal=True)
        while (process := self._borrow()).shipment is not shipment:
            is_new = process.shipment is None
            try:
                self._ask(process, "set up", shipment, ())
            except BaseException as error:
                self._pool.discard(process)
                if isinstance(error, Refused | Died) and not is_new:
                    continue  # It may have imported a module that the caller has reloaded since.
                if isinstance(error, Died):
                    raise Refused(self._death(Died(f"{error} while it was starting")), is_fatal=True) from None
                raise Refused(error.error, is_fatal=True) if isinstance(error, Refused) else error from None
            process.set_up_with(shipment)
            break
        return process

    def _ask(self, process: Worker, action: Action, argument: Any, origins: Sequence[Origin]) -> Reply:
        request = self.request(action, argument)._replace(
            room=process.memory.room_for_reply() if process.memory else ()
        )
        try:
            data = process.codec.dumps(request, [REQUESTS])
        except Exception as error:
            raise Refused(cannot_send("A row", "to", error), is_fatal=False) from None
        timeout = None if action in ("set up", "drop") else self.task.step.options.timeout
        reply = decode_reply(process.exchange(data, self._checker(timeout, _GRACE_SECONDS)), process.codec)
        if reply.refusal:
            process.codec.forget()
            raise Refused(reply.refusal.error, reply.refusal.is_fatal)
        self.accept(reply, origins)
        return reply

    def _checker(self, timeout: float | None, grace: float) -> Callable[[], float]:
        """A function that raises when a wait should be given up, and otherwise says when to ask it again."""
        deadline = timeout and time.monotonic() + timeout

        def check() -> float:
            now = time.monotonic()
            if self.scope.is_cancelled:
                self._cancelled_at = self._cancelled_at or now
                if self.run.was_interrupted or now >= self._cancelled_at + grace:
                    raise Cancelled
            if deadline and now >= deadline:
                raise timed_out(self.task.step)
            return min(POLL_SECONDS, deadline - now) if deadline else POLL_SECONDS

        return check


BACKEND = ProcessBackend
