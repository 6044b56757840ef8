import asyncio
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice, permutations

import numpy as np
import pytest

from flowline import EMPTY, SchemaError, mix, pipe
from flowline_ops import image
from tests.training import programs


def draw(n, rng):
    return rng.random()


def drawing(**options):
    return pipe.input("n").map("n", "x", draw, random=True, **options).output("n", "x")


def test_a_seed_fixes_the_draws_and_without_one_calls_differ():
    p = drawing()
    assert list(p.stream(range(5), seed=1)) == list(p.stream(range(5), seed=1)) == list(p.dataset(range(5), seed=1))
    assert list(p.stream(range(5), seed=1)) == [result[0] for result in p.batch(range(5), seed=1)]
    assert list(p.stream(range(5), seed=1)) != list(p.stream(range(5), seed=2))
    assert list(p.stream(range(5))) != list(p.stream(range(5)))
    assert p(0).get() != p(0).get()


def test_no_two_rows_steps_or_epochs_share_their_draws():
    chain = pipe.input("n").flat_map("n", "m", lambda n: [0] * 5).map("m", "x", draw, random=True, workers=3)
    ds = chain.map("m", "y", draw, random=True).output("x", "y").dataset([0] * 20)
    assert len({value for _ in range(3) for row in ds for value in row}) == 3 * 20 * 5 * 2


def test_a_rows_draws_do_not_depend_on_the_order_or_the_shard():
    p = drawing()
    shards = (p.dataset(range(30), seed=4, shuffle=True, shard=(rank, 3)) for rank in range(3))
    assert sorted(row for shard in shards for row in shard) == list(p.dataset(range(30), seed=4))


def test_padding_refills_and_other_ranks_batches_draw_anew():
    assert len({x for rank in range(4) for _, x in drawing().dataset([0], shard=(rank, 4), uneven="pad")}) == 4
    assert len({x for _, x in drawing().dataset([0], steps_per_epoch=5)}) == 5
    batches = pipe.input("n").window("n", "x", 2, 2, draw, random=True).output("x")
    assert len({x for rank in range(2) for x in batches.dataset(range(8), shard=(rank, 2))}) == 4


def test_draws_do_not_depend_on_how_the_step_runs():
    async def awaited(n, rng):
        return rng.random()

    def in_batches(ns, rng):
        return [each.random() for each in rng]

    failed = set()

    def flaky(n, rng):
        value = rng.random()
        if n not in failed:
            failed.add(n)
            raise OSError
        return value

    expected = list(drawing().stream(range(20), seed=9))
    with ThreadPoolExecutor(2) as executor:
        for func, options in [
            (draw, {"workers": 4}),
            (draw, {"executor": "process", "workers": 2}),
            (draw, {"executor": executor}),
            (awaited, {"workers": 4}),
            (in_batches, {"batch_size": 3}),
            (in_batches, {"batch_size": 7, "workers": 2}),
            (flaky, {"retries": 1, "backoff": 0}),
        ]:
            with pipe.input("n").map("n", "n", abs).map("n", "x", func, random=True, **options).output("n", "x") as p:
                assert list(p.stream(range(20), seed=9)) == expected, options

    async def collected():
        return [row async for row in drawing().astream(range(20), seed=9)]

    assert asyncio.run(collected()) == expected


def test_random_pipelines_give_the_same_rows_with_workers(some_of):
    for seed in some_of(range(100)):
        rows = programs.source(seed)
        assert list(programs.build(seed, 3).stream(rows, seed=1)) == list(programs.build(seed).stream(rows, seed=1))


def test_reduce_gets_a_generator_too():
    def total(values, rng):
        return sum(values) + rng.random()

    chain = pipe.input("n").flat_map("n", "m", range)
    results = [
        list(chain.reduce("m", "t", total, random=True, workers=n).output("t").stream([3, 3], seed=0)) for n in (1, 2)
    ]
    assert results[0] == results[1]
    assert len(set(results[0])) == 2
    assert [int(value) for value in results[0]] == [3, 3]


def test_worker_processes_never_share_a_global_random_state():
    random.seed(0)
    np.random.seed(0)
    bound = random.random, np.random.rand
    p = pipe.input("n").flat_map("n", "x", lambda n: [f() for f in bound], executor="process", workers=2).output("x")
    draws = []
    for _ in range(2):  # New processes each time.
        with p:
            draws += p.stream(range(20))
    assert len(set(draws)) == 80


def test_image_operators_ask_for_their_generator_themselves():
    photo = np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8)
    chain = pipe.input("file").map("file", "img", image.load(crop=image.random_resized_crop(16)))
    p = chain.map("img", "img", image.random_flip()).map("img", "img", image.color_jitter(0.4)).output("img")
    files = [image.encode("png")(photo)] * 6
    first, again = (np.stack(list(p.stream(files, seed=1))) for _ in range(2))
    assert np.array_equal(first, again)
    assert len({crop.tobytes() for crop in first}) == 6


def test_a_random_step_whose_function_takes_no_rng_is_refused():
    with pytest.raises(SchemaError, match="keyword rng"):
        pipe.input("n").map("n", "x", lambda n: n, random=True)


def shuffled(size):
    return pipe.input("n").shuffle("n", "n", size).output("n")


def test_shuffle_keeps_every_row_whole_and_mixes_across_input_rows():
    p = pipe.input("doc").flat_map("doc", "n", lambda doc: range(10 * doc, 10 * doc + 10))
    rows = list(p.shuffle(("doc", "n"), ("d", "m"), 30).output("d", "m").stream(range(10), seed=0))
    assert sorted(rows) == [(n // 10, n) for n in range(100)]
    assert len({doc for doc, _ in rows[:10]}) > 1


def test_shuffle_holds_no_more_than_its_size_and_moves_rows_about_as_far():
    source = count()
    rows = list(islice(shuffled(100).stream(source, seed=0), 3000))
    assert next(source) == 3100
    assert all(row <= position + 100 for position, row in enumerate(rows))
    assert np.abs(np.array(rows) - np.arange(3000)).mean() > 40


def test_a_source_that_fits_the_buffer_gets_every_order_as_often():
    p = shuffled(3)
    counts = Counter(tuple(p.stream(range(3), seed=seed)) for seed in range(600))
    assert counts.keys() == set(permutations(range(3)))
    assert min(counts.values()) > 70


def test_shuffle_differs_between_epochs_and_between_the_runs_of_a_batch():
    ds = shuffled(20).dataset(range(20))
    assert list(ds) != list(ds)
    first, second = pipe.input("n").flat_map("n", "m", range).shuffle("m", "m", 20).output("m").batch([20, 20], seed=0)
    assert sorted(first) == sorted(second) == list(range(20))
    assert list(first) != list(second)


def test_shuffled_rows_pair_with_no_others():
    chain = pipe.input("n", "label").shuffle("n", "m", 4)
    with pytest.raises(SchemaError, match="in one row"):
        chain.output("m", "label")
    with pytest.raises(SchemaError, match="in one row"):
        chain.shuffle("label", "other", 4).output("m", "other")


def test_shuffle_can_carry_a_missing_value_which_stays_missing():
    base = pipe.input("n")
    chain = (
        base.filter("n", "n", "n", bool)
        .map("n", "x", str)
        .concat(base)
        .shuffle(("n", "x"), ("n", "x"), 3, on_empty="pass")
    )
    assert set(chain.map("x", "y", int).output("n", "y").stream([0, 1])) == {(0, EMPTY), (1, 1)}


def test_mix_draws_by_weight_and_keeps_each_sources_order():
    rows = list(islice(mix([count(0, 2), count(1, 2)], weights=[3, 1], seed=0), 4000))
    even = [n for n in rows if n % 2 == 0]
    assert even == list(range(0, 2 * len(even), 2))
    assert 2900 < len(even) < 3100


def test_mix_gives_every_row_once_and_repeats_for_a_seed():
    sources = [range(5), range(5, 700), []]
    assert sorted(mix(sources, [100, 1, 1])) == list(range(700))
    assert list(mix(sources, seed=1)) == list(mix(sources, seed=1)) != list(mix(sources, seed=2))


def test_a_mix_of_tables_is_read_by_name_and_shuffled_anew_in_each_epoch():
    mixed = mix([{"b": list("abcdef"), "a": range(6)}, [(n, "x") for n in range(6, 12)]])
    p = pipe.input("a", "b").output("a", "b")
    ds = p.dataset(mixed, shuffle=True)
    first = list(ds)
    assert sorted(first) == sorted(p.stream(mixed)) == [*enumerate("abcdefxxxxxx")]
    assert first != list(ds)
    assert len(ds) == 12


@pytest.mark.parametrize("arguments", [([],), ([[1]], [1, 2]), ([[1]], [0]), ([[1]], [float("nan")]), (["abc"],)])
def test_mix_refuses_bad_sources_and_weights(arguments):
    with pytest.raises(SchemaError, match="mix"):
        mix(*arguments)
