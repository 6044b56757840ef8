"""Operators that read sound files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np

from flowline import Operator
from flowline_ops._arguments import check_count
from flowline_ops._files import FileTooLargeError, Source, source_name
from flowline_ops._sound import Chunker, Samples, resampled, resampled_length
from flowline_ops.audio._recording import open_recording


@dataclass(eq=False)
class decode(Operator):
    """Read a WAV, FLAC, OGG or MP3 file: source → samples, rate.

    The samples are float32 at full scale ±1, shaped (frames,), or (frames, channels) with `mono=False`.
    A file that would give more than `max_samples` of them (4 GB by default) is refused.

    >>> from flowline_ops import audio
    >>> _ = audio.save()(np.zeros((48000, 2)), 48000, "silence.flac")
    >>> samples, rate = audio.decode(sample_rate=16000)("silence.flac")
    >>> samples.shape, samples.dtype.name, rate
    ((16000,), 'float32', 16000)
    """

    sample_rate: int | None = None
    mono: bool = True
    _: KW_ONLY
    max_samples: int = 1_000_000_000

    thread_safe = True

    def __post_init__(self) -> None:
        if self.sample_rate is not None:
            check_count("sample_rate", self.sample_rate)
        check_count("max_samples", self.max_samples)

    def __call__(self, source: Source) -> tuple[Samples, int]:
        with open_recording(source, self.mono) as recording:
            rate = self.sample_rate or recording.rate
            frame = () if self.mono else (recording.channels,)
            limit = self.max_samples // (1 if self.mono else recording.channels)
            expected = resampled_length(recording.frames, recording.rate, rate)
            if expected > limit:
                raise self._too_large(source)
            samples = np.empty((expected, *frame), np.float32)
            end = 0
            for block in resampled(recording.blocks, recording.rate, rate):
                start, end = end, end + len(block)
                if end > limit:
                    raise self._too_large(source)
                if len(block) == end == expected and block.flags.owndata:
                    samples = block  # A short file comes in one block, which need not be copied.
                    continue
                if end > len(samples):
                    samples.resize((min(2 * end, limit), *frame), refcheck=False)
                samples[start:end] = block
        samples.resize((end, *frame), refcheck=False)
        return samples, rate

    def _too_large(self, source: Source) -> FileTooLargeError:
        return FileTooLargeError(
            f"{source_name(source)} would give more than {self.max_samples:,} samples. "
            "Read it with audio.chunks, or raise max_samples=."
        )


class chunks(Chunker):
    """Read a sound file of any length in constant memory, for `flat_map`: source → samples, rate, start.

    Each chunk lasts `seconds` and shares `overlap` seconds with the one before. The last may be short.
    `start` is in whole milliseconds. With no overlap, the chunks joined are what `decode` gives.

    >>> from flowline_ops import audio
    >>> _ = audio.save()(np.zeros(20000), 8000, "silence.wav")
    >>> [(len(samples), start) for samples, rate, start in audio.chunks(1)("silence.wav")]
    [(8000, 0), (8000, 1000), (4000, 2000)]
    """

    def __call__(self, source: Source) -> Iterator[tuple[Samples, int, int]]:
        with open_recording(source, self.mono) as recording:
            yield from self._rows(recording.blocks, recording.rate)
