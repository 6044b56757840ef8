"""The entries of one identity. Each process appends to segments of its own, so no lock is ever held on disk.

An entry is a checksum of all that follows, its key, the length of its head, its head as `marshal` writes it, padding,
and its buffers. A `.keys` file only says where to look: whatever a crash has left of either file, an entry counts only
if its checksum and its whole key are right.
"""

from __future__ import annotations

import io
import marshal
import os
import struct
import threading
import weakref
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from xxhash import xxh3_64_digest

from flowline.cache import folder
from flowline.cache.folder import KEY
from flowline.cache.values import ALIGNMENT, Unstorable
from flowline.fingerprint.reads import unrecorded

_HEADER = struct.Struct("<8s32sI")
_CHECKSUM = 8
_LARGEST_ENTRY = (1 << 31) - (1 << 16)  # About what one system call moves.
_OFFSET_BITS = 40
_MOST_OPEN_FILES = 64
#: How often a miss makes it look for what other processes have stored, or a full cache for room.
_LOOK_SECONDS = 0.25
_KEY_FIELDS = np.dtype([("hash", "<u4"), ("length", "<u4"), ("offset", "<u8")])

_stores: weakref.WeakValueDictionary[Path, Store] = weakref.WeakValueDictionary()


def packed(key: bytes, head: Any, buffers: Sequence[bytes] = ()) -> bytes | bytearray:
    """An entry, ready to be appended. It is a copy, so nothing can change between its checksum and the disk."""
    data = marshal.dumps(head, 4)
    padding = bytes(-(_HEADER.size + len(data)) % ALIGNMENT)
    if len(data) + sum(map(len, buffers)) > _LARGEST_ENTRY:
        raise Unstorable("it gave a result of more than 2 GB, which is the limit")
    entry = bytearray().join([_HEADER.pack(b"", key, len(data)), data, padding, *buffers])
    entry[:_CHECKSUM] = xxh3_64_digest(memoryview(entry)[_CHECKSUM:])
    return entry


def _memory(length: int) -> memoryview:
    """A bytearray is quicker to make, but fills itself with zeros."""
    return memoryview(bytearray(length) if length < 1 << 14 else np.empty(length, np.uint8).data)


class _File:
    """Closes itself after its last user, so that one thread may drop it while another reads."""

    number = -1

    def __init__(self, path: Path, flags: int) -> None:
        self.number = os.open(path, flags | getattr(os, "O_BINARY", 0), 0o600)
        self._lock = threading.Lock()

    def read_into(self, memory: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self.number, [memory], offset)
        with self._lock, io.FileIO(self.number, closefd=False) as file:  # Windows reads only at the file's position.
            file.seek(offset)
            return file.readinto(memory) or 0

    def write(self, data: bytes | bytearray) -> None:
        done = os.write(self.number, data)
        while done < len(data):
            done += os.write(self.number, memoryview(data)[done:])

    def __del__(self, close: Any = os.close) -> None:
        if self.number >= 0:
            with suppress(OSError):
                close(self.number)


class _Index:
    """Finds entries by the hash of their key, in 24 bytes for each. Most are sorted, and the newest are in a dict."""

    def __init__(self) -> None:
        self._hashes, self._lengths, self._places = array("I"), array("I"), array("Q")
        self._sorted: Sequence[int] = ()  # Each is a hash, followed by the 32 bits of its entry's number.
        self._recent: dict[int, tuple[int, ...]] = {}

    def add(self, hashed: int, length: int, place: int) -> None:
        self._recent[hashed] = (*self._recent.get(hashed, ()), len(self._hashes))
        self._hashes.append(hashed)
        self._lengths.append(length)
        self._places.append(place)
        if self._is_due(0):
            self.sort()

    def extend(self, keys: bytes, base: int) -> None:
        """Add a part of a `.keys` file. Call `sort` after the last."""
        found = np.frombuffer(keys, _KEY_FIELDS)
        places = (found["offset"] & np.uint64((1 << _OFFSET_BITS) - 1)) | np.uint64(base)
        if not self._is_due(len(found)):
            for hashed, length, place in zip(
                *(c.tolist() for c in (found["hash"], found["length"], places)), strict=True
            ):
                self.add(hashed, length, place)
            return
        self._hashes.frombytes(found["hash"].astype(np.uint32).data.cast("B"))
        self._lengths.frombytes(found["length"].astype(np.uint32).data.cast("B"))
        self._places.frombytes(places.data.cast("B"))

    def _is_due(self, more: int) -> bool:
        return len(self._hashes) + more - len(self._sorted) > 1024 + len(self._sorted) // 16

    def sort(self) -> None:
        if self._is_due(0):
            order = np.array(self._hashes, np.uint64)
            order <<= np.uint64(32)
            order |= np.arange(len(order), dtype=np.uint32)
            order.sort()
            self._sorted, self._recent = order.data, {}

    def find(self, hashed: int) -> list[tuple[int, int]]:
        """The length and the place of each entry with this hash, the last added first."""
        order, found = self._sorted, []
        at = bisect_left(order, hashed << 32)
        while at < len(order) and (number := order[at] ^ hashed << 32) < 1 << 32:
            found.append((self._lengths[number], self._places[number]))
            at += 1
        for number in self._recent.get(hashed, ()):
            found.append((self._lengths[number], self._places[number]))
        return found[::-1]


class Store:
    """All threads and runs of a process share the one that `at` gives."""

    def __init__(self, path: Path, step: str) -> None:
        self._path, self._step = path, step
        self._runs: weakref.WeakSet[object] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._own: list[str] = []  # The segments that it has written.
        self._forget()

    @staticmethod
    def at(path: Path, step: str) -> Store:
        return _stores.get(path) or _stores.setdefault(path, Store(path, step))

    def _forget(self) -> None:
        self._index = _Index()
        self._names: list[str] = []  # A place is an index into these, followed by an offset.
        self._known: dict[str, tuple[int, int]] = {}  # For each name: that index, and the bytes of `.keys` read.
        self._readers: dict[int, _File] = {}
        self._writer: tuple[str, _File, _File] | None = None
        self._written = self._allowance = self._limit = 0
        self._max_bytes: int | None = None
        self._next_look = self._full_until = 0.0

    def open(self, run: object) -> None:
        """Raises `OSError` if it could not be written. Until `close`, this process removes nothing of it for room."""
        with self._lock, unrecorded():
            folder.prepare(self._path, self._step)
            self._runs.add(run)
            self._full_until = 0.0
            self._read_keys()

    @property
    def runs(self) -> int:
        """How many have it open in this process."""
        return len(self._runs)

    def close(self, run: object) -> None:
        with self._lock, suppress(OSError):
            self._runs.discard(run)
            for file in self._writer[1:] if self._writer else ():
                os.close(os.dup(file.number))  # On NFS, closing is what shows the data to other machines.

    def look_for_more(self) -> bool:
        """Take in what other processes have stored, unless it has just done so. Says whether it has looked."""
        if monotonic() < self._next_look:
            return False
        with self._lock, unrecorded(), suppress(OSError):
            self._read_keys()
        return True

    def _read_keys(self) -> None:
        start = monotonic()
        self._next_look = start + _LOOK_SECONDS
        names = {name.removesuffix(".keys") for name in os.listdir(self._path) if name.endswith(".keys")}
        if not names.issuperset(self._known):  # It has been cleared, or has had to make room.
            self._forget()
        try:
            for name in sorted(names.difference(self._writer[:1] if self._writer else ())):
                number, done = self._segment(name)
                with suppress(FileNotFoundError), open(self._path / f"{name}.keys", "rb") as file:
                    file.seek(done)
                    while len(keys := file.read(KEY.size << 16)) >= KEY.size:
                        whole = len(keys) - len(keys) % KEY.size
                        self._index.extend(keys[:whole], number << _OFFSET_BITS)
                        self._known[name] = number, (done := done + whole)
                        file.seek(done)
        finally:
            self._index.sort()
        self._next_look = monotonic() + max(_LOOK_SECONDS, min(20 * (monotonic() - start), 10))

    def _segment(self, name: str) -> tuple[int, int]:
        if name not in self._known:
            self._known[name] = len(self._names), 0
            self._names.append(name)
        return self._known[name]

    def find(self, key: bytes) -> Iterator[tuple[Any, memoryview]]:
        """Yield the head and the buffers of each whole entry with this key. The memory is the caller's own."""
        with self._lock:
            places = self._index.find(int.from_bytes(key[:4], "little"))
        for length, place in places:
            if entry := self._read(length, place):
                checksum, found, size = _HEADER.unpack_from(entry)
                if found == key and checksum == xxh3_64_digest(entry[_CHECKSUM:]):
                    end = _HEADER.size + size
                    yield marshal.loads(entry[_HEADER.size : end]), entry[end + -end % ALIGNMENT :]

    def _read(self, length: int, place: int) -> memoryview | None:
        number, offset = divmod(place, 1 << _OFFSET_BITS)
        if not _HEADER.size <= length <= _LARGEST_ENTRY + (1 << 12):
            return None
        try:
            file, entry = self._readers.get(number) or self._reader(number), _memory(length)
            if file.read_into(entry, offset) == length:
                return entry
        except (OSError, IndexError):
            pass
        self._readers.pop(number, None)  # On NFS, opening it again shows what has been appended since.
        return None

    def _reader(self, number: int) -> _File:
        with self._lock, unrecorded():
            if len(self._readers) >= _MOST_OPEN_FILES:
                self._readers.popitem()
            file = self._readers[number] = _File(self._path / f"{self._names[number]}.rows", os.O_RDONLY)
            return file

    def add(self, entries: Sequence[bytes | bytearray], max_bytes: int | None) -> None:
        """Append what `packed` gave. Raises `Unstorable` if there is no room, or the disk refuses."""
        with self._lock:
            try:
                for entry in entries:
                    self._append(entry, max_bytes)
            except OSError as error:
                self._end_segment()
                raise Unstorable(f"{self._path.parents[1]} cannot be written: {error}") from None
            except KeyboardInterrupt:
                self._end_segment()  # Its length is no longer known.
                raise

    def _append(self, entry: bytes | bytearray, max_bytes: int | None) -> None:
        size = len(entry) + KEY.size
        if size > self._allowance or max_bytes != self._max_bytes:
            self._ask_for_room(size, max_bytes)
        name, rows, keys = self._writer or self._start_segment()
        hashed, offset = int.from_bytes(entry[_CHECKSUM : _CHECKSUM + 4], "little"), self._written
        rows.write(entry)
        keys.write(KEY.pack(hashed, len(entry), offset))
        number, done = self._known[name]
        self._known[name] = number, done + KEY.size
        self._index.add(hashed, len(entry), number << _OFFSET_BITS | offset)
        self._written += len(entry)
        self._allowance -= size
        if self._written > min(self._limit // 8, 1 << (_OFFSET_BITS - 1)):  # Room is made a segment at a time.
            self._end_segment()

    def _ask_for_room(self, size: int, max_bytes: int | None) -> None:
        """Other writers fill the folder too, so each takes only a small part of the room before it looks again."""
        if monotonic() >= self._full_until:
            in_use = {path for path, store in list(_stores.items()) if store.runs} | {self._path}
            with unrecorded():
                room, self._limit = folder.make_room(self._path.parents[1], max_bytes, size, in_use)
            if size <= room:
                self._max_bytes, self._allowance = max_bytes, max(size, min(room // 16, 1 << 28))
                return
            self._allowance, self._full_until = 0, monotonic() + _LOOK_SECONDS
        raise Unstorable(f"{self._path.parents[1]} has reached its limit of {self._limit:,} bytes")

    def _start_segment(self) -> tuple[str, _File, _File]:
        name, flags = os.urandom(12).hex(), os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with unrecorded():
            folder.prepare(self._path, self._step)
            rows = _File(self._path / f"{name}.rows", flags)
            self._writer = name, rows, _File(self._path / f"{name}.keys", flags)
        self._segment(name)
        self._own.append(name)
        return self._writer

    def remove_own(self) -> None:
        """Remove all that this process has stored, since some of it may be wrong."""
        with self._lock, unrecorded():
            own, self._own = self._own, []
            self._forget()
            for name, suffix in product(own, ("keys", "rows")):
                with suppress(OSError):
                    os.unlink(self._path / f"{name}.{suffix}")

    def _end_segment(self) -> None:
        self._writer, self._written = None, 0


def _after_fork() -> None:
    """Another thread may have been in the middle of any change, and the parent goes on with its segment."""
    for store in list(_stores.values()):
        store._lock = threading.RLock()
        store._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
