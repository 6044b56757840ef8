"""Turns a cycle of steps that wait for each other into an error.

Two steps that limit their calls may each call the other's pipeline. If both are at their limit at that moment, neither
can go on. A wait is looked at only once it has lasted a while, and only if it happens inside such a call.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from typing import Any, Protocol, Self


class Limit(Protocol):
    """This is a limiter or a mutex."""

    def holders_of(self, substitute: Any) -> Iterable[object]:
        """The holders whose calls cannot end before code that runs under `substitute` has."""


#: For each limit of which this code's calls are holders: what stands in for it, should they need it again.
substitutes: ContextVar[dict[Any, Any]] = ContextVar("substitutes")
#: For each holder, the lasting waits that its call is stuck in.
_waits_of: dict[object, set[Wait]] = {}
_lock = threading.RLock()


class Wait:
    """A wait for `owner`, a step or an operator, which ends once any of its `holders` lets go.

    `holders` gives nothing if the wait is about to end anyway. Leaving `with` ends the wait, as `end` does.
    """

    def __init__(self, owner: object, holders: Callable[[], Collection[object]]) -> None:
        self._owner, self._holders = owner, holders
        self._inside: set[object] = set()

    def check(self, also_inside: Iterable[object] = ()) -> None:
        """Raise if it can never end. `also_inside` are holders that wait for this thread, which lacks their context."""
        limits: dict[Limit, Any] = substitutes.get({})
        inside = {*also_inside, *(held for limit, inner in limits.items() for held in limit.holders_of(inner))}
        if not (inside or self._inside):
            return
        with _lock:
            self.end()
            self._inside = inside
            for holder in inside:
                _waits_of.setdefault(holder, set()).add(self)
            if cycle := self._cycle():
                self.end()  # The others in the cycle go on once this one has raised.
                names = ", which waits for ".join(_name(wait._owner) for wait in cycle)
                raise RuntimeError(
                    f"Deadlock: {_name(cycle[-1]._owner)} waits for {names}. Each has as many calls in progress as it "
                    "may have, and those wait. Let only one of these pipelines call the other, or lift a limit."
                )

    def _cycle(self) -> list[Wait] | None:
        stuck, found = dict[Wait, set[object]](), [self]
        while found:  # Only the waits that this one depends on, since thousands of others may stand in line with it.
            if (wait := found.pop()) not in stuck:
                stuck[wait] = {*wait._holders()}
                found += [inner for holder in stuck[wait] for inner in [*_waits_of.get(holder, ())]]
        while self in stuck:  # A wait will end if one of its holders is not itself stuck.
            blocked = set().union(*(wait._inside for wait in stuck))
            if not (ending := [wait for wait, holders in stuck.items() if not (holders and holders <= blocked)]):
                break
            for wait in ending:
                del stuck[wait]
        paths = [[self]] if self in stuck else []
        for path in paths:  # It may be stuck behind a cycle without being part of it.
            if not (holders := stuck.pop(path[-1], None)):
                continue
            if holders & self._inside:
                return path
            paths += [[*path, wait] for wait in stuck if holders & wait._inside]
        return None

    def end(self) -> None:
        if self._inside:
            with _lock:
                inside, self._inside = self._inside, set()
                for holder in inside:
                    (waits := _waits_of.get(holder, set())).discard(self)
                    if not waits:
                        _waits_of.pop(holder, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.end()


def _name(owner: object) -> str:
    return str(owner) if hasattr(owner, "verb") else f"the operator {type(owner).__name__}"


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _waits_of.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
