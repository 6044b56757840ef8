"""How a file's stored pixels turn into the upright picture."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from flowline_ops.image._geometry import Edge, Shape
from flowline_ops.image._jit import OutRows, Rows, kernel
from flowline_ops.image._memory import Pixels, as_rows, moved_whole

# A transposed copy reads this many rows at once, which stay in the cache.
_BAND = 64


@kernel
def turn_rgb(source: Rows, out: OutRows, left_right: bool, top_bottom: bool, transposed: bool) -> None:
    """Do what `Orientation` describes. NumPy takes ten times as long over pixels of three bytes."""
    height, width = len(source), source.shape[1] // 3
    if not transposed:
        for y in range(height):
            row = source[height - 1 - y if top_bottom else y]
            for x in range(width):
                for channel in range(3):
                    out[y, 3 * x + channel] = row[np.uint64(3 * (width - 1 - x) + channel)]
        return
    for top in range(0, height, _BAND):
        for x in range(width):
            old_x = width - 1 - x if left_right else x
            for y in range(top, min(top + _BAND, height)):
                old_y = np.uint64(height - 1 - y if top_bottom else y)
                for channel in range(3):
                    out[x, np.uint64(3 * y + channel)] = source[old_y, np.uint64(3 * old_x + channel)]


class Orientation(NamedTuple):
    """Mirror the stored pixels as told, and then transpose them as told."""

    left_right: bool = False
    top_bottom: bool = False
    transposed: bool = False

    def upright(self, stored: Pixels) -> Pixels:
        """Return the turned pixels as a new array, or `stored` itself if there is nothing to turn."""
        return moved_whole(stored, self._turn) if any(self) else stored

    def _turn(self, stored: Pixels) -> Pixels:
        height, width, size = stored.shape
        if not (self.left_right or self.transposed):
            return stored[::-1].copy()
        shape = (width, height, size) if self.transposed else stored.shape
        if size == 3:
            turn_rgb(as_rows(stored), as_rows(out := np.empty(shape, np.uint8)), *self)
            return out
        # NumPy moves a pixel much faster as one item than byte by byte.
        whole = as_rows(stored).view(f"V{size}")[:: -1 if self.top_bottom else 1, :: -1 if self.left_right else 1]
        return (whole.T if self.transposed else whole).copy().view(np.uint8).reshape(shape)

    def turned(self, shape: Shape) -> Shape:
        """Return the upright shape for a stored one, or the reverse."""
        return Shape(shape.width, shape.height) if self.transposed else shape

    def stored_box(self, box: tuple[Edge, Edge, Edge, Edge], stored: Shape) -> tuple[Edge, Edge, Edge, Edge]:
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


def orientation_numbered(value: int) -> Orientation:
    """Return the orientation that an EXIF or TIFF tag with this value stands for."""
    return _BY_EXIF_VALUE.get(value, _AS_STORED)


def orientation_of(image: Image.Image) -> Orientation:
    """Read the EXIF orientation. Like a viewer, show the pixels as stored if it is missing or unreadable."""
    try:
        return orientation_numbered(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow's EXIF parser raises a different type for each fault.
        return _AS_STORED


def orientation_in(info: dict[str, bytes]) -> Orientation:
    """Like `orientation_of`, for an image's `info` alone."""
    if not info:
        return _AS_STORED
    holder = Image.Image()
    holder.info.update(info.items())
    return orientation_of(holder)
