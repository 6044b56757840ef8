"""Gives a node its own copy of data that is kept in memory, so that no other reader sees what it changes."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from io import IOBase
from typing import Any

from flowline.io import IO, Value

IMMUTABLE = frozenset({int, float, complex, str, bytes, bool, type(None)})


def own_copy(value: Any, holder: IO) -> Any:
    """What cannot be copied, such as a connection, is shared."""
    copies: dict[int, Any] = {}
    try:
        copied = _deep_copy(value, copies)
        if pandas := sys.modules.get("pandas"):
            tables = pandas.DataFrame, pandas.Series
            for table in [part for part in copies.values() if isinstance(part, tables)]:
                _copy_cells(table, pandas)
    except Exception:  # An object may refuse with any error at all.
        return _copy_parts(value, holder)
    return copied


def _deep_copy(value: Any, copies: dict[int, Any]) -> Any:
    """As `copy.deepcopy`, but several times faster on lists and dicts of numbers and text."""
    kind = type(value)
    if kind in IMMUTABLE or (kind is tuple and IMMUTABLE.issuperset(map(type, value))):
        return value
    if id(value) in copies or not (kind is list or (kind is dict and IMMUTABLE.issuperset(map(type, value)))):
        return copy.deepcopy(value, copies)
    copied = copies[id(value)] = value.copy()
    if not IMMUTABLE.issuperset(map(type, value if kind is list else value.values())):
        for key, item in enumerate(value) if kind is list else value.items():
            if type(item) not in IMMUTABLE:
                copied[key] = _deep_copy(item, copies)
    return copied


def _copy_cells(table: Any, pandas: Any) -> None:
    """A deep copy of a pandas table still shares the lists, dicts and arrays in its cells."""
    if isinstance(table, pandas.DataFrame):
        for at, kind in enumerate(table.dtypes):
            if kind == "object":
                cells = _deep_copy(table.iloc[:, at].tolist(), {})
                table.isetitem(at, pandas.Series(cells, index=table.index, dtype=object))
    elif table.dtype == "object":
        table.iloc[:] = copy.deepcopy(table.to_numpy())


def _copy_parts(value: Any, holder: IO) -> Any:
    if type(value) is dict:
        return {key: own_copy(item, holder) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(own_copy(item, holder) for item in value)
    if isinstance(holder, Value) and isinstance(value, Iterator) and not isinstance(value, IOBase):
        raise TypeError(
            f"{holder!r} has a {type(value).__name__} inside, which its first reader would use up. "
            "Make that a list, or give it a Value of its own."
        )
    return value
