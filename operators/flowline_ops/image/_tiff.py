"""This module reads the TIFF files that Pillow cannot read in full, such as those of satellites and microscopes.

Pillow keeps the ordinary ones, because it brings the codecs and the colour models. tifffile reads the rest.
"""

from __future__ import annotations

import logging
import math
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
from PIL import ExifTags, ImageFile

from flowline_ops._damage import Damage, UnsupportedFileError, read_at
from flowline_ops._files import FileTooLargeError, is_system_error
from flowline_ops.image._arrays import to_pillow
from flowline_ops.image._colour import Rendering, eight_bits, shown
from flowline_ops.image._memory import Pixels
from flowline_ops.image._opening import check_size, open_image
from flowline_ops.image._orientation import Orientation, orientation_numbered

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_IMAGE_DEPTH, _METAMORPH_PLANES = 32997, 33629
_ZERO_IS_WHITE, _ZERO_IS_BLACK, _RGB = 0, 1, 2
_UNSPECIFIED, _PREMULTIPLIED_ALPHA = 0, 1
# `max_pixels` is meant for pixels of up to this many bytes. A larger pixel counts as several.
_PIXEL_BYTES = 8

# Pillow logs an error for each file with many bands, which is then read all the same, by tifffile.
_is_trying_pillow = ContextVar("is_trying_pillow", default=False)
logging.getLogger("PIL.TiffImagePlugin").addFilter(lambda _: not _is_trying_pillow.get())


def open_if_plain(
    file: IO[bytes], rendering: Rendering, max_pixels: int, every_frame: bool
) -> ImageFile.ImageFile | None:
    """Open the file with Pillow, or return `None` if Pillow would refuse it or leave out some of what is asked for."""
    trying = _is_trying_pillow.set(True)
    try:
        tiff: Any = open_image(file, max_pixels)
        for index in reversed(range(tiff.n_frames if every_frame else 1)):
            tiff.seek(index)
            if _loses_samples(tiff, rendering) or (every_frame and _hides_slices(tiff)):
                return None
    except Exception as error:  # Pillow has no one type for a layout that it does not know.
        # Before 13.1, Pillow loses its way in a big-endian BigTIFF, which then seems cut short.
        is_damaged = isinstance(error, Damage) and read_at(file, 0, 4) != b"MM\0+"
        if is_damaged or isinstance(error, FileTooLargeError) or is_system_error(error):
            raise
        return None
    finally:
        _is_trying_pillow.reset(trying)
    opened: ImageFile.ImageFile = tiff
    return opened


def _loses_samples(tiff: Any, rendering: Rendering) -> bool:
    tags = tiff.tag_v2
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    if tags.get(_IMAGE_DEPTH, 1) > 1:
        return True
    if bands > 1 and max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8 and rendering.value_range:
        return True
    if rendering.mode != "raw":
        return bool(bands > 1 and len(tiff.getbands()) == 1 and tiff.mode != "P")
    is_premultiplied = _PREMULTIPLIED_ALPHA in tags.get(ExifTags.Base.ExtraSamples, ())
    is_deep = max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    return bool(bands > len(tiff.getbands()) or (bands > 1 and (is_deep or is_premultiplied)))


def _hides_slices(tiff: Any) -> bool:
    """Whether more slices follow this page's pixels, without pages of their own, as in ImageJ's large stacks."""
    description = str(tiff.tag_v2.get(ExifTags.Base.ImageDescription, ""))
    return (
        _METAMORPH_PLANES in tiff.tag_v2 or '"truncated": true' in description or _promised(description) > tiff.n_frames
    )


def _promised(description: str) -> int:
    """Return how many slices ImageJ says that it wrote."""
    return int(match[1]) if (match := re.match(r"ImageJ=.*\nimages=(\d+)", description)) else 0


@dataclass(slots=True)
class Slice:
    """The samples of one picture, as (height, width, bands), and the tifffile page that describes them."""

    samples: Pixels
    page: Any

    @property
    def orientation(self) -> Orientation:
        return orientation_numbered(self.page.tags.valueof(ExifTags.Base.Orientation, 1))

    def shown(self, rendering: Rendering) -> Pixels:
        samples, page = self.samples, self.page
        if rendering.mode == "raw":
            return samples.view(np.uint8) if samples.dtype == np.bool_ else samples
        colours, bands = 3 if page.photometric == _RGB else 1, samples.shape[2]
        alpha = page.extrasamples[0] if page.extrasamples else _UNSPECIFIED
        is_grey = page.photometric in (_ZERO_IS_WHITE, _ZERO_IS_BLACK) and bands == 1 + bool(alpha)
        if not (is_grey or page.photometric == _RGB) or samples.dtype.kind == "c":
            raise UnsupportedFileError(
                f"its {bands} bands of {samples.dtype} are neither grey nor red, green and blue. "
                "Pass mode='raw' to get them all"
            )
        bits = page.bitspersample if samples.dtype.kind in "bu" and samples.itemsize <= 2 else None
        is_deep = bits is None or bits > 8
        levels = eight_bits(samples[..., :colours], bits, rendering.value_range if is_deep else None)
        if page.photometric == _ZERO_IS_WHITE:
            levels = 255 - levels
        if alpha:
            opacity = eight_bits(samples[..., colours : colours + 1], bits, None)
            if alpha == _PREMULTIPLIED_ALPHA:
                levels = np.minimum(levels * (255 / np.maximum(opacity, 1)), 255).round().astype(np.uint8)
            levels = np.dstack([levels, opacity])
        return shown(to_pillow(levels), rendering)


def slices(file: IO[bytes], max_pixels: int, every_frame: bool) -> Iterator[Slice]:
    """Yield the first slice of a TIFF file or all of them. A file that is cut short is refused before the first."""
    import tifffile

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    with tifffile.TiffFile(file, name="image.tif") as tiff:
        pages: list[Any] = list(islice(tiff.pages, None if every_frame else 1))
        # Where tifffile cannot follow the link to the next page, it only writes to its log.
        if not pages or (every_frame and any(read_at(file, tiff.pages.next_page_offset or 0, tiff.tiff.offsetsize))):
            raise Damage("the file is cut short")
        counts = _slices_in_each(tiff, pages) if every_frame else [1]
        for page, count in zip(pages, counts, strict=True):
            _check_size(page, max_pixels)
            ends = [start + length for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)]
            if max(ends) + (count - 1) * page.nbytes > size:
                raise Damage("the file is cut short")
            if len(ends) < math.prod(page.chunked) and sum(page.databytecounts) < page.nbytes:
                raise Damage("it holds fewer rows than its header says")
        for page, count in zip(pages, counts, strict=True):
            for index in range(count):
                for samples in _volume(tiff, page, index):
                    yield Slice(np.ascontiguousarray(samples), page)


def _slices_in_each(tiff: Any, pages: list[Any]) -> list[int]:
    """Return how many slices lie end to end from the start of each page's pixels."""
    if len(pages) == 1 and (promised := _promised(pages[0].description)):
        return [promised]
    if _promised(pages[0].description) > len(pages):
        raise Damage("it holds fewer slices than its description says")
    runs = {each.keyframe.offset: each.size // each.keyframe.size for each in tiff.series if each.is_truncated}
    return [runs.get(page.offset, 1) for page in pages]


def _check_size(page: Any, max_pixels: int) -> None:
    check_size(page.imagewidth, page.imagelength, max_pixels)
    if page.nbytes > max_pixels * _PIXEL_BYTES:
        raise FileTooLargeError(
            f"its samples take {page.nbytes:,} bytes. To allow it, pass max_pixels={-(-page.nbytes // _PIXEL_BYTES):_}."
        )


def _volume(tiff: Any, page: Any, index: int) -> Pixels:
    """Return a page, or the `index`th slice that follows it, as (depth, height, width, bands)."""
    import tifffile

    planes, depth, height, width, interleaved = page.shaped
    if page.dtype is None:
        raise UnsupportedFileError(f"its samples have {page.bitspersample} bits, in a format that is not read")
    try:
        if index:
            tiff.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
            samples = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size)
        else:
            samples = page.asarray(maxworkers=1)
    except (ValueError, NotImplementedError, ImportError) as error:
        if (
            isinstance(error, ValueError)
            and page.compression in tifffile.TIFF.DECOMPRESSORS
            and "imagecodecs" not in str(error)
        ):
            raise
        raise UnsupportedFileError(
            f"{error}. With the package imagecodecs, more kinds of TIFF file are read"
        ) from error
    bands_last: Pixels = np.moveaxis(samples.reshape(page.shaped), 0, -1)
    return bands_last.reshape(depth, height, width, planes * interleaved)
