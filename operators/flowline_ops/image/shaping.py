"""Operators that change an image's size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import product
from typing import Any, Literal

import numpy as np

from flowline_ops._arguments import check_choice, check_count, height_and_width
from flowline_ops.image._arguments import Size, border
from flowline_ops.image._arrays import ImageLike, ImageOperator, as_array, marked_like
from flowline_ops.image._changes import Change, Cut, Resize, Transform
from flowline_ops.image._convolution import filter_both_ways
from flowline_ops.image._geometry import Fill, Shape, centre_box, clipped, cut, resized_shape, shape_of
from flowline_ops.image._memory import Pixels
from flowline_ops.image._opening import MAX_PIXELS, check_size
from flowline_ops.image._resample import INTERPOLATIONS, Interpolation


@dataclass(eq=False)
class resize(Transform):
    """Resize, with antialiasing, so that the short side is `size`, or to `size=(height, width)`.

    >>> photo = np.zeros((300, 600, 3), np.uint8)
    >>> resize(100)(photo).shape, resize((50, 60))(photo).shape, resize(200, max_size=200)(photo).shape
    ((100, 200, 3), (50, 60, 3), (100, 200, 3))

    `max_size` caps the long side. Use `interpolation="nearest"` for masks. uint8 results are within
    rounding of Pillow's, and `exact=True` makes them identical. A result past `max_pixels` is refused.
    Each channel is resized on its own, unless `alpha=True` says that the last is alpha, which then weighs the colours.
    """

    size: Size
    _: KW_ONLY
    max_size: int | None = None
    interpolation: Interpolation = "bilinear"
    alpha: bool = False
    exact: bool = False
    max_pixels: int = MAX_PIXELS

    _kernels = (filter_both_ways,)

    def __post_init__(self) -> None:
        height_and_width("size", self.size)
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        check_count("max_pixels", self.max_pixels)
        if self.max_size is not None:
            check_count("max_size", self.max_size)
            if isinstance(self.size, Sequence):
                raise ValueError("max_size goes with one number as size: (height, width) already fixes both sides.")

    def changes(self, shape: Shape, rng: np.random.Generator | None) -> list[Change]:
        resized = resized_shape(shape, self.size, self.max_size)
        check_size(resized.width, resized.height, self.max_pixels)
        return [Resize(shape.box, resized, self.interpolation, self.exact)]


@dataclass(eq=False)
class center_crop(Transform):
    """Cut `size`, a side or (height, width), out of the middle. A smaller image is padded with `fill`.

    >>> center_crop(2)(np.arange(16).reshape(4, 4)).tolist()
    [[5, 6], [9, 10]]
    """

    size: Size
    _: KW_ONLY
    fill: Fill = 0

    def __post_init__(self) -> None:
        self._shape = Shape(*height_and_width("size", self.size))

    def changes(self, shape: Shape, rng: np.random.Generator | None) -> list[Change]:
        return [Cut(centre_box(shape, self._shape), self.fill)]


@dataclass(eq=False)
class crop(ImageOperator):
    """Cut out the box that a second column gives, in pixels.

    >>> grid = np.arange(16).reshape(4, 4)
    >>> crop()(grid, (1, 0, 3, 1)).tolist(), crop("xywh")(grid, (2, 3, 5, 5)).tolist()
    ([[1, 2]], [[14, 15]])

    `layout` is "xyxy" for (left, top, right, bottom) or "xywh" for (left, top, width, height).
    Fractions are rounded. What lies outside the image is left out or, with `fill`, filled.
    """

    layout: Literal["xyxy", "xywh"] = "xyxy"
    _: KW_ONLY
    fill: Fill | None = None
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, ("xyxy", "xywh"))
        check_count("max_pixels", self.max_pixels)

    def __call__(self, img: ImageLike, box: Sequence[float] | Pixels) -> Pixels:
        pixels = as_array(img)
        try:
            left, top, right, bottom = numbers = [float(number) for number in box]
            if self.layout == "xywh":
                right, bottom = left + right, top + bottom
            edges = round(left), round(top), round(right), round(bottom)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"A box is four finite numbers, in the layout {self.layout!r}, not {box!r}.") from None
        if all(0 <= number <= 1 for number in numbers) and not all(map(float.is_integer, numbers)):
            raise ValueError(f"The box {box!r} looks like fractions of the image. Multiply it by the image's size.")
        if self.fill is None:
            edges = clipped(edges, Shape(*pixels.shape[:2]))
        height, width = shape_of(edges)
        if height <= 0 or width <= 0:
            raise ValueError(
                f"The box {box!r}, in the layout {self.layout!r}, holds no pixel "
                f"of an image {pixels.shape[1]} wide and {pixels.shape[0]} high."
            )
        check_size(width, height, self.max_pixels)
        return marked_like(img, cut(pixels, edges, 0 if self.fill is None else self.fill))


@dataclass(eq=False)
class pad(Transform):
    """Add a border of `fill`: `padding` pixels wide, or as much as it takes to reach `size` or a `multiple_of`.

    >>> dot = np.ones((1, 1), np.uint8)
    >>> pad((1, 0, 2, 0))(dot).tolist(), pad(size=(1, 3))(dot).tolist(), pad(multiple_of=2, center=False)(dot).tolist()
    ([[0, 1, 0, 0]], [[0, 1, 0]], [[1, 0], [0, 0]])

    `padding` is one number, (across, down) or (left, top, right, bottom). `size` is a side, (height, width) or
    "square"; a larger image is never cut. `center=False` keeps the image at the top left, so that its boxes stay valid.
    A result past `max_pixels` is refused.
    """

    padding: int | Sequence[int] | None = None
    _: KW_ONLY
    size: Size | Literal["square"] | None = None
    multiple_of: int | None = None
    center: bool = True
    fill: Fill = 0
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        check_count("max_pixels", self.max_pixels)
        if (self.padding is None) == (self.size is None and self.multiple_of is None):
            raise ValueError("Give pad either padding=, or size= or multiple_of=.")
        self._border = border(self.padding)
        self._least = (1, 1) if self.size in (None, "square") else height_and_width("size", self.size)
        if self.multiple_of is not None:
            check_count("multiple_of", self.multiple_of)

    def changes(self, shape: Shape, rng: np.random.Generator | None) -> list[Change]:
        step = self.multiple_of or 1
        least = (max(shape),) * 2 if self.size == "square" else self._least
        padded = Shape(*(math.ceil(max(sides) / step) * step for sides in zip(shape, least, strict=True)))
        left, top, right, bottom = centre_box(shape, padded) if self.center else padded.box
        box = left - self._border[0], top - self._border[1], right + self._border[2], bottom + self._border[3]
        height, width = shape_of(box)
        check_size(width, height, self.max_pixels)
        return [Cut(box, self.fill)]


@dataclass(eq=False)
class tiles(ImageOperator):
    """For `flat_map`: yield tiles of `size`, a side or (height, width), that cover the image row by row.

    >>> strip = np.zeros((100, 250, 3), np.uint8)
    >>> [box for tile, box in tiles(100, boxes=True)(strip)]
    [(0, 0, 100, 100), (100, 0, 200, 100), (150, 0, 250, 100)]

    Neighbours share `overlap` pixels. A tile that would cross the edge is moved back inside (`edge="shift"`),
    filled up with `fill` ("pad") or left smaller ("short"); only "short" gives tiles of differing shapes.
    `boxes=True` adds a second column, the tile's (left, top, right, bottom).
    """

    size: Size
    overlap: int = 0
    _: KW_ONLY
    edge: Literal["shift", "pad", "short"] = "shift"
    fill: Fill = 0
    boxes: bool = False

    def __post_init__(self) -> None:
        self._shape = Shape(*height_and_width("size", self.size))
        check_choice("edge", self.edge, ("shift", "pad", "short"))
        check_count("overlap", self.overlap, at_least=0)
        if self.overlap >= min(self._shape):
            raise ValueError(f"overlap must be less than the tile's size, {self.size}, not {self.overlap}.")

    def __call__(self, img: ImageLike) -> Iterator[Any]:
        pixels = as_array(img)
        shape = Shape(*pixels.shape[:2])
        for top, left in product(*map(self._starts, shape, self._shape)):
            box = left, top, left + self._shape.width, top + self._shape.height
            if self.edge == "short":
                box = clipped(box, shape)
            tile = marked_like(img, cut(pixels, box, self.fill))
            yield (tile, box) if self.boxes else tile

    def _starts(self, length: int, size: int) -> list[int]:
        starts = list(range(0, max(length - self.overlap, 1), size - self.overlap))
        if self.edge == "shift":
            starts[-1] = max(length - size, 0)
        return starts
