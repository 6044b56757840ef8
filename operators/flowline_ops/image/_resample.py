"""Antialiased resampling with Pillow's filters and geometry, in SIMD where a wheel for that exists."""

from __future__ import annotations

import math
import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import PIL
from PIL import Image

from flowline_ops._scratch import scratch
from flowline_ops.image._arrays import to_pillow
from flowline_ops.image._geometry import FractionalBox, Shape
from flowline_ops.image._memory import Pixels, narrowed, shared, widened

Interpolation: TypeAlias = Literal["bilinear", "bicubic", "lanczos", "nearest"]


class _Filter(NamedTuple):
    pillow: Image.Resampling
    simd: str
    radius: int

    def reach(self, start: float, stop: float, count: int, length: int) -> tuple[int, int]:
        """Return the span of `length` pixels that is read to make `count` from those between `start` and `stop`."""
        margin = self.radius * max((stop - start) / count, 1) + 1
        return max(int(start - margin), 0), min(math.ceil(stop + margin), length)


_FILTERS = {
    "bilinear": _Filter(Image.Resampling.BILINEAR, "bilinear", 1),
    "bicubic": _Filter(Image.Resampling.BICUBIC, "catmull_rom", 2),
    "lanczos": _Filter(Image.Resampling.LANCZOS, "lanczos3", 3),
}
INTERPOLATIONS = (*_FILTERS, "nearest")

# The resizer reads Pillow's C structures, so it is used only with the releases whose layout it is known to fit.
HAS_SIMD = find_spec("cykooz_resizer") is not None and 11 <= int(PIL.__version__.split(".")[0]) <= 13
if HAS_SIMD:
    import cykooz_resizer as simd  # type: ignore[import-untyped]

_per_thread = threading.local()


def overshoots(interpolation: Interpolation) -> bool:
    """Each pass clips what overshoots, so such a filter matches Pillow's only if it goes across first, then down."""
    return interpolation in ("bicubic", "lanczos")


def needs_pillow(interpolation: Interpolation, source: Shape, target: Shape) -> bool:
    """Whether the order of the passes matters, and is one that newer releases of Pillow choose otherwise."""
    shorter, narrower = source.height - target.height, source.width - target.width
    return overshoots(interpolation) and shorter > max(0, 2 * narrower)


def resample(
    pixels: Pixels, shape: Shape, interpolation: Interpolation, box: FractionalBox | None = None, exact: bool = False
) -> Pixels:
    """Return a new image of `shape` from the pixels in `box`. The filter also reads the pixels around the box."""
    if pixels.ndim == 2:
        return resample(pixels[..., None], shape, interpolation, box, exact)[..., 0]
    height, width, channels = pixels.shape
    if box is None:
        box, exact = (0, 0, width, height), exact or needs_pillow(interpolation, Shape(height, width), shape)
    if shape == (height, width) and box == (0, 0, width, height):
        return pixels.copy()
    if interpolation == "nearest":
        return _nearest(pixels, shape, box)
    kernel = _FILTERS[interpolation]
    if pixels.dtype != np.uint8 or channels > 4:
        return _by_float_planes(pixels, shape, box, kernel)
    if HAS_SIMD and not exact and channels != 2 and not (channels == 4 and overshoots(interpolation)):
        return _by_simd(pixels, shape, box, interpolation)
    image = to_pillow(pixels)
    if overshoots(interpolation) and not exact and channels == 3:  # Given a box, Pillow might go down first.
        image = image.resize((shape.width, height), kernel.pillow, (box[0], 0, box[2], height))
        box = 0, box[1], shape.width, box[3]
    return np.atleast_3d(np.array(image.resize(shape[::-1], kernel.pillow, box)))


def _nearest(pixels: Pixels, shape: Shape, box: FractionalBox) -> Pixels:
    height, width, channels = pixels.shape
    rows = pixels.take(_nearest_samples(shape.height, box[1], box[3], height, 1), axis=0).reshape(shape.height, -1)
    samples = _nearest_samples(shape.width, box[0], box[2], width, channels)
    return rows.take(samples, axis=1, mode="wrap").reshape(*shape, channels)


@lru_cache(maxsize=64)
def _nearest_samples(count: int, start: float, stop: float, length: int, channels: int) -> Pixels:
    # A running sum, because that is how Pillow rounds a pixel that falls exactly between two.
    steps = np.full(count, (stop - start) / count)
    steps[0] = start + steps[0] / 2
    picks = np.minimum(steps.cumsum().astype(np.intp), length - 1)
    return np.ravel(picks[:, None] * channels + np.arange(channels))


def _by_float_planes(pixels: Pixels, shape: Shape, box: FractionalBox, kernel: _Filter) -> Pixels:
    if pixels.dtype.kind not in "uif":
        raise TypeError(f"Pixels of type {pixels.dtype} cannot be blended. Resize them with interpolation='nearest'.")
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
    out = np.stack([np.asarray(plane.resize(shape[::-1], kernel.pillow, box)) for plane in planes], axis=-1)
    if pixels.dtype.kind != "f":
        limits = np.iinfo(pixels.dtype)
        out = out.astype(np.float64).round().clip(limits.min, limits.max)
    return out.astype(pixels.dtype, copy=False)


def resample_padded(rgbx: Pixels, shape: Shape, interpolation: Interpolation, box: FractionalBox) -> Pixels:
    """Like `resample` for RGB pixels that are padded to four bytes, which is faster. Returns three channels."""
    if not HAS_SIMD:
        return resample(narrowed(np.ascontiguousarray(rgbx)), shape, interpolation, box)
    out = scratch("resized", (*shape, 4))
    _both_passes(rgbx, box, out, "CMYK", interpolation)  # As CMYK, the fourth byte is not taken for alpha.
    return narrowed(out)


def _by_simd(pixels: Pixels, shape: Shape, box: FractionalBox, interpolation: Interpolation) -> Pixels:
    kernel = _FILTERS[interpolation]
    _, width, channels = pixels.shape
    if channels != 3:
        out = np.empty((*shape, channels), np.uint8)
        _both_passes(pixels, box, out, "L" if channels == 1 else "RGBA", interpolation)
        return out
    left, top, right, bottom = box
    first, last = kernel.reach(left, right, shape.width, width)
    if overshoots(interpolation):
        wide = widened(pixels[:, first:last])
        return resample_padded(wide, shape, interpolation, (left - first, top, right - first, bottom))
    # The resizer shares memory only through Pillow, whose pixels have one byte or four. The vertical pass
    # does not care where a pixel ends, so it runs on rows of bytes, and only its result is widened.
    rows = scratch("rows", (shape.height, last - first, 3))
    _convolve(pixels, (first * 3, top, last * 3, bottom), rows, "L", kernel)
    return resample_padded(widened(rows), shape, interpolation, (left - first, 0, right - first, shape.height))


def _both_passes(source: Pixels, box: FractionalBox, target: Pixels, mode: str, interpolation: Interpolation) -> None:
    kernel = _FILTERS[interpolation]
    if overshoots(interpolation):  # Left to itself, the resizer goes down first and then across.
        left, top, right, bottom = box
        first, last = kernel.reach(top, bottom, len(target), len(source))
        columns = scratch("columns", (last - first, *target.shape[1:]))
        _convolve(source, (left, first, right, last), columns, mode, kernel)
        source, box = columns, (0, top - first, target.shape[1], bottom - first)
    _convolve(source, box, target, mode, kernel)


def _convolve(source: Pixels, box: FractionalBox, target: Pixels, mode: str, kernel: _Filter) -> None:
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = simd.Resizer()  # It keeps the memory between its two passes, behind a lock.
    _per_thread.resizer.resize_pil(shared(source, mode), shared(target, mode), _options(box, kernel.simd))


@lru_cache(maxsize=64)
def _options(box: FractionalBox, filter_name: str) -> simd.ResizeOptions:
    # On a grid of binary fractions, the resizer's own `left + width` cannot round to past the edge.
    left, top, right, bottom = (math.floor(edge * 2**20) / 2**20 for edge in box)
    algorithm = simd.ResizeAlg.convolution(simd.FilterType[filter_name])
    return simd.ResizeOptions(algorithm, crop_box=simd.CropBox(left, top, right - left, bottom - top))
