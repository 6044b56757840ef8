"""Presents MPEG audio to libsndfile so that it reads all of it.

libsndfile takes the length from a header, or guesses it from the first frame's bit rate, and never reads past it.
A file with a variable rate and no header, or several files joined, would lose most of its sound.
"""

from __future__ import annotations

from typing import IO

from flowline import storage
from flowline_ops._damage import read_at
from flowline_ops._mpeg import MpegStream, after_id3, mpeg_streams, parse_header
from flowline_ops.audio._parts import Part, PartFile
from flowline_ops.audio._streams import libsndfile_stream

_MOST_TRIMMED = 2 * 4095 + 529  # the longest lead-in and tail that a header can ask for, and the decoder's delay


def mpeg_parts(file: IO[bytes], begin: int, stop: int) -> list[Part]:
    """Split a range of a file into its streams. Gives none if that is not MPEG audio with standard bit rates."""
    parts = [_as_part(file, stream) for stream in mpeg_streams(file, begin, stop)]
    if len(parts) == 1:
        [only] = parts
        if not only.header and only.start == after_id3(file, begin) and after_id3(file, only.end) == stop:
            return [only._replace(start=begin, end=stop)]  # libsndfile can read a whole file by its path.
    return parts


def _as_part(file: IO[bytes], stream: MpegStream) -> Part:
    samples = stream.first.samples
    most = stream.frames * samples
    part = Part(stream.start, stream.end, frames=range(most - _MOST_TRIMMED, most + samples + 1))
    if stream.frames <= stream.declared or (not stream.declared and _guessed_length(file, part) >= most):
        return part
    like = read_at(file, stream.start, 4)
    if stream.first.layer == 3:
        length = b"Xing" + (1).to_bytes(4) + stream.frames.to_bytes(4)
        return part._replace(start=stream.sound_start, header=_silent_frame(like, 9, length))
    # The older layers cannot declare a length. A first frame at the lowest bit rate makes the guess long enough.
    return part._replace(header=_silent_frame(like, 1), lead_in=samples)


def _guessed_length(file: IO[bytes], part: Part) -> int:
    with storage.OpenFiles() as opened:
        return libsndfile_stream(PartFile(file, part), opened).frames or 0


def _silent_frame(like: bytes, bit_rate_index: int, note: bytes = b"") -> bytes:
    """Make a frame without a checksum, of the same layer, rate and channels as the header `like`."""
    header = bytes([0xFF, like[1] | 1, bit_rate_index << 4 | like[2] & 0x0C, like[3]])
    frame = parse_header(header)
    assert frame
    return (header.ljust(frame.mark, b"\0") + note).ljust(frame.size, b"\0")[: frame.size]
