"""What every back end does around an attempt: keep to the rate, try again, and split a batch that failed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from flowline.engine.run import Run
from flowline.engine.tasks import Args, Task
from flowline.engine.workers.backends import make_caller
from flowline.engine.workers.callers import NOT_RUN, Caller, complete
from flowline.model.failures import Failed

_LONGEST_BACKOFF_SECONDS = 60.0


class _Rate:
    """Hands out evenly spaced turns, to all runs of a pipeline."""

    def __init__(self, per_second: float) -> None:
        self._gap, self._lock = 1 / per_second, threading.RLock()
        self._latest = self._latest_taken = float("-inf")
        self._awaited: set[float] = set()

    async def turn(self, caller: Caller) -> None:
        with self._lock:
            now = time.monotonic()
            turn = self._latest = max(self._latest + self._gap, now)
            self._awaited.add(turn)
        try:
            if turn > now:
                await caller.sleep(turn - now)
        except BaseException:
            with self._lock:  # A run that was closed does not keep the next one waiting for its turns.
                self._awaited.discard(turn)
                self._latest = max([self._latest_taken, *self._awaited])
            raise
        with self._lock:
            self._awaited.discard(turn)
            self._latest_taken = max(self._latest_taken, turn)


class Policy:
    def __init__(self, task: Task, run: Run) -> None:
        self._step, self._options = task.step, task.step.options
        rate = self._options.rate
        self._rate = run.resources.keep(("rate", task.step), lambda: _Rate(rate)) if rate else None

    async def rows(self, caller: Caller, rows: Sequence[Args]) -> list[Any]:
        """Each row's outcome, or `NOT_RUN`."""
        if self._rate:
            await self._rate.turn(caller)
        outcomes = await caller.attempt(rows)
        for index, outcome in enumerate(outcomes) if self._options.retries else ():
            if type(outcome) is Failed:
                outcomes[index] = await self.retry(caller, rows[index], outcome)
        return outcomes

    async def retry(self, caller: Caller, args: Args, outcome: Any) -> Any:
        import random

        pause = self._options.backoff
        for _ in range(self._options.retries):
            if not (type(outcome) is Failed and outcome.is_ordinary):
                break
            # Workers that failed together should not all come back at once. The user's `random` is left alone.
            await caller.sleep(pause * random.SystemRandom().uniform(1, 1.25))
            pause = min(2 * pause, _LONGEST_BACKOFF_SECONDS)
            if self._rate:
                await self._rate.turn(caller)
            (outcome,) = await caller.attempt([args])
        return outcome

    async def batch(self, caller: Caller, columns: Sequence[Sequence[Any]]) -> Sequence[Any]:
        """The outcome of each row of a batch."""
        (outcome,) = await self.rows(caller, [columns])
        assert outcome is not NOT_RUN
        if type(outcome) is not Failed:
            return outcome  # type: ignore[no-any-return]
        count = len(columns[0])
        if not (self._step.skips and outcome.is_ordinary and count > 1):
            return [outcome] * count
        singles = ([[column[index]] for column in columns] for index in range(count))
        return [(await self.batch(caller, single))[0] for single in singles]


def serial_caller(task: Task, run: Run) -> Caller:
    """The back end for a step that has no workers."""
    caller, options = make_caller(task, run, threading.Event()), task.step.options
    if type(caller) is not Caller or options.rate or options.retries:
        run.on_close(caller.close)
        run.on_close(caller.closed.set)
    return caller


def serial_function(task: Task, run: Run) -> Callable[..., Any]:
    """What generated code calls, row by row, for a step that has no workers but needs a policy or a back end.

    Before the arguments comes the row, if the step's function is a pipeline that nests, or the error of the first
    attempt, if the task is called directly.
    """
    if task not in run.serial_functions:  # A branch of a fork asks again for each row of its scope.
        function = _serial_function(task, run)

        def nesting(row: Any, *args: Any) -> Any:
            with run.calling(row):
                return function(*args)

        run.serial_functions[task] = nesting if task.nests else function
    return run.serial_functions[task]


def _serial_function(task: Task, run: Run) -> Callable[..., Any]:
    caller, policy, options = serial_caller(task, run), Policy(task, run), task.step.options
    if type(caller) is not Caller or options.rate:
        return lambda *args: complete(policy.rows(caller, [args]))[0]

    def recover(error: Exception, *args: Any) -> Any:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Its stage must not be kept alive.
        return complete(policy.retry(caller, args, task.failed(error, args)))

    def call(*args: Any) -> Any:
        outcome = task.attempt(*args)
        return complete(policy.retry(caller, args, outcome)) if type(outcome) is Failed else outcome

    return recover if task.is_called_directly else call
