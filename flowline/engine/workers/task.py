"""A task is the calls that a worker makes for one row, with the same checks as generated code makes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import replace
from typing import Any

from flowline.engine.runtime.snapshot import SOLE_REFERENCE, holds_shared, snapshot
from flowline.engine.workers import results
from flowline.engine.workers.exclusive import function_of
from flowline.engine.workers.results import Awaiter, awaited, checked_row
from flowline.errors import IncompleteError, MisshapenError, SchemaError
from flowline.model.failures import Failed
from flowline.model.iterators import stop
from flowline.model.ops import Queue
from flowline.model.preview import preview_row
from flowline.model.schema import Columns
from flowline.model.step import FunctionStep, Options
from flowline.model.verbs import FilterStep, FlatMapStep, MapStep

Args = Sequence[Any]


class WithFailures(list[Any]):
    """The outcomes of a batch's rows come in this kind of list if any of them is a `Failed`."""


class Task:
    """Calls one step, or several that follow each other on one row. An attempt gives an outcome.

    An *outcome* is a `Failed` or a result: the value of one output column or a tuple for several, a filter's verdict,
    a flat_map's children, for a batch a list with each row's outcome, or a vectorized step's list of columns.
    For several steps, `wiring` says where each
    finds its arguments in a list of the task's own arguments and the results so far, and `keep` which of those make
    the task's result.

    >>> from flowline import pipe
    >>> task = Task([pipe.input("text").map("text", "n", int)._node.step])
    >>> task.attempt(("7",), awaiter=None), task.attempt(("x",), awaiter=None).view
    (7, "text='x'")
    """

    def __init__(
        self,
        steps: Sequence[FunctionStep],
        wiring: Sequence[Sequence[int]] = (),
        keep: Sequence[int] = (),
        width: int = 0,
        takes_blocks: bool = False,
        copies_results: bool = False,
    ) -> None:
        self.steps, self._wiring, self._keep = tuple(steps), tuple(map(tuple, wiring)), tuple(keep)
        self.step = step = steps[0]
        #: Whether it takes one argument, which a job then holds without a tuple around it.
        self.takes_one = (width if wiring else step.width) == 1
        #: Equal for tasks that do the same, in whichever compiled form of their pipeline.
        self.key = (self.steps, self._wiring, self._keep)
        self.is_batch = step.options.batch_size is not None
        #: Whether each job is a whole block, and otherwise how many jobs make one piece of work.
        self.takes_blocks, self.jobs_a_call = takes_blocks, 1 if takes_blocks else step.options.batch_size or 1
        self.is_timed = step.options.timeout is not None
        self.is_lazy = isinstance(step, FlatMapStep) and step.is_lazy
        self._copies_lists = self.is_batch or bool(step.options.retries and not step.takes_rows)
        self._copies_results = copies_results
        self._functions = [*map(function_of, steps)]

    @classmethod
    def of(cls, queue: Queue) -> Task:
        if len(queue.calls) == 1:
            return cls([queue.step], copies_results=not queue.is_inline and _may_refill_results(queue.step))
        values: list[Any] = [*queue.args]
        wiring = []
        for call in queue.calls:
            made = {slot: index for index, slot in enumerate(values) if index >= len(queue.args)}
            wiring.append([made[arg.slot] if arg.slot in made else queue.args.index(arg) for arg in call.args])
            values += call.outs
        return cls([call.step for call in queue.calls], wiring, [*map(values.index, queue.outs)], len(queue.args))

    def __getstate__(self) -> dict[str, Any]:
        """Options and annotations are left behind: only this process needs them, and they might not pickle."""
        steps = [
            replace(step, options=Options(), inputs=_untyped(step.inputs), outputs=_untyped(step.outputs))
            for step in self.steps
        ]
        return vars(self) | {"steps": tuple(steps), "step": steps[0], "key": None, "_functions": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _functions=[step.func for step in state["steps"]])  # A worker has its own operators.

    def wrapped(self, wrappers: Sequence[Callable[[Any], Any]]) -> Task:
        """A copy that has one of `wrappers` around each step's function."""
        task = object.__new__(Task)
        functions = [wrap(function) for wrap, function in zip(wrappers, self._functions, strict=True)]
        vars(task).update(vars(self), _functions=functions)
        return task

    def args_of(self, job: Sequence[Any]) -> Args:
        return (job[2],) if self.takes_one else job[2]

    def columns_of(self, jobs: Sequence[Sequence[Any]]) -> Sequence[Sequence[Any]]:
        """The arguments of a batch of `jobs`."""
        values = [job[2] for job in jobs]
        return [values] if self.takes_one else list(zip(*values, strict=True))

    @property
    def bare_function(self) -> Callable[..., Any] | None:
        """The user's function, if any plain result of it is the task's result as it is."""
        step = self.step
        is_checked = step.inputs.checks or step.outputs.checks or len(step.outputs) != 1
        is_special = len(self.steps) > 1 or step.is_async or isinstance(step, FlatMapStep) or self._copies_lists
        return None if is_checked or is_special or self._copies_results else self._functions[0]

    def attempt(self, args: Args, awaiter: Awaiter) -> Any:
        """`awaiter` runs any coroutine that a function returns."""
        if not self._wiring:
            return self._call(0, args, awaiter)
        values = list(args)
        for index, (step, wires) in enumerate(zip(self.steps, self._wiring, strict=True)):
            outcome = self._call(index, [values[wire] for wire in wires], awaiter)
            if type(outcome) is Failed:
                return outcome
            if isinstance(step, FilterStep) or len(step.outputs) == 1:
                values.append(outcome)
            elif step.outputs:
                values += outcome
        return values[self._keep[0]] if len(self._keep) == 1 else tuple([values[index] for index in self._keep])

    def _call(self, index: int, args: Args, awaiter: Awaiter) -> Any:
        step = self.steps[index]
        try:
            result = self._start(index, args)
            if not results.is_plain(type(result)):
                result = awaited(step, result, awaiter)
            if self._copies_results and (sys.getrefcount(result) > SOLE_REFERENCE or holds_shared(result)):
                result = snapshot(result)
            return self._checked(step, result, args)
        except BaseException as error:
            return self.failed(error, args, index)

    async def attempt_async(self, args: Args) -> Any:
        """An attempt on the event loop. A lazy flat_map's result may be an async iterator."""
        try:
            result = self._start(0, args)
            while isinstance(result, Coroutine):
                result = await result
            if results.gives_async_rows(self.step, result):
                if self.is_lazy:
                    return aiter(result)
                is_flat = isinstance(self.step, FlatMapStep)
                result = [snapshot(row) async for row in result] if is_flat else await results.listed(result)
            if self._copies_results and (sys.getrefcount(result) > SOLE_REFERENCE or holds_shared(result)):
                result = snapshot(result)
            return self._checked(self.step, result, args)
        except BaseException as error:
            if isinstance(error, GeneratorExit) or _is_own_cancellation(error):
                raise
            return self.failed(error, args)

    def failed(self, error: BaseException, args: Args, call: int = 0) -> Failed:
        is_fatal = isinstance(error, IncompleteError | MisshapenError)
        return Failed(error, preview_row(self.steps[call].inputs, args), call, is_fatal)

    def _start(self, index: int, args: Args) -> Any:
        """Check the arguments, and call the function."""
        step = self.steps[index]
        if step.vectorized:
            from flowline.blocks.calling import arguments

            return self._functions[index](*arguments(step, args, snapshot))
        if step.inputs.checks and step.takes_rows:
            for at, declared in step.inputs.checks.items():
                for value in args[at] if self.is_batch else (args[at],):
                    declared.check(value)
        # The function may change its lists, and they are needed again afterwards.
        return self._functions[index](*(map(list, args) if self._copies_lists else args))

    def _checked(self, step: FunctionStep, result: Any, args: Args) -> Any:
        if step.vectorized:
            from flowline.blocks.calling import result_columns

            return result_columns(step, result, len(args[0]))
        if self.is_batch:
            return self._checked_batch(step, result, args)
        if isinstance(step, FilterStep):
            return bool(result)
        if not isinstance(step, FlatMapStep):
            return checked_row(step, result)
        children = step.children(result)
        if self.is_lazy:
            return children
        try:  # A generator may fill the same buffer again for its next child.
            kept = map(snapshot, children) if isinstance(result, Iterator) else children
            return [checked_row(step, child) for child in kept]
        finally:
            stop(children)

    def _checked_batch(self, step: FunctionStep, result: Any, args: Args) -> list[Any]:
        count, is_filter = len(args[0]), isinstance(step, FilterStep)
        if not (step.outputs or is_filter):
            return [None] * count
        columns = results.batch_columns(step, result, count)
        rows = list(zip(*columns, strict=True) if len(columns) > 1 else columns[0])
        is_plain = all(map(results.are_plain, columns))
        if is_filter:
            for verdict in () if is_plain else filter(None, rows):
                results.check_value(step, verdict)
            return list(map(bool, rows))
        if is_plain and not step.outputs.checks:
            return rows
        for index, row in enumerate(rows):
            try:
                checked_row(step, row)
            except SchemaError as error:
                rows[index] = self.failed(error, [column[index] for column in args])
        return WithFailures(rows) if Failed in map(type, rows) else rows


def _may_refill_results(step: FunctionStep) -> bool:
    """Whether its function may rightly fill one buffer in each call, while its last result still waits for a reader.

    It may where calls do not overlap, as a model with a fixed output tensor does. The rows of a shared batch belong to
    different callers, so there nothing is assumed. The results of another process are copies already.
    """
    options = step.options
    is_one_at_a_time = options.workers == 1 or step.has_unsafe_operator
    is_local_map = isinstance(step, MapStep) and bool(step.outputs) and not step.backend.is_remote
    return is_local_map and step.is_queued and (is_one_at_a_time or options.shared)


def _untyped(columns: Columns) -> Columns:
    return Columns(columns, checks=columns.checks)


def _is_own_cancellation(error: BaseException) -> bool:
    """Whether the coroutine is being cancelled, rather than having awaited something else that was."""
    import asyncio

    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0
