"""Measures a JPEG's finest detail without decoding the whole file.

A reduced decode turns a fine, regular pattern, such as cloth, into broad stripes that look like part of the picture.
Only the file's own coefficients tell the two apart. Its Huffman codes fall back into step soon after any byte, so
pieces from all over the file, behind its header, decode as a small picture of typical blocks. Zeros in the
quantisation tables leave only the fine detail in that picture.
"""

from __future__ import annotations

import math
import re
import struct
from functools import lru_cache

import numpy as np

from flowline_ops.image._jpeg import END, SCAN, Header, decode_despite_damage, segments

_QUANTISATION, _HUFFMAN, _SEQUENTIAL_FRAMES = 0xDB, 0xC4, (0xC0, 0xC1)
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
    frame = next((data[start:end] for marker, start, end in parts if marker in _SEQUENTIAL_FRAMES), None)
    # A file in several scans, such as a progressive one, cannot be read from its middle.
    if frame is None or parts[-1][0] != SCAN or data[parts[-1][1] + 4] != frame[9]:
        return math.inf
    scan, share = _pieces(data, parts[-1][2])
    # The sample is one row of blocks, with some to spare. The decoder fills those with grey.
    height = 8 * max(sampling & 15 for sampling in frame[11::3])
    expected = share * math.prod(header.shape) / height / _TILE_WIDTH
    tiles = min(int(expected * 1.3) + _RUN, _MOST_TILES)
    sample = [data[:2], frame[:5], struct.pack(">HH", height, tiles * _TILE_WIDTH), frame[9:]]
    for marker, start, end in parts:
        if marker == _QUANTISATION:
            sample.append(_high_pass(data[start:end], frame[12], shrink, header.sampling == "420"))
        elif marker in (_HUFFMAN, SCAN):
            sample.append(data[start:end])
    if not share or (detail := decode_despite_damage(b"".join([*sample, scan, END]))) is None:
        return math.inf
    levels = (detail[::3] ^ 128).view(np.int8).astype(np.float32).reshape(-1, tiles, _TILE_WIDTH * 3)  # Grey is zero.
    energies = np.einsum("ytx,ytx->t", levels, levels) / levels[:, 0].size
    lasting = np.minimum.reduce([energies[first : tiles - _RUN + first + 1] for first in range(_RUN)])
    return math.sqrt(lasting.sum() / min(expected, tiles))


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


@lru_cache(maxsize=64)
def _high_pass(segment: bytes, luma_table: int, shrink: int, half_chroma: bool) -> bytes:
    """Return a segment of quantisation tables with zeros for the frequencies that 1/`shrink` of the size can hold."""
    tables, at = bytearray(segment), 4
    while at < len(tables):
        width, number = 1 + (tables[at] > 15), tables[at] & 15
        # What aliases into sight is near one cycle in `shrink` pixels: from three quarters of that up.
        lowest = (24 if half_chroma and number != luma_table else 12) // shrink
        for index in range(at + 1, min(at + 1 + 64 * width, len(tables))):
            tables[index] *= _FREQUENCIES[(index - at - 1) // width] >= lowest
        at += 1 + 64 * width
    return bytes(tables)
