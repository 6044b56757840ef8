"""This module measures a JPEG's finest detail without decoding the whole file, and takes that detail out.

A reduced decode turns a fine, regular pattern, such as cloth, into broad stripes that look like part of the picture.
Only the file's own coefficients tell the two apart. Its Huffman codes fall back into step soon after any byte, so
pieces from all over the file, behind its header, decode as a small picture of typical blocks. Zeros in the
quantisation tables leave only the fine detail in that picture. Other zeros leave it out of the real decode.
"""

from __future__ import annotations

import math
import re
import struct
from functools import lru_cache

import numpy as np

from flowline_ops._scratch import scratch
from flowline_ops.image._jit import Rows, kernel
from flowline_ops.image._jpeg import (
    END,
    HUFFMAN,
    QUANTISATION,
    SCAN,
    Header,
    decode_despite_damage,
    only_frame,
    segments,
)
from flowline_ops.image._memory import as_rows

_MARKER = re.compile(rb"\xff[^\0]")
# A shorter piece is mostly out of step.
_PIECE_BYTES, _FEWEST_PIECES, _BYTES_FOR_A_PIECE = 1024, 8, 256 * 1024
# The first blocks of a piece decode as noise. A pattern lasts, so only what a whole run of tiles has is counted.
_TILE_WIDTH, _RUN, _MOST_TILES = 16, 4, 4000
# The higher of each coefficient's two frequencies, in half cycles a block, in the zigzag order of a file's tables.
_FREQUENCIES = [max(u, v) for _, _, u, v in sorted((u + v, u if (u + v) % 2 else v, u, v) for u, v in np.ndindex(8, 8))]


def fine_detail(data: bytes, header: Header, shrink: int) -> float:
    """Estimate the root mean square of what would alias at 1/`shrink`. It is infinite if there is no telling."""
    parts = list(segments(data))
    if not (place := only_frame(data, parts)):
        return math.inf
    frame = data[place]
    scan, share = _pieces(data, parts[-1][2])
    # The sample is one row of blocks, with some to spare. The decoder fills those with grey.
    height = 8 * max(sampling & 15 for sampling in frame[11::3])
    expected = share * math.prod(header.shape) / height / _TILE_WIDTH
    tiles = min(int(expected * 1.3) + _RUN, _MOST_TILES)
    # What aliases into sight is near one cycle in `shrink` pixels: from three quarters of that up.
    frame, tables = _filtered(frame, _tables(data, parts), header.sampling, 12 / shrink, keep_fine=True)
    sample = [data[:2], tables, frame[:5], struct.pack(">HH", height, tiles * _TILE_WIDTH), frame[9:]]
    sample += [data[start:end] for marker, start, end in parts if marker in (HUFFMAN, SCAN)]
    if not share or (detail := decode_despite_damage(b"".join([*sample, scan, END]))) is None:
        return math.inf
    return math.sqrt(lasting_energy(as_rows(detail)) / min(expected, tiles))


@kernel
def lasting_energy(detail: Rows) -> float:
    """Sum, over each run of RGB tiles, the least mean square of a tile's distance from grey. Every third row counts."""
    tile_bytes = 3 * _TILE_WIDTH
    squares = np.zeros(detail.shape[1], np.int32)
    for y in range(0, len(detail), 3):
        for x in range(len(squares)):
            squares[x] += (detail[y, x] - 128) * (detail[y, x] - 128)
    energies = np.zeros(len(squares) // tile_bytes, np.int32)
    for tile in range(len(energies)):
        for x in range(tile_bytes):
            energies[tile] += squares[tile * tile_bytes + x]
    total = 0.0
    for first in range(len(energies) - _RUN + 1):
        least = energies[first]
        for tile in range(first, first + _RUN):
            least = min(least, energies[tile])
        total += least
    return total / (tile_bytes * ((len(detail) + 2) // 3))


def without_fine_detail(data: bytes, header: Header, shrink: int) -> memoryview:
    """Return the file, in scratch memory, less the frequencies that 1/`shrink` of its size cannot hold.

    It must be a file whose fine detail could be measured.
    """
    parts = list(segments(data))
    place, scan = only_frame(data, parts), parts[-1][1]
    assert place
    frame, tables = _filtered(data[place], _tables(data, parts), header.sampling, 8 / shrink, keep_fine=False)
    head = b"".join([data[: place.start], frame, data[place.stop : scan], tables])
    smooth = scratch("smoothed", (len(head) + len(data) - scan,)).data
    smooth[: len(head)], smooth[len(head) :] = head, memoryview(data)[scan:]
    return smooth


def _pieces(data: bytes, start: int) -> tuple[bytes, float]:
    """Return pieces of the scan that begins at `start`, joined, and what share of it they are."""
    length = _scan_length(data, start)
    count = max(_FEWEST_PIECES, length // _BYTES_FOR_A_PIECE)
    stretch = length / count
    size = int(min(_PIECE_BYTES, stretch))
    # Uneven steps cannot fall in step with the rows of blocks.
    places = (start + int(index * stretch + index * 0.618034 % 1 * (stretch - size)) for index in range(count))
    return _MARKER.sub(b"", b"".join([data[at : at + size] for at in places])), size and size / stretch


def _scan_length(data: bytes, start: int) -> int:
    """Return how many bytes lie between `start` and the picture's end, or 0 if it has none."""
    if data.endswith(END):
        return max(len(data) - start, 0)
    # Something follows the picture, such as a phone's video. `bytes.find` is slower, and would hold the GIL.
    rest = np.frombuffer(data, np.uint8)[start:]
    markers = np.flatnonzero(rest[:-1] == END[0])
    ends = markers[rest[markers + 1] == END[1]]
    return int(ends[0]) if len(ends) else 0


def _tables(data: bytes, parts: list[tuple[int, int, int]]) -> bytes:
    return b"".join([data[start + 4 : end] for marker, start, end in parts if marker == QUANTISATION])


def _filtered(frame: bytes, tables: bytes, sampling: str, cutoff: float, keep_fine: bool) -> tuple[bytes, bytes]:
    """Return a frame's header and a segment of quantisation tables, which keep the frequencies on one side of `cutoff`.

    Each component gets a table of its own, since colour at half the resolution has its cutoff twice as high.
    """
    renumbered = bytearray(frame)
    renumbered[12::3] = range(len(frame[12::3]))
    return bytes(renumbered), _filtered_tables(frame[12::3], tables, sampling == "420", cutoff, keep_fine)


@lru_cache(maxsize=64)
def _filtered_tables(numbers: bytes, tables: bytes, half_chroma: bool, cutoff: float, keep_fine: bool) -> bytes:
    by_number, at = {}, 0
    while at < len(tables):
        # A table's first byte holds its number, and whether its 64 steps take two bytes each.
        end = at + 1 + 64 * (1 + (tables[at] > 15))
        by_number[tables[at] & 15], at = tables[at + 1 : end], end
    out = bytearray()
    for component, number in enumerate(numbers):
        steps = by_number.get(number, b"")  # The decoder refuses a file that lacks a table.
        width, lowest_fine = 1 + (len(steps) > 64), int(cutoff * (2 if half_chroma and component else 1))
        out.append(16 * (width == 2) + component)
        out += bytes(step * ((_FREQUENCIES[at // width] >= lowest_fine) == keep_fine) for at, step in enumerate(steps))
    return struct.pack(">BBH", 0xFF, QUANTISATION, len(out) + 2) + out
