"""`acall` takes no thread for each call, and `setup` and `stats` serve the server around it."""

import asyncio
import contextvars
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowline import Operator, WorkerError, pipe
from flowline.engine.workers.limits import CapacityLimiter
from flowline.running.async_call import MOST_THREADS
from tests.workers.support import PATIENCE, awaited, eventually, holdings, step


@pytest.fixture
def started(monkeypatch):
    """For each thread that starts, how many more there then are than at first."""
    counts, start, before = [], threading.Thread.start, threading.active_count()
    monkeypatch.setattr(
        threading.Thread, "start", lambda thread: counts.append(threading.active_count() + 1 - before) or start(thread)
    )
    return counts


def all_at_once(count):
    """An async step that returns only once `count` calls are inside it."""
    everyone = asyncio.Barrier(count)

    async def meet(n):
        async with asyncio.timeout(PATIENCE):
            await everyone.wait()
        return n

    return meet


def gathered(p, rows):
    async def main():
        return [list(result) for result in await asyncio.gather(*map(p.acall, rows))]

    with p:
        return asyncio.run(main())


def test_a_pipeline_of_async_steps_needs_no_thread(started):
    class Client(Operator):
        async def __call__(self, n):
            return n

    async def twice(n):
        yield n
        await asyncio.sleep(0)
        yield n

    chain = (
        pipe.input("n").map("n", "n", all_at_once(1000)).flat_map("n", "m", twice).map("m", "m", Client(), workers=9)
    )
    chain = chain.filter("m", "m", "m", awaited(bool), retries=1).map(
        "m", "m", awaited(list), batch_size=9, shared=True
    )
    assert gathered(chain.reduce("m", "total", awaited(sum)).output("total"), range(1000)) == [
        [2 * n] for n in range(1000)
    ]
    assert not started


def test_a_call_that_waits_between_plain_steps_gives_up_its_thread(started):
    chain = (
        pipe.input("n").flat_map("n", "n", lambda n: [n]).map("n", "n", abs, workers=4).map("n", "n", all_at_once(1000))
    )
    assert gathered(chain.map("n", "n", str).output("n"), range(1000)) == [[str(n)] for n in range(1000)]
    assert max(started) <= MOST_THREADS


@pytest.mark.parametrize("options", [{"workers": 3}, {"timeout": PATIENCE}, {"executor": "process", "workers": 1}])
def test_steps_with_threads_of_their_own_keep_to_a_bound(started, options):
    chain = pipe.input("n").flat_map("n", "m", lambda n: [n] * 4).map("m", "m", abs, **options)
    assert gathered(chain.map("m", "m", awaited(abs)).output("m"), range(200)) == [[n] * 4 for n in range(200)]
    assert max(started) <= MOST_THREADS * 5  # Each call in progress has up to three, and some are just ending.


def test_workers_raise_the_number_of_threads():
    everyone = threading.Barrier(MOST_THREADS + 4)
    p = step(lambda n: everyone.wait(PATIENCE), workers=everyone.parties)
    assert sorted(gathered(p, range(everyone.parties))) == [[n] for n in range(everyone.parties)]


def test_an_open_generator_stays_on_its_thread():
    def query(count):
        database = sqlite3.connect(":memory:")  # It refuses to work on any other thread.
        try:
            for n in range(count):
                yield database.execute("SELECT ?", (n,)).fetchone()[0]
        finally:
            database.close()

    p = pipe.input("count").flat_map("count", "n", query).map("n", "n", list, batch_size=2, shared=True).output("n")
    assert gathered(p, [30] * 40) == [list(range(30))] * 40


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_an_async_step_without_workers_is_done_with_a_row_before_the_next_is_made(verb):
    class Cursor:
        at = None

    def moving(count):
        for cursor.at in range(count):
            yield cursor

    cursor, read = Cursor(), awaited(lambda row: [row.at] if verb == "flat_map" else row.at)
    chain = getattr(pipe.input("count").flat_map("count", "row", moving), verb)("row", "at", read)
    assert gathered(chain.output("at"), [9]) == [list(range(9))]


def test_plain_steps_that_wait_for_acalls_of_their_own_pipeline_do_not_use_up_its_threads():
    everyone = threading.Barrier(MOST_THREADS)

    def outer_or_inner(is_outer):
        return is_outer and everyone.wait(PATIENCE) >= 0 and asyncio.run(p.acall(False))[0]

    p = step(outer_or_inner)
    assert gathered(p, [True] * MOST_THREADS) == [[False]] * MOST_THREADS


def test_steps_see_their_own_callers_context():
    user = contextvars.ContextVar("user")
    chain = pipe.input("n").map("n", "a", lambda _: user.get()).map("n", "b", awaited(lambda _: user.get()))

    async def ask(n):
        user.set(n)
        return (await p.acall(0)).get()

    async def main():
        return await asyncio.gather(*map(ask, range(50)))

    with chain.map("b", "c", lambda _: user.get()).output("a", "b", "c") as p:
        assert asyncio.run(main()) == [[n] * 3 for n in range(50)]


def test_cancelling_does_not_wait_for_a_stuck_step_and_calls_that_have_not_begun_never_do():
    release, entered, later = threading.Event(), [], []

    async def main():
        tasks = [asyncio.create_task(p.acall(n)) for n in range(3 * MOST_THREADS)]
        while len(entered) < MOST_THREADS:
            await asyncio.sleep(0.001)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        release.set()
        return list(await p.acall(-1))

    chain = pipe.input("n").map("n", "m", lambda n: entered.append(n) or release.wait(PATIENCE))
    with chain.map("n", "m", awaited(later.append)).output("n") as p:
        assert asyncio.run(main()) == [-1]
    assert (len(entered), later) == (MOST_THREADS + 1, [-1])


def test_cancelling_closes_the_calls_generators():
    closed = threading.Event()

    def endless(n):
        try:
            while True:
                yield n
        finally:
            closed.set()

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(p.acall(0), 0.1)

    with pipe.input("n").flat_map("n", "m", endless).map("m", "m", all_at_once(2)).output("m") as p:
        asyncio.run(main())
        assert closed.wait(PATIENCE)


def test_an_error_keeps_its_class_and_its_note():
    def late(_):
        raise TimeoutError("the service's own")

    with pytest.raises(TimeoutError, match=r"own\nIn map 'late'"):
        gathered(step(late), [0])


class Loader(Operator):
    """Leaves a file for each process that has set it up."""

    def __init__(self, folder, fails=False):
        self.folder, self.fails = folder, fails

    def setup(self):
        if self.fails:
            raise FileNotFoundError("no weights")
        self.folder.mkdir(exist_ok=True)
        (self.folder / str(os.getpid())).touch()

    def __call__(self, rows):
        return rows


@pytest.mark.parametrize("where", ["here", "shared", "cached", "processes", "inner processes", "thread pool", "pool"])
@pytest.mark.parametrize("way", [lambda p: p.setup(), lambda p: asyncio.run(p.asetup())], ids=["setup", "asetup"])
def test_setup_loads_models_ahead_of_the_first_call_or_raises(tmp_path, process_pool, where, way):
    def build(fails):
        p = step(Loader(tmp_path / "loaded", fails), **options.get(where.removeprefix("inner "), {}))
        return step(p) if "inner" in where else p

    with ThreadPoolExecutor(1) as pool:
        options = {
            "shared": {"batch_size": 2, "shared": True},
            "cached": {"cache": tmp_path / "cache"},
            "processes": {"executor": "process", "workers": 2},
            "thread pool": {"executor": pool},
            "pool": {"executor": process_pool},
        }
        with build(fails=True) as p, pytest.raises(FileNotFoundError, match="no weights"):
            way(p)
        with build(fails=False) as p:
            way(p)
            loaded = len(list((tmp_path / "loaded").iterdir()))
            assert loaded == (2 if "processes" in where else 1) or (where, loaded) == ("pool", 2)
            before = {held for held in holdings() if held[0] == "process"}
            assert list(p(1)) == [1]
            assert {held for held in holdings() if held[0] == "process"} == before


def test_setup_raises_if_the_function_cannot_be_sent():
    lock = threading.Lock()
    with step(lambda n: lock.locked(), executor="process") as p, pytest.raises(WorkerError):
        p.setup()


def test_a_first_acall_does_not_load_its_model_on_the_loop():
    class Model(Operator):
        def setup(self):
            self.thread = threading.current_thread()

        async def __call__(self, n):
            return self.thread is threading.current_thread()

    assert gathered(step(Model()), range(3)) == [[False]] * 3


def test_stats_count_over_all_runs_and_outlive_close():
    chain = pipe.input("text").map("text", "n", int).map("n", "m", lambda n: 6 // n, name="share", on_error="skip")
    with chain.map("m", "m", list, batch_size=2, shared=True, max_wait=0.01).output("m") as p:
        p("0"), asyncio.run(p.acall("1")), p.batch(["2", "3"])
        with pytest.raises(ValueError, match="invalid literal"):
            p("x")
    assert p.stats() == {
        "calls": 4,
        "failures": 1,
        "waiting": 0,
        "steps": {
            "int": {"failures": 1, "waiting": 0},
            "share": {"failures": 1, "waiting": 0},
            "list": {"failures": 0, "waiting": 0, "batch_sizes": {1: 1, 2: 1}},
        },
    }


def test_stats_count_the_calls_of_a_pipeline_of_plain_functions():
    p = step(int)
    p("1")
    with pytest.raises(ValueError, match="invalid literal"):
        p("x")
    assert (p.stats()["calls"], p.stats()["failures"], p.stats()["steps"]["int"]["failures"]) == (2, 1, 1)


def test_stats_count_the_calls_that_fail_in_setup():
    class Model(Operator):
        def setup(self):
            raise FileNotFoundError("no weights")

        def __call__(self, rows):
            return rows

    p = step(Model(), batch_size=2, shared=True)
    for call in (p, lambda n: asyncio.run(p.acall(n))):
        with pytest.raises(FileNotFoundError):
            call(0)
    assert (p.stats()["calls"], p.stats()["failures"]) == (2, 2)


def test_stats_count_the_calls_that_wait_for_a_thread():
    async def main():
        calls = asyncio.gather(*map(p.acall, range(MOST_THREADS + 5)))
        assert await asyncio.to_thread(eventually, lambda: p.stats()["calls"] == MOST_THREADS)
        waiting = p.stats()["waiting"]
        release.set()
        await calls
        return waiting, p.stats()["waiting"]

    release = threading.Event()
    with step(lambda n: release.wait(PATIENCE)) as p:
        assert asyncio.run(main()) == (5, 0)


def test_a_shared_step_that_an_async_step_awaits_takes_no_thread_but_its_worker(started):
    async def through_inner(n):
        return (await inner.acall(n))[0]

    with step(list, batch_size=8, shared=True) as inner:
        assert gathered(step(through_inner), range(100)) == [[n] for n in range(100)]
    assert started == [1]


def test_stats_count_the_rows_that_wait_for_workers():
    release = threading.Event()
    with step(lambda n: release.wait(PATIENCE), workers=2) as p, ThreadPoolExecutor(1) as reader:
        rows = reader.submit(list, p.stream(range(5)))
        assert eventually(lambda: p.stats()["waiting"] == 3)
        release.set()
        assert (len(rows.result()), p.stats()["waiting"]) == (5, 0)


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_long_line_for_workers_costs_each_call_no_more_than_a_short_one(monkeypatch, is_inner):
    """Each waiter now and then looks for a deadlock. If it looked at all others, the loop would do nothing else."""
    looks, holders, opened = [], CapacityLimiter.holders, asyncio.Event()
    monkeypatch.setattr(CapacityLimiter, "holders", lambda limiter: looks.append(None) or holders(limiter))

    async def held(n):
        await opened.wait()
        return n

    async def through_inner(n):
        return (await inner.acall(n))[0]

    async def main():
        calls = asyncio.gather(*map((step(through_inner) if is_inner else inner).acall, range(300)))
        while len(looks) < 20:
            await asyncio.sleep(0.01)
        opened.set()
        return [result[0] for result in await calls]

    with step(held, workers=2) as inner:
        assert asyncio.run(main()) == list(range(300))
    assert len(looks) < 10 * 300
