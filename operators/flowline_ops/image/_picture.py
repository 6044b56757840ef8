"""One picture from a file, read as far as needed to know its shape."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, TypeAlias

from PIL import Image, ImageFile

from flowline_ops._files import Source, contents_if_small, open_source
from flowline_ops._scratch import scratch
from flowline_ops.image._arrays import marked_like
from flowline_ops.image._colour import Rendering, shown
from flowline_ops.image._geometry import Box, FractionalBox, Shape, shape_of
from flowline_ops.image._jpeg import (
    SIGNATURE,
    Header,
    check_length,
    check_scans,
    decode_jpeg,
    exif_and_xmp,
    read_header,
)
from flowline_ops.image._jpeg_crop import crop_jpeg
from flowline_ops.image._memory import Pixels
from flowline_ops.image._opening import blaming, check_size, open_image, read_start
from flowline_ops.image._orientation import Orientation, orientation_in, orientation_of
from flowline_ops.image._pillow import check_room_for_pixels, jpeg_starts, prepare_page, visit_frames
from flowline_ops.image._png import check_png, rescale_transparent_colour
from flowline_ops.image._tiff import TIFF_SIGNATURES, Slice, open_if_plain, slices

# A file up to this size is read at once. A larger one must first pass the size limit with its header.
_SMALL_FILE = 1 << 24
_MOST_LIKELY_METADATA = 1 << 22
# This starts the segment of a JPEG file that lists further pictures.
_MORE_PICTURES = b"MPF\0"
# A JPEG's colour may be stored at a lower resolution, and is then blended from up to this many pixels away.
_COLOUR_REACH = 4


@dataclass(slots=True)
class DecodedPicture:
    source: Source | Image.Image
    stored_shape: Shape
    orientation: Orientation
    image: Image.Image

    def stored(self, rendering: Rendering) -> Pixels:
        """Return the pixels, before they are turned upright."""
        with blaming(self.source):
            return shown(self.image, rendering)


@dataclass(slots=True)
class JpegPicture:
    """A JPEG that is not decoded yet: how small to decode it depends on its shape."""

    source: Source
    stored_shape: Shape
    orientation: Orientation
    data: bytes
    header: Header

    def stored(self, rendering: Rendering) -> Pixels:
        """Return the pixels, before they are turned upright."""
        own, mode = self.header.mode, rendering.mode
        direct = own != "CMYK" and mode in ("RGB", "RGBA", "raw", own)
        # RGBX is how Pillow holds RGB, so it can convert from the decoder's memory.
        layout = (own if mode == "raw" else mode) if direct else "RGBX" if own == "RGB" else own
        with blaming(self.source):
            check_length(self.data, self.stored_shape)
            pixels = decode_jpeg(self.data, self.stored_shape, layout)
            if direct and pixels is not None:
                return pixels
            if pixels is not None and own != "CMYK":
                image = Image.frombuffer(layout, self.stored_shape[::-1], pixels, "raw", layout, 0, 1)
                return shown(image, rendering)
            image = open_image(io.BytesIO(self.data), math.prod(self.stored_shape))
            if pixels is not None and mode != "raw":
                info = image.info  # It holds the colour profile. JPEG files store inks inverted.
                image = Image.frombuffer(layout, image.size, ~pixels, "raw", layout, 0, 1)
                image.info = info
            return shown(image, rendering)

    def around(self, box: FractionalBox, margin: float = 0) -> tuple[JpegPicture, Box]:
        """Return a picture, smaller if that pays, with the same pixels in a stored box, and its place in this one."""
        left, top = (math.floor(edge - margin - _COLOUR_REACH) for edge in box[:2])
        right, bottom = (math.ceil(edge + margin + _COLOUR_REACH) for edge in box[2:])
        needed = left, top, right, bottom
        if self.header.mode == "CMYK" or not (cropped := crop_jpeg(self.data, self.stored_shape, needed)):
            return self, self.stored_shape.box
        shape = shape_of(cropped.box)
        header = self.header._replace(shape=shape)
        return JpegPicture(self.source, shape, self.orientation, cropped.data, header), cropped.box

    def reduced(self, shrink: int, rough: bool = False, data: memoryview | None = None) -> Pixels | None:
        """Return the stored pixels at 1/`shrink` of their size, as RGB in scratch memory, if there is a way to.

        `data` is decoded in place of the file's own.
        """
        if self.header.mode == "CMYK":
            return None
        shape = Shape(-(-self.stored_shape.height // shrink), -(-self.stored_shape.width // shrink))
        with blaming(self.source):
            check_length(self.data, self.stored_shape)
            return decode_jpeg(data or self.data, shape, "RGB", scratch("decoded", (*shape, 3)), rough)


@dataclass(slots=True)
class SlicePicture:
    """A slice of a TIFF file that Pillow cannot read in full."""

    source: Source
    stored_shape: Shape
    orientation: Orientation
    slice: Slice

    def stored(self, rendering: Rendering) -> Pixels:
        """Return the pixels, before they are turned upright."""
        with blaming(self.source):
            return self.slice.shown(rendering)


Picture: TypeAlias = DecodedPicture | JpegPicture | SlicePicture


def upright(picture: Picture, rendering: Rendering) -> Pixels:
    pixels = picture.orientation.upright(picture.stored(rendering))
    if rendering.mode == "raw" and isinstance(picture, DecodedPicture):
        return marked_like(picture.image, pixels)
    return pixels


def first_picture(source: Source | Image.Image, rendering: Rendering, max_pixels: int) -> Picture:
    """Return the picture in a file, or the first of several."""
    if isinstance(source, Image.Image):
        with blaming(source):
            return _decoded(source, source, max_pixels)
    data = contents_if_small(source, _SMALL_FILE)
    if data and data.startswith(SIGNATURE):
        header = read_header(data)
        if header and math.prod(header.shape) <= max_pixels:
            return JpegPicture(source, header.shape, orientation_in(exif_and_xmp(data)), data, header)
    with io.BytesIO(data) if data else open_source(source) as file, blaming(source):
        return next(_pictures(source, file, rendering, max_pixels, every_frame=False))[0]


def every_picture(source: Source, rendering: Rendering, max_pixels: int) -> Iterator[tuple[Picture, float]]:
    """Yield each frame or page and its duration in ms. Each is valid only until the next is asked for."""
    with open_source(source) as file, blaming(source):
        if not read_start(file).startswith(SIGNATURE):
            yield from _pictures(source, file, rendering, max_pixels, every_frame=True)
            return
        header = _jpeg_header(file, max_pixels)
        for start in [0] if header and _MORE_PICTURES not in _jpeg_start(file) else jpeg_starts(file):
            file.seek(start)
            yield from _pictures(source, io.BytesIO(file.read()), rendering, max_pixels, every_frame=False)


def _pictures(
    source: Source, file: IO[bytes], rendering: Rendering, max_pixels: int, every_frame: bool
) -> Iterator[tuple[Picture, float]]:
    start = read_start(file)
    if start.startswith(SIGNATURE) and (header := _jpeg_header(file, max_pixels)):
        data = file.read()
        yield JpegPicture(source, header.shape, orientation_in(exif_and_xmp(data)), data, header), 0
        return
    is_tiff = start.startswith(TIFF_SIGNATURES)
    image = open_if_plain(file, rendering, max_pixels, every_frame) if is_tiff else open_image(file, max_pixels)
    if image is None:
        for each in slices(file, max_pixels, every_frame):
            yield SlicePicture(source, Shape(*each.samples.shape[:2]), each.orientation, each), 0
        return
    if image.format == "PNG":
        rescale_transparent_colour(image)
        check_png(image, file, every_frame)
    for _ in visit_frames(image, file) if every_frame else [image]:
        picture = _current(source, file, image, max_pixels)
        yield picture, image.info.get("duration", 0)


def _jpeg_start(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(_MOST_LIKELY_METADATA)
    file.seek(0)
    return start


def _jpeg_header(file: IO[bytes], max_pixels: int) -> Header | None:
    """Hold a JPEG to the size limit without Pillow, which would apply its own. `None` leaves an odd file to Pillow."""
    if header := read_header(_jpeg_start(file)):
        check_size(header.shape.width, header.shape.height, max_pixels)
    return header


def _current(source: Source, file: IO[bytes], image: ImageFile.ImageFile, max_pixels: int) -> Picture:
    check_size(image.width, image.height, max_pixels)
    check_room_for_pixels(image, file)
    if image.format == "JPEG":
        file.seek(0)
        data = file.read()
        if header := read_header(data):
            return JpegPicture(source, header.shape, orientation_of(image), data, header)
        check_length(data, Shape(image.height, image.width))
        check_scans(data)
    if image.format == "TIFF":
        prepare_page(image, file)
    return _decoded(source, image, max_pixels)


def _decoded(source: Source | Image.Image, image: Image.Image, max_pixels: int) -> Picture:
    check_size(image.width, image.height, max_pixels)
    # Loading comes first: a PNG's orientation may follow its pixels, and Pillow turns a TIFF itself.
    image.load()
    return DecodedPicture(source, Shape(image.height, image.width), orientation_of(image), image)
