"""Pixels to a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from flowline import Array
from flowline_ops._recycling import recycled
from flowline_ops.image._arrays import ImageLike, ImageOperator, as_colours
from flowline_ops.image._jit import Rows, kernel
from flowline_ops.image._memory import Pixels, as_rows

_Terms: TypeAlias = Annotated[NDArray[np.float32], "float32", 1, "read"]
_OutFloats: TypeAlias = Annotated[NDArray[np.float32], "float32", 2, "write"]
# Numba has no float16, so those are moved as their bits.
_Halves: TypeAlias = Annotated[NDArray[np.uint16], "uint16", 2, "read"]
_OutHalves: TypeAlias = Annotated[NDArray[np.uint16], "uint16", 2, "write"]


@dataclass(eq=False)
class normalize(ImageOperator):
    """Turn an image, a batch or a list of images into channel-first float32: `(pixels / 255 - mean) / std`.

    >>> batch = np.full((8, 224, 224, 3), 255, np.uint8)
    >>> x = normalize(mean=0.5, std=0.25)(batch)
    >>> x.shape, x.dtype.name, round(float(x.max()), 4)
    ((8, 3, 224, 224), 'float32', 2.0)

    `mean` and `std` are one number, or one for each channel; the defaults are ImageNet's.
    uint16 pixels are divided by 65,535, and floats must run from 0 to 1 already.
    `dtype="float16"` halves the result, and `channels_last=True` leaves its axes as (height, width, channels).
    """

    mean: float | Sequence[float] = (0.485, 0.456, 0.406)
    std: float | Sequence[float] = (0.229, 0.224, 0.225)
    _: KW_ONLY
    dtype: DTypeLike = "float32"
    channels_last: bool = False

    def __post_init__(self) -> None:
        mean, std = (np.array(values, np.float64).ravel() for values in (self.mean, self.std))
        if not (mean.size and std.size) or len({len(mean), len(std)} - {1}) > 1:
            raise ValueError(f"mean has {len(mean)} values and std {len(std)}. Give one, or one for each channel.")
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise ValueError(f"mean must be finite and std above 0, not {self.mean} and {self.std}.")
        if (mean > 2).any():
            raise ValueError(f"mean and std are on a scale of 0 to 1, so divide {self.mean} and {self.std} by 255.")
        if self.dtype not in ("float32", "float16", np.float32, np.float16):
            raise ValueError(f"dtype must be 'float32' or 'float16', not {self.dtype!r}.")
        self._dtype = np.dtype(self.dtype)
        self._mean, self._std = np.broadcast_arrays(mean, std)
        if ((1 + np.abs(mean)) / std).max() > np.finfo(self._dtype).max:
            raise ValueError(f"With std={self.std}, the result would not fit {self._dtype}.")
        self.output_types = (Array(self._dtype.name),)

    def setup(self) -> None:
        (_scale_rgb if self._dtype == np.float32 else _look_up_halves).compiled()

    def __call__(self, img: ImageLike | list[ImageLike]) -> Pixels:
        if not isinstance(img, list):
            self._write(pixels := _as_image_or_batch(img), out := self._empty(pixels.shape))
            return out
        # `batch_size=` and windows give a list. Each goes straight to its place, so nothing is stacked first.
        rows = [_as_image_or_batch(each) for each in img]
        if len(shapes := sorted({each.shape for each in rows})) != 1:
            raise ValueError(f"A list must hold images of one shape, not {shapes[:3]}. Resize or crop them first.")
        out = self._empty((len(rows), *shapes[0]))
        for pixels, place in zip(rows, out, strict=True):
            self._write(pixels, place)
        return out

    def _empty(self, shape: tuple[int, ...]) -> Pixels:
        *counts, height, width, channels = shape
        return recycled(shape if self.channels_last else (*counts, channels, height, width), self._dtype)

    def _write(self, batch: Pixels, out: Pixels) -> None:
        if batch.ndim == 3:
            batch, out = batch[None], out[None]
        channels = batch.shape[3]
        if len(self._mean) not in (1, channels):
            raise ValueError(
                f"mean and std are for {len(self._mean)} channels, but an image of shape {batch.shape[1:]} "
                f"has {channels}. Images are (height, width, channels); for another count, pass mean= and std=."
            )
        # Resampling may overshoot 1 a little. Far more means that the pixels were converted without being scaled.
        if batch.dtype.kind == "f" and (brightest := batch.max(initial=0)) > 2:
            raise ValueError(f"Float pixels must run from 0 to 1, but these reach {brightest}. Divide them by 255.")
        white = _full_scale(batch.dtype)
        black, gain = np.empty((2, channels), np.float32)
        black[:], gain[:] = self._mean * white, 1 / (self._std * white)
        if not out.size:
            return
        if batch.dtype == np.uint8 and self._dtype == np.float16:
            tables = ((np.arange(256, dtype=np.float32) - black[:, None]) * gain[:, None]).astype(np.float16)
            halves = as_rows(out).view(np.uint16)
            _look_up_halves(as_rows(batch), halves, tables.view(np.uint16), bool(self.channels_last))
        elif batch.dtype == np.uint8 and channels == 3:
            _scale_rgb(as_rows(batch), as_rows(out), black, gain, bool(self.channels_last))
        else:
            for channel, planes in enumerate(np.moveaxis(out, -1 if self.channels_last else 1, 0)):
                levels = np.subtract(batch[..., channel], black[channel], dtype=np.float32)
                np.multiply(levels, gain[channel], out=planes)


def _as_image_or_batch(img: ImageLike) -> Pixels:
    return img if isinstance(img, np.ndarray) and img.ndim == 4 else np.atleast_3d(as_colours(img))


@kernel
def _scale_rgb(images: Rows, out: _OutFloats, black: _Terms, gain: _Terms, channels_last: bool) -> None:
    """Each row is a whole image."""
    area = images.shape[1] // 3
    blacks, gains = (black[0], black[1], black[2]), (gain[0], gain[1], gain[2])
    for number in range(len(images)):
        pixels, result = images[number], out[number]
        if channels_last:
            for at in range(area):
                for channel in range(3):
                    result[3 * at + channel] = (pixels[3 * at + channel] - blacks[channel]) * gains[channel]
        else:
            for channel in range(3):
                levels, plane = pixels[channel:], result[channel * area :]
                of_black, of_gain = blacks[channel], gains[channel]
                for at in range(area):
                    plane[at] = (levels[3 * at] - of_black) * of_gain


@kernel
def _look_up_halves(images: Rows, out: _OutHalves, tables: _Halves, channels_last: bool) -> None:
    """Each row is a whole image, and each channel has a table of the result for every level."""
    channels, area = len(tables), images.shape[1] // len(tables)
    pixel_step, channel_step = (channels, 1) if channels_last else (1, area)
    for number in range(len(images)):
        for channel in range(channels):
            levels, result, table = images[number, channel:], out[number, channel * channel_step :], tables[channel]
            for at in range(area):
                result[np.uint64(at * pixel_step)] = table[levels[np.uint64(at * channels)]]


def _full_scale(dtype: np.dtype[np.generic]) -> int:
    if dtype.kind in "fb":
        return 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(256**dtype.itemsize - 1)
    raise TypeError(f"Pixels of type {dtype} have no known white. Use uint8, uint16, or floats from 0 to 1.")
