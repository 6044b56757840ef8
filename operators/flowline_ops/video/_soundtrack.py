"""The operator that reads a video's sound."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np
from more_itertools import chunked, spy

from flowline_ops._damage import Damage
from flowline_ops._files import Source
from flowline_ops._sound import BLOCK_SAMPLES, Chunker, Samples, to_samples
from flowline_ops.video._container import Track, open_container, open_video, pyav

_JITTER = 0.04  # seconds by which a stamp may be off before it counts as a gap or an overlap
_LONGEST_OVERLAP = 1
_LONGEST_GAP = 24 * 3600


class audio_chunks(Chunker):
    """Read a video's sound on the clock of `frames`, for `flat_map`: source → samples, rate, start.

    The arguments and rows are those of `audio.chunks`. The first chunk starts at 0: where the track begins late, or
    has a gap, there is silence. A video without sound gives no rows. Sound alone, such as M4A, is read too.

    >>> from flowline_ops import video
    >>> by_second = video.audio_chunks(1, sample_rate=16000)
    >>> [(samples.shape, ms) for samples, rate, ms in by_second(video.sample_film())]
    [((16000,), 0), ((16000,), 1000), ((16000,), 2000)]
    """

    def __post_init__(self) -> None:
        pyav()
        super().__post_init__()

    def __call__(self, source: Source) -> Iterator[tuple[Samples, int, int]]:
        with open_video(source) as file, open_container(file) as container:
            if (stream := container.streams.best("audio")) is None:
                return
            track = Track(container, stream)
            first, decoded = spy(_decoded(track))
            if first:
                rate = first[0].sample_rate
                pieces = _on_the_clock(track, _like(first[0], decoded), rate)
                # Codecs give about a thousand frames at a time, which is too few to be worth a call of each step.
                blocks = (to_samples(np.concatenate(group, axis=1).T, self.mono) for group in chunked(pieces, 32))
                yield from self._rows(blocks, rate)


def _decoded(track: Track) -> Iterator[Any]:
    invalid = pyav().InvalidDataError
    track.decoder.options = {"err_detect": "crccheck+explode"}
    for index, packet in enumerate(chain(track.packets(), [None])):
        try:
            frames = track.decoder.decode(packet)
        except invalid:
            if index or track.container.format.name not in ("mpegts", "mpeg", "avi"):
                raise
            continue  # These containers cut sound anywhere, so a recording may open with the tail of a frame.
        yield from frames


def _like(first: Any, frames: Iterator[Any]) -> Iterator[Any]:
    """Give every frame as planar floats with the first one's channels and rate, which a broadcast may change."""
    for _, run in groupby(frames, lambda frame: (frame.format.name, frame.layout.nb_channels, frame.sample_rate)):
        converter = pyav().AudioResampler("fltp", first.layout, first.sample_rate)
        for frame in chain(run, [None]):
            yield from converter.resample(frame)


def _on_the_clock(track: Track, frames: Iterator[Any], rate: int) -> Iterator[Samples]:
    """Yield pieces shaped (channels, frames), in which sample n of all of them belongs at n / `rate` seconds."""
    position = 0
    # An encoder fills its last frame up, and MP4 tells where the sound really ends.
    end = track.end if track.is_mp4 else None
    for frame in frames:
        piece = frame.to_ndarray()
        late = 0
        if frame.pts is not None:
            stamp = frame.pts if frame.time_base == track.tick else round(frame.pts * frame.time_base / track.tick)
            late = track.time(stamp, rate) - position
            if end is not None and stamp + frame.duration == end:
                piece = piece[:, : track.time(end, rate) - track.time(stamp, rate)]
        if not -_LONGEST_OVERLAP * rate <= late <= _LONGEST_GAP * rate:
            raise Damage(f"the clock of its sound jumps by {late / rate:,.0f} s after {position / rate:,.0f} s")
        if abs(late) > (_JITTER * rate if position else 0):
            for start in range(0, late, step := BLOCK_SAMPLES // 32):
                yield np.zeros((len(piece), min(step, late - start)), np.float32)
            position += max(late, 0)
            piece = piece[:, max(-late, 0) :]
        position += piece.shape[1]
        yield piece
