"""Counts the frames of an MP3 file.

libsndfile takes the length from a header, or guesses it from the first frame's bit rate, and never reads past it.
A file with a variable rate and no header, or several files joined, would lose most of its sound.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import IO, NamedTuple

import soundfile  # type: ignore[import-untyped]

from flowline_ops._damage import Damage, read_at
from flowline_ops.audio._parts import Part, PartFile, is_tag

_KILOBITS_MPEG1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KILOBITS_MPEG2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_LENGTH_MARKS = (b"Xing", b"Info")
_LONGEST_FRAME = 1441
_MOST_TRIMMED = 2 * 4095 + 529  # the longest lead-in and tail that a header can ask for, and the decoder's delay


class _Layout(NamedTuple):
    size: int
    samples: int
    #: Where the first frame of a stream may have one of `_LENGTH_MARKS`, then flags and the number of frames.
    mark: int


@lru_cache(maxsize=1024)
def _layout(header: bytes) -> _Layout | None:
    """Read the four bytes that open a Layer III frame."""
    if len(header) < 4 or not _SYNC.match(header):
        return None
    version, mono = header[1] >> 3 & 3, header[3] >> 6 == 3
    mpeg1 = version == 3
    kilobits = (_KILOBITS_MPEG1 if mpeg1 else _KILOBITS_MPEG2)[header[2] >> 4]
    rate = (44100, 48000, 32000, 0)[header[2] >> 2 & 3] // {3: 1, 2: 2, 0: 4}[version]
    if not kilobits or not rate:
        return None
    samples = 1152 if mpeg1 else 576
    side_information = (17 if mono else 32) if mpeg1 else (9 if mono else 17)
    return _Layout(samples * 125 * kilobits // rate + (header[2] >> 1 & 1), samples, 4 + side_information)


def after_id3(file: IO[bytes], position: int) -> int:
    """Step over the ID3 tags at `position`, whose pictures may hold anything."""
    while len(head := read_at(file, position, 10)) == 10:
        if head.startswith(b"ID3"):
            position += (20 if head[5] & 0x10 else 10) + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9])
        elif head.startswith(b"TAG"):
            position += 128
        else:
            break
    return position


def mp3_parts(file: IO[bytes], size: int) -> list[Part]:
    """Split a file into its streams. Gives none for a file that is not Layer III with standard bit rates."""
    parts: list[Part] = []
    first = after_id3(file, 0)
    padded = read_at(file, first, 8) == bytes(8)
    start = _next_stream(file, 0, size if padded else min(size, first + _LONGEST_FRAME), size)
    while start is not None:
        parts.append(_stream_at(file, start, size))
        end = parts[-1].end
        start = _next_stream(file, end, size, size)
        if start not in (None, end) and not is_tag(read_at(file, end, 8)):
            raise Damage(f"it is corrupt from byte {end:,}")
    if len(parts) == 1:
        start, end, header, frames, _ = parts[0]
        if not header and start == first and after_id3(file, end) == size:
            return [Part(0, size, frames=frames)]  # libsndfile can have the whole file, and read it by its path.
    return parts


def _next_stream(file: IO[bytes], position: int, limit: int, size: int) -> int | None:
    """Find the next place before `limit` where four frames follow one another, which chance does not give."""
    first = after_id3(file, position)
    for offset in range(first, limit, 4096):
        for match in _SYNC.finditer(read_at(file, offset, min(4096, limit - offset) + 1)):
            start = end = offset + match.start()
            for _ in range(4):
                if not (layout := _layout(read_at(file, end, 4))):
                    break
                end += layout.size
                if start == first and after_id3(file, end) == size:
                    return start  # The file ends after fewer frames.
            else:
                return start
    return None


def _stream_at(file: IO[bytes], start: int, size: int) -> Part:
    head = read_at(file, start, 48)
    first = _layout(head[:4])
    assert first
    marked = head.startswith(_LENGTH_MARKS, first.mark)
    declared = int.from_bytes(head[first.mark + 8 : first.mark + 12]) if marked and head[first.mark + 7] & 1 else 0
    sound_start = end = start + first.size * marked
    count = 0
    seek, read = file.seek, file.read
    while True:
        seek(end)
        following = read(40)
        layout = _layout(following[:4])
        if not layout or end + layout.size > size or following.startswith(_LENGTH_MARKS, layout.mark):
            break
        end += layout.size
        count += 1
    # An editor that shortens a file and keeps its header leaves whole frames. A broken download does not.
    ends_cleanly = not following or is_tag(following) or (layout and end + layout.size <= size)
    if count < declared and not ends_cleanly:
        raise Damage(f"it breaks off after {count:,} of {declared:,} MP3 frames")

    most = count * first.samples
    part = Part(start, end, frames=range(most - _MOST_TRIMMED, most + first.samples + 1))
    if count <= declared or (not declared and soundfile.info(PartFile(file, part)).frames >= most):
        return part
    return Part(sound_start, end, _length_frame(head, count), part.frames)


def _length_frame(like: bytes, count: int) -> bytes:
    """Make the silent frame that declares a stream's length: without a checksum, at a bit rate with room for it."""
    header = bytes([0xFF, like[1] | 1, 0x90 | like[2] & 0x0C, like[3]])
    layout = _layout(header)
    assert layout
    return (header.ljust(layout.mark, b"\0") + b"Xing" + (1).to_bytes(4) + count.to_bytes(4)).ljust(layout.size, b"\0")
