"""Moves three-byte pixels quickly, and keeps each thread's working memory from one image to the next."""

from __future__ import annotations

import math
import threading

import numpy as np
from numpy.lib.stride_tricks import as_strided

from flowline_ops.image._arrays import Pixels

_MOST_KEPT_BYTES = 1 << 24
_kept = threading.local()


def scratch(name: str, *shape: int) -> Pixels:
    """Return uninitialised bytes, which stay valid until this thread asks for `name` again.

    Fresh memory costs a page fault for every 4 KB, which for a small photo takes as long as decoding it.
    """
    size = math.prod(shape)
    memory = getattr(_kept, name, None)
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
        if size <= _MOST_KEPT_BYTES:
            setattr(_kept, name, memory)
    return np.ndarray(shape, np.uint8, memory)


# NumPy copies a three-byte pixel in a loop of its own, and a four-byte word ten times as fast.
# So these two move RGB pixels as overlapping words, whose fourth byte belongs to the next pixel.


def widened(rgb: Pixels) -> Pixels:
    """Return uint8 RGB pixels in scratch memory with a fourth, meaningless channel."""
    height, width, _ = rgb.shape
    wide = scratch("widened", height, width, 4)
    if rgb.strides[1:] != (3, 1):
        rgb = np.array(rgb, order="C")
    wide.view(np.uint32)[:, :-1] = as_strided(rgb, (height, width - 1, 4), (rgb.strides[0], 3, 1)).view(np.uint32)
    wide[:, -1, :3] = rgb[:, -1]
    return wide


def narrowed(wide: Pixels, out: Pixels | None = None) -> Pixels:
    """Return the first three of four contiguous uint8 channels, in `out` if that is given."""
    if out is None:
        out = np.empty((*wide.shape[:2], 3), np.uint8)
    # The copy runs forwards, so each word's fourth byte is overwritten by the next word.
    words = wide.reshape(-1).view(np.uint32)[:-1]
    np.ndarray(words.shape, np.uint32, out, strides=(3,))[:] = words
    out[-1, -1] = wide[-1, -1, :3]
    return out
