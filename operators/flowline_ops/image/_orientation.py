"""How a file's stored pixels turn into the upright picture."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from flowline_ops.image._geometry import FractionalBox, Shape
from flowline_ops.image._memory import Pixels, copy_rgb


class Orientation(NamedTuple):
    """Mirror the stored pixels as told, and then transpose them as told."""

    left_right: bool = False
    top_bottom: bool = False
    transposed: bool = False

    def upright(self, stored: Pixels) -> Pixels:
        """Return the turned pixels as a new array, or `stored` itself if there is nothing to turn."""
        if not any(self):
            return stored
        view = stored[:: -1 if self.top_bottom else 1, :: -1 if self.left_right else 1]
        view = view.swapaxes(0, 1) if self.transposed else view
        pixel_bytes = stored[0, 0].nbytes
        if stored.ndim < 3 or not (self.left_right or self.transposed):
            return view.copy()
        if pixel_bytes in (2, 4, 8) and stored.strides[2] == stored.itemsize:
            return view.view(f"u{pixel_bytes}").copy().view(stored.dtype)
        is_rgb = pixel_bytes == 3 and stored.dtype == np.uint8
        return copy_rgb(view, np.empty(view.shape, np.uint8)) if is_rgb else view.copy()

    def turned(self, shape: Shape) -> Shape:
        """Return the upright shape for a stored one, or the reverse."""
        return Shape(shape.width, shape.height) if self.transposed else shape

    def stored_box(self, box: FractionalBox, stored: Shape) -> FractionalBox:
        """Return where a box of the upright picture lies among the stored pixels."""
        left, top, right, bottom = (box[1], box[0], box[3], box[2]) if self.transposed else box
        if self.left_right:
            left, right = stored.width - right, stored.width - left
        if self.top_bottom:
            top, bottom = stored.height - bottom, stored.height - top
        return left, top, right, bottom


_AS_STORED = Orientation()
_BY_EXIF_VALUE = {
    2: Orientation(left_right=True),
    3: Orientation(left_right=True, top_bottom=True),
    4: Orientation(top_bottom=True),
    5: Orientation(transposed=True),
    6: Orientation(top_bottom=True, transposed=True),
    7: Orientation(left_right=True, top_bottom=True, transposed=True),
    8: Orientation(left_right=True, transposed=True),
}


def orientation_of(image: Image.Image) -> Orientation:
    """Read the EXIF orientation. Like a viewer, show the pixels as stored if it is missing or unreadable."""
    try:
        return _BY_EXIF_VALUE.get(image.getexif().get(ExifTags.Base.Orientation, 1), _AS_STORED)
    except Exception:  # Pillow's EXIF parser raises a different type for each fault.
        return _AS_STORED


def orientation_in(info: dict[str, bytes]) -> Orientation:
    """Like `orientation_of`, for an image's `info` alone."""
    if not info:
        return _AS_STORED
    holder = Image.Image()
    holder.info.update(info.items())
    return orientation_of(holder)
