"""Reads a remote file in ranges, so that little is fetched that is not wanted."""

from __future__ import annotations

import errno
import io
from collections.abc import Callable
from typing import Any

_LEAST_AHEAD_IF_SPARSE, _LEAST_AHEAD, _MOST_AHEAD = 1 << 15, 1 << 22, 1 << 24


class RangeReader(io.RawIOBase):
    """A seekable file over `fetch(start, end)`.

    It reads ahead by a quarter of what has been read since the last jump, and by some megabytes at least, so that
    a whole file takes few requests. A `sparse` one starts small: a column of a Parquet file costs about its own size.
    """

    name = None  # No local path leads to these bytes.

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, sparse: bool) -> None:
        self._least_ahead = _LEAST_AHEAD_IF_SPARSE if sparse else _LEAST_AHEAD
        self._fetch, self._size = fetch, size
        self._position = self._run_start = self._block_start = 0
        self._block = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "Cannot seek to before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(self._size), b""))

    def _take(self, count: int) -> memoryview:
        start, block_end = self._position, self._block_start + len(self._block)
        if not self._block_start <= start < block_end and start < self._size:
            if not block_end <= start <= block_end + self._least_ahead:
                self._run_start = start
            ahead = min(max((start - self._run_start) // 4, self._least_ahead), _MOST_AHEAD)
            end = min(start + max(count, ahead), self._size)
            self._block_start, self._block = start, self._fetch(start, end)
        data = memoryview(self._block)[start - self._block_start :][:count] if start < self._size else memoryview(b"")
        self._position += len(data)
        return data
