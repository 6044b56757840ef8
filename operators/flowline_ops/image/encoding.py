"""Pixels to files."""

from __future__ import annotations

import io
import os
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from PIL import Image

from flowline import storage
from flowline_ops._arguments import check_choice, is_whole
from flowline_ops._files import source_name
from flowline_ops.image._arrays import ImageLike, ImageOperator, as_array, has_palette, to_pillow
from flowline_ops.image._colour import WHITE, Rendering, shown
from flowline_ops.image._jpeg import encode_jpeg

_FORMATS = {
    "png": "PNG",
    "jpg": "JPEG",
    "jpeg": "JPEG",
    "webp": "WEBP",
    "tif": "TIFF",
    "tiff": "TIFF",
    "bmp": "BMP",
    "gif": "GIF",
}
# What each format can hold besides uint8, in one channel.
_DEEP_TYPES = {"PNG": ("uint16",), "TIFF": ("uint16", "int32", "float32")}


@dataclass(eq=False)
class encode(ImageOperator):
    """Return an image as the bytes of a "png", "jpeg", "webp", "tiff", "bmp" or "gif" file.

    >>> encode("jpeg", quality=80)(np.zeros((8, 8, 3), np.uint8))[:3]
    b'\\xff\\xd8\\xff'

    `quality`, from 1 to 100, is for JPEG and WebP. JPEG, BMP and GIF get a transparent image laid over white.
    Pixels are uint8; a PNG also takes one channel of uint16, and a TIFF one of uint16, int32 or float32.
    A Pillow image keeps its palette and its indices in every format but JPEG and WebP.
    """

    format: str = "png"
    _: KW_ONLY
    quality: int = 90

    def __post_init__(self) -> None:
        self._format = _format_named("format", self.format)
        _check_quality(self.quality)

    def __call__(self, img: ImageLike) -> bytes:
        return _encoded(img, self._format, self.quality)


@dataclass(eq=False, kw_only=True)
class save(ImageOperator):
    """Write an image to the path or URL in a second column, in the format of its suffix, and return the path.

    >>> save()(np.zeros((8, 8, 3), np.uint8), "thumbnails/black.png")
    'thumbnails/black.png'

    The file appears whole or not at all, and missing folders are made. Formats and `quality` are as for `encode`.
    """

    quality: int = 90

    def __post_init__(self) -> None:
        _check_quality(self.quality)

    def __call__(self, img: ImageLike, path: str | os.PathLike[Any]) -> str:
        format = _format_named(f"The suffix of {source_name(path)}", storage.suffix(path))
        data = _encoded(img, format, self.quality)
        with storage.writing(path) as file:
            file.write(data)
        return os.fsdecode(path)


def _format_named(what: str, name: str) -> str:
    name = str(name).lower().removeprefix(".")
    check_choice(what, name, _FORMATS)
    return _FORMATS[name]


def _check_quality(quality: int) -> None:
    if not is_whole(quality) or not 1 <= quality <= 100:
        raise ValueError(f"quality must be a whole number from 1 to 100, not {quality!r}.")


def _encoded(img: ImageLike, format: str, quality: int) -> bytes:
    if isinstance(img, Image.Image) and has_palette(img):
        if img.mode == "P" and format not in ("JPEG", "WEBP"):
            return _saved(img, format, optimize=False)  # Optimising a GIF would renumber the palette.
        img = shown(img, Rendering("RGBA" if img.has_transparency_data else "RGB"))
    pixels = np.atleast_3d(as_array(img))
    if pixels.dtype == np.bool_:
        pixels = pixels * np.uint8(255)
    channels = pixels.shape[2]
    is_deep = channels == 1 and pixels.dtype.name in _DEEP_TYPES.get(format, ())
    if not (is_deep or (pixels.dtype == np.uint8 and channels <= 4)):
        raise TypeError(
            f"A {format} file cannot hold {pixels.dtype} pixels of shape {pixels.shape}. "
            "Give it uint8, from 0 to 255, as (height, width, channels) with 1 to 4 channels."
        )
    if channels in (2, 4) and format in ("JPEG", "BMP", "GIF"):
        pixels = shown(to_pillow(pixels), Rendering("RGB" if channels == 4 else "L", WHITE))
    if format == "JPEG":
        return encode_jpeg(pixels, int(quality))
    if format == "WEBP":
        return _saved(to_pillow(pixels), format, quality=int(quality))
    return _saved(to_pillow(pixels), format, optimize=channels > 1 and format == "GIF")


def _saved(image: Image.Image, format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
