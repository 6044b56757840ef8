"""This module names the type of images, and lays their memory out as the kernels take it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[Any]


class PaletteIndices(np.ndarray[Any, Any]):
    """An array that came from a palette image, so that later operators know not to blend its values either.

    Slices and copies keep the type. What is computed from the values is a plain array.
    """

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(plain, value))
            return np.asarray(value) if isinstance(value, PaletteIndices) else value

        return getattr(ufunc, method)(*plain(inputs), **{name: plain(value) for name, value in options.items()})


def as_rows(pixels: Pixels) -> Pixels:
    """Return an image as contiguous (height, width × channels), for a kernel. Only what is not contiguous is copied."""
    return np.ascontiguousarray(pixels).reshape(len(pixels), -1)


def blended(pixels: Pixels, of_bytes: Callable[[Pixels], Pixels], of_plane: Callable[[Pixels], Pixels]) -> Pixels:
    """Blend an image of any type of number, and keep its type.

    `of_bytes` takes uint8 of (height, width, channels). Of any other type, `of_plane` gets each channel as float32.
    """
    if pixels.ndim == 2:
        return blended(pixels[..., None], of_bytes, of_plane)[..., 0]
    if pixels.dtype == np.uint8:
        return of_bytes(pixels)
    if pixels.dtype.kind not in "uif":
        raise TypeError(f"Pixels of type {pixels.dtype} cannot be blended. Use interpolation='nearest' for a mask.")
    out = np.dstack([of_plane(plane.astype(np.float32)) for plane in np.moveaxis(pixels, 2, 0)])
    if pixels.dtype.kind != "f":
        limits = np.iinfo(pixels.dtype)
        out = out.astype(np.float64).round().clip(limits.min, limits.max)
    return out.astype(pixels.dtype, copy=False)


def moved_whole(pixels: Pixels, move: Callable[[Pixels], Pixels]) -> Pixels:
    """Run `move`, which takes (height, width, bytes) and does not look at the values, on an image of any type."""
    if pixels.dtype == np.uint8 and pixels.ndim == 3:
        return move(pixels)
    if pixels.dtype.hasobject:
        raise TypeError("Expected an image of numbers, not of Python objects.")
    out = move(as_rows(pixels).view(np.uint8).reshape(*pixels.shape[:2], -1))
    return out.view(pixels.dtype).reshape(out.shape[:2] + pixels.shape[2:])
