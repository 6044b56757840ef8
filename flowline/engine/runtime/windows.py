"""What generated code needs to keep open windows apart by key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

State = TypeVar("State")


class ByKey(dict[Any, State], Generic[State]):
    """Holds a state for each key, in the order of the keys' first rows. All NaNs are one key.

    >>> windows = ByKey(list)
    >>> windows[float("nan")].append(1); windows[float("nan")].append(2)
    >>> windows
    {nan: [1, 2]}
    """

    __slots__ = ("_make", "_nan")

    def __init__(self, make: Callable[[], State]) -> None:
        self._make = make
        self._nan: object = None

    def __missing__(self, key: object) -> State:
        if type(key) is not int and type(key) is not str and _is_nan(key):  # Each would be a key of its own.
            key = self._nan = key if self._nan is None else self._nan
            if key in self:
                return self[key]
        state = self[key] = self._make()
        return state


def _is_nan(key: object) -> bool:
    try:
        return bool(key != key)
    except TypeError:
        return False  # pandas' NA has no truth value, but there is only one of it.
