"""Turns any colour model, bit depth and kind of transparency into the 8-bit pixels that a viewer shows."""

from __future__ import annotations

import io
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from PIL import ExifTags, Image

from flowline_ops._arguments import check_choice, is_whole
from flowline_ops._damage import UnsupportedFileError
from flowline_ops.image._arguments import bounds
from flowline_ops.image._memory import Pixels
from flowline_ops.image._pillow import rgb_from_pillow
from flowline_ops.image._samples import misread_type, stored_samples, typed_samples

Mode: TypeAlias = Literal["RGB", "RGBA", "L", "LA", "raw"]
Colour: TypeAlias = tuple[int, int, int]
ValueRange: TypeAlias = tuple[float, float]

WHITE: Colour = (255, 255, 255)
# Floats that are this far outside 0 to 1 still round to black or white.
_HALF_A_LEVEL = 0.5 / 255


class Rendering(NamedTuple):
    """The arguments of a decoder that say how stored samples become the pixels that it gives."""

    mode: Mode = "RGB"
    #: If the mode has no alpha, the pixels are laid over this. `None` drops alpha.
    background: Colour | None = None
    #: The samples that stand for black and white, in an image of over 8 bits.
    value_range: ValueRange | None = None

    def checked(self) -> Rendering:
        check_choice("mode", self.mode, get_args(Mode))
        colour = self.background
        is_colour = isinstance(colour, tuple) and len(colour) == 3
        if colour is not None and not (is_colour and all(is_whole(level) and 0 <= level <= 255 for level in colour)):
            raise ValueError(f"background must be a tuple (red, green, blue) from 0 to 255, or None, not {colour!r}.")
        if self.value_range is not None:
            if len(set(bounds("value_range", self.value_range))) == 1:
                raise ValueError(f"value_range must be (black, white), which differ, not {self.value_range!r}.")
            if self.mode == "raw":
                raise ValueError("mode='raw' gives the samples unscaled, so leave out value_range=.")
        return self


def shown(image: Image.Image, rendering: Rendering) -> Pixels:
    """Return a Pillow image's pixels as a new array."""
    if rendering.mode == "raw":
        return np.atleast_3d(stored_samples(image))
    image = _converted(image, *rendering)
    return rgb_from_pillow(image) if rendering.mode == "RGB" else np.atleast_3d(np.array(image))


def eight_bits(samples: Pixels, bits: int | None, value_range: ValueRange | None) -> Pixels:
    """Scale samples to uint8, by a rule that does not depend on their values, so that images stay comparable.

    `bits` is the depth of unsigned samples that fill their range, and `None` for all others.
    """
    if value_range is None and bits is not None:
        return (samples >> (bits - 8) if bits >= 8 else samples * np.float32(255 / (2**bits - 1))).astype(np.uint8)
    if value_range is None:
        finite = samples[np.isfinite(samples)]
        least, most = (finite.min().item(), finite.max().item()) if finite.size else (0, 0)
        if samples.dtype.kind != "f" or least < -_HALF_A_LEVEL or most > 1 + _HALF_A_LEVEL:
            raise UnsupportedFileError(
                f"its {samples.dtype} samples run from {least:g} to {most:g}, and nothing says which value is white. "
                "Pass value_range=(black, white) to scale them, or mode='raw' to keep them"
            )
    black, white = value_range or (0, 1)
    levels = np.nan_to_num((samples.astype(np.float64) - black) * (255 / (white - black)))
    return levels.clip(0, 255).round().astype(np.uint8)


def _converted(image: Image.Image, mode: str, background: Colour | None, value_range: ValueRange | None) -> Image.Image:
    if image.mode.startswith(("I", "F")) or misread_type(image):
        image = _eight_bit_grey(image, value_range)
    elif value_range is not None and (getattr(image, "stored_white", None) or 0) > 255:
        raise UnsupportedFileError(f"value_range= cannot be applied to the colours of this {image.format} file")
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


def _eight_bit_grey(image: Image.Image, value_range: ValueRange | None) -> Image.Image:
    """Scale deep samples down. Pillow's own conversion clips them, which leaves most such images white."""
    samples = typed_samples(image)
    tags = getattr(image, "tag_v2", {})
    is_unsigned = image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")
    if value_range is not None and image.format == "PPM":
        samples = stored_samples(image)
    levels = eight_bits(samples, tags.get(ExifTags.Base.BitsPerSample, (16,))[0] if is_unsigned else None, value_range)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white.
        levels = 255 - levels
    grey = Image.fromarray(levels)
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
