"""JPEG data to arrays and back, each in one call outside the GIL. Refuses damage that Pillow would paint grey."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from flowline_ops.image._geometry import Shape
from flowline_ops.image._memory import Pixels

SIGNATURE = b"\xff\xd8\xff"
_START_OF_SCAN, _APP1 = b"\xff\xda", b"\xff\xe1"
_MODES = {"Gray": "L", "CMYK": "CMYK", "YCCK": "CMYK"}

# The complaints of libjpeg that cost no pixel, and that viewers pass over.
_QUIRKS = re.compile("extraneous bytes|Invalid SOS parameters|Inconsistent progression|JFIF|Adobe|ICC|subsampling")
_UNREAD_BYTES = re.compile(r"(\d+) extraneous bytes")
# Cameras leave a few stray bytes. More than that means that the decoder lost its place and finished early.
_MOST_STRAY_BYTES = 32


class Header(NamedTuple):
    shape: Shape
    #: Pillow's name for the stored colours: "L", "RGB" or "CMYK".
    mode: str
    #: Whether colour has half the resolution along one side only, as with 4:2:2 sampling.
    lopsided: bool


def read_header(data: bytes) -> Header | None:
    """Return a JPEG's header, or `None` for a file that is too unusual for this decoder, which Pillow may read."""
    try:
        height, width, colours, sampling = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return Header(Shape(height, width), _MODES.get(colours, "RGB"), sampling not in ("444", "420", "Gray"))


def has_exif_or_xmp(data: bytes) -> bool:
    """Whether there may be an orientation to look for, which takes much longer than finding this out."""
    at = 2
    while (marker := data[at : at + 2]) != _START_OF_SCAN:
        if marker == _APP1 or not b"\xff\xc0" <= marker <= b"\xff\xfe":
            return True
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return False


def decode_jpeg(
    data: bytes, shape: Shape, layout: str, out: Pixels | None = None, rough: bool = False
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
        if not _QUIRKS.search(str(error)) or _lost_its_place(str(error), data):
            raise
        return None
    return pixels


def check_scans(data: bytes) -> None:
    """Raise for damage that a quirk in the header would hide, since the decoder stops at its first complaint.

    It decodes a copy without the metadata segments and the stray bytes between segments, where the quirks are.
    """
    segments, at = [data[:2]], 2
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 1 and data[at : at + 2] != _START_OF_SCAN:
        marker = data[at + 1]
        end = at + 1 if marker in (0, 0xFF) else at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker not in (0, 0xFF, *range(0xE0, 0xF0)):
            segments.append(data[at:end])
        at = end
    if header := read_header(plain := b"".join([*segments, data[at:]])):
        decode_jpeg(plain, header.shape, header.mode)


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    """Encode uint8 pixels of one or three channels, with Pillow's default settings."""
    colourspace, sampling = ("RGB", "420") if pixels.shape[2] == 3 else ("GRAY", "Gray")
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colourspace, sampling, fastdct=False))


def _lost_its_place(warning: str, data: bytes) -> bool:
    unread = int(match[1]) if (match := _UNREAD_BYTES.search(warning)) else 0
    return unread > _MOST_STRAY_BYTES and bytes(unread) + b"\xff" not in data  # Zeros before a marker are padding.
