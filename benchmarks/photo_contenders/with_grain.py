"""Grain's threads, with Pillow's decoder and torch's SIMD resize of uint8."""

from __future__ import annotations

import random
from itertools import count

import grain
import numpy as np
import torch
from PIL import Image

from benchmarks.photo_contenders.work import (
    BATCH,
    CORES,
    SIDE,
    Epoch,
    Work,
    centre_corner,
    normalized,
    random_box,
    resized_size,
)

# The runner supplies the parallelism; torch's own threads would only compete with it.
torch.set_num_threads(1)


def _decoded(path: str) -> Image.Image:
    with Image.open(path) as photo:
        photo.decodermaxblock = 1 << 24  # The whole file in one call, outside the GIL.
        photo.load()
    return photo


def _resized(pixels: np.ndarray, height: int, width: int) -> torch.Tensor:
    batch = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    return torch.nn.functional.interpolate(batch, (height, width), mode="bilinear", antialias=True)


def _centre(path: str) -> np.ndarray:
    photo = _decoded(path)
    (width, height), (left, top) = resized_size(photo.size), centre_corner(photo.size)
    return _resized(np.array(photo), height, width)[0, :, top : top + SIDE, left : left + SIDE].permute(1, 2, 0).numpy()


def augment(source: str | np.ndarray) -> np.ndarray:
    """A random resized crop and a flip, of a file or an array."""
    if isinstance(source, str):
        photo = _decoded(source)
        left, top, width, height = random_box(photo.size, random)
        crop = np.array(photo.crop((left, top, left + width, top + height)))
    else:
        left, top, width, height = random_box(source.shape[1::-1], random)
        crop = source[top : top + height, left : left + width]
    resized = _resized(crop, SIDE, SIDE)
    return (resized.flip(-1) if random.random() < 0.5 else resized)[0].permute(1, 2, 0).numpy()


def contenders(work: Work) -> dict[str, Epoch]:
    if work.program == "recipe":
        return {}
    source, seeds, load = grain.MapDataset.source(work.sources()), count(), augment if work.is_random else _centre
    options = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * BATCH)

    def epoch():
        rows = (source.shuffle(next(seeds)) if work.is_random else source).map(lambda row: (load(row[0]), row[1]))
        return rows.to_iter_dataset(options).batch(BATCH, batch_fn=normalized)

    return {"Grain": epoch}
