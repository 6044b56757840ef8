"""This module blurs an image by a Gaussian."""

from __future__ import annotations

from functools import partial

import numpy as np

from flowline_ops.image._convolution import Filter, convolve
from flowline_ops.image._geometry import Shape
from flowline_ops.image._memory import Pixels, blended

# This many standard deviations out, a weight is under a millionth of the middle one.
_REACH = 5.3


def blur(pixels: Pixels, sides: tuple[int, int], sigma: float) -> Pixels:
    """Blur with the image mirrored past its edges. `sides` is (across, down)."""
    x, y = (min(side // 2, int(_REACH * sigma)) for side in sides)
    across, down = (np.exp(-0.5 * (np.arange(far + 1) / sigma) ** 2) for far in (x, y))
    mirrored = np.pad(pixels, [(y, y), (x, x), (0, 0)][: pixels.ndim], "reflect")
    return blended(mirrored, *(partial(each, across=across, down=down) for each in (_blur_bytes, _blur_plane)))


def _blur_bytes(mirrored: Pixels, across: Pixels, down: Pixels) -> Pixels:
    x, y, whole = len(across) - 1, len(down) - 1, Shape(*mirrored.shape[:2])
    box, shape = (x, y, whole.width - x, whole.height - y), Shape(whole.height - 2 * y, whole.width - 2 * x)
    filter_across, filter_down = (Filter(len(half), np.append(half, 0)) for half in (across, down))
    return convolve(mirrored, whole.box, box, shape, filter_across, filter_down, down_first=True)


def _blur_plane(plane: Pixels, across: Pixels, down: Pixels) -> Pixels:
    for half in down, across:
        weights = np.concatenate([half[:0:-1], half]).astype(np.float32)
        windows = np.lib.stride_tricks.sliding_window_view(plane, len(weights), axis=0)
        plane = np.einsum("yxw,w->xy", windows, weights / weights.sum())
    return plane
