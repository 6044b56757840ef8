"""Images as (height, width, channels) arrays, and the way to and from Pillow."""

from __future__ import annotations

from typing import Any, ClassVar, TypeAlias

import numpy as np
from PIL import Image

from flowline import Operator
from flowline_ops.image._colour import Rendering, shown
from flowline_ops.image._jit import kernel
from flowline_ops.image._memory import PaletteIndices, Pixels
from flowline_ops.image._samples import typed_samples

ImageLike: TypeAlias = Pixels | Image.Image

# More than a multispectral camera has bands.
_MOST_LIKELY_CHANNELS = 16


class ImageOperator(Operator):
    """An operator without state, whose work is mostly done outside the GIL."""

    thread_safe = True
    _kernels: ClassVar[tuple[kernel[..., Any], ...]] = ()

    def setup(self) -> None:
        """Compile or load the kernels now, so that the first row does not wait for them and pass its `timeout=`."""
        for each in self._kernels:
            each.compiled()


def as_array(img: ImageLike) -> Pixels:
    """Return an image as an array. One of (height, width) alone stays so, and a palette image gives its indices."""
    if isinstance(img, Image.Image):
        if has_palette(img):
            return np.atleast_3d(np.array(img))
        if img.mode.startswith(("I", "F")) or (img.mode in ("L", "LA", "RGBA") and "transparency" not in img.info):
            return np.atleast_3d(typed_samples(img))
        return shown(img, Rendering("L" if img.mode == "1" else "RGBA" if img.has_transparency_data else "RGB"))
    if not isinstance(img, np.ndarray):
        hint = " Read a file with image.decode() or image.load() first." if _could_be_a_file(img) else ""
        if hasattr(img, "permute"):
            hint = " Pass tensor.numpy(), or tensor.permute(1, 2, 0).numpy() if its channels come first."
        raise TypeError(f"Expected an image, as a NumPy array or a Pillow image, not {type(img).__name__}.{hint}")
    if img.ndim not in (2, 3) or not img.size:
        raise ValueError(f"Expected an image of shape (height, width, channels), not {img.shape}.")
    if img.ndim == 3 and len(img) in (1, 3) and min(img.shape[1:]) > _MOST_LIKELY_CHANNELS:
        raise ValueError(
            f"Expected an image of shape (height, width, channels), and {img.shape} has its channels first. "
            "Put this step before normalize, or pass img.transpose(1, 2, 0)."
        )
    return img


def has_palette(img: ImageLike) -> bool:
    """Whether the image holds indices, such as a mask's class ids, which must never be blended."""
    if isinstance(img, PaletteIndices):
        return img.dtype.kind in "ui"
    return isinstance(img, Image.Image) and img.mode in ("P", "PA")


def marked_like(original: ImageLike, pixels: Pixels) -> Pixels:
    """Return pixels that were made from `original`. If they are indices, they say so to the next operator."""
    return pixels.view(PaletteIndices) if has_palette(original) else pixels


def as_ids(mask: ImageLike) -> Pixels:
    """Like `as_array`, but a Pillow image gives its own numbers, whatever it says of colours or transparency."""
    return np.atleast_3d(typed_samples(mask)) if isinstance(mask, Image.Image) else as_array(mask)


def has_alpha(img: ImageLike) -> bool:
    """Whether the image itself says that its last channel is alpha, which an array cannot."""
    return isinstance(img, Image.Image) and img.has_transparency_data and not img.mode.startswith(("I", "F", "P"))


def as_colours(img: ImageLike) -> Pixels:
    """Like `as_array`, for an operator that takes the values for brightness, which indices are not."""
    if has_palette(img):
        raise TypeError(
            "This operator works on colours, and a palette image holds indices, which may be a mask's class ids. "
            "If it is a picture, read it with image.decode(), which gives its colours."
        )
    return as_array(img)


def _could_be_a_file(value: object) -> bool:
    return isinstance(value, str | bytes) or hasattr(value, "__fspath__") or hasattr(value, "read")


def to_pillow(pixels: Pixels) -> Image.Image:
    """Return an array of one to four channels as a Pillow image: grey, grey and alpha, RGB or RGBA."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
