"""These operators choose among fourteen changes of shape and tone, by the policies of two papers."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from flowline_ops._arguments import check_choice, check_count
from flowline_ops.image import _tones
from flowline_ops.image._changes import Change, RandomTransform, Recolour, Warp, uniforms
from flowline_ops.image._geometry import Fill, Shape
from flowline_ops.image._warp import WARP_INTERPOLATIONS, WarpInterpolation, affine, warp_rows

_ENHANCEMENTS = (_tones.brightness, _tones.saturation, _tones.contrast, _tones.sharpness)
_KINDS = (
    *("nothing", "shear x", "shear y", "move x", "move y", "turn"),
    *(*_ENHANCEMENTS, _tones.posterize, _tones.solarize, _tones.autocontrast, _tones.equalize),
)


class _Strongest(NamedTuple):
    """What the changes do at the highest magnitude."""

    slope: float
    across: float
    down: float
    degrees: float
    enhancement: float
    bits_dropped: int


class _Policy(RandomTransform):
    num_magnitude_bins: int
    interpolation: WarpInterpolation
    fill: Fill

    needs_colours = True
    _kernels = (warp_rows, *_tones.POLICY_KERNELS)

    def __post_init__(self) -> None:
        check_count("num_magnitude_bins", self.num_magnitude_bins, at_least=2)
        check_choice("interpolation", self.interpolation, WARP_INTERPOLATIONS)
        super().__post_init__()

    def _draw_one(self, shape: Shape, rng: np.random.Generator, magnitude: int, most: _Strongest) -> list[Change]:
        """Draw one of the kinds of change, and its direction."""
        which, direction = uniforms(rng, 2)
        kind, strength = _KINDS[int(which * len(_KINDS))], magnitude / (self.num_magnitude_bins - 1)
        signed = strength if direction < 0.5 else -strength
        shear = math.degrees(math.atan(signed * most.slope))
        match kind:
            case "nothing":
                return []
            case "shear x" | "shear y":
                matrix = affine((0, 0), shear=(shear, 0) if kind == "shear x" else (0, shear))
            case "move x":
                matrix = affine((0, 0), move=(int(signed * most.across), 0))
            case "move y":
                matrix = affine((0, 0), move=(0, int(signed * most.down)))
            case str():
                matrix = affine(shape.centre, signed * most.degrees)
            case _tones.posterize:
                return [Recolour(kind, 8 - round(magnitude / ((self.num_magnitude_bins - 1) / most.bits_dropped)))]
            case _tones.solarize:
                return [Recolour(kind, 255 * (1 - strength))]
            case _:  # The last two take no notice of the amount.
                return [Recolour(kind, 1 + signed * most.enhancement)]
        return [Warp(matrix, self.interpolation, self.fill)]


@dataclass(eq=False)
class trivial_augment(_Policy):
    """Make one change to a uint8 image, of a random kind and magnitude, as torchvision's `TrivialAugmentWide` does.

    >>> trivial_augment()(np.zeros((224, 224, 3), np.uint8), rng=np.random.default_rng(0)).shape
    (224, 224, 3)

    The kinds are equally likely: none, a shear or a move along either axis, a turn, brightness, saturation, contrast,
    sharpness, posterizing, solarizing, autocontrast and equalizing. `fill` takes the place that the image leaves.
    `p` is the probability of drawing at all.
    """

    num_magnitude_bins: int = 31
    _: KW_ONLY
    interpolation: WarpInterpolation = "nearest"
    fill: Fill = 0
    p: float = 1.0

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        most = _Strongest(slope=0.99, across=32, down=32, degrees=135, enhancement=0.99, bits_dropped=6)
        return self._draw_one(shape, rng, int(rng.random() * self.num_magnitude_bins), most)


@dataclass(eq=False)
class rand_augment(_Policy):
    """Make `num_ops` changes to a uint8 image, of random kinds and one `magnitude`, like torchvision's `RandAugment`.

    >>> rand_augment(2, 9)(np.zeros((224, 224, 3), np.uint8), rng=np.random.default_rng(0)).shape
    (224, 224, 3)

    `magnitude` counts from 0, and stays below `num_magnitude_bins`. The rest is as for `trivial_augment`.
    """

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    _: KW_ONLY
    interpolation: WarpInterpolation = "nearest"
    fill: Fill = 0
    p: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_ops", self.num_ops, at_least=0)
        check_count("magnitude", self.magnitude, at_least=0)
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError(
                f"magnitude must be below num_magnitude_bins={self.num_magnitude_bins}, not {self.magnitude}."
            )

    def draw(self, shape: Shape, rng: np.random.Generator) -> list[Change]:
        down, across = (150 / 331 * side for side in shape)
        most = _Strongest(slope=0.3, across=across, down=down, degrees=30, enhancement=0.9, bits_dropped=4)
        return [change for _ in range(self.num_ops) for change in self._draw_one(shape, rng, self.magnitude, most)]
