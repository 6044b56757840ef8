"""What is done to sound whatever it was read from: mixing, resampling and cutting, all block by block."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowline import Operator
from flowline_ops._arguments import check_count, check_positive
from flowline_ops._scratch import scratch

#: Sound at full scale ±1, shaped (frames,) or (frames, channels).
Samples: TypeAlias = NDArray[np.float32]

#: Samples in a block. Smaller blocks fit a cache better, but make threads queue for the interpreter more often.
BLOCK_SAMPLES = 1 << 19


def frames_in(seconds: float, rate: int) -> int:
    return max(1, round(seconds * rate))


def resampled_length(frames: int, rate: int, target: int) -> int:
    return -(-frames * target // rate)


def to_samples(block: NDArray[Any], mono: bool) -> Samples:
    """Turn (frames, channels) of signed integers or floats into a fresh array at full scale ±1.

    >>> to_samples(np.array([[16384, 0], [-32768, -32768]], "int16"), mono=True).tolist()
    [0.25, -1.0]
    """
    scale = 0.5 ** (8 * block.itemsize - 1) if block.dtype.kind == "i" else 1.0
    channels = block.shape[1]
    if mono and channels > 1:
        if block.dtype != np.float32:
            block, integers = scratch("unmixed", block.shape, np.float32), block
            block[:] = integers
        # Adding columns is many times faster than `mean` along so short an axis.
        samples: Samples = block[:, 0] + block[:, 1]
        for channel in range(2, channels):
            samples += block[:, channel]
        samples *= scale / channels
        return samples
    return np.asarray(np.multiply(block[:, 0] if mono else block, scale, dtype=np.float32))


def resampled(blocks: Iterable[Samples], rate: int, target: int) -> Iterator[Samples]:
    """Resample consecutive blocks as one signal, so that nothing marks their joins."""
    if rate == target:
        yield from blocks
        return
    import soxr  # type: ignore[import-untyped]

    stream = None
    taken = given = 0
    piece = max(1, BLOCK_SAMPLES * rate // target)  # A steep rise in rate must not blow a block up.
    for block in blocks:
        stream = stream or soxr.ResampleStream(rate, target, math.prod(block.shape[1:]))
        taken += len(block)
        for start in range(0, len(block), piece):
            out = stream.resample_chunk(block[start : start + piece])
            given += len(out)
            yield out
    if stream:
        yield fitted(stream.resample_chunk(block[:0], last=True), resampled_length(taken, rate, target) - given)


def fitted(samples: Samples, frames: int) -> Samples:
    """Return the first `frames` frames, with silence after the end. Shares memory where nothing is added."""
    if len(samples) >= frames:
        return samples[:frames]
    padded = np.empty((frames, *samples.shape[1:]), np.float32)
    padded[: len(samples)] = samples
    padded[len(samples) :] = 0
    return padded


def cut(blocks: Iterable[Samples], size: int, step: int) -> Iterator[tuple[Samples, int]]:
    """Yield up to `size` frames and their position, every `step` frames, until all frames have been given.

    >>> [(chunk.tolist(), start) for chunk, start in cut([np.arange(4), np.arange(4, 6)], size=3, step=2)]
    [([0, 1, 2], 0), ([2, 3, 4], 2), ([4, 5], 4)]
    """
    held: deque[Samples] = deque()
    frames = start = 0
    for block in blocks:
        held.append(block)
        frames += len(block)
        while frames >= size:
            # Each chunk is a copy, because whoever gets it may write to it. Only the last block reaches past it.
            *whole, last = held
            yield np.concatenate([*whole, last[: len(last) - (frames - size)]]), start
            start, frames, passed = start + step, frames - step, step
            while passed > len(held[0]):
                passed -= len(held.popleft())
            held[0] = held[0][passed:]
    if frames > (size - step if start else 0):
        yield np.concatenate(held), start


@dataclass(eq=False)
class Chunker(Operator):
    """The arguments and the rows that `audio.chunks` and `video.audio_chunks` have in common."""

    seconds: float
    overlap: float = 0
    sample_rate: int | None = None
    mono: bool = True

    thread_safe = True

    def __post_init__(self) -> None:
        check_positive("seconds", self.seconds)
        if self.sample_rate is not None:
            check_count("sample_rate", self.sample_rate)
        if not 0 <= self.overlap < self.seconds:
            raise ValueError(f"overlap is in seconds, from 0 to less than {self.seconds}, not {self.overlap!r}.")

    def _rows(self, blocks: Iterable[Samples], source_rate: int) -> Iterator[tuple[Samples, int, int]]:
        rate = self.sample_rate or source_rate
        size, step = frames_in(self.seconds, rate), frames_in(self.seconds - self.overlap, rate)
        for chunk, start in cut(resampled(blocks, source_rate, rate), size, step):
            yield chunk, rate, round(start * 1000 / rate)
