"""Stacks rows of one shape, without letting NumPy change what they hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flowline_ops._quick import QuickOperator
from flowline_ops.collate._records import SEQUENCES, Path, batch_columns


@dataclass(eq=False)
class stack(QuickOperator):
    """Stack each column's rows along a new first axis.

    >>> x, y, names = stack()([np.zeros((2, 3)), np.ones((2, 3))], [7, 9], ["a", "b"])
    >>> x.shape, y.tolist(), names
    ((2, 2, 3), [7, 9], ['a', 'b'])

    Arrays, numbers and lists of numbers become one array. Dicts and tuples are records, and become one dict or
    tuple of batches. Anything else, such as text, stays a list. A row whose shape differs is an error that names it.
    """

    takes_arrays = True

    def __call__(self, *columns: Any) -> Any:
        if all(type(rows) is np.ndarray and rows.size and rows.dtype.kind in "biuf" for rows in columns):
            return columns[0] if len(columns) == 1 else columns
        batches = batch_columns(columns, stacked)
        return batches[0] if len(batches) == 1 else tuple(batches)


def stacked(rows: Sequence[Any] | NDArray[Any], where: str, _path: Path = ()) -> NDArray[Any]:
    try:
        return as_numbers(rows, where)
    except ValueError:
        shapes = [as_numbers(row, where, index).shape for index, row in enumerate(rows)]
        [(usual, _)] = Counter(shapes).most_common(1)
        for index, shape in enumerate(shapes):
            if shape != usual:
                raise ValueError(
                    f"Row {index} of {where} has shape {shape}, but row {shapes.index(usual)} has {usual}. "
                    "Resize or crop the rows to one shape first, or use collate.pad()."
                ) from None
        raise


def as_numbers(values: Any, where: str, row: int | None = None) -> NDArray[Any]:
    """Return `values` as an array, refusing those that NumPy would quietly turn into text, objects or floats."""
    try:
        array = np.asarray(values)
    except ValueError:
        fault = "holds sequences of differing lengths"
    except TypeError as error:
        fault = f"cannot become a NumPy array ({error}). Convert it first, as with .float() for a bfloat16 tensor"
    else:
        kind = array.dtype.kind
        if kind in "OUS" and not _is_array_of(values, kind):
            fault = f"is {values!r:.60}, where numbers that fit one array are expected"
        elif kind == "f" and array.size and are_integers(values):
            fault = "holds integers too far apart to fit one array"
        else:
            return array
    raise ValueError(f"{where.capitalize() if row is None else f'Row {row} of {where}'} {fault}.")


def are_integers(values: Any) -> bool:
    if isinstance(values, SEQUENCES):
        return not (values and isinstance(values[0], float)) and all(map(are_integers, values))
    return np.asarray(values).dtype.kind in "iub"


def _is_array_of(values: Any, kind: str) -> bool:
    if isinstance(values, np.ndarray):
        return bool(values.dtype.kind == kind)
    return isinstance(values, SEQUENCES) and all(_is_array_of(value, kind) for value in values)
