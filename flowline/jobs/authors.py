"""Remembers what each scenario left in the places that it wrote, so that none is given another's data as its own."""

from __future__ import annotations

import json
import logging

from flowline.io import IO, Value
from flowline.jobs.contents import Left
from flowline.jobs.settings import key_of
from flowline.jobs.store import Store


def writers_of(store: Store, data: IO) -> dict[str, Left | None]:
    """The scenarios that wrote it, the last one first, with what each left. A deleted one has an empty name."""
    return _writers(store, key_of(data, store.root))


def _writers(store: Store, key: str) -> dict[str, Left | None]:
    rows = store.query("SELECT scenario, state FROM outputs WHERE place = ? ORDER BY rowid DESC", key)
    return {scenario: Left(*json.loads(state)) if state else None for scenario, state in rows}


def note_output(store: Store, scenario: str, data: IO, left: Left | None, has_written: bool) -> None:
    """A node that was skipped has not written its output, but that holds what it would have."""
    writers = _writers(store, key := key_of(data, store.root))
    last = next(iter(writers), None)
    if scenario in writers and writers[scenario] == left and (last == scenario or not has_written):
        return
    store.defer("REPLACE INTO outputs VALUES (?, ?, ?)", key, scenario, left and json.dumps(left))
    if has_written and last and last != scenario and not isinstance(data, Value):
        message = "Scenario %r overwrote %s, which scenario %r wrote. Put {scenario} in the path to keep both."
        logging.getLogger("flowline").warning(message, scenario, data.place, last)
