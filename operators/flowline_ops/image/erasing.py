"""This operator hides a random part of an image, before `normalize` or after it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flowline_ops.image._arguments import bounds
from flowline_ops.image._arrays import ImageLike
from flowline_ops.image._changes import Change, RandomTransform, uniforms
from flowline_ops.image._geometry import Box, Fill, Shape, as_pixel, view
from flowline_ops.image._memory import Pixels

_TRIES_TO_FIT = 10


@dataclass(eq=False)
class random_erasing(RandomTransform):
    """With the probability `p`, paint a random box of an image with `value`, as torchvision's `RandomErasing` does.

    >>> erased = random_erasing(p=1)(np.ones((100, 100, 3), np.uint8), rng=np.random.default_rng(0))
    >>> 0.02 <= float((erased == 0).mean()) <= 0.33
    True

    `scale` bounds the box's share of the area, and `ratio` its height over its width. `value` is one number, one for
    each channel, or "random" for noise: any level in an image of integers, and standard normal in one of floats.

    It also takes what `normalize` gives, where 0 is the mean colour. Each image of a batch has its own draw.
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Fill | Literal["random"] = 0

    needs_colours = True

    def __post_init__(self) -> None:
        bounds("scale", self.scale, 0, 1)
        bounds("ratio", self.ratio, least=1e-6)
        if isinstance(self.value, str) and self.value != "random":
            raise ValueError(f"value must be a number, one for each channel, or 'random', not {self.value!r}.")
        super().__post_init__()

    def __call__(self, img: ImageLike, *, rng: np.random.Generator | None = None) -> Pixels:
        if not isinstance(img, np.ndarray) or not (img.ndim == 4 or _has_channels_first(img)):
            return super().__call__(img, rng=rng)
        out, rng = img.copy(), np.random.default_rng(rng)
        batch = out if out.ndim == 4 else out[None]
        for pixels in batch.transpose(0, 2, 3, 1) if _has_channels_first(img) else batch:
            for change in self.changes(Shape(*pixels.shape[:2]), rng):
                assert isinstance(change, _Erase)
                change.paint(pixels)
        return out

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        (least, most), (widest, tallest) = self.scale, self.ratio
        for _ in range(_TRIES_TO_FIT):
            share, slant, x, y = uniforms(rng, 4)
            area, ratio = math.prod(shape) * (least + share * (most - least)), widest * (tallest / widest) ** slant
            height, width = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if height < shape.height and width < shape.width:
                left, top = int(x * (shape.width - width + 1)), int(y * (shape.height - height + 1))
                box = left, top, left + width, top + height
                return [
                    _Erase(box, None, int(rng.integers(2**63)))
                    if isinstance(self.value, str)
                    else _Erase(box, self.value)
                ]
        return []


def _has_channels_first(img: Pixels) -> bool:
    """Whether these are floats with the shortest axis first, as `normalize` gives them unless told otherwise."""
    return img.dtype.kind == "f" and img.ndim in (3, 4) and img.shape[-3] < min(img.shape[-2:])


@dataclass(slots=True)
class _Erase(Change):
    """Paints a box with a value or, without one, with the noise that comes from `seed`."""

    box: Box
    value: Fill | None
    seed: int = 0

    def image(self, pixels: Pixels) -> Pixels:
        self.paint(out := pixels.copy())
        return out

    def paint(self, pixels: Pixels) -> None:
        patch = view(pixels, self.box)
        if self.value is not None:
            # Filling by whole rows is many times faster than repeating one pixel.
            patch[:1] = as_pixel(self.value, pixels, "value")
            patch[1:] = patch[:1]
        elif pixels.dtype.kind == "f":
            patch[:] = np.random.default_rng(self.seed).standard_normal(patch.shape, np.float32)
        else:
            white = np.iinfo(pixels.dtype).max
            patch[:] = np.random.default_rng(self.seed).integers(
                white, size=patch.shape, dtype=pixels.dtype, endpoint=True
            )
