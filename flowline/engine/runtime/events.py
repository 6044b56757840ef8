"""Events are what travels between stages.

An event is `(tag, row, *values)`: the tag stands for a place, and `row` for the input row that it came from. Where
only one kind of event crosses, the tag is left out.

A *job* is an event that waits for a worker: the list `[PENDING, row, args, *values]`, in which a single argument has
no tuple around it. The worker replaces `args` with the outcome, and then `PENDING` with the tag.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeAlias

Event: TypeAlias = Any
Events: TypeAlias = Generator[Event, None, None]
#: Which input row an event came from. A program carries no more than it needs: None where that is the last row read,
#: the row's position, or, where rows may be skipped, its position and its values. A block's rows have a function
#: in the place of the values, which finds those from the position.
Origin: TypeAlias = int | tuple[int, tuple[Any, ...] | Callable[[int], tuple[Any, ...]]] | None

PENDING = object()
#: Lets a later queue hand on its finished rows while this stage has nothing to send.
TICK = (-1,)
#: Says that nothing will come until the run's wake-up is set. The last queue of the line does the waiting.
IDLE = (-2,)


def unpack_origin(origin: Origin, last_read: int) -> tuple[int, tuple[Any, ...]]:
    """The position of an input row, and its values if they are known.

    >>> unpack_origin(None, 7), unpack_origin(3, 7), unpack_origin((3, ("a",)), 7)
    ((7, ()), (3, ()), (3, ('a',)))
    """
    if isinstance(origin, tuple):
        position, values = origin
        return position, values(position) if callable(values) else values
    return last_read if origin is None else origin, ()
