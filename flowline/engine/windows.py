"""The state of open count windows. Generated code appends to `columns`, and emits the full ones itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

#: A closed window: its position and start, where it has them, and a list for each column.
Window = tuple[Any, Any, Sequence[list[Any]]]
State = TypeVar("State")


class CountWindows:
    """The rows from the start of the oldest open window. Without a size, one window takes them all."""

    __slots__ = ("_partial", "_step", "columns", "skip")

    def __init__(self, width: int, step: int | None, partial: bool) -> None:
        self.columns: list[list[Any]] = [[] for _ in range(width)]
        self.skip = 0  # The rows until the next window starts, where the step is longer than the size.
        self._step, self._partial = step, partial

    def finish(self) -> Iterator[Window]:
        """The windows that the end of their scope leaves short."""
        count = len(self.columns[0])
        if count and self._partial:
            for start in range(0, count, self._step or count):
                yield None, None, [column[start:] for column in self.columns]


class ByKey(dict[Any, State], Generic[State]):
    """A state for each key, in the order of the keys' first rows."""

    def __init__(self, make: Callable[[], State]) -> None:
        self._make = make
        self._nan: object = None

    def __missing__(self, key: object) -> State:
        if _is_nan(key):  # Each would be a key of its own.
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
