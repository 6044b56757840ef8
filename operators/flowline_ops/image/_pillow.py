"""This is the only module that uses Pillow's undocumented names, and the reason for the upper bound on its version.

It settles what Pillow leaves to its caller in some formats, and copies pixels out of Pillow quickly.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence, JpegImagePlugin

from flowline_ops._damage import Damage
from flowline_ops._scratch import scratch
from flowline_ops.image._memory import Pixels

# libtiff gives samples in the machine's byte order, and Pillow would swap these as if they were still in the file's.
_LIBTIFF_SAMPLES = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
_UNCOMPRESSED, _LZW, _PLANES = 1, 5, 2
_TIFF_DATA_TAGS = (
    (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts),
    (ExifTags.Base.TileOffsets, ExifTags.Base.TileByteCounts),
)
_PLAIN = ("BMP", "PPM", "TIFF", "GIF")
# An uncompressed pixel takes at least a bit. A GIF's code of 12 bits stands for at most 4,096 pixels.
_MOST_PIXELS_IN_A_BYTE = {"raw": 8, "ppm": 8, "ppm_plain": 8, "gif": 2731}
_MARK = 91
_MPO_ENTRIES = 0xB002
# A large image is moved in strips that stay in the cache.
_STRIP_PIXELS = 100_000
# A smaller image is copied sooner than its memory is shared.
_FEWEST_SHARED_PIXELS = 20_000


def rgb_from_pillow(image: Image.Image) -> Pixels:
    """The same as `np.array` of an RGB image, without its two full-size copies under the GIL."""
    width, height = image.size
    if width * height < _FEWEST_SHARED_PIXELS:
        return np.array(image)
    image.load()
    out = np.empty((height, width, 3), np.uint8)
    rows = _STRIP_PIXELS // width + 1
    wide = scratch("widened", (min(rows, height), width, 4))
    strip = Image.frombuffer("RGBX", (width, len(wide)), wide, "raw", "RGBX", 0, 1).im
    for top in range(0, height, rows):
        strip.paste(image.im, (0, -top, width, height - top))
        _drop_fourth_bytes(wide[: height - top], out[top : top + rows])
    return out


def _drop_fourth_bytes(wide: Pixels, out: Pixels) -> None:
    # NumPy copies a four-byte word ten times as fast as three bytes. Each word's last byte is overwritten by the next.
    words = wide.reshape(-1).view(np.uint32)[:-1]
    np.ndarray(words.shape, np.uint32, out, strides=(3,))[:] = words
    out[-1, -1] = wide[-1, -1, :3]


def ppm_white(ppm: Any) -> int | None:
    """Return the largest sample that a PPM file can hold, which Pillow forgets on loading."""
    if ppm.mode not in ("L", "I", "RGB"):
        return None
    is_rescaled = ppm.tile[0].codec_name != "raw"
    return int(ppm.tile[0].args[-1]) if is_rescaled else 65535 if ppm.mode == "I" else 255


def check_room_for_pixels(image: Any, file: IO[bytes]) -> None:
    """Raise if the file is too small to hold its pixels, before any memory is taken for them."""
    if len(image.tile) == 1 and image.tile[0].codec_name in _MOST_PIXELS_IN_A_BYTE and image.format in _PLAIN:
        here, size = file.tell(), file.seek(0, os.SEEK_END)
        file.seek(here)
        left, top, right, bottom = image.tile[0].extents or (0, 0, *image.size)
        if (right - left) * (bottom - top) > _MOST_PIXELS_IN_A_BYTE[image.tile[0].codec_name] * size:
            raise Damage("the file is cut short")


def loads_its_last_row(png: Any) -> bool:
    """Load the image over a mark in its last row. A mark that is still there may also be the pixel's true colour."""
    png.im, corner = Image.new(png.mode, png.size).im, (0, png.height - 1)
    png.im.putpixel(corner, _MARK)
    mark = png.im.getpixel(corner)
    png.load()
    return bool(png.im.getpixel(corner) != mark)


def jpeg_starts(file: IO[bytes]) -> list[int]:
    """Return where each picture of a JPEG file starts. A stereo camera stores two. Previews do not count."""
    file.seek(0)
    jpeg: Any = JpegImagePlugin.jpeg_factory(file)
    if jpeg.format != "MPO":
        return [0]
    others = (entry for entry in jpeg.mpinfo[_MPO_ENTRIES][1:] if "Thumbnail" not in entry["Attribute"]["MPType"])
    return [0, *(jpeg.info["mpoffset"] + entry["DataOffset"] for entry in others)]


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
            raise Damage("the file is cut short")
    # Pillow takes a lone strip for the whole page, and otherwise leaves black what no strip or tile covers.
    tags, names = tiff.tag_v2, ExifTags.Base
    listed = len(tags.get(names.StripOffsets) or tags.get(names.TileOffsets, ()))
    width, height = tags[names.ImageWidth], tags[names.ImageLength]
    across = math.ceil(width / (tags.get(names.TileWidth) or width))
    down = math.ceil(height / (tags.get(names.TileLength) or tags.get(names.RowsPerStrip) or height))
    planes = tags.get(names.SamplesPerPixel, 1) if tags.get(names.PlanarConfiguration) == _PLANES else 1
    if 1 < listed < across * down * planes:
        raise Damage("it holds fewer rows than its header says")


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
