"""Decodes a JPEG at a half, a quarter or an eighth of its size, where the resized result hardly differs.

A JPEG decoder shrinks by averaging blocks of pixels. That differs from resizing the full picture in two ways:
fine detail aliases, and the ringing beside a hard edge is averaged before it is clipped to 0..255, not after.
The constants here keep the result within 45 dB of the full decode; tests/image/test_load.py holds them to that.
"""

from __future__ import annotations

import numpy as np

from flowline_ops.image._fine_detail import fine_detail
from flowline_ops.image._geometry import FractionalBox
from flowline_ops.image._memory import Pixels
from flowline_ops.image._picture import JpegPicture
from flowline_ops.image._resample import Interpolation

# How many decoded pixels each output pixel needs along a side. A sharper filter lets more aliasing through.
_OVERSAMPLING = {"bilinear": 2.1, "bicubic": 3.0, "lanczos": 3.4}
# How much detail, finer than each reduced decode, that oversampling can bear if it is one regular pattern.
_MOST_FINE_DETAIL = {2: 5, 4: 6.5, 8: 8}
# How much roughness that oversampling can bear. Most photos have 20 to 50; print and noise have over 80.
_MOST_ROUGHNESS = 56
_MOST_CLIPPED_ROUGHNESS = 16
# The rows that are sampled, as fractions of the height: a few, and many if those look too rough.
# Uneven steps cannot fall in step with lines of print.
_SAMPLES = [np.sort(np.arange(1, count + 1) * 0.618034 % 1)[:, None] for count in (13, 47)]


def decode_for_resizing(
    picture: JpegPicture, box: FractionalBox, reduction: float, interpolation: Interpolation, draft: bool
) -> tuple[Pixels | None, int]:
    """Return `picture.padded(shrink)` and `shrink`, given that `box` of it is to be made `reduction` times smaller."""
    lopsided = picture.header.sampling not in ("444", "420", "Gray")  # Colour is halved along one side only.
    room = reduction if draft else reduction / _OVERSAMPLING[interpolation] / (1.25 if lopsided else 1)
    most = min(room, (box[2] - box[0]) / 16, (box[3] - box[1]) / 16)
    shrink = 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1
    while shrink > 1 and not draft and _would_alias(picture, shrink, room):
        shrink //= 2
    if draft or shrink == 1:
        return picture.padded(shrink, rough=draft), shrink
    if (pixels := picture.padded(shrink)) is not None:
        left, top, right, bottom = (int(edge / shrink) for edge in box)
        # Few photos are too rough, so decoding those twice is cheaper than decoding all of them larger.
        for sample in _SAMPLES:
            roughness, clipped_roughness = _roughness(pixels[top:bottom, left:right], sample)
            if roughness <= _MOST_ROUGHNESS * room / shrink and clipped_roughness <= _MOST_CLIPPED_ROUGHNESS:
                return pixels, shrink
    return picture.padded(1), 1


def _would_alias(picture: JpegPicture, shrink: int, room: float) -> bool:
    return fine_detail(picture.data, picture.header, shrink) > _MOST_FINE_DETAIL[shrink] * room / shrink


def _roughness(pixels: Pixels, sample: Pixels) -> tuple[float, float]:
    """Estimate the root mean square of the Laplacian: of all samples, and counting only those near 0 or 255."""
    rows = pixels[(sample * (len(pixels) - 2)).astype(np.intp) + np.arange(3)]
    above, middle, below = rows.astype(np.int16).swapaxes(0, 1)
    laplacian = middle[:, 1:-1] * 4
    for neighbour in above[:, 1:-1], below[:, 1:-1], middle[:, :-2], middle[:, 2:]:
        laplacian -= neighbour
    is_clipped = rows[:, 1, 1:-1] + np.uint8(8) < 16  # The sum wraps around.
    count = laplacian.size * 3 / 4  # The fourth channel is constant.
    both = np.array([laplacian, laplacian * is_clipped], np.float32).reshape(2, -1)
    roughness, clipped_roughness = np.sqrt(np.einsum("ij,ij->i", both, both) / count).tolist()
    return roughness, clipped_roughness
