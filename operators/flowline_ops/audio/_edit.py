"""Operators that turn sound into sound."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import soxr  # type: ignore[import-untyped]

from flowline import Operator
from flowline_ops._arguments import check_count, check_positive
from flowline_ops._sound import Samples, fitted, frames_in, resampled_length
from flowline_ops.audio._samples import Sound, checked


@dataclass(eq=False)
class resample(Operator):
    """Change the sample rate, at soxr's high quality: samples, rate → samples, rate.

    For a file, give `sample_rate=` to `decode` or `chunks` instead: chunks resampled one by one click at their joins.

    >>> samples, rate = resample(16000)(np.zeros((44100, 2)), 44100)
    >>> samples.shape, rate
    ((16000, 2), 16000)
    """

    sample_rate: int

    thread_safe = True

    def __post_init__(self) -> None:
        check_count("sample_rate", self.sample_rate)

    def __call__(self, samples: Sound, rate: int) -> tuple[Samples, int]:
        check_count("rate", rate)
        sound = checked(samples).astype(np.float32, copy=False)
        if rate != self.sample_rate:
            frames = resampled_length(len(sound), int(rate), self.sample_rate)
            sound = fitted(soxr.resample(sound, rate, self.sample_rate), frames)
        return sound, self.sample_rate


@dataclass(eq=False)
class _FixedLength(Operator):
    seconds: float

    def __post_init__(self) -> None:
        check_positive("seconds", self.seconds)

    def _frames(self, rate: int) -> int:
        check_count("rate", rate)
        return frames_in(self.seconds, rate)


class pad_or_trim(_FixedLength):
    """Keep the first `seconds`, adding silence at the end of a shorter sound: samples, rate → samples.

    >>> pad_or_trim(seconds=2)(np.ones(3), 2).tolist()
    [1.0, 1.0, 1.0, 0.0]
    """

    def __call__(self, samples: Sound, rate: int) -> Samples:
        return _stretch(checked(samples), 0, self._frames(rate))


class random_crop(_FixedLength):
    """Take `seconds` from a random place, adding silence at the end of a shorter sound: samples, rate → samples.

    >>> random_crop(seconds=0.5)(np.zeros(48000), 16000).shape
    (8000,)
    """

    random = True

    def __call__(self, samples: Sound, rate: int, *, rng: np.random.Generator | None = None) -> Samples:
        sound, frames = checked(samples), self._frames(rate)
        return _stretch(sound, int(np.random.default_rng(rng).integers(max(0, len(sound) - frames) + 1)), frames)


def _stretch(sound: Sound, start: int, frames: int) -> Samples:
    part = sound[start : start + frames]
    # Never a view, which in a shuffle buffer would keep its whole recording alive. Padding makes a copy by itself.
    return fitted(part.astype(np.float32, copy=len(part) == frames), frames)


@dataclass(eq=False)
class add_noise(Operator):
    """Add white Gaussian noise that is `snr_db` quieter than the sound: samples → samples.

    Given a (low, high) pair, each call draws its ratio from that range. Silence stays silent, and nothing is clipped.

    >>> tone = np.sin(np.arange(16000) / 10)
    >>> noise = add_noise(snr_db=20)(tone) - tone
    >>> round(10 * math.log10(np.mean(tone**2) / np.mean(noise**2)))
    20
    """

    snr_db: float | tuple[float, float] = (10, 30)

    thread_safe = True
    random = True

    def __post_init__(self) -> None:
        bounds = np.atleast_1d(np.asarray(self.snr_db, float))
        if bounds.shape not in ((1,), (2,)) or not -math.inf < bounds[0] <= bounds[-1] < math.inf:
            raise ValueError(f"snr_db must be a number of decibels or a (low, high) pair, not {self.snr_db!r}.")
        self._low, self._high = float(bounds[0]), float(bounds[-1])

    def __call__(self, samples: Sound, rate: int | None = None, *, rng: np.random.Generator | None = None) -> Samples:
        sound, rng = checked(samples).astype(np.float32, copy=False), np.random.default_rng(rng)
        ratio = 10 ** (rng.uniform(self._low, self._high) / 10)
        noise = rng.standard_normal(sound.shape, np.float32)
        if noise_energy := _energy(noise):
            noise *= math.sqrt(_energy(sound) / noise_energy / ratio)
        noise += sound
        return noise


def _energy(samples: Samples) -> float:
    return float(np.square(samples).sum())
