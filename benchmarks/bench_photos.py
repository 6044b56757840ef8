"""Photos to training batches: resize to 256, crop to 224, normalise, and batch by 32."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from benchmarks import harness, photos
from benchmarks import photo_peers as peers
from flowline import pipe
from flowline_ops import collate, image

# Enough photos for most of a second of flowline's time, in a whole number of batches for each DataLoader worker.
BATCHES_PER_CORE = dict(zip(photos.SIZES, (16, 3, 1), strict=True))
RUNNERS = {"DataLoader": peers.dataloader, "Grain": peers.grain_threads, "SPDL": peers.spdl_threads}


def program(load: image.load):
    return (
        pipe.input("path", "label")
        .map("path", "img", load)
        .window(("img", "label"), ("x", "y"), 32, 32, collate.stack())
        .map("x", "x", image.normalize())
        .output("x", "y")
    )


def rows_for(size: tuple[int, int]) -> peers.Rows:
    return photos.rows(size, BATCHES_PER_CORE[size] * peers.BATCH * peers.CORES)


def peers_for(rows: peers.Rows) -> dict[str, Callable[[], peers.Batches]]:
    return {
        "DataLoader, torch's resize": peers.dataloader(rows, peers.load_with_torch),
        "Grain, torch's resize": peers.grain_threads(rows, peers.load_with_torch),
        "SPDL, FFmpeg": peers.spdl_threads(rows, peers.load_with_ffmpeg),
    }


def race(title: str, rows: peers.Rows, contenders: dict[str, Callable[[], peers.Batches]]) -> dict[str, float]:
    """Race whole epochs. Each must give every label in order, and a first batch close to the standard recipe's."""
    expected = [photos.standard_recipe(path) for path, _ in rows[:16]]
    worst: dict[str, float] = {}

    def epoch(batches: Callable[[], peers.Batches]) -> tuple[np.ndarray, list[int]]:
        first, labels = None, []
        for x, y in batches():
            first = x if first is None else first
            labels += y.tolist()
        return first, labels

    def check(name: str, result: tuple[np.ndarray, list[int]]) -> None:
        x, labels = result
        assert labels == [label for _, label in rows], name
        assert (x.shape, x.dtype) == ((32, 3, 224, 224), np.float32), name
        pixels = (x.transpose(0, 2, 3, 1) * photos.STD + photos.MEAN) * 255
        worst[name] = min(map(photos.decibels, pixels, expected))
        assert worst[name] >= (45 if "flowline" in name and "draft" not in name else 35), (name, worst[name])

    timed = {name: (lambda batches=batches: epoch(batches), len(rows)) for name, batches in contenders.items()}
    rates = harness.race(title, "images", timed, check, rounds=3)
    print("  dB from the standard recipe, worst photo:", "; ".join(f"{name} {db:.0f}" for name, db in worst.items()))
    return rates


def compare(size: tuple[int, int]) -> None:
    rows, load = rows_for(size), image.load(resize=256, crop=224)
    p, draft, others = program(load), program(image.load(resize=256, crop=224, draft=True)), peers_for(rows)
    contenders = {"flowline": lambda: p.stream(rows), "flowline, draft=True": lambda: draft.stream(rows), **others}
    borrowed = {f"{name}, flowline's image.load": runner(rows, load) for name, runner in RUNNERS.items()}
    rates = race(f"Photos of {size[0]}×{size[1]}", rows, contenders | borrowed)
    best, best_borrowed = max(map(rates.get, others)), max(map(rates.get, borrowed))
    print(f"  the operator gains {best_borrowed / best:.2f}×, and the engine {rates['flowline'] / best_borrowed:.2f}×")
    print(f"  with draft=True, {rates['flowline, draft=True'] / best:.2f}× the best peer")
    harness.target(f"photos of {size[0]}×{size[1]}, times the best peer", rates["flowline"] / best, at_least=2)


def main() -> None:
    for size in photos.SIZES:
        compare(size)
