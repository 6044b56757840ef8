"""NVIDIA DALI on the CPU. It decodes only the part of a file that a crop needs."""

from __future__ import annotations

import numpy as np
from nvidia.dali import fn, pipeline_def, types

from benchmarks.photo_contenders.work import BATCH, CORES, MEAN, SIDE, STD, Epoch, Work, centre_in_source

_BILINEAR = {"size": (SIDE, SIDE), "interp_type": types.INTERP_LINEAR, "antialias": True}
_RANDOM_BOX = {"random_area": (0.08, 1), "random_aspect_ratio": (3 / 4, 4 / 3), "num_attempts": 10}


def _cropped(work: Work, sources):
    if work.program == "arrays":
        return fn.random_resized_crop(sources, **_RANDOM_BOX, **_BILINEAR)
    if work.program == "augmented":
        return fn.resize(fn.decoders.image_random_crop(sources, **_RANDOM_BOX), **_BILINEAR)
    box, start, end = centre_in_source(work.size)
    centre = fn.decoders.image_slice(sources, start=box[:2], shape=box[2:])
    return fn.resize(centre, roi_start=start[::-1].tolist(), roi_end=end[::-1].tolist(), **_BILINEAR)


def contenders(work: Work) -> dict[str, Epoch]:
    if work.program == "recipe":
        return {}
    rows, are_arrays = work.sources(), work.program == "arrays"

    # DALI's file reader never ends, so it would work ahead into the next epoch while another contender is timed.
    def epoch_of_sources():
        for batch in work.batches(rows):
            sources = [source if are_arrays else np.fromfile(source, np.uint8) for source, _ in batch]
            yield sources, np.array([label for _, label in batch])

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def graph():
        sources, labels = fn.external_source(epoch_of_sources, 2, cycle="raise", layout=["HWC" * are_arrays, ""])
        mirror = fn.random.coin_flip() if work.is_random else 0
        scale = {"mean": (255 * MEAN).tolist(), "std": (255 * STD).tolist()}
        return fn.crop_mirror_normalize(_cropped(work, sources), mirror=mirror, **scale), labels

    pipeline = graph()
    pipeline.build()

    def epoch():
        try:
            while True:
                yield tuple(np.asarray(each.as_tensor()) for each in pipeline.run())
        except StopIteration:
            pipeline.reset()

    return {"DALI": epoch}
