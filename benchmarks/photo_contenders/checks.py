"""Makes sure that every contender does the same work. Each check raises if not, or returns what it measured."""

from __future__ import annotations

import random

import numpy as np
from PIL import Image

from benchmarks import photos
from benchmarks.photo_contenders.work import BATCH, CLASSES, MEAN, SIDE, STD, Work, random_box
from flowline.atomic import atomic_write

_CHART_SIZE, _CHART_BATCHES = (1024, 768), 4


def check_labels(work: Work, labels: np.ndarray) -> None:
    """Every row comes once: in order, shuffled, or spread over the scores of two rows."""
    expected = [label for _, label in work.rows]
    if work.program == "recipe":
        assert labels.shape == (len(expected), CLASSES), labels.shape
        assert np.allclose(labels.sum(axis=0), np.bincount(expected, minlength=CLASSES), atol=1e-4), "rows are lost"
        assert np.count_nonzero(labels, axis=1).max() == 2, "no batch is mixed"
    else:
        assert sorted(labels.tolist()) == expected, "rows are lost"
        assert (labels.tolist() != expected) == work.is_random, "the order is wrong"


def as_pixels(batches: list[np.ndarray]) -> np.ndarray:
    """Undo the normalising, to (rows, height, width, 3) on a scale of 0 to 255."""
    for batch in batches:
        assert (batch.shape, batch.dtype) == ((BATCH, 3, SIDE, SIDE), np.float32), (batch.shape, batch.dtype)
    pixels = (np.concatenate(batches).transpose(0, 2, 3, 1) * STD + MEAN) * 255
    assert pixels.min() > -1 and pixels.max() < 256 and pixels.std() > 20, "the pixels are not normalised"
    return pixels


def fidelity(pixels: np.ndarray, expected: list[np.ndarray], at_least: float) -> str:
    worst = min(map(photos.decibels, pixels, expected))
    assert worst >= at_least, f"the worst photo is {worst:.1f} dB from Pillow's"
    return f"{worst:.0f} dB"


def chart_work(program: str) -> Work:
    """The program on a chart that shows what was done to it: red tells x, green tells y, and blue has fine stripes."""
    width, height = _CHART_SIZE
    chart = np.empty((height, width, 3), np.uint8)
    chart[..., 0] = np.linspace(0, 255, width).round()
    chart[..., 1] = np.linspace(0, 255, height).round()[:, None]
    chart[..., 2] = 64 + 128 * (np.arange(width) % 2)
    path = photos.FOLDER / ("chart.npy" if program == "arrays" else "chart.jpg")
    with atomic_write(path) as file:
        if program == "arrays":
            np.save(file, chart)
        else:
            Image.fromarray(chart).save(file, "JPEG", quality=100, subsampling=0)
    return Work(program, _CHART_SIZE, [(str(path), label) for label in range(_CHART_BATCHES * BATCH)])


def crops(pixels: np.ndarray) -> str:
    """Read the boxes, the flips and any aliasing from crops of the chart. The margins are five standard errors."""
    across = (pixels[:, :, -1, 0] - pixels[:, :, 0, 0]).mean(axis=1) / 255
    down = (pixels[:, -1, :, 1] - pixels[:, 0, :, 1]).mean(axis=1) / 255
    areas, flipped, margin = abs(across) * down, np.mean(across < 0), 5 / np.sqrt(len(pixels))
    boxes = np.array([random_box(_CHART_SIZE, random) for _ in range(5000)])
    expected = boxes[:, 2] * boxes[:, 3] / np.prod(_CHART_SIZE)
    assert abs(areas.mean() - expected.mean()) < margin * expected.std(), f"the mean crop is {areas.mean():.0%}"
    assert abs(areas.std() / expected.std() - 1) < margin, "the crops do not vary as torchvision's do"
    assert abs(flipped - 0.5) < margin / 2, f"{flipped:.0%} are flipped"
    # Reduced by two or more, the stripes must blur to grey. Without antialiasing they keep a spread of over 30.
    reduced = abs(across) * _CHART_SIZE[0] > 2 * SIDE
    assert pixels[reduced, ..., 2].std(axis=(1, 2)).mean() < 10, "the resize is not antialiased"
    return f"crops of {areas.mean():.0%}, {flipped:.0%} flipped"
