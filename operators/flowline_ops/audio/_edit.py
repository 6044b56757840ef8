"""Operators that turn sound into sound."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle

import numpy as np
import soxr  # type: ignore[import-untyped]

from flowline import Operator
from flowline_ops._arguments import check_count, check_positive
from flowline_ops._chance import RandomOperator, happens
from flowline_ops._quick import QuickOperator
from flowline_ops._sound import Samples, fitted, frames_in, resampled_length
from flowline_ops.audio._samples import Sound, check_unused_rate, checked

_SLOWEST, _FASTEST = 0.1, 10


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
class pad_or_trim(QuickOperator):
    """Keep the first `seconds`, adding silence at the end of a shorter sound: samples, rate → samples.

    >>> pad_or_trim(seconds=2)(np.ones(3), 2).tolist()
    [1.0, 1.0, 1.0, 0.0]
    """

    seconds: float

    def __post_init__(self) -> None:
        check_positive("seconds", self.seconds)

    def __call__(self, samples: Sound, rate: int) -> Samples:
        check_count("rate", rate)
        return _stretch(checked(samples), 0, frames_in(self.seconds, rate))


@dataclass(eq=False)
class random_crop(RandomOperator, QuickOperator):
    """Take `seconds` from a random place, adding silence at the end of a shorter sound: samples, rate → samples.

    The place is random with the probability `p`, and otherwise the start, so the length never varies.

    >>> random_crop(seconds=0.5)(np.zeros(48000), 16000).shape
    (8000,)
    """

    seconds: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("seconds", self.seconds)

    def __call__(self, samples: Sound, rate: int, *, rng: np.random.Generator | None = None) -> Samples:
        check_count("rate", rate)
        sound, frames, rng = checked(samples), frames_in(self.seconds, rate), np.random.default_rng(rng)
        start = rng.integers(max(0, len(sound) - frames) + 1) if happens(self.p, rng) else 0
        return _stretch(sound, int(start), frames)


def _stretch(sound: Sound, start: int, frames: int) -> Samples:
    part = sound[start : start + frames]
    # Never a view, which in a shuffle buffer would keep its whole recording alive. Padding makes a copy by itself.
    return fitted(part.astype(np.float32, copy=len(part) == frames), frames)


@dataclass(eq=False)
class change_speed(RandomOperator):
    """Play faster or slower by one of `factors`, each as likely, which moves the pitch too: samples → samples.

    This is torchaudio's `SpeedPerturbation`. The rate stays, and the length is divided by the factor and rounded up.

    >>> change_speed(1.25)(np.zeros(16000)).shape
    (12800,)
    """

    factors: float | Sequence[float] = (0.9, 1.0, 1.1)

    thread_safe = True

    def __post_init__(self) -> None:
        super().__post_init__()
        factors = np.atleast_1d(self.factors).tolist()
        if not (factors and all(isinstance(each, int | float) and _SLOWEST <= each <= _FASTEST for each in factors)):
            raise ValueError(f"factors must be numbers from {_SLOWEST} to {_FASTEST}, not {self.factors!r}.")
        # As a float, 0.9 is not quite nine tenths, and a length that is rounded up could gain a frame.
        self._ratios = [Fraction(factor).limit_denominator(100_000).as_integer_ratio() for factor in factors]

    def __call__(self, samples: Sound, rate: int | None = None, *, rng: np.random.Generator | None = None) -> Samples:
        check_unused_rate(rate)
        sound, rng = checked(samples), np.random.default_rng(rng)
        taken, given = self._ratios[rng.integers(len(self._ratios))] if happens(self.p, rng) else (1, 1)
        return sound.astype(np.float32) if taken == given else resample(given)(sound, taken)[0]


@dataclass(eq=False)
class _Noise(RandomOperator):
    """What the operators that add noise share: the ratio of sound to noise, given as a number or as a range."""

    snr_db: float | tuple[float, float] = (10, 30)

    thread_safe = True

    def __post_init__(self) -> None:
        super().__post_init__()
        bounds = np.atleast_1d(np.asarray(self.snr_db, float))
        if bounds.shape not in ((1,), (2,)) or not -math.inf < bounds[0] <= bounds[-1] < math.inf:
            raise ValueError(f"snr_db must be a number of decibels or a (low, high) pair, not {self.snr_db!r}.")
        self._low, self._high = float(bounds[0]), float(bounds[-1])

    def _power_ratio(self, rng: np.random.Generator) -> float:
        return 10 ** (rng.uniform(self._low, self._high) / 10)


class add_noise(_Noise):
    """Add white Gaussian noise that is `snr_db` quieter than the sound: samples → samples.

    Given a (low, high) pair, each call draws its ratio from that range. Silence stays silent, and nothing is clipped.

    >>> tone = np.sin(np.arange(16000) / 10)
    >>> noise = add_noise(snr_db=20)(tone) - tone
    >>> round(10 * math.log10(np.mean(tone**2) / np.mean(noise**2)))
    20
    """

    def __call__(self, samples: Sound, rate: int | None = None, *, rng: np.random.Generator | None = None) -> Samples:
        check_unused_rate(rate, " To add a clip of noise, use audio.mix_noise.")
        sound, rng = checked(samples).astype(np.float32, copy=False), np.random.default_rng(rng)
        if not happens(self.p, rng):
            return sound.copy()
        ratio = self._power_ratio(rng)
        noise = rng.standard_normal(sound.shape, np.float32)
        _scale_noise(noise, sound, ratio)
        noise += sound
        return noise


class mix_noise(_Noise):
    """Add a clip of noise, of the same rate, so that it is `snr_db` quieter than the sound: samples, noise → samples.

    This is torchaudio's `add_noise`: the ratio holds in each channel, and nothing is clipped. A (low, high) pair draws
    it from that range. A longer clip gives a random stretch, and a shorter one is repeated from a random place.

    >>> mix_noise(snr_db=20)(np.ones(4), np.array([5.0])).round(2)
    array([1.1, 1.1, 1.1, 1.1], dtype=float32)
    """

    def __call__(self, samples: Sound, noise: Sound, *, rng: np.random.Generator | None = None) -> Samples:
        if np.ndim(noise) == 0:
            raise TypeError(f"mix_noise takes the samples and a clip of noise, and no rate or path, not {noise!r:.60}.")
        sound, clip, rng = checked(samples), checked(noise), np.random.default_rng(rng)
        if not len(clip):
            raise ValueError("The clip of noise has no samples.")
        if clip.shape[1:] not in ((), (1,), sound.shape[1:]):
            raise ValueError(
                f"The noise has shape {clip.shape} and the sound {sound.shape}. Decode the noise with mono=True."
            )
        mixed = sound.astype(np.float32)
        if happens(self.p, rng) and len(sound):
            ratio, stretch = self._power_ratio(rng), _random_stretch(clip, len(sound), rng)
            if not np.isfinite(stretch).all():
                raise ValueError("The noise holds NaN or infinity.")
            channels = mixed.reshape(len(sound), -1).T
            for channel, source in zip(channels, cycle(stretch.reshape(len(sound), -1).T)):
                added = source.astype(np.float32)
                _scale_noise(added, channel, ratio)
                channel += added
        return mixed


def _random_stretch(clip: Sound, frames: int, rng: np.random.Generator) -> Sound:
    if len(clip) >= frames:
        start = rng.integers(len(clip) - frames + 1)
        return clip[start : start + frames]
    return np.resize(np.roll(clip, -rng.integers(len(clip)), axis=0), (frames, *clip.shape[1:]))


def _scale_noise(noise: Samples, sound: Samples, ratio: float) -> None:
    """Scale `noise` in place, so that the sound has `ratio` times its energy. Silence cannot be scaled, and stays."""
    if noise_energy := _energy(noise):
        noise *= math.sqrt(_energy(sound) / noise_energy / ratio)


def _energy(samples: Samples) -> float:
    return float(np.square(samples).sum())
