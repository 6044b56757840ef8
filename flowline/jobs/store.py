"""The SQLite file in which a root folder keeps its scenarios, and what its nodes last did."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from flowline.jobs.errors import JobError

VERSION = 1
_OF_SCENARIO = "scenario TEXT NOT NULL REFERENCES scenarios ON DELETE CASCADE"
_TABLES = (
    "scenarios (name TEXT PRIMARY KEY)",
    f"settings ({_OF_SCENARIO}, key TEXT, kind TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (scenario, key))",
    f"managed ({_OF_SCENARIO}, file TEXT, PRIMARY KEY (scenario, file))",
    f"history (id INTEGER PRIMARY KEY, {_OF_SCENARIO}, entry TEXT NOT NULL)",
    f"writers (place BLOB PRIMARY KEY, {_OF_SCENARIO})",
    "records (node TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "digests (place BLOB PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL)",
    "claims (place BLOB PRIMARY KEY, owner TEXT NOT NULL)",
)


def as_key(place: str) -> bytes:
    """A file's name need not be valid Unicode, as SQLite's text must."""
    return place.encode(errors="surrogatepass")


class Store:
    """One connection, which threads may share. Without `create`, a file that does not exist reads as empty."""

    def __init__(self, root: Path, create: bool = True) -> None:
        self.root, self._lock = root, threading.RLock()
        path = root / "state.sqlite"
        if create:
            root.mkdir(parents=True, exist_ok=True)
        where = path if create or path.exists() else ":memory:"
        self._db = sqlite3.connect(where, timeout=600, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(path)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path) -> None:
        try:
            version = self.one("PRAGMA user_version")
        except sqlite3.DatabaseError as error:
            raise JobError(f"{path} cannot be read: {error}. Move it away to start without its scenarios.") from error
        if version > VERSION:
            raise JobError(f"{path} has version {version}, and this flowline reads up to {VERSION}. Upgrade flowline.")
        self.query("PRAGMA foreign_keys = ON")
        # A write-ahead log would be faster, but does not work on network file systems.
        self.query("PRAGMA journal_mode = PERSIST")
        self.query("PRAGMA synchronous = NORMAL")
        if not version:
            with self.transaction():
                for table in _TABLES:
                    self.query(f"CREATE TABLE IF NOT EXISTS {table}")
                self.query(f"PRAGMA user_version = {VERSION}")

    def leave_no_traces(self) -> None:
        """From now on, wipe what is replaced or deleted from the file and its journal: it may have been a secret."""
        self.query("PRAGMA secure_delete = ON")
        self.query("PRAGMA journal_size_limit = 0")

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(statement, values).fetchall()

    def one(self, statement: str, *values: Any) -> Any:
        rows = self.query(statement, *values)
        return rows[0][0] if rows else None

    def for_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._db.executemany(statement, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._db.close()
