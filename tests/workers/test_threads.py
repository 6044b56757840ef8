import contextvars
import itertools
import queue
import threading
import time

import pytest

from flowline import Operator, SchemaError, pipe
from flowline.engine.workers.backends.thread_trial import ThreadTrial
from tests.workers.support import PATIENCE, awaited, eventually, step


def settled(count):
    """The value of `count()` once it has stopped changing."""
    seen = []
    assert eventually(lambda: seen.append(count()) or (len(seen) > 30 and seen[-30] == seen[-1]))
    return seen[-1]


@pytest.mark.parametrize("verb", ["map", "flat_map", "filter", "window", "time_window"])
def test_workers_is_the_number_of_calls_at_once(verb):
    together, threads = threading.Barrier(3), set()

    def meet(value):
        threads.add(threading.current_thread())
        together.wait(PATIENCE)
        return [value]

    more = {"filter": ["n"], "window": [1, 1], "time_window": ["n", 0.001, 0.001]}.get(verb, [])
    p = getattr(pipe.input("n"), verb)("n", "out", *more, meet, workers=3).output("out")
    assert len(list(p.stream(range(3)))) == 3
    assert len(threads) == 3


def test_rows_keep_their_order_when_the_first_is_the_last_to_finish():
    last_is_done = threading.Event()
    p = step(lambda n: (last_is_done.wait(PATIENCE) if n == 0 else n == 499 and last_is_done.set(), n)[1], workers=2)
    assert list(p.stream(range(500))) == list(range(500))
    assert last_is_done.is_set()


def test_unordered_rows_come_as_they_finish():
    go = threading.Event()
    rows = step(lambda n: (n or go.wait(PATIENCE), n)[1], workers=2, ordered=False).stream(range(4))
    assert [next(rows) for _ in range(3)] == [1, 2, 3]
    go.set()
    assert list(rows) == [0]


def test_unordered_rows_are_refused_where_order_matters():
    with pytest.raises(SchemaError, match="ordered=False"):
        pipe.input("n").map("n", "m", abs, workers=2, ordered=False).window("m", "w", 2, 2, list)


def test_the_source_and_serial_steps_stay_on_the_iterating_thread():
    def source():
        for _ in range(50):
            yield threading.get_ident()

    chain = pipe.input("a").map("a", "b", abs, workers=2).map("b", "c", lambda _: threading.get_ident())
    assert set(chain.output("a", "c").stream(source())) == {(threading.get_ident(),) * 2}


def test_workers_see_the_callers_context_variables():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")
    assert set(step(lambda _: variable.get(), workers=2, timeout=PATIENCE).stream(range(5))) == {"mine"}


@pytest.mark.parametrize(("verb", "options"), [("map", {}), ("map", {"batch_size": 4}), ("flat_map", {})])
def test_a_one_row_call_starts_no_thread(verb, options):
    before = threading.active_count()
    p = step(lambda _: [threading.active_count()], verb, workers=4, **options)
    assert list(p(1)) in ([before], [[before]])


def test_a_call_with_many_rows_uses_the_workers():
    together = threading.Barrier(2)
    p = pipe.input("ns").flat_map("ns", "n", iter).map("n", "i", lambda _: together.wait(PATIENCE), workers=2)
    assert sorted(p.output("i")([1, 2])) == [0, 1]


def test_a_flat_map_with_workers_stays_lazy(on_each_back_end, request):
    if "process pool" in request.node.name:
        pytest.skip("a generator cannot wait in another executor's process")
    with on_each_back_end(lambda n: itertools.count(n), "flat_map").stream(itertools.count()) as rows:
        assert list(itertools.islice(rows, 300)) == list(range(300))


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_heavy_rows_wait_within_a_bound_while_the_reader_pauses(verb):
    made, go = [], threading.Event()

    def make(n):
        if n == 0:
            go.wait(PATIENCE)  # The read-ahead grows for as long as the first row is missing.
        made.append(n)
        return [bytes(1 << 20) if n % 2 else b""]

    rows = step(make, verb, workers=4).stream(range(100_000))
    reader = threading.Thread(target=next, args=(rows,))
    reader.start()
    count = settled(lambda: len(made))
    go.set()
    reader.join()
    rows.close()
    assert 8 < count < 200


def test_prefetch_keeps_so_many_rows_ready_on_another_thread():
    made = []
    with step(lambda _: made.append(threading.get_ident())).stream(itertools.count(), prefetch=5) as rows:
        next(rows)
        assert 5 <= settled(lambda: len(made)) <= 7
    assert threading.get_ident() not in made


def test_a_prefetched_run_that_ends_at_once_loses_no_row():
    p = step(list, batch_size=2, retries=1)
    assert all(list(p.stream(range(3), prefetch=8)) == [0, 1, 2] for _ in range(300))


@pytest.mark.parametrize(("verb", "func"), [("map", abs), ("flat_map", lambda n: [n])])
def test_a_live_row_does_not_wait_for_the_next(on_each_back_end, verb, func):
    items = queue.SimpleQueue()
    rows = on_each_back_end(func, verb).stream(iter(items.get, None), live=True)
    for n in range(3):
        items.put(n)
        assert next(rows) == n
    items.put(None)
    assert list(rows) == []


def test_a_finished_row_waits_for_one_item_of_the_source_at_most():
    started, go, workers, read = threading.Event(), threading.Event(), queue.SimpleQueue(), []

    def source():
        for n in range(100):
            read.append(n)
            yield n

    def call(n):
        if n:
            started.set()
            go.wait(PATIENCE)
            workers.put(n)
        started.wait(PATIENCE)
        return n

    rows = step(call, workers=8).stream(source())
    assert next(rows) == 0
    go.set()
    settled(workers.qsize)
    before = len(read)
    assert next(rows) == 1
    assert len(read) <= before + 1
    rows.close()


@pytest.mark.parametrize("wrap", [lambda func: func, awaited])
@pytest.mark.parametrize("workers", [1, 4])
def test_rate_spaces_the_calls_of_all_runs(wrap, workers):
    p, start = step(wrap(lambda _: [time.monotonic()]), "flat_map", rate=200, workers=workers), time.monotonic()
    with p:
        times = sorted([*p.stream(range(8)), *p(0), *p(0), *p(0)])
    assert all(moment >= start + index / 200 for index, moment in enumerate(times))


def test_a_closed_run_gives_back_the_turns_that_it_waited_for():
    with step(abs, rate=10, workers=400) as p:
        with p.stream(range(1000)) as rows:
            assert [next(rows), next(rows)] == [0, 1]
        start = time.monotonic()
        assert list(p(1)) == [1]
    assert time.monotonic() - start < PATIENCE / 2


def test_default_threads_and_the_readers_own_may_take_turns_at_any_row(monkeypatch):
    class Where(Operator):
        thread_safe = True

        def __call__(self, n):
            return n, threading.current_thread() is threading.main_thread()

    turns = itertools.count()
    monkeypatch.setattr(ThreadTrial, "add", lambda trial, *_: setattr(trial, "is_inline", next(turns) % 7 < 3))
    for rows in (range(3000), iter(range(3000))):
        numbers, places = zip(*step(Where()).stream(rows), strict=True)
        assert numbers == tuple(range(3000)) and True in places


@pytest.mark.parametrize("inline_rate, cores, ends_inline", [(9000, 1.1, True), (4000, 1.1, False), (9000, 0.2, False)])
def test_the_faster_way_wins_unless_the_calls_are_waiting(inline_rate, cores, ends_inline):
    trial, inline_periods = ThreadTrial(workers=2), 0
    for _ in range(500):
        trial.add((inline_rate if trial.is_inline else 6000) * 0.02, 0.02, cores * 0.02)
        inline_periods += trial.is_inline
    assert inline_periods > 450 if ends_inline else inline_periods < 50
