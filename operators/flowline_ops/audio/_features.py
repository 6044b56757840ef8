"""Operators that turn sound into features. Column k of each is centred on frame k × hop_length."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flowline import Operator
from flowline_ops._arguments import check_count, check_positive
from flowline_ops._sound import fitted
from flowline_ops.audio._edit import resample
from flowline_ops.audio._samples import Sound, check_unused_rate, checked
from flowline_ops.audio._stft import (
    Features,
    column_blocks,
    column_count,
    cosines,
    mel_filters,
    power_blocks,
    window_for_mels,
    windows,
)


def _by_channel(feature: Callable[[Sound], Features], samples: Sound) -> Features:
    """Compute a feature of mono sound, or of each channel along a new first axis."""
    sound = checked(samples)
    # The sum is NaN or infinite if any sample is, and needs no array of flags. Unlike `sum`, `einsum` never warns.
    if not math.isfinite(np.einsum("i->" if sound.ndim == 1 else "ij->", sound)) and not np.isfinite(sound).all():
        raise ValueError("The samples hold NaN or infinity.")
    return feature(sound) if sound.ndim == 1 else np.stack([feature(channel) for channel in sound.T])


def _mel_decibels(signal: Sound, rate: int, n_fft: int, hop: int, n_mels: int) -> Features:
    filters = mel_filters(int(rate), n_fft, n_mels)
    decibels = np.empty((n_mels, column_count(len(signal), n_fft, hop)), np.float32)
    for columns, power in power_blocks(signal, n_fft, hop):
        filters.apply(power, out=decibels[:, columns])
    np.maximum(decibels, 1e-10, out=decibels)
    np.log(decibels, out=decibels)  # NumPy's log10 is several times slower.
    decibels *= 10 / math.log(10)
    return decibels


def _limit_range(decibels: Features) -> Features:
    """Raise, in place, whatever is more than 80 dB below the peak."""
    np.maximum(decibels, decibels.max(initial=-100) - 80, out=decibels)
    return decibels


@dataclass(eq=False)
class spectrogram(Operator):
    """The spectrum under a sliding Hann window: samples → (n_fft // 2 + 1, time).

    Magnitudes are raised to `power`. It equals `abs(librosa.stft(...)) ** power`.

    >>> tone = np.sin(2 * np.pi * 1000 * np.arange(16000) / 16000)
    >>> spectrum = spectrogram()(tone)
    >>> spectrum.shape, int(spectrum[:, 50].argmax()) * 16000 / 400
    ((201, 101), 1000.0)
    """

    n_fft: int = 400
    hop_length: int = 160
    power: float = 2

    thread_safe = True

    def __post_init__(self) -> None:
        check_count("n_fft", self.n_fft)
        check_count("hop_length", self.hop_length)
        check_positive("power", self.power)

    def __call__(self, samples: Sound, rate: int | None = None) -> Features:
        check_unused_rate(rate)
        return _by_channel(self._of_signal, samples)

    def _of_signal(self, signal: Sound) -> Features:
        # Each column is contiguous, as it is computed, and as in librosa.
        spectra = np.empty((column_count(len(signal), self.n_fft, self.hop_length), self.n_fft // 2 + 1), np.float32).T
        for columns, power in power_blocks(signal, self.n_fft, self.hop_length):
            spectra[:, columns] = power if self.power == 2 else power ** (self.power / 2)
        return spectra


@dataclass(eq=False)
class log_mel(Operator):
    """Power in mel bands, in decibels and no lower than -100: samples, rate → (n_mels, time).

    It is within 0.01 dB of librosa's `power_to_db(melspectrogram(...), top_db=None)`. Unless it is given,
    `n_fft` is 400, doubled until no band is empty: 800 at 44.1 and 48 kHz.

    >>> features = log_mel()(np.zeros(16000), 16000)
    >>> features.shape, round(float(features.max()))
    ((80, 101), -100)
    """

    n_fft: int | None = None
    hop_length: int = 160
    n_mels: int = 80

    thread_safe = True

    def __post_init__(self) -> None:
        if self.n_fft is not None:
            check_count("n_fft", self.n_fft)
        check_count("hop_length", self.hop_length)
        check_count("n_mels", self.n_mels)

    def __call__(self, samples: Sound, rate: int) -> Features:
        check_count("rate", rate)
        n_fft = self.n_fft or window_for_mels(int(rate), self.n_mels)
        return _by_channel(lambda signal: _mel_decibels(signal, rate, n_fft, self.hop_length, self.n_mels), samples)


@dataclass(eq=False)
class mfcc(Operator):
    """Mel-frequency cepstral coefficients: samples, rate → (n_mfcc, time).

    It equals `librosa.feature.mfcc` with the same arguments, which keeps the 80 dB below the loudest band.
    `n_fft` has the default of `log_mel`.

    >>> mfcc(n_mfcc=13)(np.zeros(16000), 16000).shape
    (13, 101)
    """

    n_mfcc: int = 20
    n_fft: int | None = None
    hop_length: int = 160
    n_mels: int = 80

    thread_safe = True

    def __post_init__(self) -> None:
        check_count("n_mfcc", self.n_mfcc)
        self._log_mel = log_mel(self.n_fft, self.hop_length, self.n_mels)
        if self.n_mfcc > self.n_mels:
            raise ValueError(f"n_mfcc cannot exceed n_mels, which is {self.n_mels}, but is {self.n_mfcc}.")

    def __call__(self, samples: Sound, rate: int) -> Features:
        decibels = _limit_range(self._log_mel(samples, rate))
        cepstra = np.empty((*decibels.shape[:-2], self.n_mfcc, decibels.shape[-1]), np.float32)
        cosines(self.n_mels, self.n_mfcc).apply(decibels, out=cepstra)
        return cepstra


@dataclass(eq=False)
class rms(Operator):
    """Loudness as the root mean square under a sliding window: samples → (time,).

    It equals the one row of `librosa.feature.rms`.

    >>> rms(frame_length=4, hop_length=2)(np.full(6, 0.5)).round(2)
    array([0.35, 0.5 , 0.5 , 0.35], dtype=float32)
    """

    frame_length: int = 400
    hop_length: int = 160

    thread_safe = True

    def __post_init__(self) -> None:
        check_count("frame_length", self.frame_length)
        check_count("hop_length", self.hop_length)

    def __call__(self, samples: Sound, rate: int | None = None) -> Features:
        check_unused_rate(rate)
        return _by_channel(self._of_signal, samples)

    def _of_signal(self, signal: Sound) -> Features:
        size, hop = self.frame_length, self.hop_length
        levels = np.empty(column_count(len(signal), size, hop), np.float32)
        for first, last in column_blocks(len(levels), hop):
            rows = windows(signal, size, hop, first, last)
            levels[first:last] = np.sqrt(np.einsum("ij,ij->i", rows, rows) / size)
        return levels


@dataclass(eq=False)
class whisper_features(Operator):
    """What Whisper takes as `input_features`: up to 30 s of mono samples, rate → (n_mels, 3000).

    Any rate is accepted. large-v3 and its descendants need `n_mels=128`.

    >>> whisper_features()(np.zeros(44100), 44100).shape
    (80, 3000)
    """

    n_mels: int = 80

    thread_safe = True

    def __post_init__(self) -> None:
        check_count("n_mels", self.n_mels)

    def __call__(self, samples: Sound, rate: int) -> Features:
        check_count("rate", rate)
        if checked(samples).ndim != 1:
            raise ValueError(f"Whisper takes mono sound, not the shape {np.shape(samples)}. Decode with mono=True.")
        if len(samples) > 30 * rate:
            raise ValueError(
                f"Whisper takes at most 30 seconds, and this sound lasts {len(samples) / rate:g}. "
                "Read it with audio.chunks(30), or cut it with audio.pad_or_trim(30)."
            )
        return _by_channel(self._of_signal, resample(16000)(samples, rate)[0])

    def _of_signal(self, signal: Sound) -> Features:
        n_fft, hop, columns = 400, 160, 3000
        # Whisper fills 30 s with silence, whose columns are known without computing them, and mirrors both ends.
        # Two hops of mirror cover half a window, and leave the columns on their grid.
        heard = min(columns, (len(signal) + n_fft) // hop + 1)
        mirrored = np.pad(fitted(signal.astype(np.float32, copy=False), heard * hop), 2 * hop, "reflect")
        features = np.full((self.n_mels, columns), -100, np.float32)
        features[:, :heard] = _mel_decibels(mirrored, 16000, n_fft, hop, self.n_mels)[:, 2 : 2 + heard]
        _limit_range(features)
        features += 40
        features /= 40
        return features
