"""Small pictures of the values that look like images."""

from __future__ import annotations

import io
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from flowline.display.arrays import as_numpy, dtype_name, is_array, is_real

SIDE = 96
_LEAST_SIDE, _CHANNELS = 8, (3, 1, 4)
#: The most pixels that are decoded for one thumbnail.
_MAX_DECODED = 16_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
_HEAT = np.array([(20, 12, 60), (110, 30, 120), (215, 70, 80), (250, 160, 40), (252, 250, 190)])


def images_in(array: Any) -> int:
    """How many images it is a batch of: 0 if it is one image or none."""
    shape = tuple(array.shape)
    return shape[0] if len(shape) in (3, 4) and _axes(shape) is None and _is_image(array, shape[1:]) else 0


def thumbnail(value: Any, side: int = SIDE) -> Image.Image | None:
    """Of an array, a Pillow image or the bytes of an image file."""
    if is_array(value):
        return _of_array(value, side) if _is_image(value, tuple(value.shape)) else None
    if isinstance(value, bytes):
        with suppress(Exception), Image.open(io.BytesIO(value), formats=_FORMATS) as file:
            file.draft(None, (side, side))
            return (small := thumbnail(file, side)) and ImageOps.exif_transpose(small)
    elif isinstance(value, Image.Image) and min(value.size):
        is_unread = bool(getattr(value, "tile", None))
        if not is_unread or value.width * value.height <= _MAX_DECODED:
            small = value.resize(_fitted(*value.size, min(4 * side, max(value.size))), Image.Resampling.NEAREST)
            if small.mode.startswith(("I", "F")):
                return _of_array(np.asarray(small), side)
            return _finished(small.convert("RGBA" if small.has_transparency_data else "RGB"), side)
    return None


def encoded(picture: Image.Image) -> tuple[str, bytes]:
    """Its media type and its file: a PNG, unless it is a photo, for which that is several times larger."""
    file, is_flat = io.BytesIO(), picture.mode != "RGB" or picture.getcolors(64) is not None
    picture.info = {}  # A colour profile or a comment may be many times its size.
    picture.save(file, kind := "png" if is_flat else "jpeg", quality=80)
    return f"image/{kind}", file.getvalue()


def _axes(shape: tuple[int, ...]) -> tuple[int, int] | None:
    """Those of the height and the width, if an image could have this shape."""
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNELS):
        return (0, 1) if min(shape[:2]) >= _LEAST_SIDE else None
    return (1, 2) if len(shape) == 3 and shape[0] in _CHANNELS and min(shape[1:]) >= _LEAST_SIDE else None


def _is_image(array: Any, shape: tuple[int, ...]) -> bool:
    could_be_tokens = len(shape) == 2 and dtype_name(array) in ("int32", "int64")
    return is_real(array) and _axes(shape) is not None and not could_be_tokens


def _of_array(array: Any, side: int) -> Image.Image:
    down, across = _axes(tuple(array.shape)) or (0, 1)
    height, width = array.shape[down], array.shape[across]
    part = array[(slice(None),) * down + tuple(slice(None, None, max(1, n // (3 * side))) for n in (height, width))]
    pixels = np.moveaxis(as_numpy(part), 0, -1) if down else as_numpy(part)
    levels = _levels(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if pixels.ndim == 2 and pixels.dtype.kind == "f":  # Such as a spectrogram.
        stops = np.linspace(0, 255, len(_HEAT))
        levels = np.stack([np.interp(levels, stops, channel) for channel in _HEAT.T], -1).astype(np.uint8)
    return _finished(Image.fromarray(levels), side, (width, height))


def _levels(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Values from 0 to 1, or to 255, keep their brightness. Any others, such as normalised ones, are stretched."""
    if pixels.dtype == np.uint8 and (pixels.ndim == 3 or pixels.max() > 1):
        return pixels
    values = pixels.astype(float)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 255 and (pixels.ndim == 3 or low == high):
        low, high = 0, 1 if high <= 1 else 255 if high > 16 else high
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num((values - low) / (high - low)).clip(0, 1) * 255 + 0.5, np.uint8)


def _fitted(width: int, height: int, side: int) -> tuple[int, int]:
    return max(1, round(width * side / max(width, height))), max(1, round(height * side / max(width, height)))


def _finished(picture: Image.Image, side: int, size: tuple[int, int] | None = None) -> Image.Image:
    width, height = size or picture.size
    is_strip = max(width, height) > 3 * min(width, height)  # In its own proportions, it would be a mere line.
    width, height = _fitted(width, height, 2 * side if is_strip and width > height else side)
    size = (max(width, side // 3), max(height, side // 2)) if is_strip else (width, height)
    return picture.resize(size, Image.Resampling.NEAREST if size[0] > picture.width else Image.Resampling.BOX)
