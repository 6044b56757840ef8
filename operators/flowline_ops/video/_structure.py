"""Checks a video file's outer structure. FFmpeg reads one that is cut short, or has a hole, as a shorter video."""

from __future__ import annotations

import re
import struct
from typing import IO

from flowline_ops._damage import Damage, read_at
from flowline_ops._media import check_is_media
from flowline_ops._mpeg import after_id3, mpeg_streams, parse_header
from flowline_ops._ogg import ogg_streams
from flowline_ops._wav import MPEG_TAGS, check_nist, wav_data

_MP4_BOXES = (b"ftyp", b"moov", b"moof", b"mdat", b"free", b"wide", b"skip")
_EBML, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_ASF = b"\x30\x26\xb2\x75\x8e\x66\xcf\x11"
_PACK, _PROGRAM_END = b"\0\0\x01\xba", b"\0\0\x01\xb9"
_NUT, _NUT_INDEX = b"nut/multimedia", b"NX\xdd\x67\x2f\x23\xe6\x4e"
_MXF = b"\x06\x0e\x2b\x34\x02\x05\x01\x01\x0d\x01\x02\x01\x01\x02"
_LONGEST_FILLING = 1 << 17
_FLV_SIZE = re.compile(rb"\0\x08filesize\0(.{8})", re.DOTALL)
# Besides the four-byte sections of a segment: a cluster's time, silent tracks, position, predecessor's size and
# three kinds of block, and the padding and checksum that may stand anywhere.
_IN_A_CLUSTER = (b"\xe7", b"\x58\x54", b"\xa7", b"\xab", b"\xa3", b"\xa0", b"\xaf", b"\xec", b"\xbf")


def check_structure(file: IO[bytes]) -> None:
    size = file.seek(0, 2)
    head = read_at(file, 0, 16)
    if head[4:8] in _MP4_BOXES:
        end = _mp4_end(file, size)
    elif head.startswith(_EBML):
        end = _matroska_end(file, size)
    elif head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        end = _avi_end(file)
    elif head.startswith(b"FLV"):
        end = _flv_end(file, size)
    elif head.startswith(_ASF):
        end = _asf_end(file, size)
    elif head.startswith(b"OggS"):
        end = ogg_streams(file, size)[-1][1]
    elif head.startswith(b"GIF8"):
        end = _gif_end(file, size)
    elif head.startswith(b"\x89PNG"):
        end = _png_end(file, size)
    elif head.startswith(_PACK):
        end = _program_end(file, size)
    elif head.startswith(_NUT):
        end = _nut_end(file, size)
    elif head.startswith(_MXF):
        end = _mxf_end(file)
    else:
        check_is_media(file)
        _check_sound_file(file, size, head)
        end = _broadcast_end(file, size)
    if not size:
        raise Damage("it is empty")
    if end > size:
        raise Damage(f"it is cut short, at {size:,} of at least {end:,} bytes")


def _check_sound_file(file: IO[bytes], size: int, head: bytes) -> None:
    if head[8:12] in (b"WAVE", b"AIFF", b"AIFC"):
        if (data := wav_data(file, size)) and data.format.tag in MPEG_TAGS:
            mpeg_streams(file, data.start, data.end)
    elif head.startswith(b"NIST"):
        check_nist(file, size)
    elif parse_header(read_at(file, after_id3(file, 0), 4)):
        mpeg_streams(file, 0, size)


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
    # The notes of a finished file state its size, which a tool that edits them may leave a little off.
    stated = _FLV_SIZE.search(read_at(file, 0, 4096))
    if stated and size + 1024 < (whole := struct.unpack(">d", stated[1])[0]) < 2**63:
        return int(whole)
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


def _png_end(file: IO[bytes], size: int) -> int:
    position = 8
    while len(head := read_at(file, position, 8)) == 8 and head[4:] != b"IEND":
        position += 12 + int.from_bytes(head[:4])
    return position + 12


def _program_end(file: IO[bytes], size: int) -> int:
    """An MPEG program stream declares no length, but is a run of packets that each do."""
    position = 0
    while position < size:
        head = read_at(file, position, 14)
        if head.startswith(_PACK):
            position += 14 + (head[13] & 7) if len(head) == 14 and head[4] >> 6 == 1 else 12  # MPEG-2, or MPEG-1
        elif head.startswith(_PROGRAM_END):  # the optional end mark, which another file or anything may follow
            if not head.startswith(_PACK, 4):
                return size
            position += 4
        elif head.startswith(b"\0\0\x01") and head[3:] >= b"\xbb":
            position += 6 + int.from_bytes(head[4:6])
        else:
            position = _next_pack(file, position, size)
    return position


def _next_pack(file: IO[bytes], position: int, size: int) -> int:
    """Step over the zeros with which a Video CD fills its sectors, or the zeros or the tag at the end of a file."""
    for count in 64, _LONGEST_FILLING:
        block = read_at(file, position, count)
        zeros = len(block) - len(block.lstrip(b"\0"))
        if zeros > 2 and block.startswith(
            (_PACK, _PROGRAM_END), zeros - 2
        ):  # A packet opens with two zeros of its own.
            return position + zeros - 2
    if (zeros > 2 and position + zeros == size) or (block.startswith(b"TAG", zeros) and position + zeros + 128 == size):
        return size
    raise Damage(f"it is corrupt or cut short after byte {position:,}")


def _mxf_end(file: IO[bytes]) -> int:
    """The header of a finished MXF file tells where its footer starts, 24 bytes after a length of varying width."""
    width = int.from_bytes(read_at(file, 16, 1))
    return int.from_bytes(read_at(file, 17 + max(0, width - 0x80) + 24, 8)) + 16


def _nut_end(file: IO[bytes], size: int) -> int:
    """A NUT file closes with an index, whose last twelve bytes open with its length. Nothing else marks the end."""
    length = int.from_bytes(read_at(file, size - 12, 8))
    if length > size or read_at(file, size - length, 8) != _NUT_INDEX:
        raise Damage("it is cut short, or was written without an index, which `ffmpeg -i OLD -c copy NEW` adds")
    return size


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
