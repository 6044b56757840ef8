"""Crops at random places, with the distributions of torchvision's transforms of the same names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from flowline_ops._arguments import check_choice, height_and_width
from flowline_ops.image._arguments import Size, border
from flowline_ops.image._changes import Change, Cut, RandomTransform, Resize, uniforms
from flowline_ops.image._convolution import filter_both_ways
from flowline_ops.image._geometry import Box, Fill, Shape
from flowline_ops.image._resample import INTERPOLATIONS, Interpolation

_TRIES_TO_FIT = 10


@dataclass(eq=False)
class random_crop(RandomTransform):
    """Cut out a box of `size`, a side or (height, width), at a random place.

    >>> random_crop(32, padding=4)(np.zeros((32, 32, 3), np.uint8), rng=np.random.default_rng(0)).shape
    (32, 32, 3)

    `padding`, as for `pad`, first adds a border of `fill`. An image that is still smaller
    than `size` lands whole at a random place inside the result. `p` is the probability of cropping at all.
    """

    size: Size
    padding: int | Sequence[int] | None = 0
    _: KW_ONLY
    fill: Fill = 0
    p: float = 1.0

    def __post_init__(self) -> None:
        self._border = border(self.padding)
        self.shape = Shape(*height_and_width("size", self.size))
        super().__post_init__()

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        return [Cut(self.draw_box(shape, rng), self.fill)]

    def draw_box(self, shape: tuple[int, int], rng: np.random.Generator | None = None) -> Box:
        """Draw the box (left, top, right, bottom) for an image of `shape`, (height, width)."""
        draws = uniforms(np.random.default_rng(rng), 2)
        left, top, right, bottom = self._border
        spares = top + shape[0] + bottom - self.shape.height, left + shape[1] + right - self.shape.width
        top, left = (
            min(spare, 0) + int(draw * (abs(spare) + 1)) - before
            for spare, draw, before in zip(spares, draws, (top, left), strict=True)
        )
        return left, top, left + self.shape.width, top + self.shape.height


@dataclass(eq=False)
class random_resized_crop(RandomTransform):
    """Cut out a box of random area and proportions, and resize it to `size`, a side or (height, width).

    >>> random_resized_crop(224)(np.zeros((375, 500, 3), np.uint8), rng=np.random.default_rng(0)).shape
    (224, 224, 3)

    `scale` bounds the box's share of the image's area, and `ratio` its width over its height.
    To crop files, `load(crop=random_resized_crop(224))` is faster than `decode` and this.
    `alpha` is as for `resize`, and `p` is the probability of cropping and resizing at all.
    """

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _: KW_ONLY
    interpolation: Interpolation = "bilinear"
    alpha: bool = False
    p: float = 1.0

    _kernels = (filter_both_ways,)

    def __post_init__(self) -> None:
        for name, bounds in ("scale", self.scale), ("ratio", self.ratio):
            if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1] < math.inf:
                raise ValueError(f"{name} must be (lowest, highest), both above 0, not {bounds!r}.")
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        self.shape = Shape(*height_and_width("size", self.size))
        super().__post_init__()

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        return [Resize(self.draw_box(shape, rng), self.shape, self.interpolation)]

    def draw_box(self, shape: tuple[int, int], rng: np.random.Generator | None = None) -> Box:
        """Draw the box (left, top, right, bottom) for an image of `shape`, (height, width)."""
        rng = np.random.default_rng(rng)
        full_height, full_width = shape
        (least, most), (tallest, widest) = self.scale, self.ratio
        for _ in range(_TRIES_TO_FIT):
            share, slant, x, y = uniforms(rng, 4)
            area = full_height * full_width * (least + share * (most - least))
            ratio = tallest * (widest / tallest) ** slant
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= full_width and 0 < height <= full_height:
                left, top = int(x * (full_width - width + 1)), int(y * (full_height - height + 1))
                return left, top, left + width, top + height
        # Nothing fitted, so take the largest central box of allowed proportions.
        width = max(1, min(full_width, round(full_height * widest)))
        height = max(1, min(full_height, round(full_width / tallest)))
        left, top = (full_width - width) // 2, (full_height - height) // 2
        return left, top, left + width, top + height
