"""This module keeps drawing a change apart from making it, so that one draw can move an image and its annotations.

A `Transform` is an operator that chooses some `Change`s for an image's shape. A `Change` holds no randomness, and knows
what it does to an image, to a mask and to a point.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from PIL import Image

from flowline_ops._chance import check_probability, happens
from flowline_ops.image._arrays import (
    ImageLike,
    ImageOperator,
    as_array,
    as_colours,
    has_alpha,
    has_palette,
    marked_like,
    to_pillow,
)
from flowline_ops.image._blur import blur
from flowline_ops.image._geometry import Box, Fill, Shape, cut, shape_of
from flowline_ops.image._memory import Pixels
from flowline_ops.image._orientation import Orientation
from flowline_ops.image._resample import Interpolation, resample
from flowline_ops.image._warp import Matrix, WarpInterpolation, warp


class Change:
    """The base class changes an image's values and moves nothing, so it leaves masks and points alone."""

    #: Whether it mixes neighbouring pixels, in which case an alpha channel must weigh them.
    blends: bool = False

    def image(self, pixels: Pixels) -> Pixels:
        """Return the changed image as a new array."""
        raise NotImplementedError

    def mask(self, ids: Pixels, fill: Fill | None) -> Pixels:
        """Return the changed mask, with no id blended. It may be `ids` itself. Without `fill`, it takes the image's."""
        return ids

    def matrix(self) -> Matrix | None:
        """Return the matrix that takes a point (x, y, 1) to its new place, if points move."""
        return None

    def shape_after(self, shape: Shape) -> Shape:
        return shape


@dataclass(slots=True)
class Cut(Change):
    """Keeps a box, which may reach past the image's edges."""

    box: Box
    fill: Fill

    def image(self, pixels: Pixels) -> Pixels:
        return cut(pixels, self.box, self.fill)

    def mask(self, ids: Pixels, fill: Fill | None) -> Pixels:
        return cut(ids, self.box, self.fill if fill is None else fill)

    def matrix(self) -> Matrix:
        return np.array([[1.0, 0, -self.box[0]], [0, 1, -self.box[1]], [0, 0, 1]])

    def shape_after(self, shape: Shape) -> Shape:
        return shape_of(self.box)


@dataclass(slots=True)
class Resize(Change):
    """Resizes a box that lies inside the image."""

    box: Box
    shape: Shape
    interpolation: Interpolation
    exact: bool = False

    @property
    def blends(self) -> bool:  # type: ignore[override]
        return self.interpolation != "nearest" and self.shape != shape_of(self.box)

    def image(self, pixels: Pixels) -> Pixels:
        return resample(pixels, self.box, self.shape, self.interpolation, self.exact)

    def mask(self, ids: Pixels, fill: Fill | None) -> Pixels:
        return resample(ids, self.box, self.shape, "nearest")

    def matrix(self) -> Matrix:
        down, across = (new / old for new, old in zip(self.shape, shape_of(self.box), strict=True))
        return np.array([[across, 0, -self.box[0] * across], [0, down, -self.box[1] * down], [0, 0, 1]])

    def shape_after(self, shape: Shape) -> Shape:
        return self.shape


@dataclass(slots=True)
class Mirror(Change):
    """Swaps left with right, top with bottom, or both."""

    shape: Shape
    sides: Orientation

    def image(self, pixels: Pixels) -> Pixels:
        return self.sides.upright(pixels)

    def mask(self, ids: Pixels, fill: Fill | None) -> Pixels:
        return self.sides.upright(ids)

    def matrix(self) -> Matrix:
        across = [-1.0, 0, self.shape.width] if self.sides.left_right else [1, 0, 0]
        down = [0, -1.0, self.shape.height] if self.sides.top_bottom else [0, 1, 0]
        return np.array([across, down, [0, 0, 1]])


@dataclass(slots=True)
class Warp(Change):
    """Moves the pixels by an affine matrix, within the same frame."""

    forwards: Matrix
    interpolation: WarpInterpolation
    fill: Fill

    @property
    def blends(self) -> bool:  # type: ignore[override]
        return self.interpolation != "nearest"

    def image(self, pixels: Pixels) -> Pixels:
        return warp(pixels, self.forwards, self.interpolation, self.fill)

    def mask(self, ids: Pixels, fill: Fill | None) -> Pixels:
        return warp(ids, self.forwards, "nearest", self.fill if fill is None else fill)

    def matrix(self) -> Matrix:
        return self.forwards


@dataclass(slots=True)
class Blur(Change):
    """Blurs by a Gaussian. `sides` is (across, down)."""

    sides: tuple[int, int]
    sigma: float

    blends = True

    def image(self, pixels: Pixels) -> Pixels:
        return blur(pixels, self.sides, self.sigma)


@dataclass(slots=True)
class Recolour(Change):
    """Calls a function of `_tones` with an amount."""

    function: Callable[[Pixels, float], Pixels]
    amount: float

    def image(self, pixels: Pixels) -> Pixels:
        return self.function(np.atleast_3d(pixels), self.amount).reshape(pixels.shape)


class Transform(ImageOperator):
    """An operator from one image to another, which `together` can also apply to masks, boxes and key points."""

    #: Whether it works on brightness, and so can make nothing of a palette's indices.
    needs_colours: ClassVar[bool] = False
    #: Whether the user says that the last channel is alpha.
    alpha: bool = False

    def changes(self, shape: Shape, rng: np.random.Generator | None) -> list[Change]:
        """Choose what to do, in order, to an image of `shape`."""
        raise NotImplementedError

    def __call__(self, img: ImageLike, *, rng: np.random.Generator | None = None) -> Pixels:
        given = pixels = as_colours(img) if self.needs_colours else as_array(img)
        for change in self.changes(Shape(*pixels.shape[:2]), rng):
            pixels = self.apply(change, pixels, img)
        return marked_like(img, pixels.copy() if pixels is given else pixels)

    def apply(self, change: Change, pixels: Pixels, original: ImageLike) -> Pixels:
        """Make one change to pixels that came from `original`, which may say that they are indices or have alpha."""
        if has_palette(original):
            return change.mask(pixels, None)
        if not ((self.alpha or has_alpha(original)) and change.blends):
            return change.image(pixels)
        if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((2,), (4,)):
            raise TypeError(f"alpha=True takes uint8 images of 2 or 4 channels, not {pixels.dtype} of {pixels.shape}.")
        # A colour counts as much as it shows, so that a hidden one does not bleed into its neighbours.
        plain = to_pillow(pixels)
        weighed = plain.convert(plain.mode[:-1] + "a")
        changed = change.image(np.frombuffer(weighed.tobytes(), np.uint8).reshape(pixels.shape))
        return np.array(Image.frombytes(weighed.mode, changed.shape[1::-1], changed.tobytes()).convert(plain.mode))


class RandomTransform(Transform):
    """A transform that draws its changes, and with the probability 1 - `p` makes none."""

    p: float

    def __post_init__(self) -> None:
        check_probability("p", self.p)
        self.random = True

    def changes(self, shape: Shape, rng: np.random.Generator | None) -> list[Change]:
        rng = np.random.default_rng(rng)
        return self.draw(shape, rng) if happens(self.p, rng) else []

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        """Draw what to do to an image of `shape`, given that something is done."""
        raise NotImplementedError


def uniforms(rng: np.random.Generator, count: int) -> list[float]:
    """Draw what `rng.random(count)` would. That lets go of the GIL, and winning it back takes longer than a flip."""
    return [rng.random() for _ in range(count)]
