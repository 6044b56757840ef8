"""The SQLite file in which a root folder keeps its scenarios, and what its nodes last did."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from flowline.fingerprint.files import Known
from flowline.io import IO, Value
from flowline.jobs.errors import JobError

VERSION = 2
_FILE = "state.sqlite"
_OF_SCENARIO = "scenario TEXT NOT NULL REFERENCES scenarios ON DELETE CASCADE"
_TABLES = (
    "scenarios (name TEXT PRIMARY KEY)",
    f"settings ({_OF_SCENARIO}, key TEXT, kind TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (scenario, key))",
    f"managed ({_OF_SCENARIO}, file TEXT, PRIMARY KEY (scenario, file))",
    f"history (id INTEGER PRIMARY KEY, {_OF_SCENARIO}, entry TEXT NOT NULL)",
    "outputs (place TEXT, scenario TEXT, state TEXT, PRIMARY KEY (place, scenario))",
    "records (node TEXT PRIMARY KEY, record TEXT NOT NULL)",
    "digests (place BLOB PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL)",
    "claims (place BLOB PRIMARY KEY, owner TEXT NOT NULL)",
)


def as_key(place: str) -> bytes:
    """A file's name need not be valid Unicode, as SQLite's text must."""
    return place.encode(errors="surrogatepass")


def make_private(root: Path) -> None:
    """Let only its owner read what flowline keeps in `root`, which may be a folder of the user's with other files."""
    root.mkdir(0o700, parents=True, exist_ok=True)
    (root / "scenarios").mkdir(0o700, exist_ok=True)
    for path in (root / "scenarios", root / _FILE, root / f"{_FILE}-journal"):
        with suppress(FileNotFoundError, PermissionError):  # Only the owner can change it, and not on every disk.
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


class Store:
    """One connection, which threads may share. Without `create`, a file that does not exist reads as empty."""

    def __init__(self, root: Path, create: bool = True) -> None:
        self.root, self._lock = root, threading.RLock()
        path = root / _FILE
        self._deferred: list[tuple[str, tuple[Any, ...]]] = []
        self._own = str(path), os.path.join(root, "locks")
        where = path if create or path.exists() else ":memory:"
        if create:
            make_private(root)
        self._db = sqlite3.connect(where, timeout=600, isolation_level=None, check_same_thread=False)
        try:
            self._prepare(path, is_on_disk=where is path)
        except BaseException:
            self._db.close()
            raise

    def _prepare(self, path: Path, is_on_disk: bool) -> None:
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
        if version < VERSION:
            if is_on_disk:  # SQLite has made the file, which is still empty, or an older flowline has left it open.
                make_private(self.root)
            with self.transaction():
                for table in _TABLES:
                    self.query(f"CREATE TABLE IF NOT EXISTS {table}")
                self._migrate_writers()
                self.query(f"PRAGMA user_version = {VERSION}")

    def _migrate_writers(self) -> None:
        """Version 1 knew only the last scenario that wrote each place, and not what it left there."""
        if self.one("SELECT 1 FROM sqlite_master WHERE name = 'writers'"):
            for place, scenario in self.query("SELECT place, scenario FROM writers"):
                key = self.portable(place.decode(errors="surrogatepass"))
                self.query("REPLACE INTO outputs VALUES (?, ?, NULL)", key, scenario)
            self.query("DROP TABLE writers")

    @cached_property
    def _project(self) -> str:
        return os.path.join(os.path.realpath(self.root.parent), "")

    def portable(self, place: str) -> str:
        """A place as it is known after a restart, also if the project's folder has moved."""
        return ascii(place.removeprefix(self._project))[1:-1]

    def key_of(self, data: IO) -> str:
        """What a data source is known by in the store."""
        return f"value:{data.name}" if isinstance(data, Value) else self.portable(data.place)

    def is_own_file(self, path: str) -> bool:
        """Whether it is part of the bookkeeping, and so no node's data."""
        return path.startswith(self._own)

    def known_digests(self, keys: list[str]) -> Known:
        statement = f"SELECT place, stamp, digest FROM digests WHERE place IN ({','.join('?' * len(keys))})"
        rows = self.query(statement, *map(as_key, keys))
        return {key.decode(errors="surrogatepass"): (stamp, digest) for key, stamp, digest in rows}

    def keep_digests(self, new: Known) -> None:
        if new:
            self.for_each("REPLACE INTO digests VALUES (?, ?, ?)", [(as_key(key), *new[key]) for key in list(new)])

    def leave_no_traces(self) -> None:
        """From now on, wipe what is replaced or deleted from the file and its journal: it may have been a secret."""
        self.query("PRAGMA secure_delete = ON")
        self.query("PRAGMA journal_size_limit = 0")

    def query(self, statement: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(statement, values).fetchall()

    def defer(self, statement: str, *values: Any) -> None:
        """Keep a change for the next `flush`. Each commit waits for the disk, which takes longer than a small node."""
        with self._lock:
            self._deferred.append((statement, values))

    def flush(self) -> None:
        with self._lock:
            changes, self._deferred = self._deferred, []
            if changes:
                with self.transaction():
                    for change in changes:
                        self._db.execute(*change)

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
