"""Images as (height, width, channels) arrays, and the way to and from Pillow."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from PIL import Image

from flowline import Operator
from flowline_ops.image._colour import shown
from flowline_ops.image._memory import Pixels

ImageLike: TypeAlias = Pixels | Image.Image


class ImageOperator(Operator):
    """An operator without state, whose work is mostly done outside the GIL."""

    thread_safe = True


def as_array(img: ImageLike) -> Pixels:
    """Return an image as an array. One of (height, width) alone, such as a mask, stays as it is."""
    if isinstance(img, Image.Image):
        if img.mode in ("L", "LA", "RGBA", "F", "I", "I;16"):
            return np.atleast_3d(np.asarray(img))
        return shown(img, "L" if img.mode == "1" else "RGBA" if img.has_transparency_data else "RGB", None)
    if not isinstance(img, np.ndarray):
        hint = " Read a file with image.decode() or image.load() first." if _could_be_a_file(img) else ""
        raise TypeError(f"Expected an image, as a NumPy array or a Pillow image, not {type(img).__name__}.{hint}")
    if img.ndim not in (2, 3) or not img.size:
        raise ValueError(f"Expected an image of shape (height, width, channels), not {img.shape}.")
    return img


def _could_be_a_file(value: object) -> bool:
    return isinstance(value, str | bytes) or hasattr(value, "__fspath__") or hasattr(value, "read")


def to_pillow(pixels: Pixels) -> Image.Image:
    """Return an array of one to four channels as a Pillow image: grey, grey and alpha, RGB or RGBA."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
