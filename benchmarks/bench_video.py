"""Frames at 1 fps with a short side of 224, beside a plain PyAV loop that converts only the frames that it keeps."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image
from skimage import data

from benchmarks.harness import race, target
from flowline import pipe
from flowline_ops import video

SECONDS, FPS = 8, 30
#: Height, width, and the frames from one key frame to the next: x264's default, and what streaming services use.
FILMS = [(360, 640, 250), (720, 1280, 250), (720, 1280, 60)]


def write_film(path, height, width, group):
    """A zoom across real photos, with sensor noise, in H.264 at 0.1 bits a pixel with x264's own frame structure.

    A clean pan by whole pixels would decode unrealistically fast.
    """
    photos = [photo[:300, :400] for photo in (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())]
    scene = Image.fromarray(np.tile(np.concatenate(photos, axis=1), (4, 2, 1)) // 8 * 7)
    noise = np.random.default_rng(0).integers(12, size=(height + SECONDS * FPS, width, 1), dtype=np.uint8)
    with av.open(path, "w") as film:
        options = {"preset": "faster", "g": str(group), "b": str(height * width * FPS // 10)}
        stream = film.add_stream("libx264", FPS, options, width=width, height=height)
        stream.thread_type = "FRAME"  # as in the ffmpeg command; PyAV's default would cut each frame into slices
        for index in range(SECONDS * FPS):
            left, top, zoom = 2.3 * index, 0.4 * index, 1 + index / 1000
            box = (left, top, left + zoom * width, top + zoom * height)
            pixels = np.array(scene.resize((width, height), Image.Resampling.BILINEAR, box))
            pixels[30:330, index : index + 400] = photos[0] // 8 * 7
            pixels += noise[index * 97 % (SECONDS * FPS) :][:height]
            film.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        film.mux(stream.encode())


def plain_loop(paths, threads=None):
    kept = []
    for path in paths:
        with av.open(path) as container:
            stream, due = container.streams.video[0], 0
            if threads:
                stream.thread_type = threads
            width = 224 * stream.width // stream.height
            for frame in container.decode(stream):
                if frame.time >= due:
                    due += 1
                    kept.append((frame.to_ndarray(width=width, height=224, format="rgb24"), round(frame.time * 1000)))
    return kept


def compare(title, paths):
    p = pipe.input("path").flat_map("path", ("frame", "ms"), video.frames(fps=1, resize=224)).output("frame", "ms")
    expected = plain_loop(paths)

    def check(name, rows):
        assert [ms for _, ms in rows] == [ms for _, ms in expected], name
        assert all(np.array_equal(row[0], right[0]) for row, right in zip(rows, expected, strict=True)), name

    runs = {
        "PyAV loop": partial(plain_loop, paths),
        "PyAV loop with frame threads": partial(plain_loop, paths, "AUTO"),
        "flowline": lambda: list(p.stream(paths)),
    }
    rates = race(title, "frames", {name: (run, len(expected)) for name, run in runs.items()}, check)
    target(f"{title}, × the PyAV loop", rates["flowline"] / rates["PyAV loop"], at_least=2)
    target(f"{title}, × with frame threads", rates["flowline"] / rates["PyAV loop with frame threads"], at_least=1)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for height, width, group in FILMS:
            write_film(path := str(Path(folder) / "film.mp4"), height, width, group)
            for copies in (2, 1):
                compare(f"{copies} × {height}p, a key frame every {group}", [path] * copies)
