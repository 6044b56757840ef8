"""A random chain gives the same with vectorized steps as with steps on single rows, whatever the blocks."""

import logging
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from flowline import STREAM, pipe
from flowline_ops import collate

NAMES = "a", "b", "c"
COUNT = 40


def mixed(x, y):
    return (x * 3 + y) % 101


def both(x):
    return x // 2, x % 7


def is_kept(x):
    return x % 3 != 0


def picky(x):
    if np.any(x % 11 == 5):
        raise KeyError("picky")
    return x + 1


def through_arrow(func):
    return lambda *arrays: func(*(array.to_numpy() for array in arrays))


def random_chain(seed, **vectorized):
    """With no options, each step that would be vectorized takes single rows instead."""
    rng, chain = random.Random(seed), pipe.input(*NAMES)
    for number in range(rng.randint(1, 6)):
        x, y, z = (rng.choice(NAMES) for _ in range(3))
        options = {"name": f"step{number}", **rng.choice([{}, {}, {}, {"workers": 2}])}
        is_vectorized, library = rng.random() < 0.75, rng.choice([True, "arrow"])
        adapted = through_arrow if vectorized and is_vectorized and library == "arrow" else lambda func: func
        if vectorized and is_vectorized:
            options |= {"vectorized": library, **vectorized}
        match rng.choice(
            ["map", "map", "both", "filter", "filter", "skip", "skip", "raise", "expand", "branch", "rng"]
        ):
            case "map":
                chain = chain.map((x, y), z, adapted(mixed), **options)
            case "both":
                chain = chain.map(x, rng.sample(NAMES, 2), adapted(both), **options)
            case "filter":
                chain = chain.filter(y, z, x, adapted(is_kept), **options)
            case "skip":
                chain = chain.map(x, y, adapted(picky), on_error="skip", **options)
            case "raise":
                chain = chain.map(x, y, adapted(picky), **options)
            case "expand":
                chain = chain.flat_map(NAMES, NAMES, lambda *row: [row] * (row[0] % 3), name=options["name"])
            case "branch":
                chain = chain.concat(chain.map((x, y), z, adapted(mixed), **options))
            case "rng":
                chain = chain.map(x, y, lambda n, rng: n + int(rng.integers(9)), random=True, name=options["name"])
    given = rng.sample(NAMES, rng.randint(1, 3))
    match rng.choice(["rows", "rows", "stack", "sum", "total", "shuffle"]):
        case "stack":
            size, func = rng.choice([1, 4]), collate.stack() if vectorized else collate.stack().__call__
            chain = chain.window(given, given, size, size, func, per=STREAM, partial=rng.random() < 0.5, name="stack")
        case "sum":
            chain, given = chain.window(given[0], "w", 3, 2, sum), ["w"]
        case "total":
            chain, given = chain.reduce(given[0], "all", sum, per=STREAM), [*given, "all"]
        case "shuffle":
            chain = chain.shuffle(given, given, 5)
    return chain.output(*given)


def random_table(seed):
    columns = {name: np.random.default_rng([seed, at]).integers(0, 50, COUNT) for at, name in enumerate(NAMES)}
    in_chunks = pa.Table.from_batches(pa.table(columns).to_batches(9))
    lists = {name: column.tolist() for name, column in columns.items()}
    forms = [
        columns,
        in_chunks,
        pd.DataFrame(columns),
        pl.DataFrame(columns),
        lists,
        [*zip(*lists.values(), strict=True)],
    ]
    return forms[seed % len(forms)]


def plain(row):
    return [plain(value) for value in row] if isinstance(row, tuple | np.ndarray) else int(row)


def outcome(stream):
    rows = []
    try:
        rows.extend(map(plain, stream))
    except KeyError as error:
        return rows, error.__notes__[0].partition(", with")[0].rpartition("at ")[2]
    failures = sorted((each.row, each.step, [*map(int, each.values.values())]) for each in stream.failures)
    return rows, failures, stream.stats()


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "flowline")


@pytest.mark.parametrize("size", [1, 7, None])
def test_a_stream_has_the_same_rows_failures_and_counts(size, some_of):
    for seed in some_of(range(120)):
        table, p = random_table(seed), random_chain(seed, batch_size=size)
        expected = outcome(random_chain(seed).stream(table, seed=1, stats=True))
        found = outcome(p.stream(table, seed=1, stats=True))
        # A window that does not need the step that raises may leave before the error, or not.
        if len(expected) == 2 and "window" in p.explain():
            found, expected = ((each[0][: min(len(found[0]), len(expected[0]))], each[1]) for each in (found, expected))
        assert found == expected, seed


@pytest.mark.parametrize("size", [1, 7, None])
def test_a_table_has_the_same_rows(size, some_of):
    for seed in some_of(range(60)):
        table, p = random_table(seed), random_chain(seed, batch_size=size)
        try:
            expected = random_chain(seed).stream(table, seed=1).to_arrow()
        except KeyError:
            with pytest.raises(KeyError):
                p.stream(table, seed=1).to_arrow()
        else:
            assert p.stream(table, seed=1).to_arrow().to_pylist() == expected.to_pylist(), seed


@pytest.mark.parametrize("size", [7, None])
def test_a_dataset_has_the_same_rows_and_resumes_anywhere(size, some_of):
    for seed in some_of(range(60)):
        options = {"shuffle": seed % 4 > 0, "shard": (seed % 2, 1 + seed % 3 + seed % 2), "uneven": "pad"}
        table, p = random_table(seed), random_chain(seed, batch_size=size)
        try:
            expected = [*map(plain, random_chain(seed).dataset(table, **options))]
        except KeyError:
            continue
        dataset, states = p.dataset(table, **options), []
        assert [(plain(row), states.append(dataset.state_dict()))[0] for row in dataset] == expected, seed
        for done in range(1, len(expected), 3):
            dataset.load_state_dict(states[done - 1])
            assert [*map(plain, dataset)] == expected[done:], (seed, done)
