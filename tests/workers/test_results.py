"""A function's result means the same however the function is spelled, and wherever it runs."""

import asyncio
import itertools

import numpy as np
import pyarrow as pa
import pytest

from flowline import EMPTY, STREAM, SchemaError, pipe
from tests.workers.support import PATIENCE, awaited, run_script, step


async def double(n):
    await asyncio.sleep(0)
    return 2 * n


async def count_to(n):
    for child in range(n):
        yield child


TABLE = {"double": double, "count_to": count_to, "nothing": EMPTY}


def test_a_coroutine_is_awaited_whichever_row_first_returns_one(on_each_back_end):
    assert list(on_each_back_end(lambda n: TABLE["double"](n) if n > 30 else 2 * n).stream(range(33))) == [
        *range(0, 66, 2)
    ]
    assert list(on_each_back_end(lambda n: TABLE["count_to"](n), "flat_map").stream([2, 1])) == [0, 1, 0]


def test_that_holds_for_every_verb():
    start, later = pipe.input("n"), lambda value: TABLE["double"](value)
    assert list(start.filter("n", "n", "n", later).output("n").stream([0, 1])) == [1]
    assert list(start.window("n", "w", 2, 2, later).output("w").stream([1, 2])) == [[1, 2, 1, 2]]
    assert list(start.reduce("n", "w", lambda ns: later(sum(ns))).output("w").stream([1, 2])) == [6]
    assert list(start.map("n", "m", later, batch_size=1).output("n").stream([])) == []
    assert list(start.map("n", "m", lambda n: TABLE["count_to"](n)).output("m")(2)) == [[0, 1]]
    seen = []
    start.map("n", (), lambda n: awaited(seen.append)(n)).output("n")(5)
    assert seen == [5]


def test_a_lambdas_coroutine_runs_on_the_callers_loop_and_is_cancelled_at_a_timeout():
    async def loop_of(n):
        await asyncio.sleep(n)
        return asyncio.get_running_loop()

    async def main():
        with step(lambda n: loop_of(n), workers=2, timeout=0.1) as p:
            assert (await p.acall(0)).get() == [asyncio.get_running_loop()]
            with pytest.raises(TimeoutError):
                await p.acall(PATIENCE)

    asyncio.run(main())


@pytest.mark.parametrize("options", [{}, {"workers": 2}], ids=str)
@pytest.mark.parametrize("bad, words", [(lambda: double(1), "coroutine"), (lambda: TABLE["nothing"], "EMPTY")])
def test_neither_a_coroutine_nor_empty_becomes_a_value(bad, words, options):
    start = pipe.input("n")
    for chain in (
        start.map("n", ("a", "m"), lambda n: (n, bad() if n == 40 else n), **options),
        start.flat_map("n", "m", lambda n: [bad() if n == 40 else n], **options),
        start.map("n", "m", lambda ns: [bad() if n == 40 else n for n in ns], batch_size=8, **options),
    ):
        rows = chain.output("m").stream(range(50))
        assert list(itertools.islice(rows, 40)) == list(range(40))
        with pytest.raises(SchemaError, match=words):
            next(rows)


def test_empty_is_refused_under_any_name(on_each_back_end):
    rows = on_each_back_end(lambda n: TABLE["nothing"] if n == 2 else STREAM if n else n).stream(range(3))
    assert [next(rows), next(rows)] == [0, STREAM]
    with pytest.raises(SchemaError, match="returned EMPTY"):
        next(rows)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"executor": "process", "workers": 1}], ids=str)
def test_a_batch_as_long_as_its_outputs_is_never_transposed(options):
    def classify(texts, as_columns):
        rows = [(text.upper(), len(text)) for text in texts]
        return list(zip(*rows, strict=True)) if as_columns[0] else rows

    chain = pipe.input("text", "how").map(("text", "how"), ("label", "n"), classify, batch_size=2, **options)
    with chain.output("label", "n") as p:
        with pytest.raises(SchemaError, match="one sequence for each of its 2 output columns"):
            list(p.stream([("a", False), ("bb", False)]))
        assert list(p.stream([(text, True) for text in ("a", "bb", "c", "dd")])) == [
            *[("A", 1), ("BB", 2), ("C", 1), ("DD", 2)]
        ]


def test_only_the_first_such_batch_is_split():
    def both(ns):
        sizes.append(len(ns))
        return np.array([ns, ns])

    sizes = []
    p = pipe.input("n").map("n", ("a", "b"), both, batch_size=2).output("a", "b")
    assert list(p.stream(range(6))) == [(n, n) for n in range(6)]
    assert sizes == [1, 1, 2, 2]


@pytest.mark.parametrize("make", [pa.array, lambda values: pa.chunked_array([values])])
def test_arrow_arrays_give_plain_values(make):
    p = pipe.input("n").map("n", ("a", "b"), lambda ns: (make(ns), make([None] * len(ns))), batch_size=3)
    assert list(p.filter("a", "a", "a", make, batch_size=3).output("a", "b").stream(range(3))) == [(1, None), (2, None)]


def test_sys_exit_in_a_subtask_leaves_the_loop_working(tmp_path):
    script = """
        import asyncio
        async def check(key):
            return sys.exit(key) if key else key
        async def fetch(key):
            return (await asyncio.gather(check(key), asyncio.sleep(0)))[0]
        for workers in (1, 4):
            p = pipe.input("key").map("key", "page", fetch, workers=workers).output("page")
            try:
                list(p.stream([7]))
            except SystemExit as error:
                print(error.code, list(p.stream([0])))
    """
    assert run_script(tmp_path, script).split("\n") == ["7 [0]"] * 2


VERBS = {
    "map": lambda c, f, **o: c.map("m", "out", f, **o),
    "flat_map": lambda c, f, **o: c.flat_map("m", "out", f, **o),
    "filter": lambda c, f, **o: c.filter("m", "out", "m", f, **o),
    "window": lambda c, f, **o: c.window("m", "out", 2, 1, f, **o),
    "time_window": lambda c, f, **o: c.time_window("m", "out", "m", 0.002, 0.002, f, lateness=1, **o),
    "window_all": lambda c, f, **o: c.window_all("m", "out", f, **o),
    "reduce": lambda c, f, **o: c.reduce("m", "out", f, **o),
}
OPTIONS = {
    "workers": 2, "ordered": False, "rate": 1e6, "retries": 1, "timeout": PATIENCE, "on_error": "skip",
    "on_empty": "pass", "random": True, "batch_size": 2, "async": True, "per": STREAM, "key": "n",
}  # fmt: skip


@pytest.mark.parametrize("expands", [False, True])
@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_works_with_every_pair_of_options(verb, expands):
    is_gathering = verb not in ("map", "flat_map", "filter")
    start = pipe.input("n").flat_map("n", "m", range) if expands else pipe.input("n").map("n", "m", abs)

    def one(value, rng=None):
        number = (sum(value) if is_gathering else value) + (rng.integers(9) if rng else 0)
        return [number, -number] if verb == "flat_map" else number % 3

    def rows(options):
        func = one
        if "batch_size" in options:
            func = lambda values, rng=None: [*map(one, values, rng or itertools.repeat(None))]  # noqa: E731
        if options.pop("async", False):
            func = (lambda func: lambda *args, rng=None: awaited(lambda: func(*args, rng=rng))())(func)
        with VERBS[verb](start, func, **options).output("out") as p:
            return sorted(p.stream([3, 0, 4, 3], seed=1)), [sorted(each) for each in p.batch([3, 0], seed=1)]

    unknown = {"batch_size"} if is_gathering else {"per", "key", "batch_size"} if verb == "flat_map" else {"per", "key"}
    for pair in itertools.combinations(OPTIONS.keys() - unknown, 2):
        options = {name: OPTIONS[name] for name in pair}
        meaning = {name: value for name, value in options.items() if name in ("random", "per", "key")}
        assert rows(options) == rows(meaning), pair
