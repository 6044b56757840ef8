"""The workers of one queue in one run, who take jobs as they become free."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from itertools import islice
from queue import SimpleQueue
from typing import Any, NamedTuple

from flowline.engine.bell import Stopped
from flowline.engine.bounds import BUDGET
from flowline.engine.channel import Channel
from flowline.engine.events import Event
from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.weight import LIGHT, Gauge, weigh
from flowline.engine.workers.backends import make_caller
from flowline.engine.workers.callers import NOT_RUN, Caller, complete
from flowline.engine.workers.policy import Policy
from flowline.model.failures import Failed


class Parent(NamedTuple):
    """A row that a lazy flat_map expands."""

    number: int
    row: Any
    args: Args
    channel: Channel


class Crew:
    """Serves `todo`, which holds jobs, lists of jobs for a batch, or parents. It pauses while too much waits unread."""

    def __init__(self, task: Task, run: Run, size: int, tag: int, finished: deque[Event] | None) -> None:
        self.todo: deque[Any] = deque()
        self.idle = size  # Nonzero whenever a worker may be resting or not yet started.
        self.starved = False  # Whether a worker has found less to do than it could have done.
        self.held: dict[int, int] = {}  # The bytes of the heavy results that wait, by their job's id.
        self.unfinished: list[None] = []  # Where order does not matter: an entry for each job that is not finished.
        self.closed = threading.Event()
        self._task, self._run, self._size, self._tag = task, run, size, tag
        self._finished = finished  # Where jobs go as they finish, if they need not keep their order.
        self._policy = Policy(task, run)
        self._lock = threading.RLock()  # Reentrant, since garbage collection may close the run from any line.
        self._held_bytes = 0
        self._results = Gauge()
        self._due = 1  # Results until the next one is weighed.
        self._returned = 0  # How many at the front of `todo` were handed back.
        self._is_awaited = False  # Whether the reader waits for the first of them, which then must not pause.
        self._channels: set[Channel] = set()

    def wake(self) -> None:
        """Put an idle worker to work."""
        raise NotImplementedError

    def work_here(self) -> None:
        """Do what is queued on the calling thread."""
        caller = Caller(self._task, self._run, self.closed)
        while self.todo:
            complete(self.serve(caller))

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            self.todo.clear()
        for channel in list(self._channels):
            channel.close()

    def may_work(self) -> bool:
        return bool(self.todo) and (self._held_bytes < BUDGET or self._is_awaited) and not self.closed.is_set()

    def release(self, result: object) -> None:
        """A result has been read."""
        with self._lock:
            self._held_bytes -= self.held.pop(id(result), 0)

    def hurry(self, awaited: object) -> None:
        """Put a job or parent first if it was handed back, since the results that fill the budget may lie behind it."""
        with self._lock:
            for index, work in enumerate(list(islice(self.todo, self._returned))):
                if work is awaited:
                    del self.todo[index]
                    self.todo.appendleft(work)
                    self._is_awaited = True
                    break

    def wake_all(self) -> None:
        for _ in range(min(self.idle, len(self.todo)) if self.may_work() else 0):
            self.wake()

    def _hold(self, result: object, value: object) -> None:
        self._due = self._results.measure(value)
        if (weight := self._results.last) > LIGHT:
            with self._lock:
                if not (isinstance(result, Channel) and result.room.closed):
                    self.held[id(result)] = weight
                    self._held_bytes += weight

    async def serve(self, caller: Caller) -> None:
        """Do one piece of work, if there is one left."""
        task = self._task
        if not (taken := self._take(caller.chunk)):
            return
        serve = self._expand if task.is_lazy else self._call_batch if task.is_batch else self._call_rows
        try:
            if task.nests:
                caller.rows = [(work[0] if task.is_batch else work)[1] for work in taken]
                with self._run.calling(caller.rows[0]):
                    await serve(caller, taken)
            else:
                await serve(caller, taken)
        except Exception as error:
            self._run.bell.close(error)  # A fault of the machinery, such as no more threads. Nobody may wait on.

    def deliver(self, job: Event) -> None:
        job[0] = self._tag
        if self._finished is not None:
            self._finished.append(job)
            self.unfinished.pop()

    def _take(self, count: int) -> list[Any]:
        taken = []
        with self._lock:
            # A fair share, so that the last rows are spread over all workers.
            share = min(count, -(-len(self.todo) // self._size))
            self.starved |= share < count
            try:
                for _ in range(share):
                    taken.append(self.todo.popleft())
            except IndexError:
                pass  # It has been closed.
            self._returned, self._is_awaited = max(self._returned - share, 0), False
        return taken

    def _hand_back(self, work: list[Any]) -> None:
        with self._lock:
            if self.closed.is_set():
                return
            if self._task.is_lazy:
                # Workers wait for room in their parent's channel, so the one that is read next must be taken first.
                work = sorted(work + [self.todo.popleft() for _ in range(self._returned)])
                self._returned = 0
            self._returned += len(work)
            self.todo.extendleft(reversed(work))
        self.wake_all()
        self._run.bell.ring()  # The reader may be waiting for one of them.

    async def _call_rows(self, caller: Caller, jobs: list[Event]) -> None:
        self._finish(jobs, await self._policy.rows(caller, list(map(self._task.args_of, jobs))))

    async def _call_batch(self, caller: Caller, batches: list[list[Event]]) -> None:
        (jobs,) = batches
        values = [job[2] for job in jobs]
        columns = [values] if self._task.takes_one else list(zip(*values, strict=True))
        outcomes, tag = await self._policy.batch(caller, columns), self._tag
        if self._finished is not None or weigh(outcomes) > LIGHT * len(jobs) // 16:
            return self._finish(jobs, outcomes)
        for job, outcome in zip(jobs, outcomes, strict=True):  # They are far too light for each to need weighing.
            job[2], job[0] = outcome, tag
        return self._run.bell.ring()

    def _finish(self, jobs: Sequence[Event], outcomes: Sequence[Any]) -> None:
        handed_back = []
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome is NOT_RUN:
                handed_back.append(job)
                continue
            job[2] = outcome
            self._due -= 1
            if self._due <= 0:
                self._hold(job, outcome)
            self.deliver(job)
        if handed_back:
            self._hand_back(handed_back)
        self._run.bell.ring()

    async def _expand(self, caller: Caller, parents: list[Parent]) -> None:
        """An outcome is an iterator of the parent's children, or a list if they have all been made."""
        outcomes = await self._policy.rows(caller, [parent.args for parent in parents])
        served = list(zip(parents, outcomes, strict=True))
        if handed_back := [parent for parent, outcome in served if outcome is NOT_RUN]:
            self._hand_back(handed_back)
        for parent, outcome in served:
            channel = parent.channel
            if type(outcome) is Failed:
                channel.end(outcome)
            elif type(outcome) is list:
                self._hold(channel, outcome)
                channel.items += outcome
                channel.end()
            elif outcome is not NOT_RUN:
                self._channels.add(channel)
                if self.closed.is_set():
                    channel.close()
                try:
                    await caller.pour(outcome, channel)
                finally:
                    self._channels.discard(channel)
                if channel.items:
                    self._hold(channel, list(channel.items.copy()))


class Threads(Crew):
    """Each worker is a thread, which calls the function or waits for a process or an executor to."""

    def __init__(self, task: Task, run: Run, size: int, tag: int, finished: deque[Event] | None) -> None:
        super().__init__(task, run, size, tag, finished)
        self._resting = 0
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        with self._lock:
            if not self.idle or self.closed.is_set():
                return
            self.idle -= 1
            if self._resting:
                self._resting -= 1
                self._wakeups.put(None)
                return
        self._run.start_thread(self._work, f"flowline {self._task.step.name}")

    def close(self) -> None:
        super().close()
        for _ in range(self._size - self.idle + self._resting):
            self._wakeups.put(None)

    def _work(self) -> None:
        task, caller = self._task, None
        try:
            caller = make_caller(task, self._run, self.closed)
            is_plain = type(caller) is Caller and not (task.is_batch or task.is_lazy or self._finished is not None)
            is_plain &= not (task.step.options.rate or task.step.options.retries or task.nests)
            while self._wait_for_work():
                if is_plain:
                    self._call_in_a_loop()
                else:
                    with caller.turn():
                        complete(self.serve(caller))
        except Stopped:
            pass
        except BaseException as error:
            self._run.bell.close(error)
        finally:
            if caller:
                caller.close()

    def _wait_for_work(self) -> bool:
        while not self.may_work():
            with self._lock:
                self.starved |= not self.todo
                self._resting += 1
                self.idle += 1
            if self.closed.is_set():
                return False
            if self.may_work():  # A job came just before this worker counted as idle.
                self.wake()
            if not self.closed.is_set():
                self._wakeups.get()
        return True

    def _call_in_a_loop(self) -> None:
        """`serve` for the usual case, at a fifth of its cost for each row."""
        take, tag, bell, task = self.todo.popleft, self._tag, self._run.bell, self._task
        function, takes_one, due = task.bare_function or task.attempt, task.takes_one, 1
        while True:
            try:
                job = take()
            except IndexError:
                return
            try:
                job[2] = function(job[2]) if takes_one else function(*job[2])
            except BaseException as error:
                job[2] = task.failed(error, task.args_of(job))
            due -= 1
            if not due:
                self._hold(job, job[2])
                due = self._due
            job[0] = tag
            bell.rung = True
            if bell.waiting:
                bell.ring()
            if self._held_bytes >= BUDGET:
                return
