"""What Pillow leaves to its caller in PNG, GIF and TIFF files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, Any

from PIL import ExifTags, Image, ImageSequence

# For the grey PNG samples that Pillow rescales, what brings the transparent colour to the same scale.
_PNG_KEY_SCALES = {"L;2": 85, "L;4": 17}
# libtiff gives samples in the machine's byte order, and Pillow would swap these as if they were still in the file's.
_LIBTIFF_SAMPLES = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
_UNCOMPRESSED, _LZW, _PLANES = 1, 5, 2
_TIFF_DATA_TAGS = (
    (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts),
    (ExifTags.Base.TileOffsets, ExifTags.Base.TileByteCounts),
)


def rescale_transparent_colour(png: Any) -> None:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that stands for transparent."""
    key, samples = png.info.get("transparency"), png.tile[0][3]
    if key is not None and samples == "RGB;16B":
        png.info["transparency"] = tuple(level >> 8 for level in key)
    elif key is not None and samples in _PNG_KEY_SCALES and key * _PNG_KEY_SCALES[samples] <= 255:
        png.info["transparency"] = key * _PNG_KEY_SCALES[samples]


def visit_frames(image: Any, file: IO[bytes]) -> Iterator[object]:
    """Move the image to each of its frames in turn. A file that is cut short is refused before the first."""
    if image.format == "GIF":
        here = file.tell()
        file.seek(-2, os.SEEK_END)
        has_trailer = file.read() == b"\0;"
        file.seek(here)
        if has_trailer:  # That is much quicker to find out than the number of frames.
            image.fp = image._fp = file  # Pillow reads a GIF in pieces of 255 bytes, which need no watching now.
            yield from ImageSequence.Iterator(image)
            return
    count = getattr(image, "n_frames", 1)  # Counting walks the whole file.
    if image.format == "TIFF":
        image.seek(count - 1)
        _check_page_is_whole(image, file)
    # An animated PNG may begin with a still for viewers that cannot animate.
    for index in range(1 if image.info.get("default_image") else 0, count):
        image.seek(index)
        yield index


def _check_page_is_whole(tiff: Any, file: IO[bytes]) -> None:
    file.seek(0, os.SEEK_END)
    size = file.tell()
    for offsets, lengths in _TIFF_DATA_TAGS:
        pieces = zip(tiff.tag_v2.get(offsets, ()), tiff.tag_v2.get(lengths, ()), strict=False)
        if any(offset + length > size for offset, length in pieces):
            raise ValueError("the file is cut short")


def prepare_page(tiff: Any, file: IO[bytes]) -> None:
    """Make a TIFF page ready to load, once its size has passed the caller's limit."""
    _check_page_is_whole(tiff, file)
    # The pixels are all there, so metadata that points past the end of the file may be passed over from here on.
    tiff.fp = file
    tiff.decodermaxblock = 1 << 20
    if not tiff.use_load_libtiff and tiff.tag_v2.get(ExifTags.Base.PlanarConfiguration) == _PLANES:
        # Pillow's own reader takes every plane for plain bytes. It leaves a page that seems compressed to libtiff.
        tiff.tag_v2[ExifTags.Base.Compression] = _LZW
        tiff._setup()
        tiff.tag_v2[ExifTags.Base.Compression] = _UNCOMPRESSED
    if tiff.use_load_libtiff:
        samples, *others = tiff.tile[0].args
        tiff.tile = [tiff.tile[0]._replace(args=(_LIBTIFF_SAMPLES.get(samples, samples), *others))]
    if Image.MAX_IMAGE_PIXELS and tiff.width * tiff.height > Image.MAX_IMAGE_PIXELS:
        # Pillow would apply its process-wide limit when it allocates the page.
        tiff.im = Image.new(tiff.mode, getattr(tiff, "_tile_size", tiff.size), None).im
