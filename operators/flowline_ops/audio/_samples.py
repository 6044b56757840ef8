"""Checks the arrays that users hand to audio operators."""

from __future__ import annotations

from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: Floats of any width at full scale ±1, shaped (frames,) or (frames, channels).
Sound: TypeAlias = NDArray[np.floating[Any]]


def checked(samples: Sound) -> Sound:
    """Refuse what would give a plausible but wrong result: integers, and sound laid out channels first."""
    array = np.asarray(samples)
    if array.dtype.kind != "f":
        found = f"an array of {array.dtype}" if array.ndim else type(samples).__name__
        raise TypeError(f"Samples are an array of floats at full scale ±1, as audio.decode gives, not {found}.")
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"Samples are shaped (frames,) or (frames, channels), not {array.shape}.")
    if array.ndim == 2 and array.shape[1] > max(len(array), 64):
        raise ValueError(f"Samples are shaped (frames, channels), not {array.shape}. Pass samples.T instead.")
    return array


def check_unused_rate(rate: object, hint: str = "") -> None:
    """An operator that needs no rate accepts one, but must not ignore some other column in its place."""
    if not (rate is None or isinstance(rate, (int, Real))):
        found = f"an array of shape {rate.shape}" if hasattr(rate, "shape") else f"a {type(rate).__name__}"
        raise TypeError(f"The column after the samples is their rate, a number, not {found}.{hint}")
