"""The wait between epochs and epochs of small arrays, beside DataLoader; and the cost of resuming."""

from __future__ import annotations

import statistics
import time
from collections import deque
from itertools import islice

import numpy as np
import torch

from benchmarks import photos
from benchmarks.harness import race, target
from benchmarks.photo_contenders.with_flowline import augmented
from benchmarks.photo_contenders.with_grain import augment
from benchmarks.photo_contenders.work import BATCH, CORES, normalized
from flowline import STREAM, pipe
from flowline.torch import as_torch
from flowline_ops import collate


def augmented_batch(rows):
    images, labels = zip(*rows, strict=True)
    return torch.from_numpy(np.stack([augment(path) for path in images])), torch.tensor(labels)


def first_batch():
    rows = photos.rows(photos.SIZES[0], 128)
    ours = augmented().output("x", "y").dataset(rows, shuffle=True)
    loader = torch.utils.data.DataLoader(
        rows, BATCH, shuffle=True, num_workers=CORES, persistent_workers=True, collate_fn=augmented_batch
    )
    contenders = {
        "flowline": lambda: ours,
        "DataLoader": lambda: (normalized(list(zip(x.numpy(), y.tolist(), strict=True))) for x, y in loader),
    }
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
        for workers in (0, CORES)
    }

    def by_hand():
        order = np.random.default_rng().permutation(count)
        for rows in (order[at : at + 256] for at in range(0, count, 256)):
            yield torch.from_numpy(x[rows]), torch.from_numpy(y[rows])

    def check(name, batches):
        labels = torch.cat([labels for _, labels in batches]).numpy()
        assert np.array_equal(np.sort(labels), y) and not np.array_equal(labels, y), name
        assert np.array_equal(torch.cat([rows for rows, _ in batches]), x[labels]), name

    def copied(batches):
        return [(rows.clone(), labels.clone()) for rows, labels in batches]  # A kept shared tensor holds a file open.

    contenders = {name: (lambda each=each: copied(each), count) for name, each in {"flowline": ours, **loaders}.items()}
    contenders["fancy indexing by hand"] = (lambda: copied(by_hand()), count)
    rates = race("In-memory arrays, shuffled, in batches of 256", "rows", contenders, check, rounds=3)
    target("flowline / by hand, arrays", rates["flowline"] / rates.pop("fancy indexing by hand"), at_least=0.7)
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
    first_batch()
    arrays()
    resume()
