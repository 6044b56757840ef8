"""Calls a vectorized function on many rows, and finds the rows that are to blame when it raises."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from flowline.blocks.arguments import declared_types, typed
from flowline.blocks.columns import Column, copied, first_value, is_arrow, take, values
from flowline.blocks.uniform import uniform_parts
from flowline.engine.runtime.events import Origin
from flowline.engine.workers.caller import Caller
from flowline.engine.workers.task import WithFailures
from flowline.model.failures import Failed
from flowline.model.preview import preview_row
from flowline.model.step import FunctionStep

#: Makes attempts under a step's policy, as `Policy.rows` does.
Attempt = Callable[..., Awaitable[list[Any]]]


class Piece(NamedTuple):
    """The outcome of some rows: a column for each of the step's outputs, or a `Failed`."""

    rows: slice
    outcome: Any


async def in_pieces(attempt: Attempt, caller: Caller, columns: Sequence[Column], origin: Origin) -> list[Piece]:
    """The outcomes of all rows in their order, or of those up to the first that ends the run."""
    step, pieces = caller.task.step, list[Piece]()
    named = len(step.inputs)  # A random step's keys come after its columns.
    for part in uniform_parts(columns[:named], step.vectorized):
        args = [take(column, part) for column in columns]
        if step.vectorized == "arrow":  # Before any halving, so that a missing value alone still has its column's type.
            known = caller.run.once((step, "types"), partial(declared_types, step.inputs))
            args[:named] = map(typed, args, step.inputs, repeat(known))
        pieces += await _narrowed(attempt, caller, args, origin, part.start)
        if _ends_run(step, pieces[-1]):
            break
    return pieces


async def _narrowed(
    attempt: Attempt, caller: Caller, args: Sequence[Column], origin: Origin, start: int, is_half: bool = False
) -> list[Piece]:
    """One piece for these rows or, if they fail, the pieces of each half of them."""
    step, count = caller.task.step, len(args[0])
    if not step.backend.is_local:  # Arrow pickles a slice with all the memory that it was cut from.
        args = [copied(column) if is_arrow(column) else column for column in args]
    # A half that fails is split again, so only the whole and the single rows need their retries.
    (outcome,) = await attempt(caller, [args], [origin], may_retry=not is_half or count == 1)
    if type(outcome) is Failed and count == 1:
        outcome = outcome._replace(view=preview_row(step.inputs, [*map(first_value, args)]))
    elif type(outcome) is Failed and outcome.is_ordinary:
        pieces = []
        for half in slice(0, count // 2), slice(count // 2, count):
            halves = [take(column, half) for column in args]
            pieces += await _narrowed(attempt, caller, halves, origin, start + half.start, is_half=True)
            if _ends_run(step, pieces[-1]):
                return pieces
        if _isolates(step):  # Otherwise no single row has brought the error back, and it stands for them all.
            return pieces
    return [Piece(slice(start, start + count), outcome)]


def _isolates(step: FunctionStep) -> bool:
    """Whether the rows after one that has failed are still wanted."""
    return step.skips or step.options.shared


def _ends_run(step: FunctionStep, piece: Piece) -> bool:
    return type(piece.outcome) is Failed and not (_isolates(step) and piece.outcome.is_ordinary)


async def row_outcomes(
    attempt: Attempt, caller: Caller, columns: Sequence[Sequence[Any]], origins: Sequence[Origin]
) -> list[Any]:
    """The outcome of each row, for a step whose rows come one by one rather than in a table's blocks."""
    outcomes: list[Any] = []
    failure = None
    for rows, outcome in await in_pieces(attempt, caller, [*map(list, columns)], origins[0]):
        count = rows.stop - rows.start
        if type(outcome) is Failed:
            outcomes += [failure := outcome] * count
        elif len(outcome) == 1:
            outcomes += values(outcome[0])
        else:
            outcomes += zip(*map(values, outcome), strict=True) if outcome else [None] * count
    return WithFailures(outcomes + [failure] * (len(origins) - len(outcomes))) if failure else outcomes
