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
from flowline_ops.image._colour import Colour, Mode, shown
from flowline_ops.image._geometry import Shape
from flowline_ops.image._jpeg import SIGNATURE, Header, check_scans, decode_jpeg, exif_and_xmp, read_header
from flowline_ops.image._memory import Pixels
from flowline_ops.image._opening import blaming, check_size, open_image
from flowline_ops.image._orientation import Orientation, orientation_in, orientation_of
from flowline_ops.image._png import check_png
from flowline_ops.image._quirks import prepare_page, rescale_transparent_colour, visit_frames

# A file up to this size is read at once. A larger one must first pass the size limit with its header.
_SMALL_FILE = 1 << 24


@dataclass(slots=True)
class DecodedPicture:
    source: Source | Image.Image
    stored_shape: Shape
    orientation: Orientation
    image: Image.Image

    def stored(self, mode: Mode, background: Colour | None) -> Pixels:
        """Return the pixels, before they are turned upright."""
        with blaming(self.source):
            return shown(self.image, mode, background)


@dataclass(slots=True)
class JpegPicture:
    """A JPEG that is not decoded yet: how small to decode it depends on its shape."""

    source: Source
    stored_shape: Shape
    orientation: Orientation
    data: bytes
    header: Header

    def stored(self, mode: Mode, background: Colour | None) -> Pixels:
        """Return the pixels, before they are turned upright."""
        own = self.header.mode
        direct = own != "CMYK" and mode in ("RGB", "RGBA", own)
        # RGBX is how Pillow holds RGB, so it can convert from the decoder's memory.
        layout = mode if direct else "RGBX" if own == "RGB" else own
        with blaming(self.source):
            pixels = decode_jpeg(self.data, self.stored_shape, layout)
            if direct and pixels is not None:
                return pixels
            image: Image.Image = open_image(io.BytesIO(self.data), math.prod(self.stored_shape))
            if pixels is not None and mode != "raw":
                info = image.info
                pixels = ~pixels if own == "CMYK" else pixels  # JPEG files store inks inverted.
                image = Image.frombuffer(layout, image.size, pixels, "raw", layout, 0, 1)
                image.info = info
            return shown(image, mode, background)

    def padded(self, shrink: int, rough: bool = False) -> Pixels | None:
        """Return the stored pixels at 1/`shrink` of their size, as RGBX in scratch memory, if there is a way to."""
        if self.header.mode == "CMYK":
            return None
        shape = Shape(-(-self.stored_shape.height // shrink), -(-self.stored_shape.width // shrink))
        with blaming(self.source):
            return decode_jpeg(self.data, shape, "RGBX", scratch("decoded", (*shape, 4)), rough)


Picture: TypeAlias = DecodedPicture | JpegPicture


def upright(picture: Picture, mode: Mode, background: Colour | None) -> Pixels:
    return picture.orientation.upright(picture.stored(mode, background))


def first_picture(source: Source | Image.Image, max_pixels: int) -> Picture:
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
        return _current(source, file, _verified(file, max_pixels), max_pixels)


def every_picture(source: Source, max_pixels: int) -> Iterator[tuple[Picture, float]]:
    """Yield each frame or page and its duration in ms. Each is valid only until the next is asked for."""
    with open_source(source) as file, blaming(source):
        image = _verified(file, max_pixels, every_frame=True)
        for _ in visit_frames(image, file):
            picture = _current(source, file, image, max_pixels)
            yield picture, image.info.get("duration", 0)


def _verified(file: IO[bytes], max_pixels: int, every_frame: bool = False) -> ImageFile.ImageFile:
    image = open_image(file, max_pixels)
    if image.format == "PNG":
        rescale_transparent_colour(image)
        check_png(image, file, every_frame)
    return image


def _current(source: Source, file: IO[bytes], image: ImageFile.ImageFile, max_pixels: int) -> Picture:
    if image.format == "JPEG":
        file.seek(0)
        data = file.read()
        if header := read_header(data):
            return JpegPicture(source, header.shape, orientation_of(image), data, header)
        check_size(image.width, image.height, max_pixels)
        check_scans(data)
    if image.format == "TIFF":
        check_size(image.width, image.height, max_pixels)
        prepare_page(image, file)
    return _decoded(source, image, max_pixels)


def _decoded(source: Source | Image.Image, image: Image.Image, max_pixels: int) -> Picture:
    check_size(image.width, image.height, max_pixels)
    # Loading comes first: a PNG's orientation may follow its pixels, and Pillow turns a TIFF itself.
    image.load()
    return DecodedPicture(source, Shape(image.height, image.width), orientation_of(image), image)
