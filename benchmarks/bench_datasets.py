"""An epoch of a dataset beside the loop that one would write by hand, over each kind of source and option."""

import json
import random
import tempfile
from collections import Counter
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from more_itertools import consume

from benchmarks.harness import is_felt, race, target
from flowline import mix, pipe
from flowline.io import JSONLines

ROWS = 100_000


def work(number):
    return number * 3 + 1


def is_odd(number):
    return number % 2


def signs(number):
    return number, -number


def costly(number):
    return number + sum(range(2000))


def jitter(number, rng):
    return number + (rng.random() > 1)


one = pipe.input("n").map("n", "m", work).output("m")
two = pipe.input("n", "label").map("n", "m", work).output("m", "label")
batched = pipe.input("n").map("n", "m", work).window("m", "m", 64, 64, sum).output("m")


def order(length):
    return np.random.default_rng(0).permutation(length).tolist()


def mapped(numbers):
    for number in numbers:
        yield work(number)


def labelled(rows):
    for number, label in rows:
        yield work(number), label


def shuffled(source):
    for index in order(len(source)):
        yield work(source[index])


def sums(numbers):
    batch = []
    for number in numbers:
        batch.append(work(number))
        if len(batch) == 64:
            yield sum(batch)
            batch = []
    if batch:
        yield sum(batch)


def through_a_buffer(numbers, size):
    buffer, choose = [], random.Random(0).randrange
    for number in numbers:
        if len(buffer) < size:
            buffer.append(number)
        else:
            index = choose(size)
            yield buffer[index]
            buffer[index] = number
    yield from buffer


def mixed(sources, weights):
    """The usual way: draw a source for each row, and drop the sources that have ended."""
    live, weights, choose = [*map(iter, sources)], list(weights), random.Random(0).choices
    while live:
        for choice in choose(range(len(live)), weights, k=1024):
            if (number := next(live[choice], None)) is None:
                del live[choice], weights[choice]
                break
            yield work(number)


def json_lines(path):
    with open(path) as file:
        for line in file:
            yield work(json.loads(line)["n"])


class Indexed:
    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return index


def sources(folder):
    numbers, array = list(range(ROWS)), np.arange(ROWS)
    pairs, columns = [(n, n % 10) for n in numbers], {"n": array, "label": array % 10}
    frame, polars = pd.DataFrame(columns), pl.DataFrame(columns)
    arrow = pa.Table.from_batches(pa.table(columns).to_batches(500))
    yield "a list", one.dataset(numbers), lambda: mapped(numbers)
    yield "a list, shuffled", one.dataset(numbers, shuffle=True), lambda: shuffled(numbers)
    yield "a list of pairs", two.dataset(pairs), lambda: labelled(pairs)
    yield "an array, shuffled", one.dataset(array, shuffle=True), lambda: shuffled(array)
    yield "an object with indexing, shuffled", one.dataset(Indexed(), shuffle=True), lambda: shuffled(Indexed())
    yield "pandas", two.dataset(frame), lambda: labelled(frame.itertuples(index=False, name=None))
    yield (
        "pandas, shuffled",
        two.dataset(frame, shuffle=True),
        lambda: labelled(frame.sample(frac=1).itertuples(index=False, name=None)),
    )
    yield (
        "Polars, shuffled",
        two.dataset(polars, shuffle=True),
        lambda: labelled(polars.sample(fraction=1, shuffle=True).iter_rows()),
    )

    def arrow_rows(table):
        return labelled(zip(table["n"].to_pylist(), table["label"].to_pylist(), strict=True))

    yield "Arrow", two.dataset(arrow), lambda: arrow_rows(arrow)
    yield "Arrow, shuffled", two.dataset(arrow, shuffle=True), lambda: arrow_rows(arrow.take(order(ROWS)))
    JSONLines(path := Path(folder, "rows.jsonl")).save({"n": n} for n in numbers)
    yield "a data source", one.dataset(JSONLines(path).rows()), lambda: json_lines(path)
    for count in (2, 100):
        parts, weights = [numbers[n::count] for n in range(count)], range(1, count + 1)
        yield f"a mix of {count} lists", one.dataset(mix(parts, weights)), lambda p=parts, w=weights: mixed(p, w)
    streams = [dict.fromkeys(numbers[n::3]).keys() for n in range(3)]
    yield "a mix of 3 streams", one.dataset(mix(streams)), lambda: mixed(streams, [1, 1, 1])


def options():
    numbers, many, few = list(range(ROWS)), list(range(10 * ROWS)), list(range(100))
    yield "batches, shuffled", batched.dataset(numbers, shuffle=True), lambda: sums(numbers[i] for i in order(ROWS))
    yield "ten times the rows, shuffled", one.dataset(many, shuffle=True), lambda: shuffled(many)
    yield "100 rows, shuffled", one.dataset(few, shuffle=True), lambda: shuffled(few)
    odd = pipe.input("n").filter("n", "n", "n", is_odd).map("n", "m", work).output("m")
    yield "a filter", odd.dataset(numbers), lambda: mapped(n for n in numbers if is_odd(n))
    both = pipe.input("n").flat_map("n", "n", signs).map("n", "m", work).output("m")
    yield "children", both.dataset(numbers), lambda: mapped(m for n in numbers for m in signs(n))
    padded = one.dataset(many, shard=(6, 7), uneven="pad")
    yield "a padded shard", padded, lambda: mapped(chain(many[6::7], many[5:6]))
    laps = one.dataset(few, shuffle=True, steps_per_epoch=ROWS)
    yield "steps_per_epoch of 1,000 laps", laps, lambda: islice(chain.from_iterable(map(shuffled, cycle([few]))), ROWS)
    buffered = pipe.input("n").shuffle("n", "n", 10_000).map("n", "m", work).output("m")
    yield "a shuffle buffer", buffered.dataset(numbers), lambda: mapped(through_a_buffer(numbers, 10_000))
    some, noisy = numbers[:5000], pipe.input("n").map("n", "m", jitter, random=True).output("m")
    yield "a generator for each row", noisy.dataset(some), lambda: (jitter(n, np.random.default_rng(n)) for n in some)


def compare(title, dataset, by_hand):
    expected = list(by_hand())
    summary = sum if "batches" in title else Counter
    repeats = max(20_000 // len(expected), 1) if len(expected) <= 100 else 1

    def epochs(rows):
        return [list(rows()) for _ in range(repeats)]

    def check(name, results):
        assert summary(results[-1]) == summary(expected), name

    contenders = {"flowline": lambda: dataset, "by hand": by_hand}
    timed = {name: (lambda rows=rows: epochs(rows), repeats * len(expected)) for name, rows in contenders.items()}
    rates = race(f"An epoch: {title}", "rows", timed, check, rounds=3)
    if is_felt(len(expected) * (1 / rates["flowline"] - 1 / rates["by hand"]), rows=len(expected)):
        target(f"{title}, time over that by hand", rates["by hand"] / rates["flowline"], at_most=2)


def resume():
    rows = pipe.input("n")
    chains = {
        "a total": rows.reduce("n", "all", sum).map(("n", "all"), "n", min),
        "windows by key": rows.map("n", "k", is_odd).window("n", "n", 2, 2, sum, key="k"),
    }
    for title, before in chains.items():
        ds = before.map("n", "m", costly).output("m").dataset(range(ROWS))
        epoch, states, following = iter(ds), {}, {}
        for name, count in (("at row 10", 10), ("at row 20,000", 19_989)):
            consume(epoch, count)
            states[name], following[name] = ds.state_dict(), next(epoch)

        def resumed(state, ds=ds):
            ds.load_state_dict(state)
            return next(iter(ds))

        def check(name, row, following=following):
            assert row == following[name], name

        contenders = {name: (partial(resumed, state), 1) for name, state in states.items()}
        early, late = race(f"Resuming after {title}, before a costly step", "resumes", contenders, check).values()
        if is_felt(1 / late - 1 / early):
            target(f"resuming after {title}, time at row 20,000 over that at row 10", early / late, at_most=2)


def main():
    with tempfile.TemporaryDirectory() as folder:
        for case in chain(sources(folder), options()):
            compare(*case)
    resume()
