"""Turns decoded frames into what a player shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowline_ops.video._container import pyav
from flowline_ops.video._hdr import HLG, PQ, tone_mapped
from flowline_ops.video._pictures import Picture

#: RGB, shaped (height, width, 3), or (frames, height, width, 3) for a clip.
Pixels: TypeAlias = NDArray[np.uint8]
#: The short side, or (height, width).
Size: TypeAlias = int | tuple[int, int]


class Display:
    """Shows the frames of one video upright and with square pixels, all at the size of the first."""

    def __init__(self, first: Picture, resize: Size | None) -> None:
        frame = first.frame
        self._transpose, self._row_step, self._column_step = _orientation(frame)
        height, width = frame.height, max(1, round(frame.width * first.pixel_aspect))
        if isinstance(resize, Sequence):
            height, width = resize[::-1] if self._transpose else resize
        elif resize is not None:
            short = min(height, width)
            height, width = resize * height // short, resize * width // short
        self._height, self._width, self.pixels = height, width, height * width
        self._scaler = pyav().video.reformatter.VideoReformatter()

    def show(self, picture: Picture) -> Pixels:
        curve = picture.frame.color_trc
        is_hdr = curve in (PQ, HLG)
        layout = "rgb48le" if is_hdr else "rgb24"
        rgb = self._scaler.reformat(picture.frame, self._width, self._height, layout, threads=1)
        pixels: Pixels = tone_mapped(rgb.to_ndarray(), curve) if is_hdr else rgb.to_ndarray()
        pixels = (pixels.swapaxes(0, 1) if self._transpose else pixels)[:: self._row_step, :: self._column_step]
        # A frame that needed no conversion is still the decoder's, which predicts others from it.
        return pixels.copy() if rgb is picture.frame else np.ascontiguousarray(pixels)


def _orientation(frame: Any) -> tuple[bool, int, int]:
    """Read the nearest quarter turn or mirror: whether to swap the axes, then the steps along rows and columns."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    # The stored point (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    transpose = abs(b) > abs(a)
    down, across = (b, c) if transpose else (d, a)
    return transpose, -1 if down < 0 else 1, -1 if across < 0 else 1
