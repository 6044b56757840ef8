"""Random changes that keep an image's size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageStat

from flowline_ops.image._arrays import ImageLike, ImageOperator, Pixels, as_array, to_pillow
from flowline_ops.image._orientation import Orientation

Strength: TypeAlias = float | tuple[float, float]

_LEVELS = np.arange(256)
_LUMA = np.array([0.299, 0.587, 0.114])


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
        self._changes: list[tuple[Callable[[Image.Image, float], Image.Image], float, float]] = []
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
        image = to_pillow(pixels[..., :colours])
        rng = np.random.default_rng(rng)
        for index in rng.permutation(len(self._changes)):
            change, lowest, highest = self._changes[index]
            image = change(image, rng.uniform(lowest, highest))
        changed = np.array(image)
        if pixels.shape[2] > colours:
            return np.dstack((changed, pixels[..., colours:]))
        return changed.reshape(given.shape)


def _brighten(image: Image.Image, factor: float) -> Image.Image:
    return _scale_around(image, 0, factor)


def _spread(image: Image.Image, factor: float) -> Image.Image:
    return _scale_around(image, int(ImageStat.Stat(image.convert("L")).mean[0] + 0.5), factor)


def _scale_around(image: Image.Image, level: int, factor: float) -> Image.Image:
    table = (level + (_LEVELS - level) * factor).clip(0, 255).astype(np.uint8)
    return image.point(table.tolist() * len(image.mode))


def _saturate(image: Image.Image, factor: float) -> Image.Image:
    if image.mode == "L":
        return image
    mixing = np.zeros((3, 4))
    mixing[:, :3] = factor * np.eye(3) + (1 - factor) * _LUMA
    return image.convert("RGB", tuple(mixing.ravel().tolist()))


def _turn_hue(image: Image.Image, turn: float) -> Image.Image:
    if image.mode == "L":
        return image
    table = [*((_LEVELS + int(turn * 255)) % 256).tolist(), *range(256), *range(256)]
    return image.convert("HSV").point(table).convert("RGB")
