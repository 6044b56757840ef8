"""Checks what goes into a vectorized function and what comes out, of which it makes a column for each output."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from flowline.blocks.arguments import argument
from flowline.blocks.columns import Column, as_column, copied, decoded, in_one_piece, is_arrow, is_nested, take, values
from flowline.errors import MisshapenError
from flowline.io.records import is_frame
from flowline.model.preview import preview
from flowline.model.schema import Columns
from flowline.model.step import FunctionStep
from flowline.model.verbs import FilterStep


def arguments(step: FunctionStep, columns: Sequence[Column], deep_copy: Callable[[Any], Any]) -> list[Any]:
    """A random step's keys come after its columns, and stay as they are."""
    _check_types(step.inputs, columns)
    arrays = []
    for column, name in zip(columns, step.inputs, strict=False):
        array = argument(column, name, step.vectorized, step)
        if getattr(array, "dtype", None) == np.dtype(object) and not is_arrow(column):  # Its cells are the user's.
            array.flat = np.fromiter(map(deep_copy, array.flat), object, array.size)
        arrays.append(array)
    return [*arrays, *columns[len(arrays) :]]


def _check_types(names: Columns, columns: Sequence[Column]) -> None:
    for at, declared in names.checks.items():
        for _, value in examples(columns[at]):
            declared.check(value)


def result_columns(step: FunctionStep, result: Any, count: int) -> list[Column]:
    """For a filter, the one column is a NumPy mask."""
    is_filter = isinstance(step, FilterStep)
    names = ("the mask",) if is_filter else step.outputs
    columns = [_column(step, part, name, count) for part, name in zip(_parts(step, result, names), names, strict=True)]
    _check_types(step.outputs, columns)
    return [_mask(step, columns[0])] if is_filter else columns


def _parts(step: FunctionStep, result: Any, names: Sequence[str]) -> Sequence[Any]:
    if not names:
        return []
    if is_frame(result) or isinstance(result, Mapping):
        keys = list(result if isinstance(result, Mapping) else getattr(result, "column_names", None) or result.columns)
        if set(names) <= set(keys):
            return [result[name] for name in names]
        if len(keys) == len(names) and not set(names) & set(keys):
            return [result[key] for key in keys]
        raise MisshapenError(f"{step} must give the columns ({', '.join(names)}), not {preview(keys)}.")
    if len(names) == 1:
        return [result]
    # An array of two axes could hold a column in each of its rows, or a row.
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise MisshapenError(
            f"{step} must give a tuple of {len(names)} arrays or a table, for ({', '.join(names)}), "
            f"not: {preview(result)}"
        )
    if type(result) is list and all(type(part) is tuple for part in result):
        raise MisshapenError(f"{step} must give an array for each output column, not a tuple for each row.")
    return result


def _column(step: FunctionStep, part: Any, name: str, count: int) -> Column:
    column = as_column(part)
    if column is None or len(column) != count:
        got = f"a {type(part).__name__}" if column is None else f"{len(column)}"
        raise MisshapenError(
            f"{step} got a block of {count} rows, and must give an array of as many values for {name!r}, "
            f"not {got}: {preview(part)}"
        )
    # The function may fill the same buffer again for its next block.
    return copied(decoded(in_one_piece(column)))


def _mask(step: FunctionStep, column: Column) -> Any:
    if isinstance(column, np.ndarray) and column.ndim > 1:
        raise MisshapenError(f"{step} must give one boolean for each row, not an array of shape {column.shape}.")
    if isinstance(column, np.ndarray):
        return column.astype(bool, copy=False)
    if type(column) is not list and str(column.type) == "bool":
        return column.fill_null(False).to_numpy(zero_copy_only=False)
    return np.fromiter(map(bool, values(column)), bool, len(column))


def examples(column: Column) -> Iterable[tuple[int, Any]]:
    """Some rows, by index, whose values have every type that the column's do. The first of each type is among them."""
    if isinstance(column, np.ndarray) and column.dtype != object:
        return enumerate(values(column[:1]))
    if isinstance(column, np.ndarray | list) or is_nested(column):
        return enumerate(values(column))
    is_valid = column.is_valid().to_numpy(zero_copy_only=False)
    firsts = np.unique([is_valid.argmin(), is_valid.argmax()])
    return zip(firsts.tolist(), values(take(column, firsts)), strict=True)
