"""The damage in a PNG file that Pillow decodes without complaint: wrong checksums, and too few rows."""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

from flowline_ops.image._pillow import loads_its_last_row

_SIGNATURE_BYTES = 8
_CHANNELS_BY_COLOUR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# For each pass over an image: its first column and row, and its steps across and down.
_PLAIN = ((0, 0, 1, 1),)
_INTERLACED = (0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)
# This much inflates to 16 MB at most.
_PIECE_BYTES = 1 << 14
# Photos and drawings are rarely packed tighter than this.
_MOST_LIKELY_PIXELS_IN_A_BYTE = 32


def rescale_transparent_colour(png: Any) -> None:
    """Pillow brings a PNG's samples to 8 bits, but not always the colour that stands for transparent."""
    key, white = png.info.get("transparency"), png.stored_white
    if key is not None and png.mode == "RGB" and white == 65535:
        png.info["transparency"] = tuple(level >> 8 for level in key)
    elif key is not None and png.mode == "L" and key <= white < 255:
        png.info["transparency"] = key * 255 // white


def check_png(png: Any, file: IO[bytes], every_frame: bool) -> None:
    """Raise for a wrong checksum, or if the first or every frame lacks rows. A still image is loaded."""
    here = file.tell()
    packed_bytes = sum(len(contents) for kind, contents in _chunks(file) if kind == b"IDAT")
    file.seek(here)
    is_plain = png.n_frames == 1 and "bbox" not in png.info and not png.info.get("interlace")
    # Counting inflates the data a second time, so it is left to the files that nothing else vouches for.
    # It needs no memory for the pixels, so it also comes first where a few bytes claim a great many.
    is_likely = png.width * png.height <= packed_bytes * _MOST_LIKELY_PIXELS_IN_A_BYTE
    if not (is_plain and is_likely and loads_its_last_row(png)):
        _count_rows(file, every_frame)
        file.seek(here)


def _chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and contents of each chunk, once its checksum is found right."""
    file.seek(0, os.SEEK_END)
    left = file.tell() - _SIGNATURE_BYTES
    file.seek(_SIGNATURE_BYTES)
    while left >= 8:
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"IEND":
            return
        if (left := left - length - 12) >= 0:
            contents = file.read(length)
            if zlib.crc32(contents, zlib.crc32(kind)) != int.from_bytes(file.read(4)):
                raise ValueError(f"the chunk {kind!r} has a wrong checksum")
            yield kind, contents
    raise ValueError("the file is cut short")


def _count_rows(file: IO[bytes], every_frame: bool) -> None:
    """Raise if the image, or a frame of it, inflates to fewer bytes than its rows take."""
    chunks = _chunks(file)
    header = next(contents for kind, contents in chunks if kind == b"IHDR")
    width, height, depth, colour_type, interlace = struct.unpack_from(">IIBB2xB", header)
    bits, passes = depth * _CHANNELS_BY_COLOUR_TYPE[colour_type], _INTERLACED if interlace else _PLAIN
    inflater, missing = None, 0
    for kind, contents in chunks:
        if kind == b"fcTL":
            if missing > 0 or (inflater and not every_frame):
                break
            inflater, (width, height) = None, struct.unpack_from(">II", contents, 4)
        elif kind in (b"IDAT", b"fdAT"):
            if inflater is None:
                shapes = ((len(range(x, width, across)), len(range(y, height, down))) for x, y, across, down in passes)
                # A row starts with a byte that names its filter.
                missing = sum(rows * (1 + (columns * bits + 7) // 8) for columns, rows in shapes if columns)
                inflater = zlib.decompressobj()
            for at in range(4 if kind == b"fdAT" else 0, len(contents), _PIECE_BYTES):
                if missing > 0 and not inflater.eof:
                    missing -= len(inflater.decompress(contents[at : at + _PIECE_BYTES], missing))
    if missing > 0:
        raise ValueError("it holds fewer rows than its header says")
