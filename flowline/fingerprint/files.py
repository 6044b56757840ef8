"""Digests files, without reading one again while its file system or object store vouches for it."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from more_itertools import chunked

from flowline import storage
from flowline.fingerprint.observing import Stamp, stamp_of
from flowline.storage.versions import versions

#: A file this large is worth a short wait, after which its digest can be kept.
_LARGE_BYTES = 16 << 20
_SMALL_BYTES = 1 << 16
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.05, 2.0
#: By then the system has written a mapped page back to its disk, and the next write to it changes the stamp again.
_WRITTEN_BACK_SECONDS = 3600
_KEYS_AT_ONCE = 999  # The most parameters that every SQLite takes.
#: By key, the stamp that a file had and the digest that it had then.
Known = Mapping[str, tuple[str, str]]


class FileDigests:
    """`look_up` gives what earlier processes knew of some keys, and `new` holds what this one has learnt."""

    def __init__(self, look_up: Callable[[list[str]], Known] = lambda keys: {}) -> None:
        self._look_up = look_up
        self.new: dict[str, tuple[str, str]] = {}
        self._mapped: tuple[float, set[int]] = 0, set()
        self._hashed_in_vain = 0

    def of(self, paths: Iterable[str]) -> Iterator[tuple[Stamp, str | None]]:
        """Yield each path's stamp and digest. For what is no regular file, the stamp stands for the digest."""
        for some in chunked(paths, _KEYS_AT_ONCE):
            known = self._look_up(some)
            for path in some:
                yield self._remembered(path, path, known, partial(_digest, path))

    def of_objects(self, urls: Sequence[str]) -> list[str]:
        """Return the digest of each object in a store with versions. Only one with a new version is downloaded."""
        before, digests, downloaded = versions(urls), {}, []
        for some in chunked(urls, _KEYS_AT_ONCE):
            known = self._look_up(some)
            for url in some:
                if (found := self.new.get(url) or known.get(url)) and found[0] == before[url]:
                    digests[url] = found[1]
                else:
                    digests[url] = storage.digest(url)
                    downloaded.append(url)
        if downloaded:
            # All are asked again, since a listing spells a version otherwise than a single request does.
            after = versions(urls)
            for url in downloaded:
                if (version := before[url]) and version == after[url]:
                    self.new[url] = version, digests[url]
        return [digests[url] for url in urls]

    def vouches_for(self, path: str, stamp: Stamp) -> bool:
        """Whether the file, just digested, cannot change without changing this stamp."""
        return isinstance(stamp, tuple) and self.new.get(path, ("",))[0] == _as_text(stamp)

    def derived(self, key: str, path: str, compute: Callable[[], str | None]) -> str | None:
        """The result of `compute`, which depends on the file at `path` alone."""
        stamp, digest = self._remembered(key, path, self._look_up([key]), compute)
        return digest if isinstance(stamp, tuple) else None

    def _remembered(
        self, key: str, path: str, known: Known, compute: Callable[[], str | None]
    ) -> tuple[Stamp, str | None]:
        if not isinstance(stamp := stamp_of(path), tuple):  # Reading a pipe would take its data.
            return stamp, stamp
        text = _as_text(stamp)
        if (found := self.new.get(key) or known.get(key)) and found[0] == text:
            return stamp, found[1]
        is_telling = self._will_show_a_change(path, stamp)
        digest = compute()
        if digest and is_telling and stamp_of(path) == stamp:
            self.new[key] = text, digest
        return stamp, digest

    def _will_show_a_change(self, path: str, stamp: tuple[int, int, int, int]) -> bool:
        """Whether any later write is sure to alter this stamp."""
        if sys.platform == "win32":  # There, an edit can leave every part of the stamp as it was.
            return False
        inode, size, _, changed_ns = stamp
        # Within one tick of the file system's clock, a second change leaves the same time.
        tick = _TICK_SECONDS if changed_ns % 10**9 else _COARSE_TICK_SECONDS
        wait = changed_ns / 1e9 + tick - time.time()
        if wait > tick or (wait > 0 and size < _LARGE_BYTES):
            return False
        if wait > 0:
            time.sleep(wait)
        # Through a memory map, only the first write to a page sets the time, and on tmpfs not even that.
        if os.stat(path).st_dev in self._in_memory:
            return False
        if -wait > _WRITTEN_BACK_SECONDS:
            return True
        if self._mapped[0] < changed_ns / 1e9 + tick:
            self._hashed_in_vain += max(size, _SMALL_BYTES)
            if self._hashed_in_vain < _LARGE_BYTES:  # So far, hashing again costs less than asking each process.
                return False
            self._hashed_in_vain, self._mapped = 0, (time.time(), _inodes_mapped_for_writing())
        return inode not in self._mapped[1]

    @cached_property
    def _in_memory(self) -> set[int]:
        mounts = re.findall(rb"(?m)^\d+ \d+ (\d+):(\d+) .* - (?:tmpfs|ramfs) ", _of_the_system("self/mountinfo"))
        return {os.makedev(int(major), int(minor)) for major, minor in mounts}


def _as_text(stamp: tuple[int, int, int, int]) -> str:
    return "%d:%d:%d:%d" % stamp  # noqa: UP031


def _inodes_mapped_for_writing() -> set[int]:
    tables = (_of_the_system(f"{process.name}/maps") for process in Path("/proc").glob("[0-9]*"))
    return {int(inode) for table in tables for inode in re.findall(rb" rw.s \w+ \S+ (\d+)", table)}


def _of_the_system(name: str) -> bytes:
    """Only Linux has these, and a process may have ended or be another user's."""
    with suppress(OSError):
        return Path("/proc", name).read_bytes()
    return b""


def _digest(path: str) -> str:
    """Most of the time for a small file would go to opening it in the general way."""
    with open(path, "rb") as file:
        start = file.read(_SMALL_BYTES)
    return hashlib.sha256(start).hexdigest() if len(start) < _SMALL_BYTES else storage.digest(Path(path))
