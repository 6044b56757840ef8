"""Shuffled, augmented epochs beside DataLoader and Grain; the wait between epochs; and the cost of resuming."""

from __future__ import annotations

import statistics
import time
from collections import deque
from itertools import islice

import numpy as np
import torch
from PIL import Image

from benchmarks import photo_peers as peers
from benchmarks import photos
from benchmarks.bench_photos import rows_for
from benchmarks.harness import race, target
from flowline import STREAM, pipe
from flowline.torch import as_torch
from flowline_ops import collate, image

CROP = image.random_resized_crop(224)


def augmented(**options):
    return (
        pipe.input("path", "label")
        .map("path", "img", image.load(crop=CROP, **options))
        .map("img", "img", image.random_flip())
        .window(("img", "label"), ("x", "y"), 32, 32, collate.stack())
        .map("x", "x", image.normalize())
        .output("x", "y")
    )


def augment_with_torch(path, rng=None):
    """Pillow's decoder and torch's SIMD uint8 resize, with boxes drawn as flowline draws them."""
    rng = rng or np.random.default_rng()
    with Image.open(path) as photo:
        photo.decodermaxblock = 1 << 24
        pixels = torch.from_numpy(np.array(photo.crop(CROP.draw_box((photo.height, photo.width), rng))))
    resized = torch.nn.functional.interpolate(
        pixels.permute(2, 0, 1)[None], (224, 224), mode="bilinear", antialias=True
    )
    return (resized.flip(-1) if rng.random() < 0.5 else resized)[0].permute(1, 2, 0).numpy()


def photo_epochs(size):
    rows = rows_for(size)
    ours, draft = (augmented(draft=draft).dataset(rows, shuffle=True) for draft in (False, True))
    others = {
        "DataLoader": peers.dataloader(rows, augment_with_torch, shuffle=True),
        "Grain": peers.grain_threads(rows, augment_with_torch, shuffle=True),
    }

    def epoch(batches):
        return [(x.shape, x.dtype, float(x[0].std()), y.tolist()) for x, y in batches()]

    def check(name, batches):
        labels = [label for *_, y in batches for label in y]
        assert sorted(labels) == list(range(len(rows))) != labels, name
        assert all(
            (shape, dtype) == ((32, 3, 224, 224), np.float32) and spread > 0 for shape, dtype, spread, _ in batches
        ), name

    contenders = {"flowline": lambda: ours, "flowline, draft=True": lambda: draft, **others}
    timed = {name: (lambda batches=batches: epoch(batches), len(rows)) for name, batches in contenders.items()}
    rates = race(f"Shuffled epochs of {size[0]}×{size[1]}: random crop, flip, normalise", "images", timed, check, 3)
    best = max(map(rates.get, others))
    print(f"  with draft=True, {rates['flowline, draft=True'] / best:.2f}× the best peer")
    target(f"epochs of {size[0]}×{size[1]}, times the best peer", rates["flowline"] / best, at_least=2)


def first_batch():
    rows = photos.rows(photos.SIZES[0], 128)
    ours = augmented().dataset(rows, shuffle=True)
    contenders = {"flowline": lambda: ours, "DataLoader": peers.dataloader(rows, augment_with_torch, shuffle=True)}
    waits = {name: [] for name in contenders}
    for _ in range(8):
        for name, batches in contenders.items():
            start, epoch = time.perf_counter(), iter(batches())
            next(epoch)
            waits[name].append(time.perf_counter() - start)
            assert sum(1 for _ in epoch) == 3, name
    ours, theirs = (statistics.median(times[1:]) * 1000 for times in waits.values())
    print(f"\nfirst batch of a later epoch: flowline {ours:.1f} ms, DataLoader with persistent workers {theirs:.1f} ms")
    target("flowline's wait / DataLoader's", ours / theirs, at_most=1)


def arrays():
    count = 100_000
    x, y = np.random.default_rng(0).random((count, 64), np.float32), np.arange(count)
    p = pipe.input("x", "y").window(("x", "y"), ("x", "y"), 256, 256, collate.stack()).output("x", "y")
    ours = as_torch(p.dataset({"x": x, "y": y}, shuffle=True))
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    loaders = {
        f"DataLoader, {workers} workers": torch.utils.data.DataLoader(
            tensors, 256, shuffle=True, num_workers=workers, persistent_workers=workers > 0
        )
        for workers in (0, peers.CORES)
    }

    def check(name, batches):
        labels = torch.cat([labels for _, labels in batches]).numpy()
        assert np.array_equal(np.sort(labels), y) and not np.array_equal(labels, y), name
        assert np.array_equal(torch.cat([rows for rows, _ in batches]), x[labels]), name

    def copied(batches):
        return [(rows.clone(), labels.clone()) for rows, labels in batches]  # A kept shared tensor holds a file open.

    contenders = {name: (lambda each=each: copied(each), count) for name, each in {"flowline": ours, **loaders}.items()}
    rates = race("In-memory arrays, shuffled, in batches of 256", "rows", contenders, check, rounds=3)
    target("flowline / DataLoader, arrays", rates.pop("flowline") / max(rates.values()), at_least=2)


def resume():
    p = pipe.input("n").flat_map("n", "m", lambda n: (n, -n)).window("m", "w", 4, 2, sum, per=STREAM).output("w")

    def dataset():
        return p.dataset(range(20_000_000), shuffle=True)

    ds, states, following = dataset(), {}, {}
    rows, done = iter(ds), 0
    for position in (10, 10_000_000):
        deque(islice(rows, position - done), maxlen=0)
        states[position], following[f"at row {position:,}"], done = ds.state_dict(), next(rows), position + 1

    def resumed(position):
        for _ in range(50):
            ds = dataset()
            ds.load_state_dict(states[position])
            row = next(iter(ds))
        return row

    def check(name, row):
        assert row == following[name], name

    contenders = {f"at row {position:,}": (lambda position=position: resumed(position), 50) for position in states}
    early, late = race("Resuming, up to the first row", "resumes", contenders, check).values()
    target("time at row 10 million / at row 10", early / late, at_most=2)


def main():
    for size in photos.SIZES:
        photo_epochs(size)
    first_batch()
    arrays()
    resume()
