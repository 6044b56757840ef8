"""What a contender is asked to do, and the plain code that several of them share."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

#: Gives one epoch's batches: float32 images indexed as (BATCH, 3, SIDE, SIDE), and their labels.
Epoch = Callable[[], Iterable[tuple[Any, Any]]]
#: Left, top, width and height.
Box = tuple[int, int, int, int]

BATCH, SHORT_SIDE, SIDE = 32, 256, 224
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
#: `pixels * GAIN + OFFSET` normalises uint8 pixels.
GAIN, OFFSET = 1 / (255 * STD), -MEAN / STD

# The settings of torchvision's reference recipe. Erasing with the mean colour equals erasing with 0 once normalised.
CLASSES, MIXUP_ALPHA, CUTMIX_ALPHA, ERASING_P = 1000, 0.2, 1.0, 0.1
MEAN_COLOUR = tuple(round(255 * float(level)) for level in MEAN)


@dataclass(frozen=True)
class Work:
    """One program over (path, label) rows, whose pictures all have one `size`, as (width, height).

    - plain: resize to 256, crop the centre to 224, batch and normalise, in the rows' order.
    - augmented: shuffle, take a random resized crop, flip, batch and normalise.
    - arrays: the same, from uint8 arrays in memory. The paths are of .npy files.
    - recipe: as augmented, with TrivialAugment and random erasing on each image, and MixUp or CutMix on each batch.
    """

    program: Literal["plain", "augmented", "arrays", "recipe"]
    size: tuple[int, int]
    rows: list[tuple[str, int]]

    @property
    def is_random(self) -> bool:
        return self.program != "plain"

    def sources(self) -> list[tuple[Any, int]]:
        """The rows as the program takes them: with their paths, or with their arrays loaded."""
        load = cache(np.load) if self.program == "arrays" else str
        return [(load(path), label) for path, label in self.rows]

    def batches(self, rows: list[Any]) -> list[list[Any]]:
        """Split rows into one epoch's batches, in a new order if the program shuffles."""
        if self.is_random:
            rows = [rows[index] for index in np.random.default_rng().permutation(len(rows))]
        return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]

    def on_threads(self, make_batch: Callable[[list[Any]], tuple[Any, Any]]) -> Epoch:
        """A thread for each core, each making whole batches, which costs less than handing out single rows."""
        rows, threads = self.sources(), ThreadPoolExecutor(CORES)
        return lambda: threads.map(make_batch, self.batches(rows))


def resized_size(size: tuple[int, int]) -> tuple[int, int]:
    """The (width, height) whose short side is 256, as torchvision rounds it."""
    return tuple(int(SHORT_SIDE * side / min(size)) for side in size)


def centre_corner(size: tuple[int, int]) -> tuple[int, int]:
    """The (left, top) of the centre crop in the resized picture, as torchvision rounds it."""
    return tuple(round((side - SIDE) / 2) for side in resized_size(size))


def centre_in_source(size: tuple[int, int]) -> tuple[Box, np.ndarray, np.ndarray]:
    """The box of a file that the centre crop draws on, and the crop's exact (x, y) start and end inside that box."""
    reduction = np.divide(size, resized_size(size))
    start = centre_corner(size) * reduction
    end = start + SIDE * reduction
    first, last = np.floor(start - reduction).astype(int), np.ceil(end + reduction).astype(int)
    return (*first.tolist(), *(last - first).tolist()), start - first, end - first


def random_box(size: tuple[int, int], rng: Any) -> Box:
    """Draw a box with the distribution of torchvision's `RandomResizedCrop`. `rng` needs only `random()`."""
    for _ in range(10):
        area, ratio = math.prod(size) * (0.08 + 0.92 * rng.random()), 0.75 * (16 / 9) ** rng.random()
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if width <= size[0] and height <= size[1]:
            return int(rng.random() * (size[0] - width + 1)), int(rng.random() * (size[1] - height + 1)), width, height
    width, height = min(size[0], round(size[1] * 4 / 3)), min(size[1], round(size[0] * 4 / 3))
    return (size[0] - width) // 2, (size[1] - height) // 2, width, height


def normalized(rows: list[tuple[np.ndarray, int]]) -> tuple[np.ndarray, np.ndarray]:
    """Batch (pixels, label) rows, in the fastest plain NumPy form: each image is finished while it is in the cache."""
    out = np.empty((len(rows), 3, SIDE, SIDE), np.float32)
    for (pixels, _), planes in zip(rows, out, strict=True):
        planes[...] = pixels.transpose(2, 0, 1)
        planes *= GAIN[:, None, None]
        planes += OFFSET[:, None, None]
    return out, np.array([label for _, label in rows])
