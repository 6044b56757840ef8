"""Brings high-dynamic-range frames, such as phones record, to an ordinary screen. As stored, they look washed out.

The curves are those of ITU-R BT.2100. FFmpeg's scaler can convert them too, but takes seconds to set up for each video.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

#: FFmpeg's numbers for the two transfer curves.
PQ, HLG = 16, 18

_WHITE = 203  # cd/m² of paper white, from ITU-R BT.2408
_KNEE = 0.6  # Light up to this share of white is kept as it is.
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f4")
_STRIP_PIXELS = 1 << 14  # fits a cache, and is too little for OpenBLAS to start threads


def tone_mapped(signal: NDArray[np.uint16], curve: int) -> NDArray[np.uint8]:
    """Turn 16-bit RGB with BT.2020's primaries into 8-bit RGB with BT.709's."""
    shown = np.empty(signal.shape, np.uint8)
    step = max(1, _STRIP_PIXELS // signal.shape[1])
    for top in range(0, len(signal), step):
        light = _light(curve).take(signal[top : top + step].reshape(-1, 3).T)
        if curve == HLG:
            light *= (_LUMINANCE @ light) ** 0.2 * (1000 / _WHITE)  # what a screen of 1,000 cd/m² does
        light = np.maximum(_BT2020_TO_BT709 @ light, 1e-9)
        # Highlights approach white without reaching it. One factor for the three channels keeps their hue.
        peak = np.maximum(light.max(axis=0), _KNEE)
        light *= (1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)) / peak
        levels = 255 * light ** (1 / 2.4) + 0.5
        shown[top : top + step] = levels.T.reshape(-1, *signal.shape[1:])
    return shown


@cache
def _light(curve: int) -> NDArray[np.float32]:
    """The light of each 16-bit value: as a share of paper white for PQ, and of the scene's peak for HLG."""
    signal = np.linspace(0, 1, 1 << 16)
    if curve == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        root = signal ** (1 / 78.84375)
        light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610) * 10_000 / _WHITE
    return light.astype(np.float32)
