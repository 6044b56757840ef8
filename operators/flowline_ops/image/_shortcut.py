"""Decodes a JPEG at a half, a quarter or an eighth of its size, where the resized result hardly differs.

A JPEG decoder shrinks by averaging blocks of pixels. That differs from resizing the full picture in two ways:
fine detail aliases, and the ringing beside a hard edge is averaged before it is clipped to 0..255, not after.
Three things keep the result close. A sample of the file's fine detail chooses the size. The detail that this size
cannot hold is taken out before decoding, which bounds the harm where the sample missed it. And a result that is rough
anyway is decoded again at full size. tests/image/test_load.py holds the constants here to the manual's bounds.
"""

from __future__ import annotations

import numpy as np

from flowline_ops.image._fine_detail import fine_detail, without_fine_detail
from flowline_ops.image._geometry import FractionalBox
from flowline_ops.image._jit import Rows, kernel
from flowline_ops.image._memory import Pixels, as_rows
from flowline_ops.image._picture import JpegPicture
from flowline_ops.image._resample import Interpolation

# How many decoded pixels each output pixel needs along a side. A sharper filter lets more aliasing through.
_OVERSAMPLING = {"bilinear": 2.1, "bicubic": 3.0, "lanczos": 3.4}
# How much detail, finer than each reduced decode, that oversampling can bear if it is one regular pattern.
_MOST_FINE_DETAIL = {2: 5, 4: 6.5}
# How much roughness that oversampling can bear. Most photos have 20 to 50; print and noise have over 80.
_MOST_ROUGHNESS = 56
_MOST_CLIPPED_ROUGHNESS = 16


def decode_for_resizing(
    picture: JpegPicture, box: FractionalBox, reduction: float, interpolation: Interpolation, draft: bool
) -> tuple[Pixels | None, int]:
    """Return `picture.reduced(shrink)` and `shrink`, given that `box` of it is to be made `reduction` times smaller."""
    lopsided = picture.header.sampling not in ("444", "420", "Gray")  # Colour is halved along one side only.
    room = reduction if draft else reduction / _OVERSAMPLING[interpolation] / (2 if lopsided else 1)
    most = min(room, (box[2] - box[0]) / 16, (box[3] - box[1]) / 16)
    # An eighth of the size is each block's mean, from which no fine detail can be taken out first.
    shrink = 8 if most >= 8 and draft else 4 if most >= 4 else 2 if most >= 2 else 1
    while shrink > 1 and not draft and _would_alias(picture, shrink, room):
        shrink //= 2
    if draft or shrink == 1:
        return picture.reduced(shrink, rough=draft), shrink
    smooth = without_fine_detail(picture.data, picture.header, shrink)
    if (pixels := picture.reduced(shrink, data=smooth)) is not None:
        left, top, right, bottom = (int(edge / shrink) for edge in box)
        roughness, clipped_roughness = measure_roughness(as_rows(pixels)[top:bottom], 3 * left, 3 * right)
        # Few photos are too rough, so decoding those twice is cheaper than decoding all of them larger.
        if roughness <= _MOST_ROUGHNESS * room / shrink and clipped_roughness <= _MOST_CLIPPED_ROUGHNESS:
            return pixels, shrink
    return picture.reduced(1), 1


def _would_alias(picture: JpegPicture, shrink: int, room: float) -> bool:
    return fine_detail(picture.data, picture.header, shrink) > _MOST_FINE_DETAIL[shrink] * room / shrink


@kernel
def measure_roughness(rows: Rows, start: int, stop: int) -> tuple[float, float]:
    """Return the root mean square of the Laplacian of RGB bytes: of all, and counting only those near 0 or 255."""
    total = near_limits = 0.0
    length = stop - start - 6
    for y in range(1, len(rows) - 1):
        above, middle, below = rows[y - 1, start + 3 :], rows[y, start + 3 :], rows[y + 1, start + 3 :]
        left, right = rows[y, start:], rows[y, start + 6 :]
        in_row = near_limits_in_row = np.int64(0)
        for x in range(length):
            laplacian = np.int16(4 * middle[x] - above[x] - below[x] - left[x] - right[x])
            square = np.int32(laplacian * laplacian)
            in_row += square
            near_limits_in_row += square * (np.uint8(middle[x] + 8) < 16)  # The sum wraps around.
        total, near_limits = total + float(in_row), near_limits + float(near_limits_in_row)
    count = (len(rows) - 2) * length
    return (total / count) ** 0.5, (near_limits / count) ** 0.5
