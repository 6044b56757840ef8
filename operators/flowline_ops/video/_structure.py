"""Checks a video file's outer structure. FFmpeg reads one that is cut short, or has a hole, as a shorter video."""

from __future__ import annotations

from typing import IO

from flowline_ops._damage import Damage, read_at
from flowline_ops._ogg import ogg_streams

_MP4_BOXES = (b"ftyp", b"moov", b"moof", b"mdat", b"free", b"wide", b"skip")
_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ASF = b"\x30\x26\xb2\x75\x8e\x66\xcf\x11"
# Besides the four-byte sections of a segment: a cluster's time, silent tracks, position, predecessor's size and
# three kinds of block, and the padding and checksum that may stand anywhere.
_IN_A_CLUSTER = (b"\xe7", b"\x58\x54", b"\xa7", b"\xab", b"\xa3", b"\xa0", b"\xaf", b"\xec", b"\xbf")


def check_structure(file: IO[bytes]) -> None:
    size = file.seek(0, 2)
    head = read_at(file, 0, 12)
    if head[4:8] in _MP4_BOXES:
        end = _mp4_end(file, size)
    elif head.startswith(_EBML):
        end = _matroska_end(file, size)
    elif head.startswith(b"RIFF") and head[8:] == b"AVI ":
        end = _avi_end(file)
    elif head.startswith(b"FLV"):
        end = _flv_end(file, size)
    elif head.startswith(_ASF):
        end = _asf_end(file, size)
    elif head.startswith(b"OggS"):
        end = ogg_streams(file, size)[-1][1]
    elif head.startswith(b"GIF8"):
        end = _gif_end(file, size)
    else:
        end = _broadcast_end(file, size)
    if not size:
        raise Damage("it is empty")
    if end > size:
        raise Damage(f"it is cut short, at {size:,} of at least {end:,} bytes")


def _mp4_end(file: IO[bytes], size: int) -> int:
    position = 0
    while position + 8 <= size:
        head = read_at(file, position, 16)
        length = int.from_bytes(head[:4])
        if length == 1:
            length = int.from_bytes(head[8:])
        # A length of 0 means the rest of the file, and phones append records of their own after the last box.
        if length < 8 or (position + length > size and head[4:8] not in _MP4_BOXES):
            break
        position += length
    return position


def _avi_end(file: IO[bytes]) -> int:
    position = end = 0
    while (head := read_at(file, position, 8)).startswith(b"RIFF") and head[4:] != b"\xff" * 4:
        end = position + 8 + int.from_bytes(head[4:], "little")
        position = end + end % 2
    return end


def _flv_end(file: IO[bytes], size: int) -> int:
    position = int.from_bytes(read_at(file, 5, 4)) + 4
    while position < size:
        head = read_at(file, position, 4)
        if head[0] & 0x1F not in (8, 9, 18):  # sound, picture or notes
            raise Damage(f"it is corrupt from byte {position:,}")
        position += 15 + int.from_bytes(head[1:])
    # Each packet is followed by its length, which some writers leave off the last.
    return size if position == size + 4 else position


def _asf_end(file: IO[bytes], size: int) -> int:
    """A WMV or WMA file opens with its header and its data, which each state their length after a 16-byte name."""
    header = int.from_bytes(read_at(file, 16, 8), "little")
    if header + 24 > size:
        return header + 24
    return header + int.from_bytes(read_at(file, header + 16, 8), "little")


def _gif_end(file: IO[bytes], size: int) -> int:
    """A GIF closes with an empty block and a semicolon, which padding may follow."""
    tail = read_at(file, max(0, size - 4096), 4096)
    return size if tail.rstrip(b"\0\r\n").endswith(b"\0;") else size + 1


def _broadcast_end(file: IO[bytes], size: int) -> int:
    """A transport stream declares no length, but its packets have one size and open with the same byte."""
    for first, step in ((0, 188), (4, 192)):
        if read_at(file, first, 4 * step)[::step] == b"GGGG":
            position = file.seek(first)
            while block := file.read(4096 * step):
                marks = block[::step]
                if lost := len(marks.lstrip(b"G")):
                    raise Damage(f"it is corrupt from byte {position + (len(marks) - lost) * step:,}")
                position += len(block)
            return size + -size % step
    return size


def _matroska_end(file: IO[bytes], size: int) -> int:
    position, end = 0, size
    while position < end <= size:
        head = read_at(file, position, 12).ljust(12, b"\x80")
        # A name and a length each have as many bytes as their first byte has leading zeros, plus one.
        name = head[: 9 - head[0].bit_length()]
        if not (len(name) == 4 or name in _IN_A_CLUSTER) or not head[len(name)]:
            raise Damage(f"it is corrupt from byte {position:,}")
        width = 9 - head[len(name)].bit_length()
        unknown = (1 << 7 * width) - 1  # as a live recorder writes it
        length = int.from_bytes(head[len(name) : len(name) + width]) & unknown
        position += len(name) + width
        if name == _SEGMENT and 0 < length < unknown:
            end = position + length
        elif name not in (_SEGMENT, _CLUSTER):
            position += length
    return max(position, end)
