"""These operators make one kind of random change, and keep an image's size. They draw as torchvision's do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from flowline_ops._arguments import check_choice, height_and_width
from flowline_ops._chance import check_probability
from flowline_ops.image import _tones
from flowline_ops.image._arguments import Size, bounds
from flowline_ops.image._changes import Blur, Change, Mirror, RandomTransform, Recolour, Transform, Warp, uniforms
from flowline_ops.image._convolution import filter_both_ways
from flowline_ops.image._geometry import Fill, Shape
from flowline_ops.image._memory import Pixels
from flowline_ops.image._orientation import Orientation, turn_rgb
from flowline_ops.image._warp import WARP_INTERPOLATIONS, WarpInterpolation, affine, warp_rows

Strength: TypeAlias = float | tuple[float, float]


@dataclass(eq=False)
class random_flip(Transform):
    """Mirror left and right with the probability `p`, and top and bottom with the probability `vertical`.

    >>> random_flip(p=1)(np.array([[1, 2, 3]])).tolist()
    [[3, 2, 1]]
    """

    p: float = 0.5
    _: KW_ONLY
    vertical: float = 0.0

    _kernels = (turn_rgb,)

    def __post_init__(self) -> None:
        check_probability("p", self.p)
        check_probability("vertical", self.vertical)
        self.random = True

    def changes(self, shape: Shape, rng: np.random.Generator | None) -> list[Change]:
        across, down = uniforms(np.random.default_rng(rng), 2)
        mirror = Orientation(left_right=across < self.p, top_bottom=down < self.vertical)
        return [Mirror(shape, mirror)] if any(mirror) else []


@dataclass(eq=False)
class color_jitter(RandomTransform):
    """Change a uint8 image's brightness, contrast, saturation and hue by random amounts, in a random order.

    >>> color_jitter(brightness=(2, 2))(np.array([[[10, 100, 200]]], np.uint8)).tolist()
    [[[20, 200, 255]]]

    As in torchvision, a strength `s` draws a factor from 1 - `s` to 1 + `s`, and for `hue` a turn of the
    colour wheel from -`s` to `s`, at most 0.5. A pair gives the bounds themselves. Alpha is left alone.
    `p` is the probability of any change at all.
    """

    brightness: Strength | None = 0
    contrast: Strength | None = 0
    saturation: Strength | None = 0
    hue: Strength | None = 0
    _: KW_ONLY
    p: float = 1.0

    needs_colours = True
    _kernels = _tones.JITTER_KERNELS

    def __post_init__(self) -> None:
        self._tones: list[tuple[Callable[[Pixels, float], Pixels], float, float]] = []
        for name, change, neutral, lowest, highest in (
            ("brightness", _tones.brightness, 1, 0, 255),
            ("contrast", _tones.contrast, 1, 0, 255),
            ("saturation", _tones.saturation, 1, 0, 255),
            ("hue", _tones.hue, 0, -0.5, 0.5),
        ):
            if (strength := getattr(self, name)) is None:
                continue
            pair = strength if np.ndim(strength) else (max(neutral - strength, lowest), neutral + strength)
            if len(pair) != 2 or not lowest <= pair[0] <= pair[1] <= highest:
                raise ValueError(
                    f"{name} must be a strength from 0, or (lowest, highest), "
                    f"that stays within {lowest} to {highest}, not {strength!r}."
                )
            if tuple(pair) != (neutral, neutral):
                self._tones.append((change, pair[0], pair[1]))
        super().__post_init__()

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        order = (self._tones[index] for index in rng.permutation(len(self._tones)))
        return [Recolour(change, rng.uniform(lowest, highest)) for change, lowest, highest in order]


@dataclass(eq=False)
class random_grayscale(RandomTransform):
    """Turn a uint8 image grey with the probability `p`. It keeps its number of channels.

    >>> random_grayscale(p=1)(np.array([[[255, 0, 0]]], np.uint8)).tolist()
    [[[76, 76, 76]]]
    """

    p: float = 0.1

    needs_colours = True
    _kernels = _tones.JITTER_KERNELS

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        return [Recolour(_tones.saturation, 0.0)]


@dataclass(eq=False)
class gaussian_blur(RandomTransform):
    """Blur an image, with the probability `p`, by a Gaussian that is cut off at `kernel_size` pixels.

    >>> gaussian_blur((3, 1), sigma=1)(np.array([[0, 0, 100, 0, 0]], np.uint8)).tolist()
    [[0, 27, 45, 27, 0]]

    As in torchvision, `kernel_size` is one odd number or (across, down), and the standard deviation is drawn from
    `sigma`, (lowest, highest), or is that one number. Past its edges the image is taken to be mirrored.
    `alpha` is as for `resize`.
    """

    kernel_size: Size
    sigma: Strength = (0.1, 2.0)
    _: KW_ONLY
    alpha: bool = False
    p: float = 1.0

    needs_colours = True
    _kernels = (filter_both_ways,)

    def __post_init__(self) -> None:
        self._sides = height_and_width("kernel_size", self.kernel_size)
        if not all(side % 2 for side in self._sides):
            raise ValueError(f"kernel_size must be odd, so that it has a middle, not {self.kernel_size!r}.")
        self._sigmas = bounds("sigma", self.sigma if np.ndim(self.sigma) else (self.sigma,) * 2, least=1e-6)
        super().__post_init__()

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        return [Blur(self._sides, rng.uniform(*self._sigmas))]


@dataclass(eq=False)
class random_affine(RandomTransform):
    """Turn, move, scale and shear an image about its centre, by random amounts, with the probability `p`.

    >>> random_affine((90, 90))(np.array([[1, 2], [3, 4]])).tolist()
    [[3, 1], [4, 2]]

    The arguments are torchvision's. `degrees`, clockwise, is (lowest, highest), or one number for as much either way.
    `translate` is the longest move (across, down), as fractions of the image. `scale` is (lowest, highest).
    `shear`, in degrees along x, is given as `degrees` is, and two more numbers bound a shear along y.
    `center` is (x, y) in pixels. Where the image has left, the result holds `fill`. `alpha` is as for `resize`.
    """

    degrees: Strength = 0
    translate: tuple[float, float] | None = None
    scale: tuple[float, float] | None = None
    shear: float | Sequence[float] | None = None
    _: KW_ONLY
    interpolation: WarpInterpolation = "nearest"
    fill: Fill = 0
    center: tuple[float, float] | None = None
    alpha: bool = False
    p: float = 1.0

    _kernels = (warp_rows,)

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, WARP_INTERPOLATIONS)
        self._degrees = bounds("degrees", _either_way(self.degrees))
        self._scale = bounds("scale", (1, 1) if self.scale is None else self.scale, least=1e-6)
        shear = _either_way(0 if self.shear is None else self.shear)
        self._shears = [bounds("shear", pair, -89.9, 89.9) for pair in (shear[:2], shear[2:] or (0, 0))]
        self._reach = (0, 0) if self.translate is None else self.translate
        if np.shape(self._reach) != (2,) or not all(0 <= share <= 1 for share in self._reach):
            raise ValueError(f"translate must be (across, down), as fractions from 0 to 1, not {self.translate!r}.")
        if self.center is not None and (np.shape(self.center) != (2,) or not np.isfinite(self.center).all()):
            raise ValueError(f"center must be (x, y) in pixels, not {self.center!r}.")
        super().__post_init__()

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        degrees, scale, along_x, along_y = (rng.uniform(*pair) for pair in (self._degrees, self._scale, *self._shears))
        x, y = (round(rng.uniform(-1, 1) * share * side) for share, side in zip(self._reach, shape[::-1], strict=True))
        centre = shape.centre if self.center is None else self.center
        return [Warp(affine(centre, degrees, (x, y), scale, (along_x, along_y)), self.interpolation, self.fill)]


def _either_way(strength: Any) -> tuple[Any, ...]:
    return tuple(strength) if np.ndim(strength) else (-strength, strength)
