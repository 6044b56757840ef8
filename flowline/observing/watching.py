"""Compiles a copy of a pipeline in which each call of a step's function reports to a `Watch`."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from flowline.model.iterators import stop
from flowline.model.step import Step
from flowline.plan.lower import lower_all, recipe_of
from flowline.running.runner import Runner

_END = object()


class Watch:
    """One call. It is paused while other steps run: between a flat_map's rows, and while a reduce reads its own."""

    def resume(self) -> None:
        pass

    def pause(self) -> None:
        pass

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


def copy_of(runner: Runner, change: Callable[[Step], Step]) -> Runner:
    """The same pipeline, with `change` applied to each step that has a function. It shares the operators."""
    if runner.resources.needed:
        runner.resources.hold("pipeline")  # As any run would, so that no model is loaded for the copy alone.
    recipe = [(step if step.func is object else change(step), parents) for step, parents in recipe_of(runner.output)]
    return Runner(lower_all(recipe))


def watched(step: Step, begin: Callable[[Sequence[Any]], Watch]) -> Step:
    """`step`, which calls `begin` with the arguments of each call."""
    return replace(step, func=wrapper(step, begin)(step.func))


def wrapper(step: Step, begin: Callable[[Sequence[Any]], Watch]) -> Callable[[Any], Any]:
    """What makes a watched function of the step's own, here or in a worker."""
    return partial(_WatchedAsync if step.is_async else _Watched, verb=step.verb, begin=begin)


class _Watched:
    def __init__(self, func: Callable[..., Any], verb: str, begin: Callable[[Sequence[Any]], Watch]) -> None:
        self._func, self._verb, self._begin = func, verb, begin

    def __call__(self, *args: Any) -> Any:
        watch = self._begin(args)
        if self._verb == "reduce":
            args = tuple(_lent(arg, at, watch) if isinstance(arg, Iterator) else arg for at, arg in enumerate(args))
        with watch:
            result = self._func(*args)
        return self._result(result, watch)

    def _result(self, result: Any, watch: Watch) -> Any:
        # What is not iterable goes on as it is, to be refused as it always is.
        if self._verb == "flat_map" and (getattr(result, "__iter__", None) or hasattr(result, "__getitem__")):
            return _children(result, watch)
        watch.gave(result)
        watch.end()
        return result


class _WatchedAsync(_Watched):
    async def __call__(self, *args: Any) -> Any:
        watch = self._begin(args)
        with watch:
            result = self._func(*args)
            if inspect.isawaitable(result):
                result = await result
            if inspect.isasyncgen(result) and self._verb != "flat_map":
                result = [item async for item in result]
        if self._verb == "flat_map" and hasattr(result, "__aiter__"):
            return _async_children(aiter(result), watch)
        return self._result(result, watch)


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
