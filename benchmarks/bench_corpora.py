"""Tar samples beside WebDataset, text to packed batches beside datasets and Grain, and resuming a mixture."""

import gzip
import json
import tempfile
from itertools import chain, islice
from pathlib import Path

import numpy as np
from more_itertools import chunked, consume

from benchmarks.harness import race, target
from flowline import STREAM, mix, pipe
from flowline.io import Files, JSONLines
from flowline_ops import archive

SAMPLES, PHOTO_BYTES = 5000, 20_000
FILES, DOCUMENTS = 16, 500  # In each file.
LENGTH, BATCH, TEXTS_AT_ONCE = 2048, 8, 1000


def tar_samples(folder):
    import webdataset

    choose, path = np.random.default_rng(0), str(folder / "photos.tar")
    rows = [(f"{number:06}", choose.bytes(PHOTO_BYTES), b"%d" % (number % 1000)) for number in range(SAMPLES)]
    with webdataset.TarWriter(path) as shard:
        for key, jpg, cls in rows:
            shard.write({"__key__": key, "jpg": jpg, "cls": cls})
    columns = ("key", "jpg", "cls")
    ours = pipe.input(*columns).output(*columns).dataset(Files(path).flat_map(archive.samples("jpg", "cls")))
    theirs = webdataset.WebDataset(path, shardshuffle=False).to_tuple("__key__", "jpg", "cls")

    def check(name, count):
        assert count == SAMPLES and list(ours if name == "flowline" else theirs) == rows, name

    contenders = {"flowline": ours, "WebDataset": theirs}
    runs = {name: (lambda rows=rows: sum(1 for _ in rows), SAMPLES) for name, rows in contenders.items()}
    rates = race("Samples from a tar shard", "samples", runs, check)
    target("flowline / WebDataset", rates["flowline"] / rates["WebDataset"], at_least=3)


def write_corpus(folder):
    """Documents of log-normal lengths, cut from the prose of Python's own manual. Returns them and their tokenizer."""
    from pydoc_data.topics import topics

    from tokenizers import ByteLevelBPETokenizer, Tokenizer

    prose, choose = " ".join(" ".join(topics.values()).split()), np.random.default_rng(0)
    sizes = np.clip(choose.lognormal(7, 0.8, FILES * DOCUMENTS).astype(int), 20, 6000)
    texts = [
        prose[start : start + size] for start, size in zip(choose.integers(len(prose) - sizes), sizes, strict=True)
    ]
    for file in range(FILES):
        with gzip.open(folder / f"{file:03}.jsonl.gz", "wt") as lines:
            for number in range(file * DOCUMENTS, (file + 1) * DOCUMENTS):
                print(json.dumps({"id": number, "text": texts[number], "source": "manual"}), file=lines)
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator([prose], vocab_size=8000, special_tokens=["<pad>"], show_progress=False)
    return texts, Tokenizer.from_str(trainer.to_str())


def packed_batches(tokenize):
    return (
        pipe.input("text")
        .map("text", "ids", tokenize, batch_size=TEXTS_AT_ONCE, workers=2)
        .pack("ids", "ids", LENGTH, overlong="split")
        .window("ids", "batch", BATCH, BATCH, np.stack, per=STREAM)
        .output("batch")
    )


def text_to_batches(folder, texts, tokenize):
    import datasets
    import grain

    paths = sorted(map(str, folder.glob("*.jsonl.gz")))
    ours = packed_batches(tokenize).dataset(JSONLines(folder / "*.jsonl.gz"), shuffle=True)

    def joined_and_cut(rows):
        """The recipe of Hugging Face's examples, which cuts documents anywhere. Here it pads the rest, not drops it."""
        tokens = np.fromiter(chain.from_iterable(tokenize(rows["text"])), np.int64)
        return {"ids": list(np.pad(tokens, (0, -len(tokens) % LENGTH)).reshape(-1, LENGTH))}

    streaming = datasets.load_dataset("json", data_files=paths, split="train", streaming=True, cache_dir=folder / "hf")
    unused = ["id", "text", "source"]
    streaming = streaming.map(joined_and_cut, batched=True, batch_size=TEXTS_AT_ONCE, remove_columns=unused)

    class Lines(grain.IterDataset):
        def __iter__(self):
            return LinesIterator()

    class LinesIterator(grain.DatasetIterator):
        """Grain reads no JSON Lines itself."""

        def __init__(self):
            super().__init__()
            self._texts = (json.loads(line)["text"] for path in paths for line in gzip.open(path))  # noqa: SIM115
            batches = iter(lambda: list(islice(self._texts, TEXTS_AT_ONCE)), [])
            self._ids = chain.from_iterable(map(tokenize, batches))

        def __next__(self):
            return {"ids": np.array(next(self._ids))}

        def get_state(self):
            return {}

        def set_state(self, state):
            raise NotImplementedError

    def with_grain():
        packed = grain.experimental.FirstFitPackIterDataset(Lines(), length_struct={"ids": LENGTH}, num_packing_bins=32)
        return (batch["ids"] for batch in packed.batch(BATCH))

    def alone():
        return chain.from_iterable(map(tokenize, chunked(texts, TEXTS_AT_ONCE)))

    def counts(batches):
        return np.bincount(np.concatenate(list(batches), axis=None))[1:]

    def check(name, _):
        assert np.array_equal(counts(runs[name]()), expected), name

    expected = counts(alone())
    runs = {
        "flowline": lambda: ours,
        "datasets, streaming": lambda: (np.stack(batch["ids"]) for batch in streaming.iter(BATCH)),
        "Grain": with_grain,
        "the tokenizer alone": alone,
    }
    contenders = {name: (lambda run=run: consume(run()), expected.sum()) for name, run in runs.items()}
    rate, *peers, limit = race("Gzipped JSON Lines to packed batches", "tokens", contenders, check, rounds=3).values()
    print(f"  flowline is {rate / max(peers):.2f} times the faster peer, and {rate / limit:.0%} of the tokenizer alone")
    share = max(rate / (2 * max(peers)), rate / (0.9 * limit))
    target("share of twice the faster peer or 90% of the tokenizer, whichever is less", share, at_least=1)


def resuming(folder, tokenize):
    def dataset():
        halves = [JSONLines(folder / pattern) for pattern in ("{000..011}.jsonl.gz", "{012..015}.jsonl.gz")]
        return packed_batches(tokenize).dataset(mix(halves, [3, 1], until="forever"), shuffle=True)

    # Both states are in the middle of a round of packing. The late one is about two passes over the corpus on.
    states, batches, ds = [], [], dataset()
    for batch in islice(ds, 400):
        states.append(ds.state_dict())
        batches.append(batch)
    places = {"at its start": 8, "at its end": len(states) - 2}

    def next_batch(place):
        (resumed := dataset()).load_state_dict(states[place])
        return next(iter(resumed))

    def check(name, batch):
        assert np.array_equal(batch, batches[places[name] + 1]), name

    runs = {name: (lambda place=place: next_batch(place), 1) for name, place in places.items()}
    start, end = race("Resuming a packed mixture, up to its next batch", "resumes", runs, check).values()
    target("time at its end / at its start", start / end, at_most=2)


def main():
    with tempfile.TemporaryDirectory() as name:
        tar_samples(folder := Path(name))
        texts, tokenizer = write_corpus(folder)

        def tokenize(texts):
            return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]

        text_to_batches(folder, texts, tokenize)
        resuming(folder, tokenize)
