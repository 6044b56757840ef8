"""Checks the pages of an Ogg file, of sound or of video. Decoders pass over a broken one."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import IO

from flowline_ops._damage import Damage, read_at

_PAGE = struct.Struct("<4sxB8xI4xIB")  # the mark, the flags, the track, the checksum and the number of segments
_OPENS_STREAM, _ENDS_STREAM = 2, 4
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def ogg_streams(file: IO[bytes], size: int) -> list[tuple[int, int]]:
    """Check that an Ogg file is a run of intact pages, and return the start and end of each chained stream."""
    starts, position, previous_flags = [0], file.seek(0), _OPENS_STREAM
    while position < size:
        head = file.read(_PAGE.size)
        mark, flags, _, checksum, segments = _PAGE.unpack(head.ljust(_PAGE.size))
        if mark != b"OggS" and previous_flags & _ENDS_STREAM:
            break  # a tag after the last page
        lengths = file.read(segments)
        page = head[:22] + bytes(4) + head[26:] + lengths + file.read(sum(lengths))
        if mark != b"OggS" or _checksum(page) != checksum:
            raise Damage(f"it is corrupt or cut short after byte {position:,}")
        if flags & _OPENS_STREAM and not previous_flags & _OPENS_STREAM:
            starts.append(position)
        position, previous_flags = position + len(page), flags
    return list(pairwise([*starts, position]))


def ogg_track(file: IO[bytes], start: int, end: int, opening: bytes) -> Iterator[bytes]:
    """Yield, page by page, the data of the track that begins with `opening`, in a stream that has been checked."""
    wanted = None
    while start < end:
        _, flags, track, _, segments = _PAGE.unpack(read_at(file, start, _PAGE.size))
        data = file.read(sum(file.read(segments)))
        start += _PAGE.size + segments + len(data)
        if wanted is None and not flags & _OPENS_STREAM:
            return  # Every track begins before any goes on.
        if wanted is None and data.startswith(opening):
            wanted = track
        if track == wanted:
            yield data


def _checksum(page: bytes) -> int:
    """Ogg's CRC has zlib's polynomial, with the bits in the other order and without its inversions."""
    mirrored = zlib.crc32(page.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int.from_bytes(mirrored.to_bytes(4, "little").translate(_BITS_REVERSED))
