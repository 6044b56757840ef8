"""Fingerprints the data in data nodes, without reading a file again while the file system vouches for it."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from flowline.io import IO, Excel, Files, Parquet, storage
from flowline.io.base import digest_of
from flowline.io.file import AtPath
from flowline.jobs.store import Store, as_key

#: A file this large is worth a short wait, after which its digest can be kept.
_LARGE_BYTES = 16 << 20
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2.0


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
                from flowline.io.tabular.parquet_files import parts_of

                return self._of_files(path, parts_of(path))
            if method in (AtPath.fingerprint, Parquet.fingerprint, Excel.fingerprint):
                if path.exists() and not path.is_file():  # Reading a pipe would take its data from the node.
                    return None
                key = f"{data.place}\0sheet {data.sheet!r}" if isinstance(data, Excel) else data.place
                return self._remembered(key, path, data.fingerprint)
        except FileNotFoundError:
            return None
        return data.fingerprint()

    def _of_files(self, folder: storage.Location, names: list[str]) -> str:
        def digest(path: str) -> str | None:
            return self._remembered(path, path, lambda: storage.digest(Path(path)))

        start = os.path.join(str(folder), "")
        return digest_of((name, digest(start + name)) for name in names)

    def _remembered(self, key: str, path: str | Path, compute: Callable[[], str | None]) -> str | None:
        if sys.platform == "win32":  # There, an edit can leave every part of the stamp as it was.
            return compute()
        status = os.stat(path)
        stamp = _stamp(status)
        if key in self._new and self._new[key][0] == stamp:
            return self._new[key][1]
        if known := self._store.one("SELECT digest FROM digests WHERE place = ? AND stamp = ?", as_key(key), stamp):
            return str(known)
        is_settled = _has_settled(status)
        digest = compute()
        if digest and is_settled and _stamp(os.stat(path)) == stamp:
            self._new[key] = stamp, digest
        return digest

    def save(self) -> None:
        if self._new:
            rows = [(as_key(key), *found) for key, found in self._new.items()]
            self._store.for_each("INSERT OR REPLACE INTO digests VALUES (?, ?, ?)", rows)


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
