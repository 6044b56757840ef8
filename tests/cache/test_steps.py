"""`cache=` with each verb, option and way of running."""

import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowline import Cache, Operator, SchemaError, pipe
from tests.cache.support import calls, note

pytestmark = pytest.mark.filterwarnings("error")


def mapping(func, cache=True, **options):
    return pipe.input("x").map("x", "y", func, name="step", cache=cache, **options).output("y")


def double(x):
    note(x)
    return x * 2


def doubles(xs):
    note(len(xs))
    return [x * 2 for x in xs]


WAYS = [
    {},
    {"workers": 3},
    {"workers": 3, "ordered": False},
    {"retries": 1, "on_error": "skip"},
    {"timeout": 30},
    {"timeout": 30, "workers": 2},
    {"rate": 1000},
    {"executor": "process", "workers": 1},
    {"executor": ThreadPoolExecutor(2)},
]


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_a_row_is_computed_once_however_it_runs(options):
    with mapping(double, **options) as p:
        assert sorted(p.stream([1, 2, 1, 3])) == [2, 2, 4, 6]
        assert calls() == ["1", "2", "3"]
        stream = p.stream([3, 4, 1])
        assert sorted(stream) == [2, 6, 8]
        assert (calls(), stream.stats()["step"]["cached"]) == (["4"], 2)
    assert list(mapping(double, workers=2).stream([4, 3, 2, 1])) == [8, 6, 4, 2]
    assert calls() == []


def test_every_way_of_running_shares_the_entries():
    p = mapping(double, workers=2)

    async def run():
        return (await p.acall(1)).get(), [y async for y in p.astream([1, 2])]

    assert p(1).get() == [2]
    assert [result.get() for result in p.batch([1, 2])] == [[2], [4]]
    assert asyncio.run(run()) == ([2], [2, 4])
    assert sorted(p.dataset([1, 2], shuffle=True, prefetch=2)) == list(p.stream(iter([1, 2]), live=True)) == [2, 4]
    assert p.profile([1, 2]).to_dict()
    assert list(pipe.input("x").map("x", "y", p).output("y").stream([1, 2])) == [2, 4]
    assert calls() == ["1", "2"]


@pytest.mark.parametrize("options", [{}, {"workers": 4}])
def test_a_coroutine(options):
    async def fetch(x):
        await asyncio.sleep(0)
        return double(x)

    for expected in (["1", "2"], []):
        assert list(mapping(fetch, **options).stream([1, 2, 1])) == [2, 4, 2]
        assert calls() == expected


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
def test_filters_flat_maps_and_several_columns(options):
    def split(text):
        note(text)
        yield from enumerate(text.split())

    def is_long(word):
        note(word)
        return word[1:]

    def build(**given):
        words = pipe.input("text").flat_map("text", ("at", "word"), split, **given)
        long = words.filter("word", "word", "word", is_long, **given)
        return long.map(("word", "at"), ("a", "b"), lambda word, at: (at, word), **given).output("text", "a", "b")

    texts = ["a bc", "", "bc def"]
    expected = list(build().stream(texts))
    assert list(build(cache=True, **options).stream(texts)) == expected
    assert calls()
    assert list(build(cache=True, **options).stream(texts)) == expected
    assert calls() == []


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 2, "ordered": False}])
def test_misses_fill_whole_batches(options):
    assert len(list(mapping(doubles, batch_size=50).stream(x for x in range(400) if x % 10))) == 360
    calls()
    assert sorted(mapping(doubles, batch_size=8, **options).stream(range(400))) == list(range(0, 800, 2))
    assert calls() == ["8"] * 5


@pytest.mark.parametrize("ordered", [True, False])
def test_a_queue_full_of_equal_rows_sends_its_short_batch(ordered):
    assert list(mapping(doubles, batch_size=4, workers=2, ordered=ordered).stream([1] * 10_000)) == [2] * 10_000
    assert calls() == ["1"]


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
def test_each_row_has_a_result_of_its_own(options):
    p = mapping(lambda x: [x], **options)
    for _ in range(2):
        for row in p.stream([1, 1, 1]):
            assert row == [1]
            row.append(2)


def test_a_hit_takes_none_of_the_rate():
    assert list(mapping(double).stream(range(50)))
    assert list(mapping(double, rate=0.001).stream(range(50))) == list(range(0, 100, 2))


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
def test_failures_are_not_stored(options):
    def invert(x):
        note(x)
        return 1 / x

    for expected in (["0", "1"], ["0"]):
        assert list(mapping(invert, on_error="skip", **options).stream([0, 1])) == [1]
        assert calls() == expected


def test_a_result_is_stored_while_it_waits_behind_a_slower_row():
    def slow_at_zero(x):
        if x == 0:
            time.sleep(0.5)
            raise ValueError(x)
        return double(x)

    with pytest.raises(ValueError, match="0"):
        list(mapping(slow_at_zero, workers=2).stream([0, 1, 2]))
    assert calls() == ["1", "2"]
    assert list(mapping(slow_at_zero).stream([1, 2])) == [2, 4]
    assert calls() == []


class Model(Operator):
    def __init__(self, by=2):
        self.by = by

    def setup(self):
        note("setup")
        self.factor = self.by
        self.pending = (x for x in ())

    def __call__(self, x):
        note(x)
        return x * self.factor


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"executor": "process", "workers": 1}])
def test_a_run_that_only_hits_sets_nothing_up(options):
    with mapping(Model(), **options) as p:
        assert list(p.stream([1])) == [2]
        assert list(p.stream([1, 2])) == [2, 4]
    assert calls() == ["1", "2", "setup"]
    assert list(mapping(Model(), **options).stream([1, 2])) == [2, 4]
    assert calls() == []


def test_a_setting_changed_after_setup_does_not_claim_the_old_models_results():
    p = mapping(model := Model(2))
    assert p(1).get() == [2]
    model.by = 3
    assert p(1).get() == [2]
    assert mapping(Model(3))(1).get() == [3]
    model.factor = 5
    assert p(1).get() == [5]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 2, "on_error": "skip"}])
def test_a_failing_setup_ends_the_run(options):
    class Broken(Model):
        def setup(self):
            raise OSError("no model")

    with pytest.raises(OSError, match="no model"):
        list(mapping(Broken(), **options).stream(range(100)))


def test_what_cannot_be_fingerprinted_needs_a_version():
    pending = (x for x in ())

    def ask(x):
        return double(x) if pending else None

    with pytest.raises(SchemaError, match="version="):
        mapping(ask)(1)
    for version, expected in ((1, ["1"]), (1, []), (2, ["1"])):
        assert mapping(ask, Cache(version=version))(1).get() == [2]
        assert calls() == expected


def test_steps_that_cannot_be_cached_are_refused():
    with pytest.raises(SchemaError, match="Cache the step before it"):
        mapping(lambda x, rng: x, random=True)
    with pytest.raises(SchemaError, match="Only map, filter and flat_map"):
        pipe.input("x").window("x", "y", 2, 2, sum, cache=True)
    with pytest.raises(SchemaError, match="inner steps"):
        mapping(mapping(double, False, on_error="skip"))
    with pytest.raises(SchemaError, match="True, a folder"):
        mapping(double, 3)
    for wrong in ({"path": "s3://bucket/cache"}, {"max_bytes": 0}, {"max_bytes": "1GB"}, {"version": [1]}):
        with pytest.raises(SchemaError, match="A cache needs"):
            Cache(**wrong)


def test_a_row_that_cannot_be_keyed_or_stored_is_computed_with_a_warning():
    with pytest.warns(RuntimeWarning, match="in its input"):
        assert mapping(sum)(x for x in (1, 2)).get() == [3]
    with pytest.warns(RuntimeWarning, match="cannot be stored"):
        assert list(mapping(lambda x: (n for n in range(x)))(2).get()[0]) == [0, 1]


def test_explain_shows_the_cache():
    assert (
        "answers, at most 1,000 bytes, by version 2"
        in mapping(double, Cache("answers", max_bytes=1000, version=2)).explain()
    )


def test_a_profile_advises_a_cache_for_a_slow_step_that_has_none():
    def slow(x):
        return time.sleep(0.002)

    assert "cache=True" in mapping(slow, False).profile(range(5)).advice
    assert "cache=True" not in mapping(slow).profile(range(5)).advice


@pytest.mark.parametrize("seed", range(40))
def test_random_options_and_repeats_give_the_rows_of_an_uncached_run(seed):
    def invert(x):
        time.sleep(0.001 * (x % 7 == 1))
        return 1 / (x % 13)

    rng = random.Random(seed)
    options = {"workers": rng.choice([1, 3]), "ordered": rng.random() < 0.5, "batch_size": rng.choice([None, 2, 16])}
    func = (lambda xs: [*map(invert, xs)]) if options["batch_size"] else invert
    odd = (
        pipe.input("x")
        .filter("x", "x", "x", lambda x: x % 2)
        .map("x", "y", func, on_error="skip", cache=True, **options)
    )
    p = odd.map("y", "z", str, cache=True, workers=rng.choice([1, 2])).output("x", "z")
    for _ in range(3):
        rows = rng.choices(range(rng.choice([4, 60])), k=rng.choice([1, 30, 300]))
        found = list(p.stream(rng.choice([list, iter])(rows), live=rng.random() < 0.3))
        expected = [(x, str(1 / (x % 13))) for x in rows if x % 2 and x % 13]
        assert found == expected if options["ordered"] else sorted(found) == sorted(expected)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("how", ["threads", "batches", "coroutine"])
@pytest.mark.parametrize("rows", [[2, 2, 2], [1, 2, 3] * 70], ids=len)
def test_equal_rows_do_not_share_a_result_that_cannot_be_copied(rows, how, ordered):
    def lazily(x):
        time.sleep(0.001)
        return {"items": (n for n in range(x))}

    async def later(x):
        await asyncio.sleep(0.001)
        return lazily(x)

    func = {"threads": lazily, "batches": lambda xs: [*map(lazily, xs)], "coroutine": later}[how]
    options = {"batch_size": 4} if how == "batches" else {}
    with mapping(func, workers=2, ordered=ordered, **options) as p, pytest.warns(RuntimeWarning, match="be stored"):
        found = [len(list(result["items"])) for result in p.stream(rows)]
    assert found == rows if ordered else sorted(found) == sorted(rows)
