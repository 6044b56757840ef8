"""The numbers that a file stores, which Pillow rescales or gives the wrong type."""

from __future__ import annotations

import numpy as np
from PIL import ExifTags, Image

from flowline_ops._damage import UnsupportedFileError
from flowline_ops.image._memory import Pixels

_UNSIGNED, _SIGNED = 1, 2


def misread_type(image: Image.Image) -> str | None:
    """Return the type of a TIFF's samples, if Pillow holds their bits in a type of the other signedness."""
    if not (tags := getattr(image, "tag_v2", None)):
        return None
    kind = tags.get(ExifTags.Base.SampleFormat, (_UNSIGNED,))[0]
    return {("L", _SIGNED): "int8", ("I", _UNSIGNED): "uint32"}.get((image.mode, kind))


def typed_samples(image: Image.Image) -> Pixels:
    """Return Pillow's samples as a new array, in their true type and the machine's byte order."""
    samples: Pixels = np.array(image)
    if image.mode == "1":
        return np.minimum(samples.view(np.uint8), 1)  # Pillow's true is 255, which is no valid bool.
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    return samples.view(misread_type(image) or samples.dtype)


def stored_samples(image: Image.Image) -> Pixels:
    """Return the samples on the file's own scale."""
    samples = typed_samples(image)
    white = getattr(image, "stored_white", None)
    if (tags := getattr(image, "tag_v2", None)) and samples.dtype == np.uint8:
        white = None if image.mode == "1" else 2 ** tags.get(ExifTags.Base.BitsPerSample, (8,))[0] - 1
        if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white, and Pillow has inverted it.
            samples = (1 if image.mode == "1" else 255) - samples
    if image.format == "GIF" and image.mode not in ("L", "P"):
        raise UnsupportedFileError(
            "mode='raw' gives the palette indices of a GIF's first frame only, since each may have its own palette"
        )
    if white is None or image.mode in ("P", "PA"):
        return samples
    if white > 255 and samples.dtype == np.uint8:
        raise UnsupportedFileError(
            f"mode='raw' cannot give every bit of this {image.format} file's channels, which have over 8. "
            "Any other mode gives their high 8 bits"
        )
    full, dtype = (255, np.uint8) if white <= 255 else (65535, np.uint16)
    return (samples if white == full else np.rint(samples * (white / full))).astype(dtype, copy=False)
