"""Checks WAV, AIFF and NIST files against their headers. Decoders read one that is cut short as a shorter one."""

from __future__ import annotations

import math
import re
import struct
from typing import IO, NamedTuple

from flowline_ops._damage import Damage, read_at
from flowline_ops._mpeg import is_tag

#: The codecs, by a WAV file's format tag, whose data is a stream of MPEG frames.
MPEG_TAGS = (0x50, 0x55)

# The extensible format repeats the tag in a longer name.
_EXTENSIBLE, _REST_OF_NAME = 0xFFFE, bytes.fromhex("000000001000800000aa00389b71")
_MOST_STRAY_BYTES = 1024


class Format(NamedTuple):
    """How a little-endian WAV file stores its sound. It is all zeros for other files."""

    tag: int
    channels: int
    rate: int
    frame_bytes: int
    bits: int


class Data(NamedTuple):
    """Where a file's sound lies."""

    start: int
    end: int
    format: Format
    #: The file's header with its length put right, if it needs that.
    mended_header: bytes = b""


def wav_data(file: IO[bytes], size: int) -> Data | None:
    """Check that a WAV or AIFF file holds all the samples that it declares, and no more."""
    head = read_at(file, 0, 12)
    is_little_endian = head.startswith((b"RIFF", b"RF64"))
    chunk = struct.Struct("<4sI" if is_little_endian else ">4sI")
    position, long_length, description = 12, 0, b""
    while position + chunk.size <= size:
        name, length = chunk.unpack(read_at(file, position, chunk.size))
        position += chunk.size
        if name == b"ds64":
            long_length = int.from_bytes(read_at(file, position + 8, 8), "little")
        elif name == b"fmt " and is_little_endian and head.endswith(b"WAVE"):
            description = read_at(file, position, min(length, 40))
        elif name in (b"data", b"SSND"):
            held = size - position
            if long_length and length == 0xFFFFFFFF:
                length = long_length
            elif name == b"data" and _is_placeholder(length, file, position, held):
                # A recorder that writes to a pipe, or is interrupted, cannot go back to fill the length in.
                header = read_at(file, 0, position - chunk.size) + chunk.pack(name, min(held, 0xFFFFFFFF))
                return Data(position, size, _format(description), header)
            if length > held:
                raise Damage(f"it is cut short, at {held:,} of {length:,} bytes of samples")
            _check_tail(file, max(position + length, chunk.size + chunk.unpack_from(head)[1]), size, chunk)
            return Data(position, position + length, _format(description))
        position += length + length % 2
    if position not in (size, size + 1):  # The last chunk may lack its padding.
        raise Damage("it is cut short before its samples")
    return None


def _format(description: bytes) -> Format:
    stated = Format._make(struct.unpack_from("<HHI4xHH", description.ljust(16, b"\0")))
    if stated.tag == _EXTENSIBLE and description[26:] == _REST_OF_NAME:
        return stated._replace(tag=int.from_bytes(description[24:26], "little"))
    return stated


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


def _is_placeholder(length: int, file: IO[bytes], position: int, held: int) -> bool:
    if length == 0:
        return held > 0 and read_at(file, position, 4) not in (b"LIST", b"id3 ", b"ID3 ")
    # Writers choose a number at or just below 2 GiB or 4 GiB.
    return length > held and -length % (1 << 31) <= 1 << 17


def check_nist(file: IO[bytes], size: int) -> None:
    """Check that a NIST SPHERE file holds all the samples that it declares."""
    header = read_at(file, 0, 1024)
    factors = re.findall(rb"(?:sample_count|sample_n_bytes|channel_count) -\w+ (\d+)", header)
    if len(factors) == 3 and b"embedded-" not in header and size < 1024 + math.prod(map(int, factors)):
        raise Damage("it is cut short")
