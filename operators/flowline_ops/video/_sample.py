"""A film to try things on."""

from __future__ import annotations

import io

import numpy as np

from flowline_ops._arguments import check_count
from flowline_ops.video._container import pyav

_FPS, _RATE, _HEIGHT, _WIDTH = 25, 48000, 120, 160


def sample_film(seconds: int = 3) -> bytes:
    """Make a small MP4 file at 25 fps. In its odd seconds a light is on and a tone sounds; the rest is dark and silent.

    >>> sample_film()[4:8]
    b'ftyp'
    """
    check_count("seconds", seconds)
    av, contents = pyav(), io.BytesIO()
    tone = 0.5 * np.sin(2 * np.pi * 500 * np.arange(_RATE // _FPS, dtype=np.float32) / _RATE)
    with av.open(contents, "w", format="mp4") as film:
        picture = film.add_stream("mpeg4", _FPS, width=_WIDTH, height=_HEIGHT)
        sound = film.add_stream("aac", _RATE, layout="mono")
        for index in range(seconds * _FPS):
            on = index // _FPS % 2
            pixels = np.full((_HEIGHT, _WIDTH, 3), 255 * on, np.uint8)
            pixels[-8:, : (index + 1) * _WIDTH // (seconds * _FPS)] = (255, 0, 0)  # a progress bar
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = index
            samples = av.AudioFrame.from_ndarray(on * tone[None], "fltp", "mono")
            samples.sample_rate, samples.pts = _RATE, index * len(tone)
            film.mux(picture.encode(frame) + sound.encode(samples))
        film.mux(picture.encode() + sound.encode())
    return contents.getvalue()
