"""These functions change the tones of a uint8 image, as Pillow's and torchvision's of the same names do.

Each takes (height, width, channels) and an amount, and returns a new array. Of two or four channels, the last is left
alone. A factor of 1 changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowline_ops.image._jit import OutRows, Rows, clipped_byte, kernel
from flowline_ops.image._memory import Pixels, as_rows

Tone: TypeAlias = Callable[[Pixels, float], Pixels]
_Counts: TypeAlias = Annotated[NDArray[np.int64], "int64", 2, "write"]

_LUMA = (np.float32(0.299), np.float32(0.587), np.float32(0.114))
_HALF = np.float32(0.5)
_LEVELS = np.arange(256)


def _tone(of_colours: Tone) -> Tone:
    """Let a function of contiguous grey or RGB pixels take any uint8 image."""

    @wraps(of_colours)
    def change(pixels: Pixels, amount: float) -> Pixels:
        if pixels.dtype != np.uint8 or pixels.shape[2] > 4:
            raise TypeError(
                f"Colours are changed in uint8 images of 1 to 4 channels, not in {pixels.dtype} of shape "
                f"{pixels.shape}. Put this step before normalize."
            )
        if pixels.shape[2] % 2:
            return of_colours(np.ascontiguousarray(pixels), amount)
        return np.dstack([of_colours(np.ascontiguousarray(pixels[..., :-1]), amount), pixels[..., -1]])

    return change


@_tone
def brightness(pixels: Pixels, factor: float) -> Pixels:
    return _run(_scale, pixels, np.float32(factor), np.float32(0))


@_tone
def contrast(pixels: Pixels, factor: float) -> Pixels:
    """Move away from the image's mean grey, or with a factor below 1 towards it."""
    mean = _total_grey(as_rows(pixels), pixels.shape[2]) / (pixels.shape[0] * pixels.shape[1])
    return _run(_scale, pixels, np.float32(factor), np.float32(mean * (1 - factor)))


@_tone
def saturation(pixels: Pixels, factor: float) -> Pixels:
    return _run(_saturate, pixels, np.float32(factor)) if pixels.shape[2] == 3 else pixels.copy()


@_tone
def hue(pixels: Pixels, turn: float) -> Pixels:
    """Turn the colour wheel by a fraction of a circle."""
    turns = (np.float32((6 * turn - sides_from_red + 3) % 6 - 3) for sides_from_red in (0, 2, 4))
    return _run(_turn_hue, pixels, *turns) if pixels.shape[2] == 3 else pixels.copy()


@_tone
def sharpness(pixels: Pixels, factor: float) -> Pixels:
    """Move away from a slightly smoothed image, or with a factor below 1 towards it. The border stays."""
    _sharpen(as_rows(pixels), as_rows(out := pixels.copy()), pixels.shape[2], np.float32(factor))
    return out


@_tone
def posterize(pixels: Pixels, bits: float) -> Pixels:
    """Keep the highest bits of each level."""
    return _looked_up(pixels, _LEVELS & -(1 << 8 - int(bits)))


@_tone
def solarize(pixels: Pixels, threshold: float) -> Pixels:
    """Invert the levels from `threshold` up."""
    return _looked_up(pixels, np.where(threshold <= _LEVELS, 255 - _LEVELS, _LEVELS))


@_tone
def autocontrast(pixels: Pixels, _: float) -> Pixels:
    """Stretch each channel from its darkest level to its lightest."""
    used = _histograms(pixels) > 0
    darkest, lightest = used.argmax(axis=1)[:, None], 255 - used[:, ::-1].argmax(axis=1)[:, None]
    stretched = (_LEVELS - darkest) * 255 // np.maximum(lightest - darkest, 1)
    return _looked_up(pixels, np.where(lightest > darkest, stretched, _LEVELS))


@_tone
def equalize(pixels: Pixels, _: float) -> Pixels:
    """Spread each channel's levels so that each is about as common as the next."""
    counts = _histograms(pixels)
    darker = counts.cumsum(axis=1) - counts
    step = np.where(counts > 0, darker, 0).max(axis=1, keepdims=True) // 255
    return _looked_up(pixels, np.where(step > 0, (darker + step // 2) // np.maximum(step, 1), _LEVELS))


def _run(each_pixel: Callable[..., None], pixels: Pixels, *arguments: Any) -> Pixels:
    each_pixel(as_rows(pixels), as_rows(out := np.empty(pixels.shape, np.uint8)), *arguments)
    return out


def _histograms(pixels: Pixels) -> Pixels:
    """Return how often each level occurs in each channel, as (channels, 256)."""
    _count(as_rows(pixels), counts := np.zeros((pixels.shape[2], 256), np.int64))
    return counts


def _looked_up(pixels: Pixels, levels: Pixels) -> Pixels:
    """Replace each level by its entry in one table of 256, or in one for each channel."""
    tables = np.empty((pixels.shape[2], 256), np.uint8)
    tables[:] = np.minimum(np.maximum(levels, 0), 255)
    return _run(_look_up, pixels, tables)


@kernel
def _scale(source: Rows, out: OutRows, gain: np.float32, offset: np.float32) -> None:
    for y in range(len(out)):
        for x in range(out.shape[1]):
            out[y, x] = clipped_byte(source[y, x] * gain + (offset + _HALF))


@kernel
def _total_grey(source: Rows, channels: int) -> float:
    red = green = blue = 0
    for y in range(len(source)):
        if channels == 1:
            for x in range(source.shape[1]):
                red += source[y, x]
        else:
            for x in range(source.shape[1] // 3):
                red, green, blue = red + source[y, 3 * x], green + source[y, 3 * x + 1], blue + source[y, 3 * x + 2]
    return float(red if channels == 1 else red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2])


@kernel
def _saturate(source: Rows, out: OutRows, factor: np.float32) -> None:
    for y in range(len(out)):
        for x in range(out.shape[1] // 3):
            red, green, blue = source[y, 3 * x], source[y, 3 * x + 1], source[y, 3 * x + 2]
            of_grey = (red * _LUMA[0] + green * _LUMA[1] + blue * _LUMA[2]) * (np.float32(1) - factor) + _HALF
            out[y, 3 * x] = clipped_byte(red * factor + of_grey)
            out[y, 3 * x + 1] = clipped_byte(green * factor + of_grey)
            out[y, 3 * x + 2] = clipped_byte(blue * factor + of_grey)


@kernel
def _turn_hue(source: Rows, out: OutRows, for_red: np.float32, for_green: np.float32, for_blue: np.float32) -> None:
    """Move each pixel round the HSV hexagon, whose six sides are each as long as the pixel's chroma.

    The last three arguments say how many sides, from -3 to 3, lie between each primary and the place that red turns to.
    """
    for y in range(len(out)):
        for x in range(out.shape[1] // 3):
            red, green = np.float32(source[y, 3 * x]), np.float32(source[y, 3 * x + 1])
            blue = np.float32(source[y, 3 * x + 2])
            most, least = _greater(_greater(red, green), blue), _lesser(_lesser(red, green), blue)
            chroma = most - least
            # This is the way from red to the pixel, which is negative if that is shorter through blue.
            length = chroma - red + green + blue - least
            way = length if green >= blue else -length
            out[y, 3 * x] = _primary(way + chroma * for_red, least, chroma)
            out[y, 3 * x + 1] = _primary(way + chroma * for_green, least, chroma)
            out[y, 3 * x + 2] = _primary(way + chroma * for_blue, least, chroma)


@kernel
def _primary(way: np.float32, least: np.float32, chroma: np.float32) -> np.uint8:
    """A primary is full within one side of its own corner, and fades out along the next."""
    from_opposite_corner = abs(abs(way) - np.float32(3) * chroma)
    return clipped_byte(least + _greater(_lesser(from_opposite_corner - chroma, chroma), np.float32(0)) + _HALF)


@kernel
def _greater(first: np.float32, second: np.float32) -> np.float32:
    return first if first > second else second


@kernel
def _lesser(first: np.float32, second: np.float32) -> np.float32:
    return first if first < second else second


@kernel
def _sharpen(source: Rows, out: OutRows, channels: int, factor: np.float32) -> None:
    """The smoothed image weighs a pixel as five, and each of its eight neighbours as one."""
    columns = np.empty(out.shape[1], np.uint16)
    left, middle, right = columns, columns[channels:], columns[2 * channels :]
    of_nine = (np.float32(1) - factor) / np.float32(13)
    of_own = factor + np.float32(4) * of_nine
    for y in range(1, len(out) - 1):
        above, row, below = source[y - 1], source[y], source[y + 1]
        for x in range(len(columns)):
            columns[x] = np.uint16(above[x]) + row[x] + below[x]
        own, inner = row[channels:], out[y, channels:]
        for x in range(len(right)):
            inner[x] = clipped_byte(np.uint16(left[x] + middle[x] + right[x]) * of_nine + own[x] * of_own + _HALF)


@kernel
def _count(source: Rows, counts: _Counts) -> None:
    for y in range(len(source)):
        if len(counts) == 1:
            for x in range(source.shape[1]):
                counts[0, source[y, x]] += 1
        else:
            for x in range(source.shape[1] // 3):
                for channel in range(3):
                    counts[channel, source[y, 3 * x + channel]] += 1


@kernel
def _look_up(source: Rows, out: OutRows, tables: Rows) -> None:
    for y in range(len(out)):
        if len(tables) == 1:
            for x in range(out.shape[1]):
                out[y, x] = tables[0, source[y, x]]
        else:
            for x in range(out.shape[1] // 3):
                for channel in range(3):
                    out[y, 3 * x + channel] = tables[channel, source[y, 3 * x + channel]]


JITTER_KERNELS = (_scale, _total_grey, _saturate, _turn_hue)
POLICY_KERNELS = (_scale, _total_grey, _saturate, _sharpen, _count, _look_up)
