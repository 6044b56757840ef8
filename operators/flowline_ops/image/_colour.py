"""Turns any colour model, bit depth and kind of transparency into the 8-bit pixels that a viewer shows."""

from __future__ import annotations

import io
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import ExifTags, Image

from flowline_ops.image._memory import Pixels, rgb_from_pillow
from flowline_ops.image._samples import misread_type, stored_samples, typed_samples

Mode: TypeAlias = Literal["RGB", "RGBA", "L", "LA", "raw"]
Colour: TypeAlias = tuple[int, int, int]

WHITE: Colour = (255, 255, 255)


def shown(image: Image.Image, mode: Mode, background: Colour | None) -> Pixels:
    """Return the pixels in `mode`. If that has no alpha, they are laid over `background`, or `None` drops alpha."""
    if mode == "raw":
        return np.atleast_3d(stored_samples(image))
    image = _converted(image, mode, background)
    return rgb_from_pillow(image) if mode == "RGB" else np.atleast_3d(np.array(image))


def _converted(image: Image.Image, mode: str, background: Colour | None) -> Image.Image:
    if image.mode.startswith(("I", "F")) or misread_type(image):
        image = _eight_bit_grey(image)
    elif image.mode == "CMYK" and (transform := _ink_to_screen(image.info.get("icc_profile"))):
        image = transform.apply(image)
    elif image.mode == "LAB":
        image = image.convert("RGB")
    if image.has_transparency_data:
        image = _in_mode(image, "RGBA")
        if background is not None and not mode.endswith("A"):
            canvas = Image.new("RGB", image.size, background)
            canvas.paste(image, mask=image)
            image = canvas
    return _in_mode(image, mode)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def _eight_bit_grey(image: Image.Image) -> Image.Image:
    """Scale deep samples down. Pillow's own conversion clips them, which leaves most such images white."""
    samples = typed_samples(image)
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        levels = samples >> (tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 8)
    else:
        # Floats run from 0 to 1. Other values have no agreed white, so they are stretched as scientific viewers do.
        finite = samples[np.isfinite(samples)]
        black, white = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        if image.mode == "F" and 0 <= black <= white <= 1:
            black, white = 0, 1
        levels = np.nan_to_num((samples.astype(np.float64) - black) * (255 / (white - black or 1))).clip(0, 255).round()
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white.
        levels = 255 - levels
    grey = Image.fromarray(levels.astype(np.uint8))
    if "transparency" in image.info:
        return Image.merge("LA", (grey, Image.fromarray(samples != image.info["transparency"]).convert("L")))
    return grey


@lru_cache(maxsize=8)
def _ink_to_screen(profile: bytes | None) -> Any:
    """Return the transform from a CMYK profile to sRGB, or `None` where a viewer would have no profile to use."""
    if not profile:
        return None
    from PIL import ImageCms

    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
    except ImageCms.PyCMSError:
        return None
