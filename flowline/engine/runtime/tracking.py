"""The hidden columns that say which row is which, and how a run can be restarted at it.

An *identity* names a row whatever the order or the shard, and keys its random numbers. An input row's
is its index in the source, a child's is its parent's and its number, and a window's is its first row's.

A *mark* belongs to a row on the top level, and is enough to make that row and all after it again. An
input row's is its position in the epoch. A window's or a shuffled row's holds the *address* of the
oldest row that is still needed: that row's mark or, for expanded rows, their ancestor's mark and how
many rows of that ancestor came before.

Each function here makes, for one run, what generated code calls row by row.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, count, islice, repeat
from typing import Any, NamedTuple

from flowline.markers import EMPTY
from flowline.model.verbs import TimeWindowStep


class Tracking(NamedTuple):
    """Tells a run what its random numbers derive from, and where it resumes."""

    seed: tuple[int, ...] = ()
    first_position: int = 0
    #: The identities of the input rows, where they are not their positions.
    identities: Iterator[Any] | None = None
    #: The identity of what is gathered from the whole run, which differs from shard to shard.
    whole: int | None = None
    #: What sets this shard's shuffles apart from those of the others.
    shuffle_key: tuple[int, ...] = ()
    #: For a resumed run, by a step's number: its part of the mark, and how many rows it lets pass.
    marks: Mapping[int, Any] = {}
    skips: Mapping[int, int] = {}


def input_identity(tracking: Tracking) -> Callable[[], Any]:
    return (tracking.identities or count()).__next__


def input_mark(tracking: Tracking) -> Callable[[], int]:
    return count(tracking.first_position).__next__


def identity_at(tracking: Tracking) -> Callable[[int], Any]:
    """The identity of the input row at a position, where blocks have dropped some rows before it."""
    identities, read = tracking.identities, 0

    def identity(position: int) -> Any:
        nonlocal read
        passed, read = position - read, position + 1
        return next(islice(identities, passed, None)) if identities else position

    return identity


def mark_at(tracking: Tracking) -> Callable[[int], int]:
    return tracking.first_position.__add__


def window_of(tracking: Tracking) -> Callable[[Any], Any]:
    """The identity or mark of a window that is cut from blocks, as `first_row` would give it."""
    return lambda first: (first,)


def input_gate(tracking: Tracking, step_number: int) -> Callable[[int], int | None]:
    """Gives an input row's mark or, in a resumed run, None if the row was done before."""
    done = tracking.skips.get(step_number, 0)
    return lambda mark: None if mark < done else mark


def gate(tracking: Tracking, step_number: int) -> Callable[[], int | None]:
    """Numbers rows. In a resumed run, it gives None for those that were done before."""
    done = tracking.skips.get(step_number, 0)
    return chain(repeat(None, done), count(done)).__next__


def numbered(tracking: Tracking, step_number: int | None = None) -> Callable[..., Any]:
    """Numbers rows within their parent. In a resumed run, it gives None for those that were done before."""
    current, number = object(), 0
    skip = tracking.skips.get(step_number, 0) if step_number is not None else 0

    def next_number(parent: Any = tracking.whole) -> Any:
        nonlocal current, number, skip
        number = number + 1 if parent == current else 0
        current = parent
        if skip:
            skip -= 1
            return None
        return parent, number

    return next_number


def first_row(tracking: Tracking) -> Callable[..., Any]:
    """A window's identity or mark, from its first row's. Time windows can share that, and add their position."""
    return lambda rows, *position: (rows[0], *position)


def random_key(tracking: Tracking, step_number: int, has_identity: bool) -> Callable[[Any], Any]:
    seed, whole = tracking.seed, tracking.whole
    return lambda identity: (seed, step_number, identity if has_identity else whole)


def time_window_mark(tracking: Tracking, step_number: int, step: TimeWindowStep) -> Callable[..., Any]:
    """In a resumed run, it gives None for the windows before the one to start at, which have lost rows."""
    # With lateness, rows of later windows can come before a window's first row, but not before one so far back.
    distance = math.ceil((step.size + step.lateness) / step.step) if step.lateness else 0
    # Whether a row near 0 is late depends on negative stamps, which may be anywhere before it.
    clear_of_zero = step.size / step.step if step.skips_late and step.size > step.step else -math.inf
    address, first = tracking.marks.get(step_number) or (None, -math.inf)
    recent: deque[tuple[int, Any]] = deque()

    def mark(addresses: list[Any], position: int) -> Any:
        nonlocal address
        if position < first:
            return None
        recent.append((position, addresses[0]))
        while recent and recent[0][0] <= position - distance and position >= clear_of_zero:
            address = recent.popleft()[1]
        return address, position

    return mark


def paired_mark(tracking: Tracking, step_number: int) -> Callable[..., Any]:
    """The mark of paired time windows over the input: the earliest input row that any of them needs.

    A time window may start earlier than its own mark says, so one that is absent keeps its last address.
    """
    start = (tracking.marks.get(step_number) or (None,))[0] or 0
    needed: dict[int, int] = {}

    def mark(*sides: Any) -> Any:
        for side, own in enumerate(sides):
            if own is not EMPTY:
                address, position = own
                needed[side] = address[0] if type(address) is tuple else address or 0
        return min(needed.get(side, start) for side in range(len(sides))), position

    return mark
