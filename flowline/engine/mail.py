"""Lets code in a worker process have a call made in the process that owns the run, whatever carries the results."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from more_itertools import iter_except

_Letter = tuple[Callable[..., object], tuple[Any, ...]]
_outbox: deque[_Letter] = deque()


def post(function: Callable[..., object], *args: Any) -> None:
    """Call `function` where the next outcome of this process arrives. It and `args` must pickle."""
    _outbox.append((function, args))


def with_mail(outcome: Any) -> Any:
    """`outcome`, which delivers what has been posted when it is unpickled."""
    return _Parcel(outcome, list(iter_except(_outbox.popleft, IndexError))) if _outbox else outcome


class _Parcel:
    def __init__(self, outcome: Any, letters: list[_Letter]) -> None:
        self._contents = outcome, letters

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, self._contents


def _deliver(outcome: Any, letters: list[_Letter]) -> Any:
    for function, args in letters:
        function(*args)
    return outcome
