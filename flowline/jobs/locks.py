"""Lets one run at a time write a place, among all threads and processes that share a root.

A run claims all its places at once, so two cannot wait for each other. It shows that it is alive by holding
a lock of its own, which ends with the process, however that ends.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from flowline import storage
from flowline.jobs.store import Store, as_key

#: The runs that this one is inside of, since a node may run a job. It must not wait for them.
_outer: ContextVar[frozenset[str]] = ContextVar("outer", default=frozenset())


@contextmanager
def claimed(store: Store, places: Collection[str]) -> Iterator[None]:
    if not places:
        yield
        return
    owner, keys = os.urandom(12).hex(), set(map(as_key, places))
    token = _outer.set(_outer.get() | {owner})
    try:
        with storage.locked(_file(store, owner)):
            while rival := _claim(store, keys, owner):
                logging.getLogger("flowline").info("Waiting for another run that writes the same data.")
                with storage.locked(_file(store, rival)):
                    _release(store, rival)
            yield
    finally:
        _outer.reset(token)
        _release(store, owner)


def _claim(store: Store, keys: set[bytes], owner: str) -> str | None:
    """Claim all of the places, or return a run that has one."""
    with store.transaction():
        for key, rival in store.query("SELECT place, owner FROM claims"):
            if key in keys and rival not in _outer.get():
                return str(rival)
        store.for_each("INSERT OR IGNORE INTO claims VALUES (?, ?)", ((key, owner) for key in keys))
    return None


def _file(store: Store, owner: str) -> Path:
    return store.root / "locks" / owner


def _release(store: Store, owner: str) -> None:
    store.query("DELETE FROM claims WHERE owner = ?", owner)
