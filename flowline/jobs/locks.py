"""Lets one run at a time write a place, among all threads and processes that share a root.

A run claims all its places at once, so two cannot wait for each other. It shows that it is alive by holding
a lock on an empty database of its own, which works on every system and ends with the process, however that ends.
"""

from __future__ import annotations

import logging
import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from flowline.jobs.store import Store, as_key

#: The runs that this one is inside of, since a node may run a job. It must not wait for them.
_outer: ContextVar[frozenset[str]] = ContextVar("outer", default=frozenset())


@contextmanager
def claimed(store: Store, places: Collection[str]) -> Iterator[None]:
    if not places:
        yield
        return
    owner, keys = os.urandom(12).hex(), set(map(as_key, places))
    (store.root / "locks").mkdir(exist_ok=True)
    token = _outer.set(_outer.get() | {owner})
    try:
        with closing(_lock(_file(store, owner))):
            while rival := _claim(store, keys, owner):
                _outlast(_file(store, rival))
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


def _lock(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=0.2, isolation_level=None)
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except BaseException:
        connection.close()
        raise
    return connection


def _outlast(path: Path) -> None:
    """Wait in short spells, between which Ctrl-C is heard."""
    has_told = False
    while path.exists():
        try:
            return _lock(path).close()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY and path.exists():
                raise
        if not has_told:
            logging.getLogger("flowline").info("Waiting for another run that writes the same data.")
            has_told = True
    return None


def _release(store: Store, owner: str) -> None:
    store.query("DELETE FROM claims WHERE owner = ?", owner)
    with suppress(OSError):
        _file(store, owner).unlink()
