"""This module filters a uint8 image down its columns and along its rows, to resize it or to blur it.

Filtering down is fast, because it adds up whole rows, many bytes to an instruction. Filtering along a row is not.
So the image is transposed, filtered down again, and transposed back.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowline_ops.image._geometry import Box, FractionalBox, Shape, view
from flowline_ops.image._jit import Floats, OutRows, Rows, clipped_byte, kernel, subroutine
from flowline_ops.image._memory import Pixels, as_rows

# A band of rows holds up to this many groups of eight.
_MOST_GROUPS = 32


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
    filter_both_ways(
        as_rows(pixels)[top:bottom], out, channels, left, right - left, x, y, box[2] - box[0], box[3] - box[1],
        across.radius, across.curve, down.radius, down.curve, down_first,
    )  # fmt: skip
    return out.reshape(*shape, channels)


@kernel
def filter_both_ways(
    source: Rows,
    out: OutRows,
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
    height, width = len(out), out.shape[1] // channels
    columns, weights_across = _taps(radius_across, curve_across, box_left, box_width, width, region_width)
    rows, weights_down = _taps(radius_down, curve_down, box_top, box_height, height, len(source))
    start, stop = (region_left + columns[0, 0]) * channels, (region_left + columns[-1, 1]) * channels
    if down_first:
        between = np.empty((height, stop - start), np.uint8)
        _filter_down(source[rows[0, 0] :], start, rows, weights_down, between)
        _filter_across(between, start * 0, stop - start, channels, columns, weights_across, out)
    else:
        between = np.empty((rows[-1, 1] - rows[0, 0], out.shape[1]), np.uint8)
        _filter_across(source[rows[0, 0] :], start, stop, channels, columns, weights_across, between)
        _filter_down(between, start * 0, rows, weights_down, out)


@subroutine
def _taps(radius: int, curve: Pixels, start: float, extent: float, count: int, length: int) -> tuple[Pixels, Pixels]:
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


@subroutine
def _filter_down(source: Pixels, start: int, spans: Pixels, weights: Pixels, out: Pixels) -> None:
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


@subroutine
def _filter_across(
    source: Pixels, start: int, stop: int, channels: int, spans: Pixels, weights: Pixels, out: Pixels
) -> None:
    """Filter the bytes from `start` to `stop` of each row.

    Transposing moves words of eight bytes, one from each of eight rows. The filter treats all bytes alike, so their
    order within a transposed row does not matter. A band of rows is done at a time, to stay in the processor's cache.
    """
    old_width, new_width = (stop - start) // channels, len(spans)
    groups = min((len(out) + 7) // 8, _MOST_GROUPS)
    old, new = np.empty((stop - start, groups), np.uint64), np.empty((out.shape[1], groups), np.uint64)
    old_bytes, new_bytes = old.view(np.uint8).reshape(old_width, -1), new.view(np.uint8).reshape(new_width, -1)
    words = np.empty(max(len(old), len(new)), np.uint64)
    for top in range(0, len(out), 8 * groups):
        bottom = min(top + 8 * groups, len(out))
        for y in range(top, bottom, 8):
            _pack(source, y, bottom - 1, start, words[: len(old)])
            for x in range(len(old)):
                old[x, (y - top) // 8] = words[x]
        _filter_down(old_bytes, start * 0, spans, weights, new_bytes)
        for y in range(top, bottom):
            group, byte = divmod(y - top, 8)
            if byte == 0:
                for x in range(len(new)):
                    words[x] = new[x, group]
            for x in range(len(new)):
                out[y, x] = words[x] >> np.uint64(8 * byte)


@subroutine
def _pack(source: Pixels, top: int, last: int, start: int, words: Pixels) -> None:
    """Put the bytes of eight rows side by side in words. Past the row `last`, that row stands in."""
    for x in range(len(words)):
        word: Any = np.uint64(0)
        for byte in range(8):
            word |= np.uint64(source[min(top + byte, last), np.uint64(start + x)]) << np.uint64(8 * byte)
        words[x] = word
