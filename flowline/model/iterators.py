"""Closes the iterators that a run owns."""

from __future__ import annotations

from collections.abc import Callable, Generator
from itertools import chain
from types import GeneratorType
from typing import Any, Self


class Chained(chain[Any]):
    """Chains iterables at C speed, and can be closed like the generator that it is made from."""

    close: Callable[[], None]

    @classmethod
    def ending_with(cls, rows: Generator[Any, None, None], end: Callable[[], None]) -> Self:
        """`rows`, and then a call of `end`. If that raises, it is called again each time that a row is asked for."""
        chained = cls(rows, iter(end, None))
        chained.close = rows.close
        return chained

    @classmethod
    def of(cls, iterables: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """The items of each of `iterables`."""
        chained: Any = cls.from_iterable(iterables)
        chained.close = iterables.close
        return chained  # type: ignore[no-any-return]


def stop(*iterators: object, _own: tuple[type[Any], ...] = (GeneratorType, Chained)) -> None:
    """Close those that are generators. Files and cursors belong to whoever opened them."""
    for iterator in iterators:
        if isinstance(iterator, _own):  # Not through a global, which may be gone if this runs at exit.
            iterator.close()
