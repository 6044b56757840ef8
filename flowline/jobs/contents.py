"""Fingerprints the data in data nodes, without reading a file again while the file system vouches for it."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from more_itertools import chunked, flatten

from flowline.io import IO, Excel, Files, Parquet, storage
from flowline.io.base import digest_of
from flowline.io.file import AtPath
from flowline.jobs.store import Store, as_key

#: A file this large is worth a short wait, after which its digest can be kept.
_LARGE_BYTES = 16 << 20
_SMALL_BYTES = 1 << 16
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2.0
_KEYS_AT_ONCE = 999  # The most parameters that every SQLite takes.
#: Digests by a file's key and stamp.
Stored = dict[tuple[bytes, str], str]


class Contents:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._new: dict[str, tuple[str, str]] = {}

    def of(self, data: IO) -> str | None:
        """A text that changes whenever the data does, or None if there is no data or no way to tell."""
        if not (isinstance(data, AtPath) and isinstance(path := data._location, Path)):
            return data.fingerprint()
        method: object = type(data).fingerprint
        try:
            if method is Files.fingerprint and isinstance(data, Files):
                return self._of_files(*data._listing())
            if method is Parquet.fingerprint and path.is_dir():
                from flowline.io.parquet.folders import parts_of

                return self._of_files(path, parts_of(path))
            if method in (AtPath.fingerprint, Parquet.fingerprint, Excel.fingerprint):
                if path.exists() and not path.is_file():  # Reading a pipe would take its data from the node.
                    return None
                key = f"{data.place}\0sheet {data.sheet!r}" if isinstance(data, Excel) else data.place
                return self._remembered(key, path, self._stored([key]), data.fingerprint)
        except FileNotFoundError:
            return None
        return data.fingerprint()

    def _of_files(self, folder: storage.Location, names: list[str]) -> str:
        def digests(some: list[str]) -> Iterator[tuple[str, str | None]]:
            stored = self._stored(paths := [start + name for name in some])
            for name, path in zip(some, paths, strict=True):
                yield name, self._remembered(path, path, stored, partial(_digest, path))

        start = os.path.join(str(folder), "")
        return digest_of(flatten(map(digests, chunked(names, _KEYS_AT_ONCE))))

    def _stored(self, keys: list[str]) -> Stored:
        statement = f"SELECT place, stamp, digest FROM digests WHERE place IN ({','.join('?' * len(keys))})"
        return {(place, stamp): digest for place, stamp, digest in self._store.query(statement, *map(as_key, keys))}

    def _remembered(self, key: str, path: str | Path, stored: Stored, compute: Callable[[], str | None]) -> str | None:
        if sys.platform == "win32":  # There, an edit can leave every part of the stamp as it was.
            return compute()
        status = os.stat(path)
        stamp = _stamp(status)
        if key in self._new and self._new[key][0] == stamp:
            return self._new[key][1]
        if known := stored.get((as_key(key), stamp)):
            return known
        is_settled = _has_settled(status)
        digest = compute()
        if digest and is_settled and _stamp(os.stat(path)) == stamp:
            self._new[key] = stamp, digest
        return digest

    def save(self) -> None:
        if self._new:
            rows = [(as_key(key), *found) for key, found in self._new.items()]
            self._store.for_each("INSERT OR REPLACE INTO digests VALUES (?, ?, ?)", rows)


def _digest(path: str) -> str:
    """Most of the time for a small file would go to opening it in the general way."""
    with open(path, "rb") as file:
        start = file.read(_SMALL_BYTES)
    return hashlib.sha256(start).hexdigest() if len(start) < _SMALL_BYTES else storage.digest(Path(path))


def _stamp(status: os.stat_result) -> str:
    """A program can put back a file's size and its time of modification, but not its time of change."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _has_settled(status: os.stat_result) -> bool:
    """Whether the file system's clock has moved on since the last change, so that another would alter the stamp."""
    tick = _TICK_SECONDS if status.st_ctime_ns % 10**9 else _COARSE_TICK_SECONDS
    wait = status.st_ctime + tick - time.time()
    if 0 < wait <= tick and status.st_size >= _LARGE_BYTES:
        time.sleep(wait)
        return True
    return wait <= 0
