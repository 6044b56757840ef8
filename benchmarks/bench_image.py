"""Each image operator beside its Pillow equivalent.

It also times how long the kernels take to compile, and to load from their cache.

The equivalent takes and gives what the operator does, which is arrays. Where Pillow can also work on its own
images and convert nothing, that is shown too.
"""

from __future__ import annotations

import io
import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps, ImageSequence

from benchmarks import harness, photos
from flowline import storage
from flowline_ops import image

Pair = tuple[Callable[[], Any], Callable[[], Any]]

# The jitters come in another order, the two JPEG encoders round differently, and Pillow blurs by boxes.
# It also cuts off a turned image where ours blends into the fill.
LOOSELY_ALIKE = {
    "color_jitter",
    "gaussian_blur",
    "random_affine",
    "random_affine, bilinear",
    "encode JPEG",
    "save JPEG",
}


def encoded(picture: Image.Image, format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def decoders(picture: Image.Image) -> dict[str, Pair]:
    def with_pillow(data: bytes) -> np.ndarray:
        opened = Image.open(io.BytesIO(data))
        ImageOps.exif_transpose(opened, in_place=True)
        return np.array(opened.convert("RGB"))

    sideways = Image.Exif()
    sideways[0x0112] = 6
    files = {
        "JPEG": encoded(picture, "JPEG", quality=90),
        "sideways JPEG": encoded(picture, "JPEG", quality=90, exif=sideways),
        "PNG": encoded(picture, "PNG", compress_level=1),
        "WebP": encoded(picture, "WEBP", method=0),
        "TIFF": encoded(picture, "TIFF"),
    }
    decode, frames = image.decode(), image.frames()
    pairs = {
        f"decode {name}": (lambda d=data: decode(d), lambda d=data: with_pillow(d)) for name, data in files.items()
    }
    load, progressive = image.load(256, 224), encoded(picture, "JPEG", quality=90, progressive=True)
    for name, data in ("PNG", files["PNG"]), ("progressive JPEG", progressive):
        pairs[f"load {name}"] = partial(load, data), lambda d=data: photos.standard_recipe(io.BytesIO(d))
    first = picture.convert("P")
    gif = encoded(first, "GIF", save_all=True, append_images=[ImageOps.mirror(first), ImageOps.flip(first)])
    pairs["frames"] = (
        lambda: list(frames(gif)),
        lambda: [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(gif)))],
    )
    return pairs


def transforms(size: tuple[int, int], folder: Path) -> dict[str, tuple[Callable[..., Any], Callable[..., Any]]]:
    """Pairs of an operator and a function from a Pillow image."""
    width, height = size
    half, box = (width // 2, height // 2), (width // 4, height // 4, width * 3 // 4, height * 3 // 4)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    tile_boxes = [(x, y, x + 125, y + 125) for y in range(0, height, 125) for x in range(0, width, 125)]
    resized_crop, crop, tiles = image.random_resized_crop(224), image.random_crop(224), image.tiles(125)
    bilinear, nearest = Image.Resampling.BILINEAR, Image.Resampling.NEAREST

    def seeded(function: Callable[..., Any]) -> Callable[..., Any]:
        return partial(function, rng=np.random.default_rng(0))

    def jitter(picture: Image.Image) -> Image.Image:
        for enhancer in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
            picture = enhancer(picture).enhance(0.9)
        hue, *rest = picture.convert("HSV").split()
        return Image.merge("HSV", (hue.point(lambda level: (level + 25) % 256), *rest)).convert("RGB")

    def save(picture: Image.Image) -> str:
        with storage.writing(path := folder / "pillow.jpg") as file:
            picture.save(file, "JPEG", quality=90)
        return str(path)

    return {
        "resize": (image.resize(256), lambda p: p.resize(photos.resized_size(size), bilinear)),
        "resize, bicubic": (image.resize(half[::-1], interpolation="bicubic"), lambda p: p.resize(half)),
        "resize, nearest": (image.resize(half[::-1], interpolation="nearest"), lambda p: p.resize(half, nearest)),
        "center_crop": (image.center_crop(224), lambda p: p.crop((left, top, left + 224, top + 224))),
        "crop": (partial(image.crop(), box=box), lambda p: p.crop(box)),
        "pad": (image.pad(16), lambda p: ImageOps.expand(p, 16)),
        "tiles": (lambda pixels: list(tiles(pixels)), lambda p: [p.crop(tile) for tile in tile_boxes]),
        "random_crop": (seeded(crop), seeded(lambda p, rng: p.crop(crop.draw_box((height, width), rng)))),
        "random_resized_crop": (
            seeded(resized_crop),
            seeded(lambda p, rng: p.crop(resized_crop.draw_box((height, width), rng)).resize((224, 224), bilinear)),
        ),
        "random_flip": (seeded(image.random_flip(1)), ImageOps.mirror),
        "color_jitter": (seeded(image.color_jitter((0.9, 0.9), (0.9, 0.9), (0.9, 0.9), (0.1, 0.1))), jitter),
        "random_grayscale": (seeded(image.random_grayscale(1)), lambda p: p.convert("L").convert("RGB")),
        "gaussian_blur": (seeded(image.gaussian_blur(13, 2)), lambda p: p.filter(ImageFilter.GaussianBlur(2))),
        "random_affine": (seeded(image.random_affine((20, 20))), lambda p: p.rotate(-20)),
        "random_affine, bilinear": (
            seeded(image.random_affine((20, 20), interpolation="bilinear")),
            lambda p: p.rotate(-20, bilinear),
        ),
        "encode JPEG": (image.encode("jpeg"), lambda p: encoded(p, "JPEG", quality=90)),
        "encode PNG": (image.encode("png"), lambda p: encoded(p, "PNG")),
        "save JPEG": (partial(image.save(), path=folder / "ours.jpg"), save),
    }


def through_pillow(function: Callable[[Image.Image], Any], pixels: np.ndarray) -> Any:
    result = function(Image.fromarray(pixels))
    if isinstance(result, list):
        return [np.asarray(part) for part in result]
    return np.asarray(result) if isinstance(result, Image.Image) else result


def as_pixels(result: Any) -> np.ndarray:
    if isinstance(result, bytes | str):
        result = Image.open(io.BytesIO(result) if isinstance(result, bytes) else result)
    return np.squeeze(result)


def beside_pillow(name: str, size: tuple[int, int], *runs: Callable[[], Any]) -> None:
    title, (ours, pillows) = f"{name}, {size[0]}×{size[1]}", runs[:2]
    assert photos.decibels(as_pixels(ours()), as_pixels(pillows())) >= (35 if name in LOOSELY_ALIKE else 45), title
    timed = {}
    for contender, run in zip(("flowline", "Pillow", "Pillow, on its own images"), runs, strict=False):
        calls = max(1, round(0.05 / timeit.timeit(run, number=1)))
        timed[contender] = partial(timeit.timeit, run, number=calls), calls
    rates = harness.race(title, "calls", timed, lambda contender, seconds: None, rounds=3)
    harness.target(f"{title}, times Pillow", rates["flowline"] / rates["Pillow"], at_least=1)


def operators(size: tuple[int, int]) -> None:
    picture = photos.mosaic(size)
    pixels = np.array(picture)
    for name, pair in decoders(picture).items():
        beside_pillow(name, size, *pair)
    with tempfile.TemporaryDirectory() as folder:
        for name, (ours, pillows) in transforms(size, Path(folder)).items():
            equivalent = partial(through_pillow, pillows, pixels)
            beside_pillow(name, size, partial(ours, pixels), equivalent, partial(pillows, picture))

    def normalize_plainly() -> np.ndarray:
        return np.ascontiguousarray(((pixels / np.float32(255) - photos.MEAN) / photos.STD).transpose(2, 0, 1))

    normalize = partial(image.normalize(), pixels)
    np.testing.assert_allclose(normalize(), normalize_plainly(), atol=1e-5)
    beside_pillow("normalize (beside plain NumPy)", size, normalize, normalize_plainly)


START = """
import time
from flowline_ops import image

start = time.process_time()
for operator in image.load(256, 224), image.random_flip(), image.normalize():
    operator.setup()
print(time.process_time() - start)
"""


def start_up() -> None:
    with tempfile.TemporaryDirectory() as cache:
        run = partial(
            subprocess.check_output, [sys.executable, "-c", START], env=os.environ | {"NUMBA_CACHE_DIR": cache}
        )
        first, later = float(run()), float(run())
    print(f"\nThe kernels of load, random_flip and normalize take {first:.1f} CPU seconds to compile")
    harness.target("CPU seconds to import Numba and load them in a later process", later, at_most=1)


def main() -> None:
    start_up()
    for size in (500, 375), (2000, 1500):
        operators(size)
