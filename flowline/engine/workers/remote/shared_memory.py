"""The memory through which the data of large arrays travels between a worker process and its parent.

It has no name, so nothing of it outlives the two, and the size of /dev/shm does not matter. Results
are lent to the user where the worker wrote them, and that part is not written again while anything
refers to it. Once the user keeps too many, further results are copied out.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

#: Smaller buffers travel inside the pickle.
LARGE_BYTES = 32 << 10
#: A start and a length.
Span = tuple[int, int]

_PAGE = mmap.PAGESIZE
_AREA = 128 << 20  # Only the pages in use take memory.
REQUESTS: Span = (_PAGE, _AREA)
_COPIED: Span = (_PAGE + _AREA, _AREA)
_LENT: Span = (_PAGE + 2 * _AREA, _AREA)
_SIZE = _PAGE + 3 * _AREA
_MOST_GAPS = 64
_MAP_FIXED = 0x10

_mapped: weakref.WeakSet[SharedMemory] = weakref.WeakSet()


def new_descriptor() -> int | None:
    """The file behind a new shared memory, or None where this process may not have one, as under `ulimit -f`."""
    try:
        descriptor = os.memfd_create("flowline")
    except (AttributeError, OSError):  # Other systems lack it, and a sandbox may forbid it.
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    try:
        os.ftruncate(descriptor, _SIZE)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _map(address: int | None, length: int, flags: int, descriptor: int) -> int:
    """Not `mmap.mmap`, which would keep a file open for as long as the user keeps an array."""
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.restype = ctypes.c_ssize_t
    call.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_ssize_t
    mapped: int = call(address, length, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0)
    if mapped == -1:
        raise OSError(ctypes.get_errno(), f"Cannot map shared memory: {os.strerror(ctypes.get_errno())}")
    return mapped


def _libc(function: str, address: int, length: int, *more: int) -> None:
    getattr(ctypes.CDLL(None), function)(ctypes.c_void_p(address), ctypes.c_size_t(length), *more)


class SharedMemory:
    """Maps the memory, which has a progress counter and three areas: requests, results to copy, results to lend."""

    def __init__(self, descriptor: int) -> None:
        self._address = _map(None, _SIZE, mmap.MAP_SHARED, descriptor)
        owner = (ctypes.c_ubyte * _SIZE).from_address(self._address)
        weakref.finalize(owner, _libc, "munmap", self._address, _SIZE).atexit = False
        self._bytes = memoryview(owner).cast("B")
        #: Which row of its chunk the worker is at.
        self.progress = self._bytes[:8].cast("q")
        self._lent: dict[int, int] = {}
        self._pinned: dict[int, int] = {}  # Lent when this process forked, and so perhaps still being read.
        self._is_closed = False
        self._pid = os.getpid()
        _mapped.add(self)

    def room_for_reply(self) -> list[Span]:
        return [*[gap for gap in self._gaps() if gap[1] >= LARGE_BYTES][-_MOST_GAPS:], _COPIED]

    def _gaps(self) -> list[Span]:
        gaps, end = [], _LENT[0]
        for start, length in [*sorted((self._pinned | self._lent).items()), (_SIZE, 0)]:
            if start > end:
                gaps.append((end, start - end))
            end = start + length
        return gaps

    def write(self, data: memoryview, room: list[Span]) -> Span | None:
        """Put `data` into the first span of `room` that is long enough, and take that part out of `room`."""
        size = _in_pages(len(data))
        for index, (start, length) in enumerate(room):
            if size <= length:
                self._bytes[start : start + len(data)] = data
                room[index] = (start + size, length - size)
                return start, len(data)
        return None

    def read(self, spans: Sequence[Span]) -> list[Any]:
        return [
            self._lend(*span) if span[0] >= _LENT[0] else bytearray(self._bytes[span[0] : sum(span)]) for span in spans
        ]

    def _lend(self, start: int, length: int) -> Any:
        import numpy as np

        # NumPy makes this array the base of every view of the result, since its own base is no array.
        lent = np.frombuffer(self._bytes, np.uint8, length, start)
        self._lent[start] = _in_pages(length)
        weakref.finalize(lent, self._take_back, start).atexit = False
        return lent

    def _take_back(self, start: int) -> None:
        length = self._lent.pop(start, 0)
        if self._is_closed and start not in self._pinned:
            self._free((start, length))

    def close(self) -> None:
        """Free all that is not lent, since one array that the user keeps holds the whole mapping."""
        if not self._is_closed:
            self._is_closed = True
            if self._lent:
                for span in [REQUESTS, _COPIED, *self._gaps()]:
                    self._free(span)
            else:  # Unmap it now, since the traceback of a failure can refer to this object for long.
                self._bytes = self.progress = memoryview(b"")

    def _free(self, span: Span) -> None:
        # A forked child would free it for its parent too.
        if hasattr(mmap, "MADV_REMOVE") and os.getpid() == self._pid:
            _libc("madvise", self._address + span[0], span[1], mmap.MADV_REMOVE)

    def _make_private(self) -> None:
        """In a forked child: let lent arrays behave like any others, whose changes the parent does not see."""
        lent, self._lent, self._is_closed = self._lent, {}, True
        for start, length in list(lent.items()):
            data = bytes(self._bytes[start : start + length])
            _map(self._address + start, length, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED, -1)
            self._bytes[start : start + length] = data


def _in_pages(length: int) -> int:
    return -(-length // _PAGE) * _PAGE


def _before_fork() -> None:
    for memory in list(_mapped):
        memory._pinned |= memory._lent


def _after_fork_in_child() -> None:
    for memory in list(_mapped):
        memory._make_private()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
