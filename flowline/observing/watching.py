"""Compiles a copy of a pipeline in which each call of a step's function reports to a `Watch`."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from flowline.engine.runtime.resources import Resources
from flowline.model.iterators import stop
from flowline.model.step import FunctionStep
from flowline.model.verbs import FlatMapStep, ReduceStep
from flowline.plan.lower import lower_all, recipe_of
from flowline.running.runner import Runner

_END = object()


class Watch:
    """Follows one call, which pauses while other steps run: between a flat_map's rows, and as a reduce reads."""

    def resume(self) -> None:
        pass

    def pause(self) -> None:
        pass

    def defer(self) -> None:
        """The function has only made a coroutine, so the call has not really begun."""

    def read(self, column: int, value: Any) -> None:
        """A reduce has taken `value` from one of its iterators."""

    def gave(self, value: Any) -> None:
        """The result, or one row of a flat_map."""

    def end(self, error: BaseException | None = None) -> None:
        pass

    def __enter__(self) -> None:
        self.resume()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.pause()
        if error is not None:
            self.end(error)


def copy_of(
    runner: Runner, change: Callable[[FunctionStep], FunctionStep], resources: Resources | None = None
) -> Runner:
    """The same pipeline, with `change` applied to each step that has a function. It shares the operators."""
    if runner.resources.needed:
        runner.resources.hold_for_pipeline()  # As any run would, so that no model is loaded for the copy alone.
    recipe = recipe_of(runner.output)
    changed = [(change(step) if isinstance(step, FunctionStep) else step, parents) for step, parents in recipe]
    return Runner(lower_all(changed), resources)


def watched(step: FunctionStep, begin: Callable[[Sequence[Any]], Watch]) -> FunctionStep:
    """`step`, which calls `begin` with the arguments of each call."""
    return replace(step, func=Watched(step.func, type(step), begin), unwatched=step.func)


class Watched:
    """Calls the function of a step of this `kind`, and reports each call to the watch that `begin` gives."""

    def __init__(
        self, func: Callable[..., Any], kind: type[FunctionStep], begin: Callable[[Sequence[Any]], Watch]
    ) -> None:
        self._func, self._kind, self._begin = func, kind, begin

    def __call__(self, *args: Any) -> Any:
        watch = self._begin(args)
        if self._kind is ReduceStep:
            args = tuple(_lent(arg, at, watch) if isinstance(arg, Iterator) else arg for at, arg in enumerate(args))
        with watch:
            result = self._func(*args)
            if inspect.iscoroutine(result) or (inspect.isasyncgen(result) and self._kind is not FlatMapStep):
                watch.defer()
                return self._awaited(result, watch)
        return self._result(result, watch)

    async def _awaited(self, result: Any, watch: Watch) -> Any:
        with watch:
            if inspect.iscoroutine(result):
                result = await result
            if inspect.isasyncgen(result) and self._kind is not FlatMapStep:
                result = [item async for item in result]
        return self._result(result, watch)

    def _result(self, result: Any, watch: Watch) -> Any:
        if self._kind is FlatMapStep:
            if hasattr(result, "__aiter__") and not hasattr(result, "__iter__"):
                return _async_children(aiter(result), watch)
            # What is not iterable goes on as it is, to be refused as it always is.
            if getattr(result, "__iter__", None) or hasattr(result, "__getitem__"):
                return _children(result, watch)
        watch.gave(result)
        watch.end()
        return result


def _children(rows: Any, watch: Watch) -> Iterator[Any]:
    try:
        with watch:
            rows = iter(rows)
        while True:
            with watch:
                row = next(rows, _END)
            if row is _END:
                break
            watch.gave(row)
            yield row
        watch.end()
    except GeneratorExit:  # Its reader needs no more.
        watch.end()
        raise
    finally:
        stop(rows)


async def _async_children(rows: AsyncIterator[Any], watch: Watch) -> AsyncIterator[Any]:
    try:
        while True:
            with watch:
                row = await anext(rows, _END)
            if row is _END:
                break
            watch.gave(row)
            yield row
        watch.end()
    finally:
        if inspect.isasyncgen(rows):
            await rows.aclose()


def _lent(values: Iterator[Any], column: int, watch: Watch) -> Iterator[Any]:
    while True:
        watch.pause()
        try:
            value = next(values, _END)
        finally:
            watch.resume()
        if value is _END:
            return
        watch.read(column, value)
        yield value
