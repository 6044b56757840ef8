"""A flat_map with workers that stays lazy: each parent in flight has a bounded channel of children."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

from flowline.engine.bounds import BUDGET, MAX_CHILDREN, worker_count
from flowline.engine.channel import Channel
from flowline.engine.events import Event, Events
from flowline.engine.in_flight import InFlight
from flowline.engine.run import Run
from flowline.engine.tasks import Task
from flowline.engine.workers.crew import Parent
from flowline.model.failures import Failed
from flowline.model.step import Step


class ParentsInFlight(InFlight):
    def __init__(self, events: Events, run: Run, task: Task, tag: int, ordered: bool) -> None:
        super().__init__(events, run, task, tag, ordered)
        self._holds_first &= ordered and not task.step.options.rate
        self._channel_budget = BUDGET // (2 * worker_count(task.step))
        self._numbers = count()
        self._unread = 0  # Parents whose children have not all been read.
        self._is_closed = self._awaits_children = False

    @property
    def awaited_steps(self) -> tuple[Step, ...]:
        return self._task.steps if self._awaits_children else super().awaited_steps

    def close(self) -> None:
        self._is_closed = True
        super().close()

    def _dismiss_crew(self) -> None:
        """A later queue may hold parents still, even after an error. If nobody reads those, the run's end stops all."""
        if self._is_closed and not self._unread:
            super()._dismiss_crew()

    def _start(self, job: Event) -> None:
        channel = Channel(self._run.bell, MAX_CHILDREN, self._channel_budget)
        parent = Parent(next(self._numbers), job[1], self._task.args_of(job), channel)
        job[2] = self._children(parent)
        if self._ordered:
            job[0] = self._tag  # It can go on at once: reading its children does the waiting.
        else:
            channel.on_first = lambda: self.crew.deliver(job)
        self._unread += 1
        self._send(parent)

    def _at_end(self) -> None:
        """A call's only parent is expanded by whoever reads its children."""

    def _children(self, parent: Parent) -> Iterator[Any]:
        """While it waits for them, it reads further parents."""
        run, task, channel = self._run, self._task, parent.channel

        def wait() -> None:
            # Reading ahead may have taken this channel's ring, so look at it again.
            if not (self.fill() or self.before_waiting(parent) or channel.items or channel.ended):
                self._awaits_children = True
                run.wait()
                self._awaits_children = False

        def fail(error: Any) -> None:
            run.fail(error if type(error) is Failed else task.failed(error, parent.args), task.steps, parent.row)

        try:
            while self._holds_first and not self.ended and self.fill():
                pass
            if self._holds_first and self.ended:
                self.crew.todo.clear()
                with run.calling(parent.row):
                    children = task.attempt(*parent.args)
                if type(children) is Failed:
                    fail(children)
                try:
                    yield from children
                except Exception as error:
                    fail(error)
            else:
                self._holds_first = False
                yield from channel.drain(wait, fail)
        finally:
            self.crew.release(channel)
            self.crew.wake_all()
            self._unread -= 1
            self._dismiss_crew()
