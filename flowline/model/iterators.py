"""Closes the iterators that a run owns."""

from __future__ import annotations

from collections.abc import Callable, Generator
from itertools import chain
from types import GeneratorType
from typing import Any


class Chained(chain[Any]):
    """The items of a generator's iterables, at C speed. Closing it closes the generator."""

    close: Callable[[], None]

    @classmethod
    def of(cls, iterables: Generator[Any, None, None]) -> Generator[Any, None, None]:
        chained: Any = cls.from_iterable(iterables)
        chained.close = iterables.close
        return chained  # type: ignore[no-any-return]


def stop(*iterators: object) -> None:
    """Close those that are generators. Files and cursors belong to whoever opened them."""
    for iterator in iterators:
        if isinstance(iterator, GeneratorType | Chained):
            iterator.close()
