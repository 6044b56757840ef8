"""This module builds affine matrices, and moves an image's pixels by them.

A point is (x, y) from the image's top left corner, so the centre of the first pixel is (0.5, 0.5).
"""

from __future__ import annotations

import math
from functools import partial
from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowline_ops.image._geometry import Fill, cut
from flowline_ops.image._jit import Bytes, Floats, OutBytes, OutRows, Rows, kernel
from flowline_ops.image._memory import Pixels, as_rows, blended, moved_whole

#: Three rows of three, which take a point (x, y, 1) to another.
Matrix: TypeAlias = NDArray[np.float64]
WarpInterpolation: TypeAlias = Literal["nearest", "bilinear"]
WARP_INTERPOLATIONS = get_args(WarpInterpolation)
# Past this many pixels, the kernel's arithmetic could overflow and give a place outside the image.
_FARTHEST = 1e15
_Places: TypeAlias = Annotated[NDArray[np.uint64], "uint64", 1, "read"]
_Shares: TypeAlias = Annotated[NDArray[np.uint32], "uint32", 1, "read"]


def affine(
    centre: tuple[float, float],
    degrees: float = 0,
    move: tuple[float, float] = (0, 0),
    scale: float = 1,
    shear: tuple[float, float] = (0, 0),
) -> Matrix:
    """Return the matrix that shears along x and then y, turns clockwise and scales about `centre`, and then moves."""
    cos, sin = scale * math.cos(math.radians(degrees)), scale * math.sin(math.radians(degrees))
    along_x, along_y = (-math.tan(math.radians(angle)) for angle in shear)
    xx, yx = cos - sin * along_y, sin + cos * along_y
    xy, yy = xx * along_x - sin, yx * along_x + cos
    x, y = centre
    return np.array([[xx, xy, x + move[0] - xx * x - xy * y], [yx, yy, y + move[1] - yx * x - yy * y], [0, 0, 1]])


def warp(pixels: Pixels, forwards: Matrix, interpolation: WarpInterpolation, fill: Fill) -> Pixels:
    """Return an image of the same shape, in which each pixel has moved by the matrix and the rest is `fill`."""
    height, width = pixels.shape[:2]
    (xx, xy, x), (yx, yy, y), _ = forwards.tolist()
    area = xx * yy - xy * yx
    # With a frame of `fill`, a place outside the image needs only to be moved onto the frame.
    framed = cut(pixels, (-1, -1, width + 2, height + 2), fill)
    # These six numbers take a place in the result to the one in the framed image that it comes from.
    terms = [term / area for term in (yy, -xy, xy * y - yy * x + area, -yx, xx, yx * x - xx * y + area)]
    if not all(abs(term) < _FARTHEST for term in terms):
        raise ValueError("The scale or the center is too extreme to move pixels by.")
    backwards = np.array(terms)
    if interpolation == "nearest":
        return moved_whole(framed, partial(_warp_bytes, backwards=backwards, blend=False))
    return blended(
        framed, partial(_warp_bytes, backwards=backwards, blend=True), partial(_warp_plane, backwards=backwards)
    )


def _warp_bytes(framed: Pixels, backwards: Pixels, blend: bool) -> Pixels:
    out = np.empty((framed.shape[0] - 3, framed.shape[1] - 3, framed.shape[2]), np.uint8)
    warp_rows(as_rows(framed), as_rows(out), framed.shape[2], backwards, blend)
    return out


def _warp_plane(framed: Pixels, backwards: Pixels) -> Pixels:
    size, bilinear = (framed.shape[1] - 3, framed.shape[0] - 3), Image.Resampling.BILINEAR
    picture, fill = Image.fromarray(framed), float(framed[0, 0])
    return np.asarray(picture.transform(size, Image.Transform.AFFINE, backwards.tolist(), bilinear, fillcolor=fill))


@kernel
def warp_rows(framed: Rows, out: OutRows, channels: int, backwards: Floats, blend: bool) -> None:
    height, width, row_bytes = len(out), out.shape[1] // channels, framed.shape[1]
    source = framed.reshape(-1)
    # For each pixel of a row: the byte that it starts from, and how many 1024ths it lies to the right and below.
    starts, rightness, lowness = np.empty(width, np.uint64), np.empty(width, np.uint32), np.empty(width, np.uint32)
    xx, xy, x0, yx, yy, y0 = backwards
    to_corner = 0.5 if blend else 0.0  # Blending starts at the pixel whose centre is above and to the left.
    for y in range(height):
        for x in range(width):
            across = min(max((x + 0.5) * xx + ((y + 0.5) * xy + x0 - to_corner), 0.0), width + 1.0)
            down = min(max((x + 0.5) * yx + ((y + 0.5) * yy + y0 - to_corner), 0.0), height + 1.0)
            column, row = np.int32(across), np.int32(down)
            starts[x] = row * row_bytes + column * channels
            rightness[x], lowness[x] = np.int32((across - column) * 1024 + 0.5), np.int32((down - row) * 1024 + 0.5)
        # The constant lets the compiler unroll the loop over the usual three channels.
        if blend and channels == 3:
            _blend_row(source, row_bytes, starts, rightness, lowness, 3, out[y])
        elif blend:
            _blend_row(source, row_bytes, starts, rightness, lowness, channels, out[y])
        elif channels == 3:
            _copy_row(source, starts, 3, out[y])
        else:
            _copy_row(source, starts, channels, out[y])


@kernel
def _copy_row(source: Bytes, starts: _Places, channels: int, out: OutBytes) -> None:
    for x in range(len(starts)):
        start = starts[x]
        for channel in range(channels):
            out[np.uint64(x * channels + channel)] = source[start + np.uint64(channel)]


@kernel
def _blend_row(
    source: Bytes, row_bytes: int, starts: _Places, rightness: _Shares, lowness: _Shares, channels: int, out: OutBytes
) -> None:
    right, below = np.uint64(channels), np.uint64(row_bytes)
    for x in range(len(starts)):
        start, across, down = starts[x], rightness[x], lowness[x]
        for channel in range(channels):
            at = start + np.uint64(channel)
            upper = source[at] * (1024 - across) + source[at + right] * across
            lower = source[at + below] * (1024 - across) + source[at + below + right] * across
            out[np.uint64(x * channels + channel)] = (upper * (1024 - down) + lower * down + (1 << 19)) >> 20
