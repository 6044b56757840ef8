"""Remembers what each scenario left in the places that it wrote, so that none is given another's data as its own."""

from __future__ import annotations

import json
import logging

from flowline.io import IO, Value
from flowline.jobs.contents import Left
from flowline.jobs.errors import JobError
from flowline.jobs.places import label
from flowline.jobs.store import Store


class Authors:
    """Whether the data source that a scenario uses holds that scenario's own data."""

    def __init__(self, store: Store, data: IO, scenario: str, is_as_declared: bool) -> None:
        self._data, self._scenario, self._is_as_declared = data, scenario, is_as_declared
        self._writers = _writers(store, store.key_of(data))

    def has_data(self, is_output: bool) -> bool:
        """False for a result that it has not made, or that it kept in a memory that is gone."""
        if isinstance(self._data, Value):
            return is_output or not self._writers or bool(vars(self._data).get("_is_set"))
        return self._scenario in self._writers or not (self._writers or (is_output and self._is_as_declared))

    def refuse_overwritten(self) -> None:
        """What is saved by hand at a path of the scenario's own is its data too."""
        is_shared = len(self._writers) > 1 or self._is_as_declared
        if self._scenario not in self._writers or not is_shared or isinstance(self._data, Value):
            return
        last, left = next(iter(self._writers)), self._writers[self._scenario]
        if not (left.is_in(self._data) if left else last == self._scenario):
            by = f" by scenario {last!r}" if last and last != self._scenario else ""
            raise JobError(
                f"What scenario {self._scenario!r} wrote to {label(self._data)} has been overwritten{by}. To keep "
                "each scenario's data, put {scenario} in the path, or give the data source name= in place of a path."
            )


def _writers(store: Store, key: str) -> dict[str, Left | None]:
    """The scenarios that wrote a place, the last one first, with what each left. A deleted one has an empty name."""
    rows = store.query("SELECT scenario, state FROM outputs WHERE place = ? ORDER BY rowid DESC", key)
    return {scenario: Left(*json.loads(state)) if state else None for scenario, state in rows}


def note_output(store: Store, scenario: str, data: IO, left: Left | None, has_written: bool) -> None:
    """A node that was skipped has not written its output, but that holds what it would have."""
    writers = _writers(store, key := store.key_of(data))
    last = next(iter(writers), None)
    if scenario in writers and writers[scenario] == left and (last == scenario or not has_written):
        return
    store.defer("REPLACE INTO outputs VALUES (?, ?, ?)", key, scenario, left and json.dumps(left))
    if has_written and last and last != scenario and not isinstance(data, Value):
        message = "Scenario %r overwrote %s, which scenario %r wrote. Put {scenario} in the path to keep both."
        logging.getLogger("flowline").warning(message, scenario, data.place, last)
