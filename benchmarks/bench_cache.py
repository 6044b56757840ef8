"""`cache=`: hits and stores beside diskcache, epochs of photos beside DataLoader and Grain, and opening.

A peer that is not installed is left out, with its targets. Each rate is also given by CPU time, for a busy machine.
"""

from __future__ import annotations

import gc
import os
import shutil
import statistics
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil

from benchmarks import photos
from benchmarks.harness import target
from flowline import Cache, pipe, usable_cores
from flowline.cache.folder import sections
from flowline_ops import collate, image

VECTOR = np.random.default_rng(0).random(384, np.float32)
BATCH, SIDE, EPOCHS = 32, 224, 10
PHOTOS = dict(zip(photos.SIZES, (640, 256, 64), strict=True))


def cpu_seconds():
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def timed(title, contenders, rounds=3):
    """Print and give each contender's median rate, over interleaved rounds. A contender gives its number of rows."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            gc.collect()
            cpu, start = cpu_seconds(), time.perf_counter()
            rows = run()
            samples[name].append((rows / (time.perf_counter() - start), (cpu_seconds() - cpu) / rows * 1e6))
    print(f"\n{title}")
    medians = {name: [*map(statistics.median, zip(*each, strict=True))] for name, each in samples.items()}
    for name, (rate, cpu) in medians.items():
        print(f"  {name:<44}{rate:>12,.0f} rows/s {cpu:>12,.1f} µs of CPU a row", flush=True)
    return {name: rate for name, (rate, _) in medians.items()}


def chunks(numbers):
    return [f"{number:010} " + "lorem ipsum " * 40 + "dolor sit" for number in numbers]


def embed(text):
    return VECTOR.copy()


def embed_all(texts):
    return [VECTOR.copy() for _ in texts]


def hits_and_stores(folder):
    import diskcache

    rows = 5000
    ours = pipe.input("text").map("text", "vector", embed, cache=folder / "ours").output("vector")
    with diskcache.Cache(folder / "diskcache") as theirs:
        memoized = theirs.memoize()(embed)
        streams = {"flowline": ours.stream, "diskcache": lambda texts: map(memoized, texts)}
        known = chunks(range(-rows, 0))
        for stream in [*streams.values()] * 2:
            assert all(np.array_equal(vector, VECTOR) for vector in stream(known))
        fresh = [chunks(range(start, start + rows)) for start in range(0, 6 * rows, rows)]
        for what, texts, least in (("hit", lambda: known, 5), ("store", fresh.pop, 10)):
            runs = {name: lambda s=stream, texts=texts: sum(1 for _ in s(texts())) for name, stream in streams.items()}
            rates = timed(f"500 characters to 384 floats: a {what}", runs)
            target(f"flowline / diskcache, a {what}", rates["flowline"] / rates["diskcache"], at_least=least)


def rerun(folder):
    def run(texts):
        p = pipe.input("text").map("text", "vector", embed_all, batch_size=32, cache=folder / "rerun").output("vector")
        stream = p.stream(texts)
        return sum(1 for _ in stream) - stream.stats()["embed_all"]["cached"]

    assert run(chunks(range(100_000))) == 100_000
    computed = run(chunks(-number - 1 if number % 100 == 0 else number for number in range(100_000)))
    print("\n100,000 chunks, run again with 1% changed")
    target("rows that were computed", computed, at_least=1000, at_most=1000)


def opening(folder):
    def build():
        return pipe.input("n").map("n", "text", str, cache=folder / "large").output("text")

    build()(1)
    (section,) = sections(folder / "large")
    # Opening reads only the keys, so the other ten million need no entries behind them.
    (section.path / "many.keys").write_bytes(np.random.default_rng(0).bytes(16 * 10_000_000))
    gc.collect()
    start, cpu, stream = time.perf_counter(), time.process_time(), build().stream([1])
    assert list(stream) == ["1"] and stream.stats()["str"]["cached"] == 1
    print(f"\nA cache of 10 million keys, up to the first hit ({time.process_time() - cpu:.2f} s of CPU)")
    target("seconds", time.perf_counter() - start, at_most=1)


def augmented(cache):
    return (
        pipe.input("path", "label")
        .map("path", "img", image.load(resize=256), cache=cache)
        .map("img", "img", image.random_resized_crop(SIDE))
        .map("img", "img", image.random_flip())
        .window(("img", "label"), ("x", "y"), BATCH, BATCH, collate.stack())
        .output("x", "y")
    )


class Photos:
    """The peers' dataset, over the files or over their resized pixels in a memory map."""

    def __init__(self, rows, mapped):
        from benchmarks.photo_contenders.with_grain import augment

        self._rows, self._mapped, self._pixels, self._augment = rows, mapped, None, augment

    def __len__(self):
        return len(self._rows)

    def __getitem__(self, index):
        if self._mapped and self._pixels is None:
            self._pixels = np.load(self._mapped, mmap_mode="c").view(np.ndarray)
        path, label = self._rows[index]
        return self._augment(self._pixels[index] if self._mapped else path), label


def peers(rows, mapped=None):
    """For each peer, what gives a new iterable of its batches."""
    import grain
    from torch.utils.data import DataLoader

    data, cores = Photos(rows, mapped), usable_cores()
    options = grain.ReadOptions(num_threads=cores, prefetch_buffer_size=2 * BATCH)
    return {
        "DataLoader": lambda: DataLoader(data, BATCH, shuffle=True, num_workers=cores, persistent_workers=True),
        "Grain": lambda: grain.MapDataset.source(data).shuffle(0).to_iter_dataset(options).batch(BATCH),
    }


def passes(batches, epochs=1):
    rows = 0
    for x, _ in (batch for _ in range(epochs) for batch in batches):
        assert tuple(x.shape[1:]) == (SIDE, SIDE, 3)
        rows += len(x)
    return rows


def epochs(folder, size):
    # A link of its own for each row, since equal paths would be hits in the first epoch.
    folder = Path(tempfile.mkdtemp(dir=folder))
    rows = [(str(folder / f"{label}.jpg"), label) for label in range(PHOTOS[size])]
    for (link, _), (path, _) in zip(rows, photos.rows(size, len(rows)), strict=True):
        os.symlink(path, link)

    def ours(cache):
        return augmented(cache and Cache(tempfile.mkdtemp(dir=folder))).dataset(rows, shuffle=True)

    title, filled = f"Photos of {size[0]} × {size[1]}", ours(True)
    passes(filled)
    rates = timed(
        f"{title}: the first epoch", {"filling": lambda: passes(ours(True)), "uncached": lambda: passes(ours(False))}
    )
    target("filling / uncached", rates["filling"] / rates["uncached"], at_least=0.85)
    later, whole = {"flowline": lambda: passes(filled, 2)}, {"flowline": lambda: passes(ours(True), EPOCHS)}
    if find_spec("torch") and find_spec("grain"):
        np.save(folder / "pixels.npy", np.stack([image.load(resize=256)(path) for path, _ in rows]))
        for name, make in peers(rows, folder / "pixels.npy").items():
            passes(batches := make())
            later[f"{name} over a memory map"] = partial(passes, batches, 2)
        for name, make in peers(rows).items():  # Their epochs are all alike, once their workers have started.
            passes(batches := make())
            whole[f"{name}, over one epoch"] = partial(passes, batches)
    for what, contenders, rounds, least in (("a later epoch", later, 3, 2), ("ten epochs from empty", whole, 1, 4)):
        rates = timed(f"{title}: {what}", contenders, rounds)
        if len(rates) > 1:
            target(f"flowline / the fastest peer, {what}", rates.pop("flowline") / max(rates.values()), at_least=least)
    shutil.rmtree(folder)


def main():
    with tempfile.TemporaryDirectory() as name:
        if find_spec("diskcache"):
            hits_and_stores(Path(name))
        rerun(Path(name))
        opening(Path(name))
        for size in PHOTOS:
            epochs(Path(name), size)
