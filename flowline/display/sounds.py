"""Tells which values are sound, and makes short files of them for a player."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowline.display.arrays import as_numpy, dtype_name, is_array

MAX_SECONDS = 10
_PLAYED_RATE, _MAX_CHANNELS = 22050, 8
_RATE_NAME = re.compile(r"(^|_)(sr|fs|(sampl(e|ing)|frame)?rate)(_|\d|$)", re.IGNORECASE)
_USUAL_RATES = {8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000}


class Sound(NamedTuple):
    start: NDArray[np.float32]  # Its first seconds, in mono.
    rate: float
    seconds: float  # Of the whole.


def rates_of(names: Sequence[Any], values: Sequence[Any]) -> list[float | None]:
    """The sample rate that goes with each value of a row: the next one in it, or else the last.

    A rate has a name such as `rate` or `sr`. A usual one may instead have no name at all, as in a tuple.
    """
    found = [_rate(name, value) for name, value in zip(names, values, strict=True)]
    rate = next(filter(None, reversed(found)), None)
    return [rate := own or rate for own in reversed(found)][::-1]


def _rate(name: object, value: object) -> float | None:
    if not issubclass(type(value), int | float | np.number) or not isinstance(value, Real):
        return None
    is_rate = value in _USUAL_RATES if name is None else type(name) is str and _RATE_NAME.search(name[:100])
    return float(value) if is_rate and not value < 4000 and value <= 384_000 else None


def start_of(array: Any, rate: float) -> Sound | None:
    """None unless it looks like sound, rather than like features that were made from it."""
    kind = dtype_name(array) if is_array(array) else ""
    if not (kind.startswith("float") or kind == "int16") or array.ndim not in (1, 2) or 0 in array.shape:
        return None
    if array.ndim == 2 and array.shape[0] <= 2:
        array = array.T
    if len(array) < rate / 20 or (array.ndim == 2 and array.shape[1] > _MAX_CHANNELS):
        return None
    samples = as_numpy(array[: int(MAX_SECONDS * rate)])
    samples = samples / 32768 if kind == "int16" else samples
    low, high = samples.min(), samples.max()
    if not (-4 <= low <= 0 <= high <= 4):  # NaN fails this too.
        return None
    return Sound((samples.mean(1) if samples.ndim == 2 else samples).astype(np.float32), rate, len(array) / rate)


def start_of_file(content: bytes) -> Sound | None:
    if not content.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3", b"\xff\xfb", b"\xff\xf3")):
        return None
    import soundfile  # type: ignore[import-untyped]

    with suppress(soundfile.SoundFileError), soundfile.SoundFile(io.BytesIO(content)) as file:
        if (rate := _rate("rate", file.samplerate)) and file.channels <= _MAX_CHANNELS:
            sound = start_of(file.read(int(MAX_SECONDS * rate), "float32"), rate)
            return sound and sound._replace(seconds=file.frames / rate)
    return None


def mp3(samples: NDArray[np.float32], rate: float) -> bytes:
    """Every browser plays it, and it takes a tenth of the bytes of a WAV file."""
    import soundfile
    import soxr  # type: ignore[import-untyped]

    file = io.BytesIO()
    soundfile.write(file, soxr.resample(samples, rate, _PLAYED_RATE).clip(-1, 1), _PLAYED_RATE, format="MP3")
    return file.getvalue()


def waveform(samples: NDArray[np.float32]) -> Image.Image:
    peaks = np.maximum.reduceat(np.abs(samples), np.linspace(0, len(samples), 120, endpoint=False, dtype=int))
    picture = Image.fromarray((np.abs(np.linspace(-1, 1, 33))[:, None] <= peaks).astype(np.uint8))
    picture.putpalette([0, 0, 0, 0, 74, 130, 214, 255], "RGBA")
    return picture
