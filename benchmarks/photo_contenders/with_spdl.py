"""SPDL's threads and decoder, with the geometry in FFmpeg's filter graph. It needs FFmpeg on the library path."""

from __future__ import annotations

import random

import spdl.io
from spdl.pipeline import PipelineBuilder

from benchmarks.photo_contenders.work import (
    CORES,
    SIDE,
    Epoch,
    Work,
    centre_corner,
    normalized,
    random_box,
    resized_size,
)


def _filters(work: Work) -> str:
    if work.is_random:
        left, top, width, height = random_box(work.size, random)
        flip = "hflip," if random.random() < 0.5 else ""
        return f"crop={width}:{height}:{left}:{top},scale={SIDE}:{SIDE}:flags=bilinear,{flip}format=rgb24"
    (width, height), (left, top) = resized_size(work.size), centre_corner(work.size)
    return f"scale={width}:{height}:flags=bilinear,format=rgb24,crop={SIDE}:{SIDE}:{left}:{top}"


def contenders(work: Work) -> dict[str, Epoch]:
    if work.program not in ("plain", "augmented"):
        return {}

    def load(path):
        return spdl.io.to_numpy(spdl.io.load_image(path, filter_desc=_filters(work)))

    # One task for each batch is faster in SPDL than one for each photo.
    def make_batch(rows):
        return normalized([(load(path), label) for path, label in rows])

    def epoch():
        builder = PipelineBuilder().add_source(work.batches(work.rows))
        pipeline = (
            builder.pipe(make_batch, concurrency=CORES, output_order="input").add_sink(2).build(num_threads=CORES)
        )
        with pipeline.auto_stop():
            yield from pipeline

    return {"SPDL": epoch}
