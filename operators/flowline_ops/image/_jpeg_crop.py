"""This module cuts a box out of a JPEG without decoding it, so that the decoder has less to do.

A scan is one long run of bits. It holds blocks of 8 × 8 samples, row by row, in units that have a few blocks of each
component. A block is the change in its mean (DC) since the component's last block, and then its details (AC). Only
reading its Huffman codes tells where it ends, but skipping them, several at a time, is much faster than decoding them.

So the whole scan is walked, and the blocks in the box are copied into a smaller file that decodes to the same pixels.
A scan that does not come out exactly at its end is never cut. It goes to the decoder whole, which names the damage.
"""

from __future__ import annotations

import math
import struct
from functools import lru_cache
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowline_ops._scratch import scratch
from flowline_ops.image._geometry import Box, Shape, clipped, shape_of
from flowline_ops.image._jit import Bytes, OutBytes, Rows, kernel
from flowline_ops.image._jpeg import END, HUFFMAN, QUANTISATION, only_frame, segments

_OutTable: TypeAlias = Annotated[NDArray[np.uint16], "uint16", 1, "write"]
_Tables: TypeAlias = Annotated[NDArray[np.uint16], "uint16", 2, "read"]
_OutPlaces: TypeAlias = Annotated[NDArray[np.int64], "int64", 1, "write"]

# With more of the picture in the box, walking the scan costs more than it saves.
_MOST_KEPT = 0.55
# A shorter file is decoded in about the time that it takes to get ready to cut it.
_FEWEST_BYTES = 12_000
_RESTART_INTERVAL, _JFIF, _ADOBE = 0xDD, 0xE0, 0xEE
_FIRST_RESTART, _END = 0xD0, END[1]

# A table has an entry for each value of the next 16 bits, which tells of one code. Entries for the next 12 bits follow,
# which tell of as many codes as fit. An entry is a count of bits, plus 256 times the count of coefficients passed.
_SEVERAL, _TABLE_LENGTH = 1 << 16, (1 << 16) + (1 << 12)
# The first is added to the count of a code that ends its block. The second passes more than a block has.
_ENDS_THE_BLOCK, _UNKNOWN = 128, 127 << 8
# The changes of the means are written anew, and the file's own table may lack a code. Here each size is its own code.
_MEAN_SIZES = 12
_MEAN_TABLE = bytes([0, 0, 0, 0, _MEAN_SIZES, *[0] * 12, *range(_MEAN_SIZES)])
# Reading may pass the scan's end by one block before that is noticed, and the longest block is shorter than this.
_SPARE_BYTES = 512
_EACH_BYTE = np.uint64(0x0101_0101_0101_0101)


class Cropped(NamedTuple):
    data: bytes
    #: Where the smaller picture lies in the whole one.
    box: Box


def crop_jpeg(data: bytes, shape: Shape, box: Box) -> Cropped | None:
    """Return a JPEG of a box that holds `box`, or `None` if that would not pay, or the file is unusual or damaged.

    `shape` must be that of the file's header, which the decoder has accepted.
    """
    box = clipped(box, shape)
    if len(data) < _FEWEST_BYTES or not _is_small_part(box, shape):
        return None
    parts = list(segments(data))
    if not (place := only_frame(data, parts)):
        return None
    frame, scan = data[place], data[parts[-1][1] : parts[-1][2]]
    if frame[4:9] != struct.pack(">BHH", 8, *shape) or scan[5:-3:2] != frame[10::3] or scan[-3:] != b"\0\x3f\0":
        return None
    # A lone component has one block in a unit, whatever the header says.
    samplings = [divmod(both, 16) for both in frame[11::3]] if frame[9] > 1 else [(1, 1)]
    if not all(across and down for across, down in samplings):
        return None
    width, height = (8 * max(factors) for factors in zip(*samplings, strict=True))
    left, top, right, bottom = box
    kept = left // width, top // height, -(-right // width), -(-bottom // height)
    box = clipped((kept[0] * width, kept[1] * height, kept[2] * width, kept[3] * height), shape)
    if not _is_small_part(box, shape):
        return None

    head, huffman, interval = [data[:2]], b"", 0
    for marker, start, end in parts:
        if marker in (QUANTISATION, _JFIF, _ADOBE):
            head.append(data[start:end])
        elif marker == HUFFMAN:
            huffman += data[start + 4 : end]
        elif marker == _RESTART_INTERVAL:
            interval = int.from_bytes(data[start + 4 : end])
    blocks = tuple(across * down for across, down in samplings)
    if not (coding := _coding(huffman, scan[6:-3:2], blocks)):
        return None
    units = Shape(-(-shape.height // height), -(-shape.width // width))
    if not (new_scan := _cropped_scan(np.frombuffer(data, np.uint8)[parts[-1][2] :], coding, units, interval, kept)):
        return None
    new_header = bytearray(scan)
    new_header[6:-3:2] = [numbers & 15 for numbers in scan[6:-3:2]]  # Every mean now uses table 0.
    head += [frame[:5], struct.pack(">HH", *shape_of(box)), frame[9:], coding.segment, bytes(new_header)]
    return Cropped(b"".join([*head, new_scan, END]), box)


def _is_small_part(box: Box, shape: Shape) -> bool:
    return math.prod(shape_of(box)) <= _MOST_KEPT * math.prod(shape)


class _Coding(NamedTuple):
    tables: NDArray[np.uint16]
    #: For each block of a unit: its component, and the rows of `tables` for its mean and for its details.
    unit: NDArray[np.uint8]
    #: The Huffman tables of the smaller file.
    segment: bytes


@lru_cache(maxsize=8)
def _coding(huffman: bytes, chosen: bytes, blocks: tuple[int, ...]) -> _Coding | None:
    """`chosen` has the numbers of each component's two tables, and `blocks` its share of a unit."""
    defined, at = {}, 0
    while at < len(huffman):
        # A table is its class and number, how many codes have each length from 1 to 16, and their symbols.
        end = at + 17 + sum(huffman[at + 1 : at + 17])
        defined[huffman[at]], at = huffman[at:end], end
    pairs = [(numbers >> 4, 16 + (numbers & 15)) for numbers in chosen]
    names = sorted({name for pair in pairs for name in pair})
    if at != len(huffman) or not defined.keys() >= {*names}:
        return None
    tables = np.empty((len(names), _TABLE_LENGTH), np.uint16)
    for name, table in zip(names, tables, strict=True):
        if not fill_table(np.frombuffer(defined[name], np.uint8), table):
            return None
    unit = [(component, *map(names.index, pair)) for component, pair in enumerate(pairs)]
    written = b"".join([_MEAN_TABLE, *(defined[name] for name in names if name >= 16)])
    segment = struct.pack(">BBH", 0xFF, HUFFMAN, len(written) + 2) + written
    return _Coding(tables, np.repeat(np.array(unit, np.uint8), blocks, axis=0), segment)


@kernel
def fill_table(definition: Bytes, table: _OutTable) -> bool:
    """Return whether the codes are possible. In place of coefficients passed, a mean's entry has its number's size."""
    is_of_means, at, filled = definition[0] < 16, 17, 0
    # For each value of the next 12 bits, the length of the code that they begin with, or 13 if there is none.
    lengths = np.full(1 << 12, 13, np.uint8)
    for length in range(1, 17):
        for _ in range(definition[length]):
            zeros, size, stop = definition[at] >> 4, definition[at] & 15, filled + (_SEVERAL >> length)
            if stop >= _SEVERAL or (is_of_means and (definition[at] >= _MEAN_SIZES or length > 12)):
                return False
            passed = size if is_of_means else zeros + 1 if size or zeros == 15 else 1 + _ENDS_THE_BLOCK
            entries = table[filled:stop]
            for index in range(len(entries)):
                entries[index] = length + size + (passed << 8)
            for index in range(filled >> 4, stop >> 4):
                lengths[index] = length
            at, filled = at + 1, stop
    for index in range(filled, _SEVERAL):
        table[index] = _UNKNOWN
    for bits in range(1 << 12):
        total = 0
        while total & 255 < 12 and total >> 8 < 64 and not (is_of_means and total):
            rest = (bits << (total & 255)) & 0xFFF
            if (total & 255) + lengths[rest] > 12:
                break
            total += table[rest << 4]
        table[_SEVERAL + bits] = total or _UNKNOWN
    return True


def _cropped_scan(
    scan: NDArray[np.uint8], coding: _Coding, units: Shape, interval: int, kept: Box
) -> memoryview | None:
    count = units.height * units.width
    if count * len(coding.unit) > 4 * len(scan):  # A block takes two bits at least.
        return None
    interval = interval or count
    # A block may grow by the 15 bits of its mean, and escaping may double a byte.
    most = len(scan) + 2 * count * len(coding.unit) + _SPARE_BYTES
    room, ends = scratch("scan", (3 * most,)), np.empty(-(-count // interval), np.int64)
    length = crop_scan(scan, room, ends, coding.tables, coding.unit, units.width, count, interval, *kept)
    return room.data[:length] if length else None


@kernel
def crop_scan(
    scan: Bytes,
    room: OutBytes,
    ends: _OutPlaces,
    tables: _Tables,
    unit: Rows,
    units_across: int,
    count: int,
    interval: int,
    left: int,
    top: int,
    right: int,
    bottom: int,
) -> int:
    """Write the scan of a box of units at the start of `room`, and return its length, or 0 if this scan is unsound.

    There are `count` units, in stretches of `interval`. Each stretch starts on a whole byte, with its means at 0.
    """
    third = len(room) // 3
    bits, out = room[:third], room[2 * third :]
    if not _unescape(scan, bits, ends):
        return 0
    means, written_means = np.zeros(len(unit), np.int64), np.zeros(len(unit), np.int64)
    at = written = 0
    for stretch in range(len(ends)):
        end = 8 * ends[stretch]
        for component in range(len(means)):
            means[component] = 0
        for number in range(stretch * interval, min((stretch + 1) * interval, count)):
            y, x = divmod(np.uint32(number), np.uint32(units_across))
            is_kept = top <= y < bottom and left <= x < right
            for block in range(len(unit)):
                component, of_means, of_details = unit[block, 0], unit[block, 1], unit[block, 2]
                window = _peek(bits, at)
                entry = tables[of_means, np.uint64(_SEVERAL) + (window >> np.uint64(52))]
                if entry == _UNKNOWN:
                    return 0
                length, size = entry & 255, entry >> 8
                # A negative change is stored with a leading 0 bit.
                change = np.int64(window >> np.uint64(64 - length)) & ((1 << size) - 1)
                means[component] += change if 2 * change >> size else change + 1 - (1 << size)
                start = at + length
                at = _skip_details(bits, start, window << np.uint64(length), tables, of_details)
                if at > end:
                    return 0
                if is_kept:
                    change = means[component] - written_means[component]
                    if abs(change) >> (_MEAN_SIZES - 1):
                        return 0
                    written_means[component] = means[component]
                    written = _write_block(out, written, change, bits, start, at)
        if end - at >= 8:
            return 0
        at = end
    _put(out, written, np.uint64(0xFF << 56))  # The last byte is filled up with ones.
    return _escape(out[: (written + 7) // 8], room)


@kernel
def _skip_details(bits: Bytes, at: int, window: np.uint64, tables: _Tables, row: int) -> int:
    """Return where the block ends, or a place past any scan if it cannot. `window` starts with the bits from `at`."""
    coefficient = 1
    while coefficient < 64:
        entry = tables[np.uint64(row), np.uint64(_SEVERAL) + (window >> np.uint64(52))]
        if coefficient + (entry >> 8) % _ENDS_THE_BLOCK > 64:
            entry = tables[np.uint64(row), window >> np.uint64(48)]
            if coefficient + (entry >> 8) % _ENDS_THE_BLOCK > 64:
                return 1 << 62
        # Reading from the old place need not wait for the entry.
        window = _peek(bits, at) << np.uint64(entry & 63)
        at, coefficient = at + (entry & 63), coefficient + (entry >> 8)
    return at


@kernel
def _write_block(out: OutBytes, written: int, change: int, bits: Bytes, start: int, stop: int) -> int:
    """Append a change of the mean and the bits of the details, and return how many bits `out` then has."""
    size = 0
    for power in range(_MEAN_SIZES - 1):
        size += abs(change) >= 1 << power
    number = (change - (change < 0)) & ((1 << size) - 1)
    _put(out, written, np.uint64(size << size | number) << np.uint64(60 - size))
    written += 4 + size
    for at in range(start, stop, 56):
        _put(out, written + at - start, _peek(bits, at))
    return written + stop - start


@kernel
def _peek(bits: Bytes, at: int) -> np.uint64:
    """Return a word whose highest 57 bits are those from `at` on."""
    word = np.uint64(0)
    for byte in range(8):
        word |= np.uint64(bits[np.uint64(at >> 3) + np.uint64(byte)]) << np.uint64(56 - 8 * byte)
    return word << np.uint64(at & 7)


@kernel
def _put(out: OutBytes, at: int, word: np.uint64) -> None:
    """Write the highest 57 bits of a word from `at` on, and keep the bits before them."""
    earlier = np.uint64(out[np.uint64(at >> 3)] & (0xFF00 >> (at & 7)))
    word = earlier << np.uint64(56) | word >> np.uint64(at & 7)
    for byte in range(8):
        out[np.uint64(at >> 3) + np.uint64(byte)] = word >> np.uint64(56 - 8 * byte)


@kernel
def _unescape(scan: Bytes, bits: OutBytes, ends: _OutPlaces) -> bool:
    """Copy a scan without its markers, and without the 0 that follows each 255 of its own.

    Return whether it has one stretch for each of `ends`, with restart markers in order between them, and then ends.
    """
    at = length = stretch = 0
    while True:
        count = _copy_through_255(scan, at, bits, length)
        at, length = at + count + 1, length + count
        if at > len(scan):
            return False
        marker = scan[at - 1]
        if marker:
            length -= 1
            ends[stretch] = length
            if stretch == len(ends) - 1:
                return bool(marker == _END)
            if marker != _FIRST_RESTART + stretch % 8:
                return False
            stretch += 1


@kernel
def _escape(bits: Bytes, scan: OutBytes) -> int:
    """Copy the bits with a 0 after each 255, and return how many bytes that makes."""
    at = length = 0
    while at < len(bits):
        count = _copy_through_255(bits, at, scan, length)
        at, length = at + count, length + count
        scan[length] = 0
        length += bits[at - 1] == 255
    return length


@kernel
def _copy_through_255(source: Bytes, start: int, out: OutBytes, place: int) -> int:
    """Copy up to the next 255 and that too, or else to the end. Return how many bytes it is; more may be written."""
    at = start
    while at + 8 <= len(source):
        word = _peek(source, 8 * at)
        _put(out, 8 * (place + at - start), word)
        # A byte's low seven bits carry into its eighth only if they are all set.
        if ((word & _EACH_BYTE * np.uint64(127)) + _EACH_BYTE) & word & _EACH_BYTE * np.uint64(128):
            break
        at += 8
    while at < len(source):
        out[place + at - start] = source[at]
        at += 1
        if source[at - 1] == 255:
            break
    return at - start
