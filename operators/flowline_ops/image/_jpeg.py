"""JPEG data to arrays and back, each in one call outside the GIL. Refuses damage that Pillow would paint grey."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from flowline_ops._damage import Damage
from flowline_ops.image._geometry import Shape
from flowline_ops.image._memory import Pixels

SIGNATURE, END = b"\xff\xd8\xff", b"\xff\xd9"
SCAN, _APP1, _METADATA = 0xDA, 0xE1, range(0xE0, 0xF0)
QUANTISATION, HUFFMAN, _SEQUENTIAL_FRAMES = 0xDB, 0xC4, (0xC0, 0xC1)
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
_MODES = {"Gray": "L", "CMYK": "CMYK", "YCCK": "CMYK"}

# The complaints of libjpeg that cost no pixel, and that viewers pass over.
_QUIRKS = re.compile("extraneous bytes|Invalid SOS parameters|Inconsistent progression|JFIF|Adobe|ICC|subsampling")
_UNREAD_BYTES = re.compile(r"(\d+) extraneous bytes")
# Cameras leave a few stray bytes. More than that means that the decoder lost its place and finished early.
_MOST_STRAY_BYTES = 32
# Each block of 64 pixels takes at least one bit, except in the frames whose markers say arithmetic coding.
_MOST_PIXELS_IN_A_BYTE, _ARITHMETIC_FRAMES = 512, (0xC9, 0xCA, 0xCB)


class Header(NamedTuple):
    shape: Shape
    #: Pillow's name for the stored colours: "L", "RGB" or "CMYK".
    mode: str
    #: The resolution of colour: "444", "422", "420" and so on, or "Gray".
    sampling: str


def read_header(data: bytes) -> Header | None:
    """Return a JPEG's header, or `None` for a file that is too unusual for this decoder, which Pillow may read."""
    try:
        height, width, colours, sampling = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return Header(Shape(height, width), _MODES.get(colours, "RGB"), sampling)


def segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, start and end of each segment up to the first scan's, and pass over stray bytes."""
    at, marker = 2, 0
    while marker != SCAN and 0 <= (at := data.find(b"\xff", at)) < len(data) - 1:
        if (marker := data[at + 1]) in (0, 0xFF):
            at += 1
        else:
            yield marker, at, (at := at + 2 + int.from_bytes(data[at + 2 : at + 4]))


def only_frame(data: bytes, parts: list[tuple[int, int, int]]) -> slice | None:
    """Return where the frame's header is, unless the file has several scans and so cannot be read from its middle."""
    place = next((slice(start, end) for marker, start, end in parts if marker in _SEQUENTIAL_FRAMES), None)
    marker, scan, _ = parts[-1]
    return place if place and marker == SCAN and data[scan + 4] == data[place.start + 9] else None


def exif_and_xmp(data: bytes) -> dict[str, bytes]:
    """Return the two entries of Pillow's `info` that may hold an orientation, without parsing the rest."""
    info: dict[str, bytes] = {}
    for marker, start, end in segments(data):
        if marker == _APP1 and data.startswith(_EXIF, start + 4):
            info["exif"] = info.get("exif", _EXIF) + data[start + 4 + len(_EXIF) : end]
        elif marker == _APP1 and data.startswith(_XMP, start + 4):
            info["xmp"] = data[start + 4 + len(_XMP) : end]
    return info


def check_length(data: bytes, shape: Shape) -> None:
    """Raise if the data is too short for the picture. The decoder would find out only after taking all the memory."""
    is_short = math.prod(shape) > len(data) * _MOST_PIXELS_IN_A_BYTE
    if is_short and not any(marker in _ARITHMETIC_FRAMES for marker, _, _ in segments(data)):
        raise Damage(f"the file is cut short: it is too small for {shape.width:,} × {shape.height:,} pixels")


def decode_jpeg(
    data: bytes | memoryview, shape: Shape, layout: str, out: Pixels | None = None, rough: bool = False
) -> Pixels | None:
    """Return the pixels at `shape`, which is 1/1, 1/2, 1/4 or 1/8 of the stored one. `rough` trades a little for speed.

    Returns `None` for a file that is sound but has a quirk, which Pillow can read.
    """
    colourspace = "GRAY" if layout == "L" else layout
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data,
            colourspace,
            fastdct=rough,
            fastupsample=rough,
            min_height=shape.height,
            min_width=shape.width,
            buffer=out,
        )
    except ValueError as error:
        if not _QUIRKS.search(str(error)) or _lost_its_place(str(error), bytes(data)):
            raise
        return None
    return pixels


def decode_despite_damage(data: bytes) -> Pixels | None:
    """Return whatever RGB pixels the decoder makes of the data, or `None` if it gives up."""
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(data, "RGB", fastupsample=True, strict=False)
    except ValueError:
        return None
    return pixels


def check_scans(data: bytes) -> None:
    """Raise for damage that a quirk in the header would hide, since the decoder stops at its first complaint.

    It decodes a copy without the metadata segments and the stray bytes between segments, where the quirks are.
    """
    kept = [data[start : None if kind == SCAN else end] for kind, start, end in segments(data) if kind not in _METADATA]
    if header := read_header(plain := b"".join([data[:2], *kept])):
        decode_jpeg(plain, header.shape, header.mode)


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    """Encode uint8 pixels of one or three channels, with Pillow's default settings."""
    colourspace, sampling = ("RGB", "420") if pixels.shape[2] == 3 else ("GRAY", "Gray")
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colourspace, sampling, fastdct=False))


def _lost_its_place(warning: str, data: bytes) -> bool:
    unread = int(match[1]) if (match := _UNREAD_BYTES.search(warning)) else 0
    return unread > _MOST_STRAY_BYTES and bytes(unread) + b"\xff" not in data  # Zeros before a marker are padding.
