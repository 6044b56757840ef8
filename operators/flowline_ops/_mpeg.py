"""Walks the frames of MPEG audio: MP3, and its elders MP2 and MP1. Decoders pass over a broken or missing frame."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import IO, NamedTuple

from flowline_ops._damage import Damage, read_at

# By layer, the bit rates that a header's index from 1 to 14 stands for.
_KILOBITS_MPEG1 = {
    1: tuple(range(32, 449, 32)),
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
_KILOBITS_MPEG2 = {
    1: (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    **dict.fromkeys((2, 3), (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)),
}
_SYNC = re.compile(rb"\xff(?=[\xe2\xe3\xf2-\xf7\xfa-\xff])")
_TAG = re.compile(rb"ID3|TAG|APETAGEX|LYRICS")
_ID3V1, _ID3V1_BYTES = re.compile(rb"TAG[^\x01-\x1f]{90}"), 128  # a title, an artist and an album
_LENGTH_MARKS = (b"Xing", b"Info")
_LONGEST_FRAME = 1729


class Frame(NamedTuple):
    """What a frame's header says."""

    layer: int
    rate: int
    size: int
    samples: int
    #: Where the first frame of an MP3 may have one of `_LENGTH_MARKS`, then flags and the number of frames.
    mark: int


class MpegStream(NamedTuple):
    """A run of frames with one layer and one rate."""

    start: int
    #: Later than `start` if the first frame holds no sound, but the stream's length.
    sound_start: int
    end: int
    first: Frame
    frames: int
    #: The number of frames that the first one declares, or 0.
    declared: int


@lru_cache(maxsize=1024)
def parse_header(header: bytes) -> Frame | None:
    """Read the four bytes that open a frame."""
    if len(header) < 4 or not _SYNC.match(header):
        return None
    version, layer, index = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3), header[2] >> 4
    mpeg1, mono = version == 3, header[3] >> 6 == 3
    rate = (44100, 48000, 32000, 0)[header[2] >> 2 & 3] // {3: 1, 2: 2, 0: 4}[version]
    if not (rate and 0 < index < 15):
        return None
    kilobits = (_KILOBITS_MPEG1 if mpeg1 else _KILOBITS_MPEG2)[layer][index - 1]
    samples, slot_bytes = {1: (384, 4), 2: (1152, 1), 3: (1152 if mpeg1 else 576, 1)}[layer]
    slots = samples * 125 * kilobits // (rate * slot_bytes) + (header[2] >> 1 & 1)
    side_information = (17 if mono else 32) if mpeg1 else (9 if mono else 17)
    return Frame(layer, rate, slots * slot_bytes, samples, 4 + side_information)


def is_tag(head: bytes) -> bool:
    return bool(_TAG.match(head))


def after_id3(file: IO[bytes], position: int) -> int:
    """Step over the ID3 tags at `position`, whose pictures may hold anything."""
    while len(head := read_at(file, position, 10)) == 10:
        if head.startswith(b"ID3"):
            position += (20 if head[5] & 0x10 else 10) + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9])
        elif head.startswith(b"TAG"):
            position += _ID3V1_BYTES
        else:
            break
    return position


def mpeg_streams(file: IO[bytes], begin: int, stop: int) -> list[MpegStream]:
    """Check the streams in a range of a file. Gives none if that is not MPEG audio with standard bit rates."""
    streams: list[MpegStream] = []
    first = after_id3(file, begin)
    padded = read_at(file, first, 8) == bytes(8)
    start = _next_stream(file, begin, stop if padded else min(stop, first + _LONGEST_FRAME), stop)
    while start is not None:
        streams.append(_stream_at(file, start, stop))
        end = streams[-1].end
        start = _next_stream(file, end, stop, stop)
        if start not in (None, end) and not is_tag(read_at(file, end, 8)):
            raise Damage(f"it is corrupt from byte {end:,}")
    return streams


def _next_stream(file: IO[bytes], position: int, limit: int, stop: int) -> int | None:
    """Find the next place before `limit` where four like frames follow one another, which chance does not give."""
    first = after_id3(file, position)
    for offset in range(first, limit, 4096):
        for match in _SYNC.finditer(read_at(file, offset, min(4096, limit - offset) + 1)):
            start = end = offset + match.start()
            kinds = set()
            for _ in range(4):
                if not (frame := parse_header(read_at(file, end, 4))):
                    break
                kinds.add((frame.layer, frame.rate))
                if len(kinds) > 1:
                    break
                end += frame.size
                if start == first and after_id3(file, end) + 4 + _ID3V1_BYTES > stop:
                    return start  # The file ends, but for a tag, before a fourth header.
            else:
                return start
    return None


def _stream_at(file: IO[bytes], start: int, stop: int) -> MpegStream:
    head = read_at(file, start, 48).ljust(48, b"\0")
    first = parse_header(head[:4])
    assert first
    marked = head.startswith(_LENGTH_MARKS, first.mark)
    declared = int.from_bytes(head[first.mark + 8 : first.mark + 12]) if marked and head[first.mark + 7] & 1 else 0
    last, end, frames = start, start + first.size, int(not marked)
    seek, read = file.seek, file.read
    while end + 4 <= stop:
        seek(end)
        following = read(40)
        frame = parse_header(following[:4])
        if not frame or frame[:2] != first[:2] or following.startswith(_LENGTH_MARKS, frame.mark):
            break
        last, end, frames = end, end + frame.size, frames + 1

    # An editor that shortens a file leaves whole frames, even if it keeps the old length. A broken download does not.
    following = read_at(file, end, min(8, stop - end)) if end < stop else b""
    if end == stop:
        is_cut = end - last > _ID3V1_BYTES and bool(_ID3V1.match(read_at(file, end - _ID3V1_BYTES, _ID3V1_BYTES)))
    elif is_tag(following) or parse_header(following[:4]):
        is_cut = False
    elif frames < declared:
        raise Damage(f"it breaks off after {frames:,} of {declared:,} MP3 frames")
    else:
        # A tag that was added after the cut fills the last frame up, and only its rest follows.
        is_in_header = len(following) < 4 and head.startswith(following[:2])
        is_cut = end > stop or is_in_header or bool(_TAG.search(read_at(file, last, end - last + 7)))
    if is_cut:
        raise Damage(f"it is cut short, inside an MP{first.layer} frame")
    return MpegStream(start, start + first.size * marked, end, first, frames, declared)
