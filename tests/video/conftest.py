import io
from fractions import Fraction

import av
import numpy as np
import pytest

QUIET = {"libx265": {"x265-params": "log-level=none"}, "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"}}


def panning(count):
    scene = np.random.default_rng(0).integers(255, size=(8, 12 + count // 8 + 1, 3), dtype=np.uint8)
    scene = scene.repeat(8, axis=0).repeat(8, axis=1)
    return [scene[:, k : k + 96].copy() for k in range(count)]


def make_film(
    format="mp4",
    codec="libx264",
    options=None,
    *,
    count=100,
    pictures=None,
    stamps=None,
    first=0,
    sound=(),
    sound_codec="aac",
    sound_rate=48000,
    muxing=None,
    prepare=lambda stream: None,
):
    """Encode pictures at 30 fps or at `stamps` in ms, and `sound` as (start in seconds, (channels, frames)) pieces."""
    contents = io.BytesIO()
    pictures = panning(count) if pictures is None else pictures
    with av.open(contents, "w", format=format, options=muxing or {}) as film:
        if pictures:
            height, width, _ = pictures[0].shape
            stream = film.add_stream(codec, 30, QUIET.get(codec, {}) | (options or {}), width=width, height=height)
            if codec.startswith("libvpx"):  # Its threads spin while they wait, which can hang on busy cores.
                stream.codec_context.thread_count = 1
            if stamps:
                stream.codec_context.time_base = Fraction(1, 1000)
            prepare(stream)
        if sound:
            layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(sound[0][1])]
            track = film.add_stream(sound_codec, sound_rate, layout=layout)
        packets = []
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture)
            frame.pts = stamps[index] if stamps else first + index
            packets += stream.encode(frame)
        for start, samples in sound:
            for offset in range(0, samples.shape[1], 1024):
                frame = av.AudioFrame.from_ndarray(samples[:, offset : offset + 1024].astype("f4", "C"), "fltp", layout)
                frame.sample_rate, frame.pts = sound_rate, round(start * sound_rate) + offset
                packets += track.encode(frame)
        for each in film.streams:
            packets += each.encode()
        film.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base) if sound else packets)
    return contents.getvalue()


@pytest.fixture(scope="session")
def film():
    return make_film
