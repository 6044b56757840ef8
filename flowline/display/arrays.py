"""Looks at arrays and tensors, of any size, by reading a bounded part of them."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A summary reads every value of a training batch, so that no NaN escapes it. Of anything larger, it reads a sample.
MAX_READ, MAX_SAMPLE = 10_000_000, 100_000


def is_array(value: object) -> bool:
    """Whether it is of a kind that is cheap to slice. To slice a lazy array could start any amount of work."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return value.layout == torch.strided and not (value.is_meta or value.is_quantized or value.is_nested)
    return isinstance(value, np.ndarray)


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_real(array: Any) -> bool:
    return dtype_name(array).startswith(("float", "bfloat", "int", "uint", "bool"))


def as_numpy(part: Any) -> NDArray[Any]:
    """A part that has already been cut to size. Masked values become NaN."""
    if isinstance(part, np.ndarray):
        return np.ma.filled(part.astype(float), np.nan) if hasattr(part, "mask") else np.asarray(part)
    part = part.detach().cpu()
    return np.asarray(part.float() if part.is_floating_point() and part.element_size() < 4 else part)


def heading(array: Any) -> str:
    kind = "" if type(array) is np.ndarray else f"{type(array).__name__} "
    device = str(getattr(array, "device", "cpu")) if is_array(array) else "cpu"
    return f"{kind}{dtype_name(array)} {tuple(array.shape)}{f' on {device}' if device != 'cpu' else ''}"


def statistics(array: Any) -> str:
    """The range and mean of its finite values, and how many are not.

    >>> statistics(np.array([1, 2, np.nan, 6]))
    '1 to 6, mean 3, 1 NaN'
    """
    strides, most = [1] * array.ndim, MAX_READ if math.prod(array.shape) <= MAX_READ else MAX_SAMPLE
    while math.prod(lengths := [-(-n // stride) for n, stride in zip(array.shape, strides, strict=True)]) > most:
        strides[lengths.index(max(lengths))] *= 2
    # An odd stride does not fall in step with interleaved channels, as a power of two would.
    values = as_numpy(array[tuple(slice(None, None, stride | 1) for stride in strides)])
    finite = values if (is_finite := np.isfinite(values)).all() else values[is_finite]
    facts = []
    if finite.size:
        with np.errstate(all="ignore"):
            facts.append(f"{number(finite.min())} to {number(finite.max())}, mean {number(finite.mean(dtype=float))}")
    if finite.size < values.size:
        nans = int(np.isnan(values).sum())
        facts += [f"{n:,} {word}" for n, word in ((nans, "NaN"), (values.size - finite.size - nans, "infinite")) if n]
    return ("in a sample: " if max(strides, default=1) > 1 else "") + ", ".join(facts)


def number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
