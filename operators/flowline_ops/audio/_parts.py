"""Finds the playable parts of a sound file, and the damage that libsndfile would pass over.

libsndfile reads a file that is cut short as a shorter one, and stops after the first of several joined streams.
"""

from __future__ import annotations

import io
import math
import re
import struct
from typing import IO, Any, NamedTuple

from flowline_ops._damage import Damage, read_at


class Part(NamedTuple):
    """A range of a file's bytes that, behind `header`, is a sound file with one stream."""

    start: int
    end: int
    header: bytes = b""
    #: How many frames there may be, where the header cannot be trusted on that.
    frames: range | None = None


class PartFile(io.RawIOBase):
    """Presents a part as a file of its own."""

    def __init__(self, file: IO[bytes], part: Part) -> None:
        self._file, self._part, self._position = file, part, 0
        self._size = len(part.header) + part.end - part.start

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, _, header, _ = self._part
        count = max(0, min(len(buffer), self._size - self._position))
        data = header[self._position : self._position + count]
        self._file.seek(start + max(0, self._position - len(header)))
        data += self._file.read(count - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def wav_parts(file: IO[bytes], size: int) -> list[Part]:
    """Check that a WAV or AIFF file holds all the samples that it declares."""
    chunk = struct.Struct("<4sI" if read_at(file, 0, 4) in (b"RIFF", b"RF64") else ">4sI")
    position, long_length = 12, 0
    while position + chunk.size <= size:
        name, length = chunk.unpack(read_at(file, position, chunk.size))
        position += chunk.size
        if name == b"ds64":
            long_length = int.from_bytes(read_at(file, position + 8, 8), "little")
        elif name in (b"data", b"SSND"):
            held = size - position
            if long_length and length == 0xFFFFFFFF:
                length = long_length
            elif name == b"data" and _is_placeholder(length, file, position, held):
                # A recorder that writes to a pipe, or is interrupted, cannot go back to fill the length in.
                header = read_at(file, 0, position - chunk.size) + chunk.pack(name, min(held, 0xFFFFFFFF))
                return [Part(position, size, header)]
            if length > held:
                raise Damage(f"it is cut short, at {held:,} of {length:,} bytes of samples")
            return [Part(0, size)]
        position += length + length % 2
    if position < size:
        raise Damage("it is cut short before its samples")
    return [Part(0, size)]


def _is_placeholder(length: int, file: IO[bytes], position: int, held: int) -> bool:
    if length == 0:
        return held > 0 and read_at(file, position, 4) not in (b"LIST", b"id3 ", b"ID3 ")
    # Writers choose a number at or just below 2 GiB or 4 GiB.
    return length > held and -length % (1 << 31) <= 1 << 17


def nist_parts(file: IO[bytes], size: int) -> list[Part]:
    """Check that a NIST SPHERE file holds all the samples that it declares."""
    header = read_at(file, 0, 1024)
    factors = re.findall(rb"(?:sample_count|sample_n_bytes|channel_count) -\w+ (\d+)", header)
    if len(factors) == 3 and b"embedded-" not in header and size < 1024 + math.prod(map(int, factors)):
        raise Damage("it is cut short")
    return [Part(0, size)]
