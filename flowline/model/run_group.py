"""Lets whoever stores the rows of some runs, such as a save or a job's node, learn whether they are complete.

>>> from flowline import pipe
>>> numbers = pipe.input("text").map("text", "n", int, on_error="skip").output("n")
>>> with RunGroup() as group:
...     list(numbers.stream(["1", "x"]))
[1]
>>> [failure.values for failure in group.failures]
[{'text': 'x'}]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from types import GeneratorType
from typing import Self

from flowline.errors import IncompleteError
from flowline.model.failures import MAX_FAILURES, Failure, Outages

_enclosing: ContextVar[tuple[RunGroup, ...]] = ContextVar("run groups", default=())
_open: set[RunGroup] = set()
#: Gives a larger number at each call, to tell which of two things happened first.
tick = count(1).__next__


class RunGroup:
    """A context manager that hears from every run that starts inside it, and can cancel them.

    A thread that the user starts by hand has no context, so nothing tells for which group it works. Its runs report
    to every open group that `adopts` such runs.
    """

    def __init__(self, adopts: bool = True) -> None:
        #: The first rows that the runs have skipped.
        self.failures: list[Failure] = []
        self.outages = Outages()
        self.adopts = adopts
        self._is_cancelled = False
        self._began = tick()
        self._has_read_used_up = self._has_rows = False
        self._stoppers: set[Callable[[], object]] = set()

    def __enter__(self) -> Self:
        self._token = _enclosing.set((*_enclosing.get(), self))
        _open.add(self)
        return self

    def __exit__(self, *error: object) -> None:
        _open.discard(self)
        _enclosing.reset(self._token)
        del self._token

    def join(self, stop: Callable[[], object]) -> None:
        """Add a run, which calling `stop` ends."""
        self._stoppers.add(stop)
        if self._is_cancelled:
            stop()

    def leave(self, stop: Callable[[], object]) -> None:
        self._stoppers.discard(stop)

    def add_failure(self, failure: Failure) -> None:
        if len(self.failures) < MAX_FAILURES:
            self.failures.append(failure)

    def cancel(self) -> None:
        """Stop the runs, and those that join later. Any thread may call this."""
        self._is_cancelled = True
        for stop in self._stoppers.copy():
            stop()

    def raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise IncompleteError("This work was cancelled, so its rows are not complete.")

    def raise_if_incomplete(self) -> None:
        """Raise if it was cancelled, a step that skips has failed on every row, or a used-up stream gave it no rows."""
        self.raise_if_cancelled()
        self.outages.check()
        if self._has_read_used_up and not self._has_rows:
            raise used_up("A stream")


def used_up(what: str) -> IncompleteError:
    return IncompleteError(f"{what} has been read to its end already, so saving it would store no rows.")


def note_used_up(ended: int) -> None:
    """Tell the groups that began after the tick at which a stream `ended` that it is being read again."""
    for group in _enclosing.get():
        group._has_read_used_up |= group._began > ended


def end_saved_rows(has_rows: bool) -> None:
    """Raise unless the rows that are being saved, which have just ended, are complete.

    With some rows, a used-up stream is no mistake: `chain(first_rows, stream)` reads one if the stream was short.
    """
    groups = _enclosing.get()
    for group in groups:
        group._has_rows |= has_rows
    if groups:
        groups[-1].raise_if_incomplete()


def current_groups() -> tuple[RunGroup, ...]:
    """The groups that a run belongs to if it starts here."""
    if not _open:
        return ()
    own = tuple(group for group in _enclosing.get() if group in _open)
    if any(group.adopts for group in own):
        return own
    return (*own, *(group for group in _open.copy() if group.adopts))


@contextmanager
def saving(data: object) -> Iterator[None]:
    """Read `data` inside this, and commit only after it has ended without an error.

    A stream that is closed or has failed raises by itself when it is read. This also refuses rows that look complete
    and are not: those of a stream or a generator that was already used up, or
    of a run in which a step skipped every row.
    """
    if type(data) is GeneratorType and data.gi_frame is None:
        raise used_up("This generator")
    check = getattr(type(data), "_check_for_saving", lambda data, was_read: None)
    check(data, was_read=False)
    with RunGroup(adopts=False) as group:
        yield
    for outer in _enclosing.get():
        outer.raise_if_cancelled()
    group.raise_if_incomplete()
    check(data, was_read=True)
