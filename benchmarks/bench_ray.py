"""Whole pipelines on Ray Data beside its own calls, and the costs that limit a large cluster.

It starts a head and two worker nodes, which share this machine's cores.
"""

from __future__ import annotations

import logging
import statistics
import time
from collections.abc import Callable

import numpy as np
import ray.data

from benchmarks import photos
from benchmarks.harness import race, target
from flowline import pipe
from flowline.model.cores import usable_cores
from flowline.ray import apply
from flowline_ops import image
from tests.ray.cluster import Cluster

NODE_CPUS = max(usable_cores() // 2, 1)
CPUS = 2 * NODE_CPUS
ROWS = 200_000 * CPUS
PHOTOS = {(500, 375): 768 * CPUS, (1920, 1080): 80 * CPUS}


def increment(n):
    return n + 1


def increment_row(row):
    row["id"] += 1
    return row


def rows() -> None:
    source = ray.data.range(ROWS, override_num_blocks=2 * CPUS).materialize()
    chain, per_row = pipe.input("id"), source
    for _ in range(10):
        chain, per_row = chain.map("id", "id", increment), per_row.map(increment_row)
    p = chain.filter("id", "id", "id", lambda n: n % 5).output("id")
    per_row = per_row.filter(lambda row: row["id"] % 5)

    def check(name, result):
        found = np.sort(np.concatenate([batch["id"] for batch in result.iter_batches(batch_size=None)]))
        assert found.tolist() == [n for n in range(10, ROWS + 10) if n % 5], name

    contenders = {
        "flowline.ray.apply": (lambda: apply(p, source).materialize(), ROWS),
        "Ray Data, map and filter": (per_row.materialize, ROWS),
    }
    ours, theirs = race("10 maps and a filter", "rows", contenders, check, rounds=3).values()
    target("rows, times Ray Data's per-row calls", ours / theirs, at_least=10)


def standard_batch(batch):
    """With the fastest plain NumPy form of the normalisation, written straight into the batch."""
    x = np.empty((len(batch["path"]), 3, 224, 224), np.float32)
    for path, planes in zip(batch["path"], x, strict=True):
        planes[...] = photos.standard_recipe(path).transpose(2, 0, 1)
        planes *= (1 / (255 * photos.STD))[:, None, None]
        planes -= (photos.MEAN / photos.STD)[:, None, None]
    return {"x": x, "label": batch["label"]}


def photos_of(size: tuple[int, int], count: int) -> None:
    listed = photos.rows(size, count)
    items = [{"path": path, "label": label} for path, label in listed]
    source = ray.data.from_items(items, override_num_blocks=2 * CPUS).materialize()
    chain = pipe.input("path", "label").map("path", "x", image.load(resize=256, crop=224))
    p = chain.map("x", "x", image.normalize()).output("x", "label")

    def check(name, result):
        labels = []
        for batch in result.iter_batches(batch_size=None):
            x, label = batch["x"][0], batch["label"][0]
            assert (x.shape, x.dtype) == ((3, 224, 224), np.float32), name
            pixels = (x.transpose(1, 2, 0) * photos.STD + photos.MEAN) * 255
            assert photos.decibels(pixels, photos.standard_recipe(listed[label][0])) >= 45, name
            labels += batch["label"].tolist()
        assert sorted(labels) == list(range(count)), name

    contenders = {
        "flowline.ray.apply": (lambda: apply(p, source).materialize(), count),
        "map_batches, a block at a time": (source.map_batches(standard_batch, batch_size=None).materialize, count),
        "map_batches, 32 at a time": (source.map_batches(standard_batch, batch_size=32).materialize, count),
    }
    ours, *theirs = race(f"Photos of {size[0]}×{size[1]}", "images", contenders, check, rounds=3).values()
    target(f"photos of {size[0]}×{size[1]}, times Ray Data's map_batches", ours / max(theirs), at_least=2)


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Of the driver's processor and of the clock: the medians of three runs after a first."""
    work()
    samples = []
    for _ in range(3):
        start = time.process_time(), time.perf_counter()
        work()
        samples.append((time.process_time() - start[0], time.perf_counter() - start[1]))
    return statistics.median(own for own, _ in samples), statistics.median(clock for _, clock in samples)


def costs() -> None:
    """The driver's costs, from which docs/benchmarks.md estimates the limit of a large cluster."""

    def step(func, count, **options):
        with pipe.input("n").map("n", "x", func, executor="ray", **options).output("x") as p:
            return seconds(lambda: sum(1 for _ in p.stream(range(count))))[0] / count

    def applied(count, blocks):
        source = ray.data.range(count, override_num_blocks=blocks).materialize()
        return np.array(seconds(apply(pipe.input("id").map("id", "x", increment).output("x"), source).materialize))

    chunk = step(increment, 1000, timeout=60)  # With a timeout, each row is a chunk.
    row, megabyte = step(increment, 200_000), step(lambda n: np.zeros(10**6, np.uint8), 300) - chunk / 6
    few, many, large = applied(CPUS, CPUS), applied(CPUS + 100, CPUS + 100), applied(1_000_000 * CPUS, CPUS)
    block, task = (many - few) / 100
    print("\nCosts")
    for what, value, unit in [
        ('executor="ray", the driver for each row (r)', row * 1e6, "µs"),
        ('executor="ray", the driver for each chunk (c)', chunk * 1e3, "ms"),
        ('executor="ray", the driver for each MB (m)', megabyte * 1e3, "ms"),
        ("apply, the driver for each block (b)", block * 1e3, "ms"),
        ("apply, a CPU for each block, with its wait", task * CPUS * 1e3, "ms"),
        ("apply, a CPU for each row of one integer", (large - few)[1], "µs"),
    ]:
        print(f"  {what:<52}{value:>8.2f} {unit}")


def main() -> None:
    with Cluster(NODE_CPUS, store_bytes=NODE_CPUS << 31):
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = False
        rows()
        for size, count in PHOTOS.items():
            photos_of(size, count)
        costs()
