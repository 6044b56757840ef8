"""`pack` beside Grain's first fit, and `bucket` beside Lhotse's dynamic bucketing."""

import numpy as np

from benchmarks.harness import race, target
from flowline import pipe

DOCUMENTS, LENGTH, POOL = 20_000, 2048, 1000
CLIPS, SECONDS, BUFFER = 20_000, 200, 10_000


def packing():
    import grain

    choose = np.random.default_rng(0)
    sizes = np.clip(choose.lognormal(5.7, 1, DOCUMENTS).astype(int), 1, LENGTH)
    documents = [choose.integers(1, 50_000, size, np.int32) for size in sizes]
    rows, fullness = [{"ids": document} for document in documents], {}
    names = ("ids", "position", "number")
    p = pipe.input("ids").pack("ids", names, LENGTH, pool=POOL).output(*names)

    def first_fit(bins):
        source = grain.MapDataset.source(rows).to_iter_dataset(grain.ReadOptions(0, 0))
        packed = grain.experimental.FirstFitPackIterDataset(
            source, length_struct={"ids": LENGTH}, num_packing_bins=bins
        )
        return [row["ids"] for row in packed]

    def check(name, packed):
        tokens = np.concatenate(packed)
        assert np.array_equal(np.bincount(tokens)[1:], np.bincount(np.concatenate(documents))[1:]), name
        fullness[name] = 100 * np.count_nonzero(tokens) / tokens.size

    contenders = {"flowline": (lambda: [ids for ids, _, _ in p.dataset(documents)], DOCUMENTS)}
    # 250 bins hold about as many documents as one round does.
    contenders |= {f"Grain, {bins} bins": (lambda bins=bins: first_fit(bins), DOCUMENTS) for bins in (32, 250)}
    ours, *theirs = race(f"Packing into {LENGTH:,} tokens", "documents", contenders, check, rounds=3).values()
    target("flowline / Grain", ours / max(theirs), at_least=5)
    target("percent full", fullness.pop("flowline"), at_least=max(fullness.values()))


def bucketing():
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    seconds = np.clip(np.random.default_rng(0).lognormal(1.9, 0.6, CLIPS), 0.5, 30).round(2).tolist()

    def padding(batches):
        assert sorted(each for batch in batches for each in batch) == sorted(seconds)
        return 100 * (1 - sum(seconds) / sum(len(batch) * max(batch) for batch in batches))

    cuts = CutSet.from_cuts(MonoCut(str(number), 0, each, 0) for number, each in enumerate(seconds))
    sampler = DynamicBucketingSampler(cuts, max_duration=SECONDS, num_buckets=30, buffer_size=BUFFER, shuffle=True)
    theirs = padding([[cut.duration for cut in batch] for batch in sampler])
    p = pipe.input("seconds").bucket("seconds", "batch", "seconds", SECONDS, list).output("batch")
    print(f"\nBatches of {SECONDS} seconds")
    target("percent of padding, at most Lhotse's with 30 buckets", padding(list(p.dataset(seconds))), at_most=theirs)


def main():
    packing()
    bucketing()
