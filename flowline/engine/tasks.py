"""The calls that a worker makes for one row, with the same checks as generated code makes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from flowline.errors import SchemaError
from flowline.model.failures import Failed
from flowline.model.iterators import stop
from flowline.model.preview import preview, preview_row
from flowline.model.step import Options, Step, as_sequence

Args = Sequence[Any]


class Task:
    """One step, or several that follow each other on one row. An attempt gives a result or a `Failed`.

    A result is the value of one output column or a tuple for several, a filter's verdict, a flat_map's
    children, or for a batch a list with each row's outcome. For several steps, `wiring` says where each
    finds its arguments in a list of the task's own arguments and the results so far, and `keep` which
    of those make the task's result.
    """

    def __init__(
        self, steps: Sequence[Step], wiring: Sequence[Sequence[int]] = (), keep: Sequence[int] = (), width: int = 0
    ) -> None:
        self.steps, self._wiring, self._keep = tuple(steps), tuple(map(tuple, wiring)), tuple(keep)
        self.step = step = steps[0]
        #: Whether it takes one argument, which a job then holds without a tuple around it.
        self.takes_one = (width if wiring else step.width) == 1
        #: Equal for tasks that do the same, in whichever compiled form of their pipeline.
        self.key = (self.steps, self._wiring, self._keep)
        self.is_batch = step.options.batch_size is not None
        self.is_timed = step.options.timeout is not None
        #: A row that may be skipped or tried again must give all of its children or none.
        self.is_lazy = step.verb == "flat_map" and not (step.skips or step.options.retries)
        #: Whether its function is a pipeline that needs to know the outer run, and the row.
        self.nests = step.nests
        self._copies_lists = self.is_batch or bool(step.options.retries and not step.checks_args)

    def args_of(self, job: Sequence[Any]) -> Args:
        return (job[2],) if self.takes_one else job[2]

    def portable(self) -> Task:
        """A copy without what only this process needs, which might not pickle."""
        task = Task.__new__(Task)
        steps = [replace(step, options=Options(), input_types=(), output_types=()) for step in self.steps]
        vars(task).update(vars(self), steps=tuple(steps), step=steps[0], key=None)
        return task

    @property
    def bare_function(self) -> Callable[..., Any] | None:
        """The user's function, if its result needs no check and so is the task's."""
        step = self.step
        checked = step.input_checks or step.output_checks or step.may_return_empty or len(step.outputs) != 1
        special = len(self.steps) > 1 or self.is_batch or step.is_async or step.verb in ("filter", "flat_map")
        return None if checked or special or self._copies_lists else step.func

    @property
    def is_called_directly(self) -> bool:
        """Whether generated code can call `bare_function` by itself, and come to the policy only with an error."""
        step = self.step
        return self.bare_function is not None and step.may_run_anywhere and not (step.options.rate or step.nests)

    def attempt(self, *args: Any) -> Any:
        if len(self.steps) > 1:
            return self._attempt_in_turn(list(args))
        try:
            self._check_args(self.step, args)
            return self._result(self.step, self.step.func(*self._own(args)), args)
        except BaseException as error:
            return self.failed(error, args)

    async def attempt_async(self, *args: Any) -> Any:
        """A lazy flat_map's result may be an async iterator."""
        try:
            self._check_args(self.step, args)
            result = self.step.func(*self._own(args))
            if inspect.isawaitable(result):
                result = await result
            if hasattr(result, "__aiter__") and (self.step.verb == "flat_map" or inspect.isasyncgen(result)):
                if self.is_lazy:
                    return aiter(result)
                result = [item async for item in result]
            return self._result(self.step, result, args)
        except BaseException as error:
            if isinstance(error, GeneratorExit) or _is_own_cancellation(error):
                raise
            return self.failed(error, args)

    def failed(self, error: BaseException, args: Args, call: int = 0) -> Failed:
        return Failed(error, preview_row(self.steps[call].inputs, args), call)

    def _attempt_in_turn(self, values: list[Any]) -> Any:
        for call, (step, wires) in enumerate(zip(self.steps, self._wiring, strict=True)):
            args = [values[wire] for wire in wires]
            try:
                self._check_args(step, args)
                result = self._result(step, step.func(*args), args)
            except BaseException as error:
                return self.failed(error, args, call)
            if step.verb == "filter" or len(step.outputs) == 1:
                values.append(result)
            elif step.outputs:
                values += result
        return values[self._keep[0]] if len(self._keep) == 1 else tuple([values[index] for index in self._keep])

    def _own(self, args: Args) -> Args:
        """Fresh lists for a function that may change them, where they are needed again afterwards."""
        return [list(column) for column in args] if self._copies_lists else args

    def _check_args(self, step: Step, args: Args) -> None:
        if step.input_checks and step.checks_args:
            for index, declared in step.input_checks.items():
                for value in args[index] if self.is_batch else (args[index],):
                    declared.check(value)

    def _result(self, step: Step, result: Any, args: Args) -> Any:
        if self.is_batch:
            return self._batch_result(step, result, args)
        if step.verb == "filter":
            return bool(result)
        if step.verb != "flat_map":
            return step.checked(result)
        children = step.children(result)
        if self.is_lazy:
            return children
        try:
            return [step.checked(child) for child in children]
        finally:
            stop(children)

    def _batch_result(self, step: Step, result: Any, args: Args) -> Sequence[Any]:
        count = len(args[0])
        if not (step.outputs or step.verb == "filter"):
            return [None] * count
        columns = list(step.row(result)) if len(step.outputs) > 1 else [result]
        for column in columns:
            if (type(column) is not list and as_sequence(column) is None) or len(column) != count:
                got = f"a {type(column).__name__}" if as_sequence(column) is None else len(column)
                raise SchemaError(
                    f"{step} got a batch of {count} rows and must give a sequence of as many values "
                    f"for each output column, not {got}: {preview(column)}"
                )
        rows = list(zip(*columns, strict=True) if len(columns) > 1 else result)
        if step.verb == "filter":
            return list(map(bool, rows))
        for index, row in enumerate(rows) if step.output_checks or step.may_return_empty else ():
            try:
                step.checked(row)
            except SchemaError as error:
                rows[index] = self.failed(error, [column[index] for column in args])
        return rows


def _is_own_cancellation(error: BaseException) -> bool:
    """Whether the coroutine is being cancelled, rather than having awaited something else that was."""
    import asyncio

    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0
