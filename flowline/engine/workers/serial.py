"""What generated code calls for a step that has no workers, but needs a policy, a back end or batches."""

from __future__ import annotations

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from flowline.engine.runtime.events import Events, Origin
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.wakeup import CancelScope
from flowline.engine.workers import results
from flowline.engine.workers.backends.registry import backend_of
from flowline.engine.workers.caller import Caller, complete
from flowline.engine.workers.loop_bridge import LoopBridge
from flowline.engine.workers.policy import Policy
from flowline.engine.workers.task import Task, WithFailures
from flowline.model.failures import Failed
from flowline.model.iterators import stop
from flowline.model.step import FunctionStep


def caller_and_policy(task: Task, run: Run) -> tuple[Caller, Policy]:
    """Made once for each run, since a branch of a fork starts anew for each row of its scope."""

    def make() -> tuple[Caller, Policy]:
        backend, scope, options = backend_of(task.step, run), CancelScope(), task.step.options
        caller = backend.serial_caller(task, run, scope)
        if options.rate or options.retries or not task.step.runs_on_any_thread:  # It may wait, and so be cancelled.
            run.on_close(caller.close)
            run.on_close(scope.cancel)
        return caller, backend.policy

    return run.once(task, make)


def supervisor(task: Task, run: Run) -> Callable[..., Any]:
    """A function of a row's origin and arguments that gives its outcome."""
    caller, policy = caller_and_policy(task, run)

    def call(origin: Origin, *args: Any) -> Any:
        return complete(policy.rows(caller, [args], [origin]))[0]

    def call_with_permit(origin: Origin, *args: Any) -> Any:
        with caller.permit():  # So that waiting for other runs' calls is no part of this one's time.
            return call(origin, *args)

    chosen = call_with_permit if task.is_timed and not task.step.is_async else call
    if task.step.options.cache:
        from flowline.engine.workers.caching import looking_up

        return looking_up(chosen, task.step, run)
    return chosen


def recoverer(task: Task, run: Run) -> Callable[..., Any]:
    """The same, for generated code that makes the first attempt itself. That attempt's error comes first."""
    caller, policy = caller_and_policy(task, run)

    def recover(error: Exception, origin: Origin, *args: Any) -> Any:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Its stage must not be kept alive.
        return complete(policy.retry(caller, args, origin, task.failed(error, args)))

    return recover


def accept_result(step: FunctionStep, result: Any, run: Run) -> tuple[Any, type | None]:
    """A result that may not be plain data, as data, and the class of the results that need not come here."""
    if not results.is_plain(type(result)):
        result = results.awaited(step, result, _bridge(step, run))
    return result, accept_value(step, result) if step.outputs else _usual(result)


def _bridge(step: FunctionStep, run: Run) -> LoopBridge:
    def make() -> LoopBridge:
        scope = CancelScope()
        run.on_close(scope.cancel)
        return LoopBridge(step, run, scope)

    return LoopBridge(step, run, CancelScope()) if run.settings.is_shared else run.once(step, make)


def accept_value(step: FunctionStep, value: Any) -> type | None:
    """Check a column's value, and give the class of the values that need no check."""
    if not results.is_plain(type(value)):
        results.check_value(step, value)
    return _usual(value)


def _usual(value: Any) -> type | None:
    return type(value) if results.is_plain(type(value)) else None


def inline_batches(events: Events, run: Run, task: Task) -> Events:
    """For each batch, an iterator of `(outcome, row, *values)`.

    `events` first gives the lists that it fills, `(rows, *args, *values)`, and then an item whenever they are full.
    """
    step, error, is_full = task.step, None, True
    try:
        caller, policy = caller_and_policy(task, run)
        filling = next(events)
        while is_full:
            try:
                is_full = next(events, False)
            except Exception as raised:
                error, is_full = raised, False  # The rows before it are delivered first.
            if not filling[0]:
                break
            rows, *columns = map(list.copy, filling)
            for column in filling:
                column.clear()
            outcomes = complete(policy.batch(caller, columns[: step.width], rows))
            finished = zip(outcomes, rows, *columns[step.width :])  # noqa: B905 (the lengths have been checked)
            if step.skips or type(outcomes) is not WithFailures:
                yield finished
                continue
            yield takewhile(lambda event: type(event[0]) is not Failed, finished)
            for outcome, row in zip(outcomes, rows, strict=True):
                if type(outcome) is Failed:
                    run.errors.fail(outcome, task.steps, row)
        if error:
            raise error
    finally:
        error = None
        stop(events)
