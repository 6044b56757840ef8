"""This module resizes with Pillow's filters and geometry: by a kernel, or exactly by Pillow itself."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from flowline_ops.image._convolution import Filter, convolve
from flowline_ops.image._geometry import Box, FractionalBox, Shape, shape_of, view
from flowline_ops.image._memory import Pixels, blended

Interpolation: TypeAlias = Literal["bilinear", "bicubic", "lanczos", "nearest"]


def _bicubic(x: Pixels) -> Pixels:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


_FILTERS = {
    "bilinear": Filter(1, np.array([1.0, 0.0])),
    "bicubic": Filter(2, _bicubic(np.linspace(0, 2, 1025))),
    "lanczos": Filter(3, np.sinc(np.linspace(0, 3, 1537)) * np.sinc(np.linspace(0, 1, 1537))),
}
INTERPOLATIONS = (*_FILTERS, "nearest")


def radius_of(interpolation: Interpolation) -> int:
    """Return how many new pixels away from its centre a filter reads."""
    return _FILTERS[interpolation].radius


def overshoots(interpolation: Interpolation) -> bool:
    """Each pass clips what overshoots, so such a filter matches Pillow's only if it goes across first, then down."""
    return interpolation in ("bicubic", "lanczos")


def needs_pillow(interpolation: Interpolation, source: Shape, target: Shape) -> bool:
    """Whether the order of the passes matters, and is one that newer releases of Pillow choose otherwise."""
    shorter, narrower = source.height - target.height, source.width - target.width
    return overshoots(interpolation) and shorter > max(0, 2 * narrower)


def resample(pixels: Pixels, region: Box, shape: Shape, interpolation: Interpolation, exact: bool = False) -> Pixels:
    """Return a new image of `shape` from a region of this one. Each channel is resized on its own."""
    old_shape = shape_of(region)
    if shape == old_shape:
        return view(pixels, region).copy()
    if interpolation == "nearest":
        return _nearest(np.atleast_3d(view(pixels, region)), shape).reshape(shape + pixels.shape[2:])
    if exact or pixels.dtype != np.uint8 or needs_pillow(interpolation, old_shape, shape):
        by_pillow = partial(_by_pillow, shape=shape, interpolation=interpolation)
        return blended(view(pixels, region), by_pillow, by_pillow)
    if pixels.ndim == 2:
        return resample_box(pixels[..., None], region, region, shape, interpolation)[..., 0]
    return resample_box(pixels, region, region, shape, interpolation)


def resample_box(
    pixels: Pixels, region: Box, box: FractionalBox, shape: Shape, interpolation: Interpolation, sideways: bool = False
) -> Pixels:
    """Return an image of `shape` from a box of uint8 pixels. The filter also reads those around it, within `region`.

    `sideways` says that the image will be transposed, so that the pass across it is to come second.
    """
    filter = _FILTERS[interpolation]
    # Where the order is free, the cheaper pass, which is down, takes the larger image.
    return convolve(pixels, region, box, shape, filter, filter, down_first=sideways or not overshoots(interpolation))


def _by_pillow(pixels: Pixels, shape: Shape, interpolation: Interpolation) -> Pixels:
    if pixels.shape[2:] not in ((), (3,)):  # Of two channels or four, Pillow would take the last for alpha.
        return np.dstack([_by_pillow(plane, shape, interpolation) for plane in np.moveaxis(pixels, 2, 0)])
    return np.array(Image.fromarray(pixels).resize(shape[::-1], Image.Resampling[interpolation.upper()]))


def _nearest(pixels: Pixels, shape: Shape) -> Pixels:
    height, width, channels = pixels.shape
    rows = pixels.take(_nearest_samples(shape.height, height, 1), axis=0).reshape(shape.height, -1)
    return rows.take(_nearest_samples(shape.width, width, channels), axis=1, mode="wrap")


@lru_cache(maxsize=64)
def _nearest_samples(count: int, length: int, channels: int) -> Pixels:
    # A running sum, because that is how Pillow rounds a pixel that falls exactly between two.
    steps = np.full(count, length / count)
    steps[0] /= 2
    picks = np.minimum(steps.cumsum().astype(np.intp), length - 1)
    return np.ravel(picks[:, None] * channels + np.arange(channels))
