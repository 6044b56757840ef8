"""Pixels to a model's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowline import Array
from flowline_ops.image._arrays import ImageLike, ImageOperator, as_array
from flowline_ops.image._memory import Pixels

# Three passes are made over each block of this many samples, while it is still in the cache.
# Smaller blocks are slower among other threads, since each pass must win back the GIL.
_BLOCK_SAMPLES = 1_250_000


@dataclass(eq=False)
class normalize(ImageOperator):
    """Turn an image, a batch or a list of images into channel-first float32: `(pixels / 255 - mean) / std`.

    >>> batch = np.full((8, 224, 224, 3), 255, np.uint8)
    >>> x = normalize(mean=0.5, std=0.25)(batch)
    >>> x.shape, x.dtype.name, round(float(x.max()), 4)
    ((8, 3, 224, 224), 'float32', 2.0)

    `mean` and `std` are one number, or one for each channel; the defaults are ImageNet's.
    uint16 pixels are divided by 65,535, and floats must run from 0 to 1 already.
    """

    mean: float | Sequence[float] = (0.485, 0.456, 0.406)
    std: float | Sequence[float] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        mean, std = (np.array(values, np.float64).reshape(-1, 1, 1) for values in (self.mean, self.std))
        if not (mean.size and std.size) or len({len(mean), len(std)} - {1}) > 1:
            raise ValueError(f"mean has {len(mean)} values and std {len(std)}. Give one, or one for each channel.")
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise ValueError(f"mean must be finite and std above 0, not {self.mean} and {self.std}.")
        if (mean > 2).any():
            raise ValueError(f"mean and std are on a scale of 0 to 1, so divide {self.mean} and {self.std} by 255.")
        self._gain, self._offset = 1 / std, (-mean / std).astype(np.float32)
        self.output_types = (Array("float32"),)

    def __call__(self, img: ImageLike | list[ImageLike]) -> NDArray[np.float32]:
        if isinstance(img, list):  # As `batch_size=` and windows give.
            return np.stack([self(each) for each in img])
        if isinstance(img, np.ndarray) and img.ndim == 4:
            return self._normalize_batch(img)
        normalized: NDArray[np.float32] = self._normalize_batch(np.atleast_3d(as_array(img))[None])[0]
        return normalized

    def _normalize_batch(self, batch: Pixels) -> NDArray[np.float32]:
        count, height, width, channels = batch.shape
        if len(self._offset) not in (1, channels):
            raise ValueError(
                f"mean and std are for {len(self._offset)} channels, but an image of shape {batch.shape[1:]} "
                f"has {channels}. Images are (height, width, channels); for another count, pass mean= and std=."
            )
        # Resampling may overshoot 1 a little. Far more means that the pixels were converted without being scaled.
        if batch.dtype.kind == "f" and (brightest := batch.max(initial=0)) > 2:
            raise ValueError(f"Float pixels must run from 0 to 1, but these reach {brightest}. Divide them by 255.")
        gain = (self._gain / _full_scale(batch.dtype)).astype(np.float32)
        out = np.empty((count, channels, height, width), np.float32)
        planes = batch.transpose(0, 3, 1, 2)
        images = max(1, _BLOCK_SAMPLES // max(1, channels * height * width))
        rows = max(1, _BLOCK_SAMPLES // max(1, channels * width))
        for first in range(0, count, images):
            for top in range(0, height, rows):
                where = np.s_[first : first + images, :, top : top + rows]
                block = out[where]
                block[...] = planes[where]
                block *= gain
                block += self._offset
        return out


def _full_scale(dtype: np.dtype[np.generic]) -> int:
    if dtype.kind in "fb":
        return 1
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return int(256**dtype.itemsize - 1)
    raise TypeError(f"Pixels of type {dtype} have no known white. Use uint8, uint16, or floats from 0 to 1.")
