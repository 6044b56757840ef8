"""Moves pixels between NumPy's and Pillow's layouts quickly, in working memory that each thread keeps."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from PIL import Image

from flowline_ops._scratch import scratch

Pixels: TypeAlias = NDArray[Any]

# A large image is moved in strips that stay in the cache.
_STRIP_PIXELS = 100_000
# A smaller image is copied sooner than its memory is shared.
_FEWEST_SHARED_PIXELS = 20_000


# NumPy copies a three-byte pixel in a loop of its own, and a four-byte word ten times as fast. So RGB pixels
# move as overlapping words. A copy runs forwards, and each word's fourth byte is overwritten by the next word.


def copy_rgb(rgb: Pixels, out: Pixels) -> Pixels:
    """Copy any view of uint8 RGB pixels, even a mirrored one, into contiguous pixels of three or four bytes."""
    height, width, _ = rgb.shape
    if width < 3 or rgb.strides[2] != 1:
        out[..., :3] = rgb
        return out
    # A word in the first or last column could reach past the end of the memory.
    words = as_strided(rgb[:, 1:], (height, width - 2, 4), rgb.strides).view(np.uint32)[..., 0]
    # With unaligned words on both sides, NumPy's cast to a signed type is eight times as fast as its copy.
    dtype = np.int32 if out.shape[2] == 3 else np.uint32
    np.ndarray(words.shape, dtype, out, offset=out.shape[2], strides=out.strides[:2])[:] = words
    out[:, :: width - 1, :3] = rgb[:, :: width - 1]
    return out


def widened(rgb: Pixels) -> Pixels:
    """Return any view of uint8 RGB pixels in scratch memory, with a fourth, meaningless channel."""
    return copy_rgb(rgb, scratch("widened", (*rgb.shape[:2], 4)))


def narrowed(wide: Pixels, out: Pixels | None = None) -> Pixels:
    """Return the first three of four contiguous uint8 channels, in `out` if that is given."""
    if out is None:
        out = np.empty((*wide.shape[:2], 3), np.uint8)
    words = wide.reshape(-1).view(np.uint32)[:-1]
    np.ndarray(words.shape, np.uint32, out, strides=(3,))[:] = words
    out[-1, -1] = wide[-1, -1, :3]
    return out


def shared(pixels: Pixels, mode: str) -> Image.Image:
    """Return a Pillow image on the same memory, with one byte of it for each letter of `mode` in a pixel."""
    height, width, channels = pixels.shape
    row, stride, memory = width * channels, pixels.strides[0], pixels
    if pixels.flags.c_contiguous:
        stride = row
    elif pixels[0].flags.c_contiguous and stride >= row:
        # A crop of a larger image. Pillow wants the gap after the last row to be in the buffer, but never reads it.
        memory = as_strided(pixels, (height * stride,), (1,))
    else:
        memory, stride = pixels.copy(), row
    return Image.frombuffer(mode, (row // len(mode), height), memory, "raw", mode, stride, 1)


def rgb_from_pillow(image: Image.Image) -> Pixels:
    """The same as `np.array` of an RGB image, without its two full-size copies under the GIL."""
    width, height = image.size
    if width * height < _FEWEST_SHARED_PIXELS:
        return np.array(image)
    image.load()
    out = np.empty((height, width, 3), np.uint8)
    rows = _STRIP_PIXELS // width + 1
    wide = scratch("widened", (min(rows, height), width, 4))
    strip = shared(wide, "RGBX").im
    for top in range(0, height, rows):
        strip.paste(image.im, (0, -top, width, height - top))
        narrowed(wide[: height - top], out[top : top + rows])
    return out
