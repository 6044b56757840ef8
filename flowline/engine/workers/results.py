"""Checks what a step's function returns. Generated code and workers both come here, so a step does the same on any.

Almost every result is plain data, which its class alone shows. The others are `EMPTY`, which is refused, and coroutines
and async iterators, which any function may return, as `lambda url: fetch(session, url)` does.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable, Iterator, Sequence
from operator import countOf
from typing import Any, Protocol

from flowline.errors import SchemaError
from flowline.markers import EMPTY, Marker
from flowline.model.preview import preview
from flowline.model.step import FunctionStep, as_sequence
from flowline.model.verbs import FlatMapStep

#: The classes that have been found to be plain data.
PLAIN: set[type] = set()
_MOST_CLASSES = 4096
_END = object()


class Awaiter(Protocol):
    """Runs coroutines for a thread that has no running loop of its own."""

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any: ...

    def clean_up(self, function: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        """Like `wait(function())`, but it also works once the run has been cancelled."""


def is_plain(kind: type) -> bool:
    """Whether a result of this class needs no look at its value.

    >>> is_plain(list), is_plain(type(EMPTY))
    (True, False)
    """
    if kind in PLAIN:
        return True
    if issubclass(kind, Coroutine | Marker) or (issubclass(kind, AsyncIterable) and not issubclass(kind, Iterable)):
        return False
    if len(PLAIN) >= _MOST_CLASSES:  # A program that keeps making classes must not have them all kept.
        PLAIN.clear()
    PLAIN.add(kind)
    return True


def are_plain(values: Sequence[Any]) -> bool:
    first = type(values[0])
    # Counting is quicker than making a set, and most columns hold one class.
    kinds = [first] if countOf(map(type, values), first) == len(values) else set(map(type, values))
    return all(map(is_plain, kinds))


def gives_async_rows(step: FunctionStep, result: Any) -> bool:
    """Whether `result` is read with `async for`. Under any verb but flat_map, its items then make a list."""
    if not isinstance(step, FlatMapStep):
        return isinstance(result, AsyncGenerator)
    return isinstance(result, AsyncIterable) and (step.is_async or not isinstance(result, Iterable))


def awaited(step: FunctionStep, result: Any, awaiter: Awaiter) -> Any:
    """`result`, or what it gives if it is a coroutine or an async iterator."""
    while isinstance(result, Coroutine):
        result = awaiter.wait(result)
    if not gives_async_rows(step, result):
        return result
    return _iterate(aiter(result), awaiter) if isinstance(step, FlatMapStep) else awaiter.wait(listed(result))


async def listed(rows: AsyncIterable[Any]) -> list[Any]:
    return [row async for row in rows]


def _iterate(rows: Any, awaiter: Awaiter) -> Iterator[Any]:
    async def take() -> Any:
        return await anext(rows, _END)

    async def close() -> None:
        await rows.aclose()

    try:
        while (row := awaiter.wait(take())) is not _END:
            yield row
    finally:
        if getattr(rows, "ag_frame", None) and not rows.ag_running:
            awaiter.clean_up(close)


def check_value(step: FunctionStep, value: Any) -> None:
    """Refuse what must not become a column's value."""
    if value is EMPTY:
        raise SchemaError(f"{step} returned EMPTY, which is not a value. Return None, or filter the row out.")
    if isinstance(value, Coroutine):
        value.close()
        raise SchemaError(f"{step} gave a coroutine among its results. Make the function async def, and await it.")


def checked_row(step: FunctionStep, result: Any) -> Any:
    """One row from the function, checked: the value for one output column, and a tuple for several."""
    if not step.outputs:
        return None
    values = (result,) if len(step.outputs) == 1 else tuple(step.row(result))
    for value in values:
        if not is_plain(type(value)):
            check_value(step, value)
    for index, declared in step.outputs.checks.items():
        declared.check(values[index])
    return result if len(values) == 1 else values


def batch_columns(step: FunctionStep, result: Any, count: int) -> list[Sequence[Any]]:
    """The result of a batch of `count` rows as one sequence for each output column."""
    width = len(step.outputs)
    if width < 2 and type(result) is list and len(result) == count:
        return [result]
    columns = as_sequence(result) if width > 1 else [result]
    if columns is not None and width > 1 and len(columns) == count != width:
        raise SchemaError(
            f"{step} must give one sequence for each of its {width} output columns, not one item for each row of its "
            f"batch. To turn rows into columns, return list(zip(*rows)). It gave: {preview(result)}"
        )
    found = []
    for column in step.row(result) if width > 1 else [result]:
        values = column if type(column) is list else as_sequence(column)
        if values is None or len(values) != count:
            got = f"a {type(column).__name__}" if values is None else len(values)
            raise SchemaError(
                f"{step} got a batch of {count} rows and must give a sequence of as many values "
                f"for each output column, not {got}: {preview(column)}"
            )
        found.append(values if type(values) is list else list(values))
    return found  # type: ignore[return-value]
