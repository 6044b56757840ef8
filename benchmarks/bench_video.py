"""Frames at 1 fps with a short side of 224, beside a plain PyAV loop that converts only the frames that it keeps."""

from __future__ import annotations

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image
from skimage import data

from benchmarks.bench_operators import loop_packets
from benchmarks.harness import race, target
from flowline import pipe
from flowline_ops import video

SECONDS, FPS = 8, 30
#: Height, width, the frames from one key frame to the next (x264's default, and what streaming services use), slices.
FILMS = [(360, 640, 250, 1), (720, 1280, 250, 1), (720, 1280, 60, 1), (720, 1280, 250, 4)]


def write_film(path, height, width, group, slices):
    """A zoom across real photos, with sensor noise, in H.264 at 0.1 bits a pixel with x264's own frame structure.

    A clean pan by whole pixels would decode unrealistically fast.
    """
    photos = [photo[:300, :400] for photo in (data.astronaut(), data.coffee(), data.chelsea(), data.rocket())]
    scene = Image.fromarray(np.tile(np.concatenate(photos, axis=1), (4, 2, 1)) // 8 * 7)
    noise = np.random.default_rng(0).integers(12, size=(height + SECONDS * FPS, width, 1), dtype=np.uint8)
    with av.open(path, "w") as film:
        options = {"preset": "faster", "g": str(group), "b": str(height * width * FPS // 10), "slices": str(slices)}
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


def seeking_loop(path, every):
    kept = []
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        for due in range(0, container.duration // av.time_base, every):
            container.seek(int(due / stream.time_base), stream=stream)
            frame = next(frame for frame in container.decode(stream) if frame.time >= due)
            pixels = frame.to_ndarray(width=224 * stream.width // stream.height, height=224, format="rgb24")
            kept.append((pixels, round(frame.time * 1000)))
    return kept


def race_frames(title, paths, frames, peers):
    p = pipe.input("path").flat_map("path", ("frame", "ms"), frames).output("frame", "ms")
    expected = next(iter(peers.values()))()

    def check(name, rows):
        assert [ms for _, ms in rows] == [ms for _, ms in expected], name
        assert all(np.array_equal(row[0], right[0]) for row, right in zip(rows, expected, strict=True)), name

    runs = peers | {"flowline": lambda: list(p.stream(paths))}
    rates = race(title, "frames", {name: (run, len(expected)) for name, run in runs.items()}, check, rounds=3)
    return [rates["flowline"] / rates[name] for name in peers]


def compare(title, paths):
    frames = video.frames(fps=1, resize=224)

    def operator_on_threads():
        with ThreadPoolExecutor() as threads:
            return [row for rows in threads.map(lambda path: list(frames(path)), paths) for row in rows]

    peers = {
        "PyAV loop": partial(plain_loop, paths),
        "PyAV loop with frame threads": partial(plain_loop, paths, "AUTO"),
        "flowline's operator on a thread pool": operator_on_threads,
    }
    plain, threaded, borrowed = race_frames(title, paths, frames, peers)
    target(f"{title}, × the PyAV loop", plain, at_least=2)
    target(f"{title}, × with frame threads", threaded, at_least=1)
    print(f"  The gain is the operator's: the pipeline runs at {borrowed:.2f} × a thread pool that calls it.")


def sample_sparsely(folder):
    write_film(short := str(folder / "short.mp4"), 360, 640, 60, 1)
    loop_packets(short, path := str(folder / "hour.mp4"), 3600 // SECONDS)
    title = "an hour of 360p, a frame every 121 s"
    peers = {"PyAV loop that seeks": partial(seeking_loop, path, 121)}
    [ratio] = race_frames(title, [path], video.frames(fps=1 / 121, resize=224), peers)
    target(f"{title}, × the PyAV loop", ratio, at_least=0.5)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for height, width, group, slices in FILMS:
            write_film(path := str(Path(folder) / "film.mp4"), height, width, group, slices)
            kind = f"{height}p, a key frame every {group}" + (f", {slices} slices" if slices > 1 else "")
            for copies in (2, 1):
                compare(f"{copies} × {kind}", [path] * copies)
        sample_sparsely(Path(folder))
