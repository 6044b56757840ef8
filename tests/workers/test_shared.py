"""`shared=True` fills a step's batches from all runs, and keeps their rows, errors and ends apart."""

import asyncio
import contextvars
import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowline import Cache, IncompleteError, Operator, SchemaError, WorkerError, pipe
from flowline.running import async_call
from tests.workers.support import PATIENCE, awaited, eventually, is_running, step


class Gate:
    """A model that stays inside its first batch until it is opened, so that rows gather."""

    def __init__(self):
        self.batches, self.entered, self.opened = [], threading.Event(), threading.Event()

    def __call__(self, rows):
        self.batches.append(list(rows))
        self.entered.set()
        assert self.opened.wait(PATIENCE)
        return [-row for row in rows]


def shared(func, batch_size=8, **options):
    return step(func, batch_size=batch_size, shared=True, **options)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)


async def behind_a_busy_model(p, gate, rows):
    """The tasks of a first call that is inside the model, and of one call for each of `rows`, which all wait."""
    first = asyncio.create_task(p.acall(0))
    await until(gate.entered.is_set)
    tasks = [asyncio.create_task(p.acall(row)) for row in rows]
    await until(lambda: p.stats()["waiting"] == len(tasks))
    return [first, *tasks]


def test_calls_from_threads_acalls_and_streams_fill_one_batch(on_each_back_end):
    p = on_each_back_end(lambda rows: [(row, sorted(rows)) for row in rows], batch_size=6, shared=True, max_wait=60)

    async def streamed():
        return [row async for row in p.astream([5])]

    p.setup()
    with ThreadPoolExecutor(5) as callers:
        first = callers.submit(p, 0)
        assert eventually(lambda: p.stats()["waiting"] == 1)
        ways = [lambda: asyncio.run(p.acall(1)), lambda: list(p.stream([2, 3])), lambda: p.batch([4])[0]]
        futures = [first, *map(callers.submit, ways), callers.submit(asyncio.run, streamed())]
        found = [row for future in futures for row in future.result(PATIENCE)]
    assert found == [(row, list(range(6))) for row in range(6)]


def test_a_lone_call_goes_at_once_and_rows_gather_while_the_model_is_busy():
    async def main():
        tasks = await behind_a_busy_model(p, gate, range(1, 12))
        gate.opened.set()
        return [result[0] for result in await asyncio.gather(*tasks)]

    with shared(gate := Gate()) as p:
        assert asyncio.run(main()) == [-row for row in range(12)]
    assert gate.batches == [[0], list(range(1, 9)), [9, 10, 11]]


def test_max_wait_sends_a_short_batch_when_it_has_passed(on_each_back_end):
    p = on_each_back_end(list, batch_size=8, shared=True, max_wait=0.05)
    for call in (p, lambda n: asyncio.run(p.acall(n))):
        start = time.monotonic()
        assert list(call(3)) == [3]
        assert time.monotonic() - start >= 0.05


def test_it_counts_rows_and_not_requests():
    gate = Gate()
    gate.opened.set()
    with pipe.input("n").flat_map("n", "m", range).map("m", "m", gate, batch_size=4, shared=True).output("m") as p:
        assert list(p(10)) == [-row for row in range(10)]
    assert max(map(len, gate.batches)) == 4


def test_a_long_stream_does_not_starve_a_short_call():
    with shared(gate := Gate()) as p, ThreadPoolExecutor(2) as callers:
        long = callers.submit(lambda: sum(1 for _ in p.stream(range(1, 2000))))
        assert gate.entered.wait(PATIENCE)
        short = callers.submit(p, -7)
        assert eventually(lambda: p.stats()["calls"] == 2)
        time.sleep(0.05)  # Nothing announces that its row has joined those of the stream.
        gate.opened.set()
        assert (list(short.result()), long.result()) == ([7], 1999)
    assert -7 in gate.batches[1]


@pytest.mark.parametrize("error", [ValueError, IncompleteError, SystemExit, asyncio.CancelledError, StopIteration])
def test_a_bad_row_fails_its_own_caller_alone_whatever_it_raises(on_each_back_end, error):
    def model(rows):
        if 2 in rows:
            raise error("bad row")
        return rows

    p = on_each_back_end(model, batch_size=4, shared=True, max_wait=60)
    with ThreadPoolExecutor(4) as callers:
        futures = [callers.submit(p, row) for row in range(4)]
        failed = futures.pop(2).exception(PATIENCE)
        assert [future.result()[0] for future in futures] == [0, 1, 3]
    assert "bad row" in f"{failed} {failed.__cause__}"
    assert "n=[2]" in failed.__notes__[-1]  # It shows no other caller's row.
    assert list(p.stream([5, 6, 7, 8])) == [5, 6, 7, 8]


@pytest.mark.parametrize("error", [ValueError, IncompleteError])
def test_a_vectorized_step_is_shared_too(error):
    def model(column):
        if (column == 2).any():
            raise error("bad row")
        return column * 10

    async def main():
        return await asyncio.gather(*map(p.acall, range(4)), return_exceptions=True)

    with shared(model, batch_size=4, max_wait=60, vectorized=True) as p:
        results = asyncio.run(main())
    assert type(results.pop(2)) is error
    assert ([result[0] for result in results], p.stats()["steps"]["model"]["batch_sizes"][4]) == ([0, 10, 30], 1)


@pytest.mark.parametrize("way", ["cancels itself", "raises GeneratorExit"])
def test_a_coroutine_that_ends_its_own_task_fails_only_its_batch(way):
    async def model(rows):
        if rows == [0] and way == "cancels itself":
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        if rows == [0]:
            raise GeneratorExit
        return rows

    async def main():
        return await asyncio.gather(p.acall(0), p.acall(1), return_exceptions=True)

    with shared(model, batch_size=1) as p:
        failed, fine = asyncio.run(main())
    assert (type(failed), list(fine)) == (IncompleteError, [1])


def test_a_step_that_skips_reports_each_row_to_its_own_caller():
    async def main():
        return await asyncio.gather(*map(p.acall, range(3)))

    with shared(lambda rows: [6 // row for row in rows], on_error="skip") as p:
        results = asyncio.run(main())
    assert [(list(result), len(result.failures)) for result in results] == [([], 1), ([6], 0), ([3], 0)]


@pytest.mark.parametrize("has_plain_step", [False, True])
def test_the_rows_of_a_cancelled_caller_never_reach_the_model(has_plain_step):
    async def main():
        tasks = await behind_a_busy_model(p, gate, [1, 2, 3, 4])
        for task in tasks[::2]:
            task.cancel()
        gate.opened.set()  # Even before those tasks have noticed.
        await asyncio.wait(tasks)
        return [None if task.cancelled() else task.result()[0] for task in tasks]

    chain = pipe.input("n").map("n", "n", abs) if has_plain_step else pipe.input("n")
    with chain.map("n", "m", gate := Gate(), batch_size=8, shared=True).output("m") as p:
        assert asyncio.run(main()) == [None, -1, None, -3, None]
    # A call that waits for a thread counts as waiting too, so its row may come in a later batch.
    assert sorted(itertools.chain(*gate.batches)) == [0, 1, 3]
    assert (p.stats()["waiting"], p.stats()["failures"]) == (0, 0)


@pytest.mark.parametrize("is_taken_back", [False, True])
def test_a_caller_that_is_cancelled_on_its_way_back_from_a_plain_step_withdraws_its_row(is_taken_back):
    async def main():
        [first] = await behind_a_busy_model(p, gate, [])
        task = asyncio.create_task(p.acall(1))
        await asyncio.sleep(0)
        # From here on the loop is blocked, so the task cannot notice anything.
        assert eventually(lambda: p.stats()["waiting"] == 1)
        time.sleep(0.05)  # Its thread ends its turn.
        task.cancel()
        gate.opened.set()
        assert eventually(lambda: p.stats()["waiting"] == 0)
        if is_taken_back:
            task.uncancel()
        await asyncio.wait_for(asyncio.wait([first, task]), PATIENCE)
        assert task.cancelled() or isinstance(task.exception(), IncompleteError)

    chain = pipe.input("n").map("n", "n", abs)
    with chain.map("n", "m", gate := Gate(), batch_size=8, shared=True).output("m") as p:
        asyncio.run(main())
    assert gate.batches == [[0]]


def test_rows_that_wait_for_the_rate_gather_and_can_be_cancelled():
    async def main():
        await p.acall(0)
        tasks = [asyncio.create_task(p.acall(row)) for row in (1, 2)]
        await until(lambda: p.stats()["waiting"] == 2)
        tasks[0].cancel()
        await asyncio.gather(tasks[1], p.acall(3))

    gate = Gate()
    gate.opened.set()
    with shared(gate, rate=2) as p:
        asyncio.run(main())
    assert gate.batches == [[0], [2, 3]]


def test_a_failed_batch_is_not_tried_again_for_callers_that_have_left():
    async def main():
        tasks = await behind_a_busy_model(p, gate, [])
        tasks[0].cancel()
        gate.opened.set()
        await p.acall(1)

    gate = Gate()
    with shared(lambda rows: [1 / row for row in gate(rows)], retries=5, backoff=0) as p:
        asyncio.run(main())
    assert gate.batches == [[0], [1]]


def test_the_rows_that_wait_are_bounded_and_later_callers_wait_their_turn(monkeypatch):
    monkeypatch.setattr(async_call, "MOST_CALLS", 10)
    gate, begun = Gate(), []

    async def main():
        tasks = [asyncio.create_task(p.acall(number)) for number in range(100)]
        await until(lambda: len(begun) == 10 and gate.entered.is_set())
        await asyncio.sleep(0.05)
        stats = p.stats()
        assert sorted(begun) == list(range(10))
        assert stats["steps"]["model"]["waiting"] <= 16 + 10
        assert stats["waiting"] == stats["steps"]["model"]["waiting"] + 90
        gate.opened.set()
        return [list(result) for result in await asyncio.gather(*tasks)]

    chain = pipe.input("n").flat_map("n", "m", lambda n: begun.append(n) or [n] * 20)
    with chain.map("m", "m", gate, batch_size=2, shared=True, name="model").output("m") as p:
        assert asyncio.run(main()) == [[-number] * 20 for number in range(100)]


def test_streams_that_nobody_reads_keep_no_caller_waiting():
    with shared(list, batch_size=2) as p:
        unread = [p.stream(itertools.count()) for _ in range(20)]
        assert [next(rows) for rows in unread] == [0] * 20
        assert list(p(5)) == [5]


user = contextvars.ContextVar("user", default="nobody")


@pytest.mark.parametrize("kind", ["thread", "timeout", "async", "thread pool"])
def test_the_function_sees_no_callers_context(kind):
    def call(way):
        user.set("alice")
        return list(way())

    def model(rows):
        return [user.get() for _ in rows]

    with ThreadPoolExecutor(1) as pool:
        options = {"timeout": {"timeout": PATIENCE}, "thread pool": {"executor": pool}}.get(kind, {})
        with shared(awaited(model) if kind == "async" else model, **options) as p:
            for way in (lambda: asyncio.run(p.acall(0)), lambda: p(0), lambda: p.stream([0])):
                assert contextvars.copy_context().run(call, way) == ["nobody"]


def test_an_async_function_runs_on_its_callers_loop_and_outlives_it():
    async def loops(rows):
        return [asyncio.get_running_loop()] * len(rows)

    async def main():
        return (await p.acall(0))[0] is asyncio.get_running_loop(), threading.active_count()

    with shared(loops) as p:
        assert {asyncio.run(main()) for _ in range(3)} == {(True, threading.active_count())}


def test_a_worker_that_dies_fails_only_the_row_that_kills_it():
    def model(rows):
        if 2 in rows:
            os.kill(os.getpid(), signal.SIGKILL)
        return [os.getpid()] * len(rows)

    async def main():
        return await asyncio.gather(*map(p.acall, range(3)), return_exceptions=True)

    with shared(model, executor="process", workers=1) as p:
        assert [type(result) is WorkerError for result in asyncio.run(main())] == [False, False, True]
        (pid,) = p(0)
        os.kill(pid, signal.SIGKILL)  # One that dies while it is idle takes no row with it.
        assert eventually(lambda: not is_running(pid) and len(os.listdir(f"/proc/{pid}/task")) == 1)
        assert list(p(0)) != [pid]


def test_rows_that_time_out_behind_a_stuck_operator_never_reach_it_and_leave_no_thread():
    def timed_calls():
        return sum(thread.name == "flowline timed call" for thread in set(threading.enumerate()) - others)

    gate, others = Gate(), set(threading.enumerate())
    model = type("Model", (Operator,), {"__call__": lambda self, rows: gate(rows)})()
    with shared(model, timeout=0.2) as p:
        for row in range(3):
            with pytest.raises(TimeoutError):
                p(row)
        assert eventually(lambda: timed_calls() == 1)
        gate.opened.set()
        assert eventually(lambda: timed_calls() == 0)
    assert gate.batches == [[0]]


def test_closing_the_pipeline_ends_the_callers_that_wait_and_a_later_call_starts_anew():
    async def main():
        tasks = await behind_a_busy_model(p, gate, [1, 2])
        closing = asyncio.create_task(asyncio.to_thread(p.close))
        errors = await asyncio.gather(*tasks[1:], return_exceptions=True)
        gate.opened.set()
        await asyncio.gather(closing, tasks[0], return_exceptions=True)
        return [type(error) for error in errors], list(await p.acall(3))

    with shared(gate := Gate()) as p:
        assert asyncio.run(main()) == ([IncompleteError] * 2, [-3])


@pytest.mark.parametrize("way", ["call", "acall", "async"])
def test_the_function_may_call_its_own_pipeline(way):
    def call(n):
        return asyncio.run(p.acall(n)) if way == "acall" else p(n)

    async def depths_async(rows):
        return [n and 1 + (await p.acall(n - 1))[0] for n in rows]

    with shared(depths_async if way == "async" else lambda rows: [n and 1 + call(n - 1)[0] for n in rows]) as p:
        assert list(p(3)) == list(asyncio.run(p.acall(3))) == [3]


class Doubler(Operator):
    def setup(self):
        self.batches = []

    def __call__(self, rows):
        self.batches.append(rows)
        return [2 * row for row in rows]


def test_only_the_rows_that_the_cache_lacks_reach_the_model(tmp_path):
    async def main():
        return [result[0] for result in await asyncio.gather(*map(p.acall, range(6)))]

    with shared(model := Doubler(), cache=tmp_path) as p:
        assert list(p.stream([0, 1, 2])) == [0, 2, 4]
        assert asyncio.run(main()) == [0, 2, 4, 6, 8, 10]
    assert sorted(itertools.chain(*model.batches)) == list(range(6))
    with shared(model := Doubler(), cache=tmp_path) as p:
        assert asyncio.run(main()) == [0, 2, 4, 6, 8, 10]
    assert not hasattr(model, "batches")


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_cached_step_whose_settings_change_stores_nothing_stale(tmp_path, executor):
    def scaled(rows):
        return [factor * row for row in rows]

    with shared(scaled, cache=Cache(tmp_path), executor=executor, workers=1) as p:
        for factor in (2, 3, 2):
            assert list(p.stream([1, 2])) == [factor, 2 * factor]


def test_a_profile_and_a_trace_time_batches_of_their_own():
    with shared(list) as p:
        assert p.profile(range(16))["list"].calls == 2
        assert "n=[1]" in str(p.trace(1))


def test_shared_needs_a_batch_size():
    with pytest.raises(SchemaError, match="needs batch_size="):
        step(list, shared=True)
