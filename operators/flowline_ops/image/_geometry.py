"""Sizes and boxes, rounded as torchvision rounds them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from flowline_ops.image._arguments import Size
from flowline_ops.image._memory import Pixels

#: (left, top, right, bottom), with the right and bottom edges excluded.
Box: TypeAlias = tuple[int, int, int, int]
FractionalBox: TypeAlias = tuple[float, float, float, float]
#: An edge of either kind of box.
Edge = TypeVar("Edge", int, float)
Fill: TypeAlias = float | Sequence[float]


class Shape(NamedTuple):
    height: int
    width: int

    @property
    def box(self) -> Box:
        return 0, 0, self.width, self.height

    @property
    def centre(self) -> tuple[float, float]:
        return self.width / 2, self.height / 2


def shape_of(box: Box) -> Shape:
    return Shape(box[3] - box[1], box[2] - box[0])


def resized_shape(shape: Shape, size: Size, max_size: int | None = None) -> Shape:
    """Return (height, width) as it is, or for one number the shape with that short side, capped by `max_size`."""
    if isinstance(size, Sequence):
        return Shape(*size)
    short, long = int(size), int(size * max(shape) / min(shape))
    if max_size is not None and long > max_size:
        short, long = max(1, int(max_size * short / long)), max_size
    return Shape(long, short) if shape.width <= shape.height else Shape(short, long)


def centre_box(shape: Shape, crop: Shape) -> Box:
    """Return the box of a centre crop, which reaches past the edges of an image that is too small."""
    top, left = (
        round((have - want) / 2) if have >= want else -((want - have) // 2)
        for have, want in zip(shape, crop, strict=True)
    )
    return left, top, left + crop.width, top + crop.height


def clipped(box: Box, shape: Shape) -> Box:
    """Return the part of a box that lies inside an image."""
    return max(box[0], 0), max(box[1], 0), min(box[2], shape.width), min(box[3], shape.height)


def moved(box: tuple[Edge, Edge, Edge, Edge], left: int, top: int) -> tuple[Edge, Edge, Edge, Edge]:
    """Return a box as seen from the corner (left, top)."""
    return box[0] - left, box[1] - top, box[2] - left, box[3] - top


def view(pixels: Pixels, box: Box) -> Pixels:
    return pixels[box[1] : box[3], box[0] : box[2]]


def cut(pixels: Pixels, box: Box, fill: Fill = 0) -> Pixels:
    """Return a copy of the pixels in a box, with `fill` wherever it lies outside the image."""
    inside = clipped(box, Shape(*pixels.shape[:2]))
    if inside == box:
        return view(pixels, box).copy()
    out = np.empty(shape_of(box) + pixels.shape[2:], pixels.dtype)
    # Filling by whole rows is many times faster than repeating one pixel.
    blank = np.empty(out.shape[1:], pixels.dtype)
    blank[:] = as_pixel(fill, pixels)
    out[:] = blank
    if min(shape_of(inside)) > 0:
        view(out, moved(inside, box[0], box[1]))[:] = view(pixels, inside)
    return out


def as_pixel(fill: Fill, pixels: Pixels, name: str = "fill") -> Pixels:
    """Return `fill` in the image's type, where NumPy would quietly round it or wrap it around."""
    levels = np.asarray(fill)
    if levels.dtype.kind in "biuf" and levels.shape in ((), (1,), pixels.shape[2:]):
        with np.errstate(invalid="ignore"):
            pixel = levels.astype(pixels.dtype)
        if pixels.dtype.kind == "f" or (pixel == levels).all():
            return pixel
    raise ValueError(
        f"{name} must be one number, or one for each channel, that fits {pixels.dtype} pixels "
        f"of shape {pixels.shape}, not {fill!r}."
    )
