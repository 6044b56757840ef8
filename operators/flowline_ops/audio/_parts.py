"""The playable parts of a sound file. libsndfile stops after the first of several joined streams."""

from __future__ import annotations

import io
from typing import IO, Any, NamedTuple

from flowline_ops._damage import read_at


class Layout(NamedTuple):
    rate: int
    channels: int
    dtype: str


class Part(NamedTuple):
    """A range of a file's bytes that, behind `header`, is a sound file with one stream."""

    start: int
    end: int
    header: bytes = b""
    #: How many frames there may be, where the header cannot be trusted on that.
    frames: range | None = None
    #: Given where the range is bare samples, which need no decoder and no header.
    plain: Layout | None = None
    #: How many frames of silence `header` adds, which are dropped.
    lead_in: int = 0


class PartFile(io.RawIOBase):
    """Presents a part to libsndfile as a file of its own.

    An error cannot pass through libsndfile, which would take it for the end. So it is kept for `raise_if_failed`.
    """

    def __init__(self, file: IO[bytes], part: Part) -> None:
        self._file, self._part, self._position = file, part, 0
        self._size = len(part.header) + part.end - part.start
        self._failure: BaseException | None = None

    def raise_if_failed(self) -> None:
        if self._failure:
            raise self._failure

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, _, header = self._part[:3]
        count = max(0, min(len(buffer), self._size - self._position))
        data = header[self._position : self._position + count]
        try:
            if not self._failure:
                data += read_at(self._file, start + max(0, self._position - len(header)), count - len(data))
        except BaseException as error:
            self._failure = error
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
