"""This module filters a uint8 image down its columns and along its rows, to resize it or to blur it.

Filtering down is fast, because it adds up whole rows, many bytes to an instruction. Filtering along a row is not.
So the image is transposed, filtered down again, and transposed back.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowline_ops._scratch import scratch
from flowline_ops.image._geometry import Box, FractionalBox, Shape, view
from flowline_ops.image._jit import Floats, OutBytes, OutRows, Rows, clipped_byte, kernel
from flowline_ops.image._memory import Pixels, as_rows

#: For each new pixel along an axis, where the old pixels that it reads start and stop, and their weights.
_Spans: TypeAlias = Annotated[NDArray[np.int64], "int64", 2, "read"]
_Weights: TypeAlias = Annotated[NDArray[np.float32], "float32", 2, "read"]

# This many rows are transposed at a time, at most. It is a multiple of eight.
_BAND = 256


class Filter(NamedTuple):
    """A filter's weights at even steps, from its centre to `radius` pixels away. Between them it is a straight line."""

    radius: int
    curve: Pixels


def convolve(
    pixels: Pixels, region: Box, box: FractionalBox, shape: Shape, across: Filter, down: Filter, down_first: bool
) -> Pixels:
    """Return an image of `shape` from `box`, which lies in `region`. No pixel outside the region is read.

    The geometry is Pillow's: a filter widens with the reduction, and each pass rounds and clips its result.
    """
    left, top, right, bottom = region
    x, y, channels = box[0] - left, box[1] - top, pixels.shape[2]
    if not pixels.flags.c_contiguous:
        pixels, left, top, right, bottom = view(pixels, region), 0, 0, right - left, bottom - top
    out = np.empty((shape.height, shape.width * channels), np.uint8)
    between = shape.height * (right - left) if down_first else (bottom - top) * shape.width
    room = scratch("filtered", ((_BAND * (right - left + shape.width) + between) * channels,))
    filter_both_ways(
        as_rows(pixels)[top:bottom], out, room, channels, left, right - left, x, y, box[2] - box[0], box[3] - box[1],
        across.radius, across.curve, down.radius, down.curve, down_first,
    )  # fmt: skip
    return out.reshape(*shape, channels)


@kernel
def filter_both_ways(
    source: Rows,
    out: OutRows,
    room: OutBytes,
    channels: int,
    region_left: int,
    region_width: int,
    box_left: float,
    box_top: float,
    box_width: float,
    box_height: float,
    radius_across: int,
    curve_across: Floats,
    radius_down: int,
    curve_down: Floats,
    down_first: bool,
) -> None:
    """`room` holds the image between the two passes at its end, and the transposed bands at its start."""
    height, width = len(out), out.shape[1] // channels
    columns, weights_across = _taps(radius_across, curve_across, box_left, box_width, width, region_width)
    rows, weights_down = _taps(radius_down, curve_down, box_top, box_height, height, len(source))
    start, stop = (region_left + columns[0, 0]) * channels, (region_left + columns[-1, 1]) * channels
    shape = (height, stop - start) if down_first else (rows[-1, 1] - rows[0, 0], out.shape[1])
    between = room[len(room) - shape[0] * shape[1] :].reshape(shape)
    if down_first:
        _filter_down(source[rows[0, 0] :], start, rows, weights_down, between)
        _filter_across(between, 0, channels, columns, weights_across, room, out)
    else:
        _filter_across(source[rows[0, 0] :], start, channels, columns, weights_across, room, between)
        _filter_down(between, 0, rows, weights_down, out)


@kernel
def _taps(radius: int, curve: Floats, start: float, extent: float, count: int, length: int) -> tuple[Pixels, Pixels]:
    """For each of `count` new pixels along an axis of `length` old ones, return the span it reads and their weights."""
    step, last = extent / count, len(curve) - 1
    reach = radius * max(step, 1.0)
    spans = np.empty((count, 2), np.int64)
    weights = np.empty((count, int(2 * reach) + 5), np.float32)
    for new in range(count):
        centre = start + (new + 0.5) * step
        first = min(max(int(centre - reach + 0.5), 0), length - 1)
        stop = max(min(int(centre + reach + 0.5), length), first + 1)
        spans[new, 0], spans[new, 1] = first, stop
        total = 0.0
        for old in range(first, stop):
            place = min(abs(old + 0.5 - centre) * (last / reach), last)
            below = min(int(place), last - 1)
            weight = curve[below] + (curve[below + 1] - curve[below]) * (place - below)
            weights[new, old - first] = weight
            total += weight
        # `_filter_down` takes four taps at a time, so three of no weight follow.
        for tap in range(stop - first + 3):
            weights[new, tap] = weights[new, tap] * (1 / total) if tap < stop - first else 0
    return spans, weights


@kernel
def _filter_down(source: Rows, start: int, spans: _Spans, weights: _Weights, out: OutRows) -> None:
    """Make each row of `out` a weighted sum of rows of `source`, from the byte `start`. Its row 0 is the first read."""
    length = out.shape[1]
    sums = np.empty(length, np.float32)
    for x in range(length):
        sums[x] = 0.5  # So that dropping the fraction rounds.
    for y in range(len(out)):
        first, last = spans[y, 0] - spans[0, 0], spans[y, 1] - spans[0, 0] - 1
        for top in range(first, last + 1, 4):
            a, b = source[top, start:], source[min(top + 1, last), start:]
            c, d = source[min(top + 2, last), start:], source[min(top + 3, last), start:]
            tap = top - first
            of_a, of_b, of_c, of_d = weights[y, tap], weights[y, tap + 1], weights[y, tap + 2], weights[y, tap + 3]
            if top + 3 < last:
                for x in range(length):
                    sums[x] = sums[x] + a[x] * of_a + b[x] * of_b + c[x] * of_c + d[x] * of_d
            else:
                for x in range(length):
                    out[y, x] = clipped_byte(sums[x] + a[x] * of_a + b[x] * of_b + c[x] * of_c + d[x] * of_d)
        if last - first >= 4:
            for x in range(length):
                sums[x] = 0.5


@kernel
def _filter_across(
    source: Rows, start: int, channels: int, spans: _Spans, weights: _Weights, room: OutBytes, out: OutRows
) -> None:
    """Filter along each row of `source`, whose first pixel to be read is at the byte `start`.

    Transposing moves words of eight bytes, one from each of eight rows. The filter treats all bytes alike, so their
    order within a transposed row does not matter.
    """
    old_width, new_width = spans[-1, 1] - spans[0, 0], len(spans)
    groups = (min(len(out), _BAND) + 7) // 8
    # `old` and `new` have a row for each column of pixels. `words` is the same memory, eight bytes at a time.
    length = 8 * groups * channels
    both = room[: (old_width + new_width) * length].reshape((old_width + new_width, length))
    old, new = both[:old_width], both[old_width:]
    words = room[: both.size].view(np.uint64)
    line = np.empty(max(old_width, new_width) * channels, np.uint64)
    for top in range(0, len(out), _BAND):
        last = min(top + _BAND, len(out)) - 1
        for y in range(top, last + 1, 8):
            for x in range(old_width * channels):
                word = np.uint64(0)
                for byte in range(8):
                    word |= np.uint64(source[min(y + byte, last), np.uint64(start + x)]) << np.uint64(8 * byte)
                line[x] = word
            for x in range(old_width * channels):
                words[np.uint64(x * groups + (y - top) // 8)] = line[x]
        _filter_down(old, 0, spans, weights, new)
        for y in range(top, last + 1):
            group, byte = divmod(y - top, 8)
            if byte == 0:
                for x in range(new_width * channels):
                    line[x] = words[np.uint64((old_width * channels + x) * groups + group)]
            for x in range(new_width * channels):
                out[y, x] = line[x] >> np.uint64(8 * byte)
