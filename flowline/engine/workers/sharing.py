"""`shared=True`: one set of workers fills a step's batches from all runs of its pipeline.

Each run still has a `Queue` for the step, which reads ahead and keeps the order. In the place of workers of its own,
that has a `Share`, which passes its jobs to the step's `Batcher`. The batcher's workers are those of the step's back
end. They belong to a run of the batcher's own, so that no caller's end, context or event loop affects another's rows.
"""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Sequence
from contextvars import Context
from time import perf_counter
from typing import TYPE_CHECKING, Any

from flowline.engine.runtime.events import Event
from flowline.engine.runtime.failure_log import FailureLog
from flowline.engine.runtime.reads import is_recording
from flowline.engine.runtime.run import Run, Settings
from flowline.engine.runtime.source import Source
from flowline.engine.runtime.threads import starters
from flowline.engine.runtime.wakeup import Wakeup, set_together
from flowline.engine.workers.backends.base import Backend
from flowline.engine.workers.backends.registry import backend_of
from flowline.engine.workers.backlog import Backlog
from flowline.engine.workers.bounds import most_shared_rows
from flowline.engine.workers.caller import Caller
from flowline.engine.workers.deadlocks import Wait
from flowline.engine.workers.handlers import Handler
from flowline.engine.workers.limits import RECHECK_SECONDS, is_inside_a_call, recheck_seconds
from flowline.engine.workers.reorder_buffer import ReorderBuffer
from flowline.engine.workers.task import Task
from flowline.engine.workers.worker_group import Assignment
from flowline.model.failures import Failed, was_cancelled

if TYPE_CHECKING:
    from flowline.engine.runtime.event_loop import EventLoop


def share_of(task: Task, run: Run, buffer: ReorderBuffer) -> Share | None:
    """The run's share in the batches of a shared step, or None if it must make batches of its own.

    It must where it would wait for itself, as inside one of the step's own calls. It also must where its calls are
    timed or their reads recorded, since that needs calls which serve no other run.
    """
    step = task.step
    backend = backend_of(step, run)
    is_watched = step.unwatched or run.settings.probes or is_recording()
    if is_watched or backend.limiter_for(run) is not backend.limiter:
        return None
    batchers = run.resources.keep(("batchers", step), _Batchers, _Batchers.close, makes_calls=True)
    return batchers.join(task, run, backend, buffer)


class Share:
    """Stands for the workers of one run's queue. It holds that run's jobs until the batcher takes them."""

    __slots__ = (
        "_batcher",
        "_deadline",
        "_next_check",
        "_wait",
        "buffer",
        "is_closed",
        "jobs",
        "run",
        "unsent",
        "wakeup",
    )
    #: The queue need not announce each job, since `note_input` sends them together.
    idle = 0

    def __init__(self, batcher: Batcher, run: Run, buffer: ReorderBuffer) -> None:
        self._batcher, self.run, self.buffer, self.wakeup = batcher, run, buffer, run.wakeup
        #: The jobs that the reader has submitted since it last sent any, and those that wait for a batch.
        self.unsent: list[Event] = []
        self.jobs: deque[Event] = deque()
        self.is_closed = False
        self._deadline = self._next_check = 0.0
        self._wait: Wait | None = None

    def is_wanted(self) -> bool:
        return not (self.is_closed or self.wakeup.is_abandoned())

    def room(self) -> int:
        """How many more jobs it may be given. Past the bound that is one, once its earlier ones have been taken."""
        batcher, unsent = self._batcher, len(self.unsent)
        free = min(batcher.most_rows - batcher.backlog.rows, batcher.most_of_one_run - len(self.jobs)) - unsent
        return max(free, 0 if self.jobs or unsent else 1)

    @property
    def is_short(self) -> bool:
        """Whether its own jobs would not fill a batch."""
        return len(self.jobs) < self._batcher.backlog.batch_size

    def notify(self) -> None:
        if self.unsent:
            batcher = self._batcher
            if batcher.max_wait and not self.jobs:
                self._deadline = perf_counter() + batcher.max_wait
            batcher.backlog.add(self, self.unsent)
            self.unsent.clear()
            self.wake_all()

    def note_input(self, rows: int, has_ended: bool) -> None:
        self.notify()

    def wake_all(self) -> None:
        """The queue calls this before each wait, and so each run keeps the time of `max_wait=` for its own rows."""
        if self.jobs:
            if self._deadline and perf_counter() < self._deadline:
                self.run.waiter.end_by(self._deadline)
            else:
                self._batcher.backlog.hurry(self)
            self._batcher.wake_workers()
        if not self.run.settings.suspends or is_inside_a_call():
            self._watch_for_deadlock()

    def _watch_for_deadlock(self) -> None:
        """The step's function may itself be waiting for this run, which it started through another pipeline."""
        batcher, now = self._batcher, perf_counter()
        if now >= self._next_check:
            if self._wait:
                lent = batcher.limiter.lent_to_this_thread()
                self._wait.check(batcher.limiter.holders_of(lent) if lent else ())
            else:
                self._wait = Wait(batcher.step, self._workers_in_the_way)
            self._next_check = now + recheck_seconds(len(batcher.shares))
        self.run.waiter.end_by(self._next_check)

    def _workers_in_the_way(self) -> set[Wakeup]:
        is_waiting = perf_counter() < self._next_check + RECHECK_SECONDS  # Otherwise nobody reads its run just now.
        return self._batcher.workers_in_the_way(self) if is_waiting else set()

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            if self._wait:
                self._wait.end()
            self._batcher.shares.discard(self)
            self._batcher.backlog.withdraw(self)


class _SharedBacklog(Backlog):
    """Fills each batch with one row from each run in turn, so that a long stream cannot starve short calls."""

    def __init__(self, workers: int, batch_size: int) -> None:
        super().__init__(workers)
        self.batch_size, self.rows = batch_size, 0
        self._turns: OrderedDict[Share, None] = OrderedDict()
        self._hurried: set[Share] = set()  # Those whose rows do not wait for a full batch.

    def __len__(self) -> int:
        return max(self.rows // self.batch_size, bool(self._hurried))

    def count_rows(self, are_batches: bool) -> int:
        return self.rows

    @property
    def has_work(self) -> bool:
        return (bool(self._hurried) or self.rows >= self.batch_size) and not self._is_closed

    def add(self, share: Share, jobs: list[Event]) -> None:
        with self._lock:
            self._turns[share] = None
            self.rows += len(jobs)
            share.jobs += jobs
        if share.is_closed:  # By another thread, just now.
            self.withdraw(share)

    def hurry(self, share: Share) -> None:
        if share not in self._hurried:
            with self._lock:
                if share.jobs:
                    self._hurried.add(share)

    def withdraw(self, share: Share) -> None:
        if share in self._turns:
            with self._lock:
                self._drop(share)

    def _drop(self, share: Share) -> None:
        self._hurried.discard(share)
        self._turns.pop(share, None)
        self.rows = self.rows - len(share.jobs) if self._turns else 0  # Ctrl-C in `add` may have left it wrong.
        share.jobs.clear()

    def take(self, most: int) -> list[tuple[Share, Event]]:
        """Up to `most` jobs, each with its share."""
        taken: list[tuple[Share, Event]] = []
        with self._lock:
            while self._turns and len(taken) < most:
                share, _ = self._turns.popitem(last=False)
                if share.is_wanted() and share.jobs:
                    taken.append((share, share.jobs.popleft()))
                    self.rows -= 1
                    if share.jobs:
                        self._turns[share] = None
                        continue
                self._drop(share)
        return taken


class Batcher(Handler):
    """Owns the workers of a shared step, and makes their calls. Coroutines among them run on `loop`."""

    def __init__(self, task: Task, backend: Backend, caller: Run, loop: EventLoop | None) -> None:
        options, size = task.step.options, backend.worker_count(task.step)
        assert options.batch_size
        self._task, self._policy, self.max_wait = task, backend.policy, options.max_wait
        self.step, self.limiter, self._size = task.step, backend.limiter, size
        self.most_rows, self.most_of_one_run = most_shared_rows(size, options.batch_size)
        self.backlog, self.shares = _SharedBacklog(size, options.batch_size), set[Share]()
        self.is_closed = False
        self._serving: dict[Wakeup, Sequence[Share]] = {}  # By worker.
        self._run = run = Run(caller.resources, Source(None), FailureLog(()), Settings(is_shared=True, suspends=True))
        run.callers_loop = loop
        self._workers = backend.start_workers(Assignment(task, run, size, self.backlog, self))
        run.on_close(self._workers.close)
        run.resources.stats.add_backlog(task.step, self.backlog)

    def wake_workers(self) -> None:
        if self._workers.idle:
            try:
                Context().run(self._workers.wake_all)  # A worker would inherit this caller's context variables.
            except RuntimeError as error:  # The system has no more threads, or the loop has closed.
                self.fail(error)

    def workers_in_the_way(self, share: Share) -> set[Wakeup]:
        """The workers of which one must finish before `share` can get further."""
        serving = self._serving.copy()
        if share.jobs:
            return set(serving) if len(serving) >= self._size else set()
        return {worker for worker, shares in serving.items() if share in shares}

    def serve_on_thread(self, caller: Caller) -> None:
        starters.set(())  # This thread does not work for the one that happened to start it.
        super().serve_on_thread(caller)

    async def serve(self, caller: Caller) -> None:
        await self._policy.wait_for_turn(caller)  # First, so that rows gather meanwhile.
        if not (self.backlog.has_work and (taken := self.backlog.take(self.backlog.batch_size))):
            caller.has_turn = False
            return
        shares, jobs = zip(*taken, strict=True)
        try:
            outcomes = await self._call(caller, shares, jobs)
        except BaseException as error:
            self._finish(shares, jobs, [self._lost(error) for _ in jobs])
            raise
        self._finish(shares, jobs, outcomes)

    async def _call(self, caller: Caller, shares: Sequence[Share], jobs: Sequence[Event]) -> list[Any]:
        step, wanted = self.step, [share.is_wanted for share in shares]
        if step.options.cache:  # Any run's cache can store the results. If none is still open, no row is wanted.
            caller.cache = next((cache for share in shares if (cache := share.run.caches[step]).hold()), None)
        try:
            self._serving[caller.wakeup] = shares
            return await self._policy.batch(caller, self._task.columns_of(jobs), [None] * len(jobs), wanted)
        finally:
            self._serving.pop(caller.wakeup, None)
            if caller.cache:
                caller.cache.close(was_abandoned=True)

    def _finish(self, shares: Sequence[Share], jobs: Sequence[Event], outcomes: Sequence[Any]) -> None:
        for share, job, outcome in zip(shares, jobs, outcomes, strict=True):
            if not share.is_closed:
                job[2] = outcome
                share.buffer.finish(job)
        set_together([share.wakeup for share in shares])

    def _lost(self, cause: BaseException) -> Failed:
        """Each caller gets an error of its own, since each adds a note about its row."""
        error = was_cancelled(self.step)
        error.__cause__ = cause
        return Failed(error, "", is_fatal=True)

    def note_cancelled(self) -> None:
        """Only the rows of that worker's batch are lost, and `serve` has failed those."""

    def fail(self, error: BaseException) -> None:
        """End the runs that wait. The next one gets a new batcher."""
        self.is_closed = True
        for share in self.shares.copy():
            share.wakeup.close(error)

    def close(self) -> None:
        self.fail(was_cancelled(self.step))
        self._run.resources.stats.remove_backlog(self.step, self.backlog)
        self._run.finish()


class _Batchers:
    """Holds the batchers of one step. There is usually one.

    A coroutine can use only what its own loop has opened. Worker processes keep the code that their batcher started
    with, whose results a cache must not store for newer code. So another loop or another identity gets another one.
    """

    def __init__(self) -> None:
        self._by_key: dict[object, Batcher] = {}
        self._lock = threading.RLock()

    def join(self, task: Task, run: Run, backend: Backend, buffer: ReorderBuffer) -> Share:
        step = task.step
        loop = run.loop() if step.is_coroutine else None
        key = loop and loop.loop, step.options.cache and run.caches[step].digest
        with self._lock:
            batcher = self._by_key.get(key)
            if batcher is None or batcher.is_closed:
                self._close_unused()
                batcher = self._by_key[key] = Context().run(Batcher, task, backend, run, loop)
            batcher.shares.add(share := Share(batcher, run, buffer))
        return share

    def _close_unused(self) -> None:
        for key, batcher in list(self._by_key.items()):
            if batcher.is_closed or not batcher.shares:
                self._by_key.pop(key).close()

    def close(self) -> None:
        while self._by_key:
            self._by_key.popitem()[1].close()
