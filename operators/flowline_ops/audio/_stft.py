"""The short-time Fourier transform and the mel scale, with librosa's conventions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowline_ops._scratch import scratch
from flowline_ops.audio._samples import Sound

#: float32, shaped (bands, time), or (channels, bands, time) for sound with channels.
Features: TypeAlias = NDArray[np.float32]

_BLOCK_VALUES = 1 << 18
_STRIP_ROWS = 20
# OpenBLAS wakes threads of its own for a larger product, and they spin on the cores that the workers need.
_UNTHREADED_PRODUCT = 1 << 18


def column_count(frames: int, size: int, hop: int) -> int:
    """How many windows of `size`, centred every `hop` frames, a sound has."""
    return (frames - size % 2) // hop + 1


def windows(signal: Sound, size: int, hop: int, first: int, last: int) -> NDArray[np.float64]:
    """Return the centred windows `first` up to `last` as the rows of a view, with silence beyond the signal's ends."""
    start = first * hop - size // 2
    span = scratch("span", ((last - first - 1) * hop + size,), np.float64)
    inside = signal[max(start, 0) : max(start + len(span), 0)]
    before = max(-start, 0)
    span[:before] = 0
    span[before : before + len(inside)] = inside
    span[before + len(inside) :] = 0
    return np.ndarray((last - first, size), span.dtype, span, strides=(hop * span.itemsize, span.itemsize))


def column_blocks(columns: int, size: int) -> Iterator[tuple[int, int]]:
    """Split columns that each take `size` values to compute into ranges that need little memory."""
    step = max(1, _BLOCK_VALUES // size)
    return ((first, min(first + step, columns)) for first in range(0, columns, step))


def power_blocks(signal: Sound, n_fft: int, hop: int) -> Iterator[tuple[slice, Features]]:
    """Yield ranges of columns with their power spectra, shaped (frequencies, time) and valid until the next."""
    for first, last in column_blocks(column_count(len(signal), n_fft, hop), max(n_fft, hop)):
        # In float32, the rounding of a loud tone would show in the quiet bands, by several decibels.
        count, bins = last - first, n_fft // 2 + 1
        tapered = scratch("tapered", (count, n_fft), np.float64)
        np.multiply(windows(signal, n_fft, hop, first, last), _hann(n_fft), out=tapered)
        spectra = np.fft.rfft(tapered, out=scratch("spectra", (count, bins), np.complex128))
        squares = scratch("tapered", (count, 2 * bins), np.float32)
        np.square(spectra.view(np.float64), out=squares, dtype=np.float32)
        power = np.add(squares[:, ::2], squares[:, 1::2], out=scratch("spectra", (count, bins), np.float32))
        yield slice(first, last), power.T


class Projection:
    """A matrix to multiply by, cut into strips of rows that leave out the zeros on either side.

    Mel filters are nearly all zeros.
    """

    def __init__(self, matrix: NDArray[np.float64]) -> None:
        self._strips = []
        for top in range(0, len(matrix), _STRIP_ROWS):
            rows = slice(top, top + _STRIP_ROWS)
            used = np.flatnonzero(matrix[rows].any(axis=0))
            span = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
            self._strips.append((rows, span, matrix[rows, span].astype(np.float32)))

    def apply(self, columns: Features, out: Features) -> None:
        for rows, span, strip in self._strips:
            step = max(1, _UNTHREADED_PRODUCT // strip.size)
            for first in range(0, columns.shape[-1], step):
                some = slice(first, first + step)
                np.matmul(strip, columns[..., span, some], out=out[..., rows, some])


@lru_cache(maxsize=16)
def _hann(size: int) -> NDArray[np.float64]:
    return np.hanning(size + 1)[:-1]


def _mel_edges(rate: int, n_mels: int) -> NDArray[np.float64]:
    """The corners of the bands in hertz, on Slaney's mel scale from 0 to half the rate."""
    # The scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels for each factor of 6.4.
    top = rate / 2000
    mels = np.linspace(0, 15 * top if top < 1 else 15 + 27 * math.log(top, 6.4), n_mels + 2)
    return 1000 * np.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27))


@lru_cache(maxsize=16)
def window_for_mels(rate: int, n_mels: int) -> int:
    """The default `n_fft`: 400, doubled until even the lowest band, which is the narrowest, holds a frequency."""
    n_fft, narrowest = 400, _mel_edges(rate, n_mels)[2]
    while rate / n_fft >= narrowest:
        n_fft *= 2
    return n_fft


@lru_cache(maxsize=16)
def mel_filters(rate: int, n_fft: int, n_mels: int) -> Projection:
    """Triangles of equal area, one for each band."""
    edges = _mel_edges(rate, n_mels)
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)
    triangles = np.array([np.interp(hertz, edges[band : band + 3], (0, 1, 0)) for band in range(n_mels)])
    if empty := n_mels - np.count_nonzero(triangles.any(axis=1)):
        # This is no error, because models have been trained on such features, and need them as they were.
        warnings.warn(
            f"With n_fft={n_fft} at {rate} Hz, {empty} of {n_mels} mel bands are empty. Leave n_fft out, or raise it.",
            stacklevel=1,
        )
    return Projection(triangles * 2 / (edges[2:] - edges[:-2])[:, None])


@lru_cache(maxsize=16)
def cosines(n_mels: int, n_mfcc: int) -> Projection:
    """The orthonormal type-II cosine transform."""
    basis = np.cos(np.outer(np.arange(n_mfcc), np.arange(n_mels) + 0.5) * math.pi / n_mels) * math.sqrt(2 / n_mels)
    basis[0] /= math.sqrt(2)
    return Projection(basis)
