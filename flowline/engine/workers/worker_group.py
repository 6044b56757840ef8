"""The workers of one queue in one run, who take work from its backlog as they become free."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import Cancelled, CancelScope
from flowline.engine.workers.backlog import Backlog
from flowline.engine.workers.caller import Caller
from flowline.engine.workers.handlers import Handler
from flowline.engine.workers.task import Task


class Assignment(NamedTuple):
    """Tells a group of `size` workers what to do, and for whom."""

    task: Task
    run: Run
    size: int
    backlog: Backlog
    handler: Handler


class Workers(Protocol):
    """This is what a queue needs of its workers, as `WorkerGroup` describes it."""

    idle: int

    def notify(self) -> None: ...

    def wake_all(self) -> None: ...

    def note_input(self, rows: int, has_ended: bool) -> None: ...

    def close(self) -> None: ...


class WorkerGroup(ABC):
    """Starts workers as work arrives, up to its size, and wakes those that rest.

    No work is left lying. A worker counts itself idle before its last look at the backlog, and the reader looks for
    idle workers after it has added work or freed the budget, so one of the two always sees the other.
    """

    def __init__(self, assignment: Assignment) -> None:
        self._task, self._run, self._size, self._backlog, self._handler = assignment
        #: How many workers rest, or have not been started.
        self.idle = self._size
        self._scope = CancelScope()

    def notify(self) -> None:
        """The reader has put a piece of work into the backlog. It need only say so while `idle` is nonzero."""
        if self.idle:
            self._wake_one()

    @abstractmethod
    def _wake_one(self) -> None: ...

    def wake_all(self) -> None:
        """Put as many idle workers to work as there is work for."""
        for _ in range(min(self.idle, len(self._backlog)) if self._backlog.has_work else 0):
            self._wake_one()

    def note_input(self, rows: int, has_ended: bool) -> None:  # noqa: B027 (most groups need not know)
        """The reader has read so many further rows."""

    def close(self) -> None:
        """Drop the work that waits, and end the workers. Any thread may call this, any number of times."""
        self._backlog.close()
        self._scope.cancel()


class ThreadGroup(WorkerGroup):
    """Each worker is a thread, which calls the function or waits for a process or an executor to."""

    def __init__(self, assignment: Assignment, make_caller: Callable[[CancelScope], Caller]) -> None:
        super().__init__(assignment)
        self._make_caller = make_caller
        self._lock = threading.RLock()
        self._resting, self._is_pinning = 0, False
        self._signals: SimpleQueue[None] = SimpleQueue()

    def _wake_one(self) -> None:
        with self._lock:
            if not self.idle or self._scope.is_cancelled:
                return
            self.idle -= 1
            if self._resting:
                self._resting -= 1
                self._signals.put(None)
                return
            if not self._is_pinning:  # An `acall` keeps its own thread meanwhile, which bounds the number of these.
                self._is_pinning = True
                self._run.pins += 1
        self._run.threads.start(self._work, f"flowline {self._task.step.name}")

    def close(self) -> None:
        super().close()
        if self._is_pinning:
            self._is_pinning = False
            self._run.pins -= 1
        self._signals.put(None)  # Each worker that ends passes this on to the next.

    def _work(self) -> None:
        caller = None
        try:
            caller = self._make_caller(self._scope)
            while self._wait_for_work():
                with caller.permit():
                    while self._backlog.has_work:
                        self._handler.serve_on_thread(caller)
                        if self.idle:
                            self.wake_all()  # It may have handed work back.
                        if caller.is_permit_wanted:
                            break
        except Cancelled:
            pass
        except BaseException as error:
            self._handler.fail(error)
        finally:
            if self._scope.is_cancelled:
                self._signals.put(None)
            if caller:
                caller.close()

    def _wait_for_work(self) -> bool:
        while not (self._backlog.has_work or self._scope.is_cancelled):
            self._backlog.note_idle_worker()
            with self._lock:
                self._resting += 1
                self.idle += 1
            if self._backlog.has_work:  # It came just before this worker counted as idle.
                self._wake_one()
            self._signals.get()
        return not self._scope.is_cancelled
