"""Holds the events in a queue until they may leave it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from operator import indexOf, itemgetter

from flowline.engine.runtime.events import PENDING, Event

_tag = itemgetter(0)


class ReorderBuffer:
    """Lets events leave in the order in which they came or, if it is not `ordered`, as their jobs finish.

    Only the reader adds and takes events. Workers call `finish`.

    >>> buffer = ReorderBuffer(tag=0, ordered=True)
    >>> first, second = [PENDING, 0, "a"], [PENDING, 1, "b"]
    >>> buffer.add(first); buffer.add(second); buffer.finish(second)
    >>> buffer.count_ready(2)
    0
    >>> buffer.finish(first)
    >>> list(buffer.take(buffer.count_ready(2)))
    [[0, 0, 'a'], [0, 1, 'b']]
    """

    def __init__(self, tag: int, ordered: bool) -> None:
        self.tag, self.ordered = tag, ordered
        self._events: deque[Event] = deque()  # All of them or, where order does not matter, the finished.
        self._unfinished: list[None] = []  # An entry for each job that is not among them. A list needs no lock.
        #: How many of its jobs no worker will get, since they wait for the result of an equal one.
        self.followers = 0
        #: Those that turn out to need a worker after all. The reader submits them.
        self.handed_back: deque[Event] = deque()
        self.add: Callable[[Event], None] = self._events.append if ordered else self._add_unordered

    def _add_unordered(self, event: Event) -> None:
        if event[0] is PENDING:
            self._unfinished.append(None)
        else:
            self._events.append(event)

    def submitter(self, submit: Callable[[Event], None], notify: Callable[[], None] | None) -> Callable[[Event], None]:
        """The function to call with each job that has been added. It ends in `submit`, and then any `notify`."""

        def submit_and_notify(job: Event) -> None:
            submit(job)
            if notify:
                notify()

        return submit_and_notify

    def finish(self, job: Event) -> None:
        """Let a job leave. It holds its outcome by now."""
        job[0] = self.tag
        if not self.ordered:
            self._events.append(job)
            self._unfinished.pop()

    def __len__(self) -> int:
        # In this order, a job that finishes meanwhile is counted twice, and not missed.
        return len(self._unfinished) + len(self._events)

    def first(self) -> Event | None:
        """The event that will leave next, if that is known. Any thread may ask."""
        try:
            return self._events[0]
        except IndexError:
            return None

    def is_first_ready(self) -> bool:
        return (first := self.first()) is not None and first[0] is not PENDING

    def count_ready(self, most: int) -> int:
        """How many events may leave now, up to `most`."""
        most = min(most, len(self._events))
        try:
            return indexOf(map(_tag, islice(self._events, most)), PENDING) if self.ordered else most
        except ValueError:
            return most

    def take(self, count: int) -> Iterator[Event]:
        """The first `count` events, each of which stays in the buffer until it is read."""
        return map(deque.popleft, repeat(self._events, count))

    def clear(self) -> None:
        self._events.clear()
