"""Random changes that keep an image's size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import numpy as np

from flowline_ops.image._arrays import ImageLike, ImageOperator, as_array
from flowline_ops.image._memory import Pixels
from flowline_ops.image._orientation import Orientation

Strength: TypeAlias = float | tuple[float, float]

# Intermediate results of this many pixels stay in the cache.
_BLOCK_PIXELS = 26_000


@dataclass(eq=False)
class random_flip(ImageOperator):
    """Mirror left and right with the probability `p`, and top and bottom with the probability `vertical`.

    >>> random_flip(p=1)(np.array([[1, 2, 3]])).tolist()
    [[3, 2, 1]]
    """

    p: float = 0.5
    _: KW_ONLY
    vertical: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.p <= 1 and 0 <= self.vertical <= 1):
            raise ValueError(f"p and vertical are probabilities, from 0 to 1, not {self.p} and {self.vertical}.")
        self.random = True

    def __call__(self, img: ImageLike, *, rng: np.random.Generator | None = None) -> Pixels:
        across, down = np.random.default_rng(rng).random(2).tolist()
        mirror = Orientation(left_right=across < self.p, top_bottom=down < self.vertical)
        return mirror.upright(as_array(img)) if any(mirror) else as_array(img).copy()


@dataclass(eq=False)
class color_jitter(ImageOperator):
    """Change a uint8 image's brightness, contrast, saturation and hue by random amounts, in a random order.

    >>> color_jitter(brightness=(2, 2))(np.array([[[10, 100, 200]]], np.uint8)).tolist()
    [[[20, 200, 255]]]

    As in torchvision, a strength `s` draws a factor from 1 - `s` to 1 + `s`, and for `hue` a turn of the
    colour wheel from -`s` to `s`, at most 0.5. A pair gives the bounds themselves. Alpha is left alone.
    """

    brightness: Strength = 0
    contrast: Strength = 0
    saturation: Strength = 0
    hue: Strength = 0

    def __post_init__(self) -> None:
        self._changes: list[tuple[Callable[[Pixels, float], None], float, float]] = []
        for name, change, neutral, lowest, highest in (
            ("brightness", _brighten, 1, 0, 255),
            ("contrast", _spread, 1, 0, 255),
            ("saturation", _saturate, 1, 0, 255),
            ("hue", _turn_hue, 0, -0.5, 0.5),
        ):
            strength = getattr(self, name)
            bounds = strength if np.ndim(strength) else (max(neutral - strength, lowest), neutral + strength)
            if len(bounds) != 2 or not lowest <= bounds[0] <= bounds[1] <= highest:
                raise ValueError(
                    f"{name} must be a strength from 0, or (lowest, highest), "
                    f"that stays within {lowest} to {highest}, not {strength!r}."
                )
            if tuple(bounds) != (neutral, neutral):
                self._changes.append((change, bounds[0], bounds[1]))
        self.random = True

    def __call__(self, img: ImageLike, *, rng: np.random.Generator | None = None) -> Pixels:
        given = as_array(img)
        pixels = np.atleast_3d(given)
        if pixels.dtype != np.uint8 or pixels.shape[2] > 4:
            raise TypeError(
                f"color_jitter takes uint8 images of 1 to 4 channels, not {given.dtype} of shape {given.shape}. "
                "Put it before normalize."
            )
        colours = 3 if pixels.shape[2] >= 3 else 1
        planes = pixels[..., :colours].transpose(2, 0, 1).astype(np.float32, order="C")
        rng = np.random.default_rng(rng)
        for index in rng.permutation(len(self._changes)):
            change, lowest, highest = self._changes[index]
            change(planes.reshape(colours, -1), rng.uniform(lowest, highest))
            planes.clip(0, 255, out=planes)
        planes += 0.5
        out = pixels.copy()
        for channel, plane in enumerate(planes):
            out[..., channel] = plane
        return out.reshape(given.shape)


# Each of these changes one row of levels for each colour, in place.


def _brighten(planes: Pixels, factor: float) -> None:
    planes *= factor


def _spread(planes: Pixels, factor: float) -> None:
    mean = _grey(planes.mean(axis=1))
    planes *= factor
    planes += mean * (1 - factor)


def _saturate(planes: Pixels, factor: float) -> None:
    for block in _blocks(planes):
        grey = _grey(block) * (1 - factor)
        block *= factor
        block += grey


def _turn_hue(planes: Pixels, turn: float) -> None:
    """Move each pixel round the HSV hexagon, whose six sides are each as long as the pixel's chroma."""
    if len(planes) == 1:
        return
    for block in _blocks(planes):
        red, green, blue = block
        most, least = block.max(axis=0), block.min(axis=0)
        chroma = most - least
        # The way from red to the pixel, which is negative if that is shorter through blue.
        way = np.copysign(most - red + green + blue - 2 * least, green - blue)
        for sides_from_red, plane in zip((0, 2, 4), block, strict=True):
            distance = np.abs(way + chroma * ((6 * turn - sides_from_red + 3) % 6 - 3))
            np.add(least, np.minimum(np.abs(distance - 3 * chroma) - chroma, chroma).clip(0, 255), out=plane)


def _grey(planes: Pixels) -> Pixels:
    grey: Pixels = planes[0] if len(planes) == 1 else 0.299 * planes[0] + 0.587 * planes[1] + 0.114 * planes[2]
    return grey


def _blocks(planes: Pixels) -> Iterator[Pixels]:
    return (planes[:, start : start + _BLOCK_PIXELS] for start in range(0, planes.shape[1], _BLOCK_PIXELS))
