"""Data kept in memory."""

from __future__ import annotations

import hashlib
import os
import pickle
from types import SimpleNamespace
from typing import Any

from flowline.io.base import IO
from flowline.io.errors import brief
from flowline.io.records import is_lazy, materialised
from flowline.io.saving import checked_at_end, guards_itself
from flowline.model.run_group import saving

_NOTHING: Any = object()


class Value(IO):
    """A parameter, or a result kept in memory. Each `Value` is a place of its own, whatever it holds.

    >>> alpha = Value(0.1, name="alpha")
    >>> alpha.save(5.0)
    >>> alpha.load()
    5.0
    """

    name: str | None
    _held: list[Any]
    _place: str

    def __init__(self, value: Any = _NOTHING, *, name: str | None = None) -> None:
        self._set(name=name, _held=[], _place=f"memory:{name or 'value'}-{os.urandom(8).hex()}")
        if value is not _NOTHING:
            self.save(value)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"cannot assign to field {name!r}")

    @property
    def place(self) -> str:
        return self._place

    def load(self) -> Any:
        if not self._held:
            raise LookupError(f"{self!r} holds nothing yet.")
        return self._held[0]

    @guards_itself  # A job saves one for each node, and the wrapper would take ten times as long as this.
    def save(self, data: Any) -> None:
        """Keep `data`. A generator or a stream is read into a list, so that every load sees all of it."""
        if is_lazy(data):
            with saving(data):
                data = materialised(checked_at_end(data))
        self._held[:] = [data]

    def is_missing(self) -> bool:
        return not self._held

    def fingerprint(self) -> str | None:
        if not self._held:
            return None
        state = hashlib.sha256()
        try:
            pickle.dump(self._held[0], SimpleNamespace(write=state.update), protocol=5)
        except Exception:  # An object may refuse with any error at all.
            return None
        return state.hexdigest()

    def __repr__(self) -> str:
        shown = [*map(brief, self._held), *([f"name={self.name!r}"] if self.name else [])]
        return f"Value({', '.join(shown)})"
