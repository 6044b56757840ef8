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

# By a WAV file's format tag and bits. The extensible format repeats the tag in a longer name.
_PLAIN_TYPES = {(1, 16): "<i2", (1, 32): "<i4", (3, 32): "<f4"}
_EXTENSIBLE, _REST_OF_NAME = 0xFFFE, bytes.fromhex("000000001000800000aa00389b71")
_MOST_STRAY_BYTES = 1024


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


class PartFile(io.RawIOBase):
    """Presents a part as a file of its own."""

    def __init__(self, file: IO[bytes], part: Part) -> None:
        self._file, self._part, self._position = file, part, 0
        self._size = len(part.header) + part.end - part.start

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, _, header = self._part[:3]
        count = max(0, min(len(buffer), self._size - self._position))
        data = header[self._position : self._position + count]
        self._file.seek(start + max(0, self._position - len(header)))
        data += self._file.read(count - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def wav_parts(file: IO[bytes], size: int) -> list[Part]:
    """Check that a WAV or AIFF file holds all the samples that it declares, and no more."""
    head = read_at(file, 0, 12)
    is_little_endian = head.startswith((b"RIFF", b"RF64"))
    chunk = struct.Struct("<4sI" if is_little_endian else ">4sI")
    position, long_length, plain = 12, 0, None
    while position + chunk.size <= size:
        name, length = chunk.unpack(read_at(file, position, chunk.size))
        position += chunk.size
        if name == b"ds64":
            long_length = int.from_bytes(read_at(file, position + 8, 8), "little")
        elif name == b"fmt " and is_little_endian and head.endswith(b"WAVE"):
            plain = _plain_layout(read_at(file, position, min(length, 40)))
        elif name in (b"data", b"SSND"):
            held = size - position
            if long_length and length == 0xFFFFFFFF:
                length = long_length
            elif name == b"data" and _is_placeholder(length, file, position, held):
                # A recorder that writes to a pipe, or is interrupted, cannot go back to fill the length in.
                header = read_at(file, 0, position - chunk.size) + chunk.pack(name, min(held, 0xFFFFFFFF))
                return [Part(position, size, header, plain=plain)]
            if length > held:
                raise Damage(f"it is cut short, at {held:,} of {length:,} bytes of samples")
            _check_tail(file, max(position + length, chunk.size + chunk.unpack_from(head)[1]), size, chunk)
            return [Part(position, position + length, plain=plain) if plain else Part(0, size)]
        position += length + length % 2
    if position < size:
        raise Damage("it is cut short before its samples")
    return [Part(0, size)]


def _plain_layout(description: bytes) -> Layout | None:
    tag, channels, rate, frame_bytes, bits = struct.unpack_from("<HHI4xHH", description.ljust(16, b"\0"))
    if tag == _EXTENSIBLE and description[26:] == _REST_OF_NAME:
        tag = int.from_bytes(description[24:26], "little")
    dtype = _PLAIN_TYPES.get((tag, bits))
    if dtype and 0 < rate < 2**31 and 0 < channels <= 1024 and 8 * frame_bytes == channels * bits:
        return Layout(rate, channels, dtype)
    return None


def _check_tail(file: IO[bytes], end: int, size: int, chunk: struct.Struct) -> None:
    """Refuse what lies past the declared end, unless it is notes or padding: it would be sound, and be left out."""
    if size - end <= _MOST_STRAY_BYTES:
        return
    tail = read_at(file, end, _MOST_STRAY_BYTES)
    tail = tail.removeprefix(b"\0") if end % 2 else tail
    name, length = chunk.unpack_from(tail)
    is_chunk = re.fullmatch(rb"[\w ]{4}", name) and length <= size - end and name not in (b"RIFF", b"RIFX", b"FORM")
    is_padding = not (tail + read_at(file, size - _MOST_STRAY_BYTES, _MOST_STRAY_BYTES)).strip(b"\0")
    if not (is_chunk or is_padding or is_tag(tail)):
        raise Damage(
            f"it holds {size - end:,} bytes more than it declares, as joined files do, and unfinished recordings"
        )


def is_tag(head: bytes) -> bool:
    return head.startswith((b"ID3", b"TAG", b"APETAGEX", b"LYRICS"))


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
