"""JPEG photos of any size for the benchmarks, and the standard recipe that results are checked against."""

from __future__ import annotations

import math
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from benchmarks.photo_contenders.work import MEAN as MEAN
from benchmarks.photo_contenders.work import SIDE, centre_corner, resized_size
from benchmarks.photo_contenders.work import STD as STD
from flowline.atomic import atomic_write

SIZES = ((500, 375), (1920, 1080), (4000, 3000))
FOLDER = Path(__file__).parent.parent / "build" / "photos"
_COLOUR_PHOTOS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)


def rows(size: tuple[int, int], count: int) -> list[tuple[str, int]]:
    """Return `count` rows of (path, label), cycling through up to 64 different JPEGs, which are made once."""
    different = 64 if size[0] * size[1] < 1_000_000 else 16
    paths = [FOLDER / f"{size[0]}x{size[1]}" / f"{seed:02}.jpg" for seed in range(different)]
    for seed, path in enumerate(paths):
        if not path.exists():
            with atomic_write(path) as file:
                mosaic(size, seed).save(file, "JPEG", quality=90)
    return [(str(paths[label % different]), label) for label in range(count)]


def array_rows(size: tuple[int, int], count: int) -> list[tuple[str, int]]:
    """Like `rows`, but of .npy files that hold the decoded pixels."""
    listed = [(Path(path), label) for path, label in rows(size, count)]
    for path in {path for path, _ in listed}:
        with Image.open(path) as photo, atomic_write(path.with_suffix(".npy")) as file:
            np.save(file, np.array(photo))
    return [(str(path.with_suffix(".npy")), label) for path, label in listed]


def mosaic(size: tuple[int, int], seed: int = 0) -> Image.Image:
    """Tile real photos at their own resolution: an enlarged photo has no detail, and decodes unrealistically fast."""
    rng = np.random.default_rng(seed)
    canvas = Image.new("RGB", size)
    tile_width, tile_height = 440, 290
    for top in range(0, size[1], tile_height):
        for left in range(0, size[0], tile_width):
            photo = _shipped_photo(rng.choice(_COLOUR_PHOTOS))
            x, y = int(rng.integers(photo.width - tile_width)), int(rng.integers(photo.height - tile_height))
            canvas.paste(photo.crop((x, y, x + tile_width, y + tile_height)), (left, top))
    return canvas


@cache
def _shipped_photo(name: str) -> Image.Image:
    with Image.open(Path(find_spec("skimage").origin).parent / "data" / name) as photo:
        return photo.convert("RGB")


def standard_recipe(path: str | IO[bytes]) -> np.ndarray:
    """Pillow's plain decode, bilinear resize to 256 and centre crop to 224, which is what torchvision runs."""
    with Image.open(path) as file:
        photo = file.convert("RGB")
    left, top = centre_corner(photo.size)
    photo = photo.resize(resized_size(photo.size), Image.Resampling.BILINEAR)
    return np.array(photo.crop((left, top, left + SIDE, top + SIDE)))


def decibels(pixels: np.ndarray, expected: np.ndarray) -> float:
    """The peak signal-to-noise ratio of two images on a scale of 0 to 255."""
    error = np.mean(np.square(pixels.astype(np.float64) - expected))
    return 10 * math.log10(255**2 / error) if error else math.inf
