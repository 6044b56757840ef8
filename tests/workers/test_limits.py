"""`workers=` limits the calls of all runs together, and an operator that is not thread-safe takes one at a time."""

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from flowline import Operator, pipe
from tests.workers.support import PATIENCE, step


class Overlap:
    """Counts the most calls that were ever in progress at once."""

    def __init__(self):
        self.inside, self.most = [], 0

    def __enter__(self):
        self.inside.append(None)
        self.most = max(self.most, len(self.inside))

    def __exit__(self, *error):
        self.inside.pop()

    def call(self, n):
        with self:
            time.sleep(0.003)
        return n

    async def call_async(self, n):
        with self:
            await asyncio.sleep(0.003)
        return n

    def children(self, n):
        yield self.call(n)

    def batch(self, ns):
        return self.call(ns)


def from_many_threads(*pipelines):
    def one_run(n):
        p = pipelines[n % len(pipelines)]
        ways = (lambda: p(n), lambda: p.stream([n] * 3), lambda: asyncio.run(p.acall(n)))
        return set(ways[n % 3]())

    with ThreadPoolExecutor(12) as callers:
        assert list(callers.map(one_run, range(24))) == [{n} for n in range(24)]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("kind", ["call", "call_async", "children", "batch", "timeout", "executor"])
def test_workers_limit_the_calls_of_all_runs(kind, workers):
    overlap = Overlap()
    with ThreadPoolExecutor(8) as pool:
        options = {"batch": {"batch_size": 2}, "timeout": {"timeout": PATIENCE}, "executor": {"executor": pool}}
        func, verb = getattr(overlap, kind, overlap.call), "flat_map" if kind == "children" else "map"
        with step(func, verb, workers=workers, **options.get(kind, {})) as p:
            from_many_threads(p)
    assert overlap.most == workers


def test_a_step_without_workers_is_not_limited():
    everyone = threading.Barrier(4)
    with ThreadPoolExecutor(4) as callers:
        assert sorted(n for (n,) in callers.map(step(lambda n: everyone.wait(PATIENCE)), range(4))) == [0, 1, 2, 3]


class Model(Operator):
    def __init__(self):
        self.overlap = Overlap()

    def __call__(self, n):
        return self.overlap.call(n)

    def children(self, n):
        yield self.overlap.call(n)

    def total(self, ns):
        return sum(map(self.overlap.call, ns))


def test_an_operator_takes_one_call_at_a_time_whatever_shares_it():
    model = Model()
    with ThreadPoolExecutor(4) as pool:
        pipelines = [step(model), step(model, workers=4), step(model.children, "flat_map"), step(model, executor=pool)]
        from_many_threads(*pipelines, step(model, timeout=PATIENCE))
    assert model.overlap.most == 1


def test_an_async_operator_overlaps_only_if_it_is_given_workers():
    class Client(Model):
        async def __call__(self, n):
            return await self.overlap.call_async(n)

    async def ask(p):
        return [n for (n,) in await asyncio.gather(*map(p.acall, range(12)))]

    for options, most in (({}, 1), ({"workers": 3}, 3)):
        with step(client := Client(), **options) as p:
            assert asyncio.run(ask(p)) == list(range(12))
        assert client.overlap.most == most


def test_a_reduce_may_share_its_operator_with_earlier_workers():
    model = Model()
    p = pipe.input("n").map("n", "m", model, workers=2).reduce("m", "total", model.total).output("total")
    assert list(p.stream(range(40))) == [780]
    assert model.overlap.most == 1


@pytest.mark.parametrize("options", [{}, {"workers": 1}, {"workers": 2}, {"timeout": PATIENCE}], ids=str)
@pytest.mark.parametrize("is_operator", [False, True])
def test_a_pipeline_may_call_itself(is_operator, options):
    class Leaves(Operator):
        def __call__(self, depth):
            return sum(p.stream([depth - 1] * 3)) if depth else 1

    with step(Leaves() if is_operator else lambda depth: Leaves()(depth), **options) as p:
        assert list(p.stream([3] * 3)) == [27] * 3


@pytest.mark.parametrize("options", [{}, {"workers": 2}], ids=str)
def test_a_generator_may_stream_its_own_pipeline(options):
    class Leaves(Operator):
        def __call__(self, depth):
            yield from p.stream([depth - 1] * 2) if depth else [1]

    with step(Leaves(), "flat_map", **options) as p:
        assert sum(p(3)) == sum(p.stream([2, 2])) == 8


def test_streams_that_nobody_reads_keep_no_permit(on_each_back_end, request):
    if "process pool" in request.node.name:
        pytest.skip("a generator cannot wait in another executor's process")
    p = on_each_back_end(itertools.count, "flat_map")
    unread = [p.stream(range(9)) for _ in range(2)]
    assert [next(rows) for rows in unread] == [0, 0]
    with p.stream([5]) as rows:
        assert next(rows) == 5


def test_a_plain_call_inside_a_loop_does_not_wait_for_that_loops_coroutines():
    async def fetch(n):
        await (asyncio.sleep(PATIENCE) if n else asyncio.sleep(0))
        return n

    async def main():
        async with p.astream([0, 1, 1, 1]) as rows:
            return await anext(rows), p(0).get()

    with step(fetch, workers=2) as p:
        assert asyncio.run(main()) == (0, [0])


def mapped_on_a_pool(func, items):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(func, items))


def completed_on_a_pool(func, items):
    with ThreadPoolExecutor(2) as pool:
        return [future.result() for future in as_completed([pool.submit(func, item) for item in items])]


def joined_threads(func, items):
    found = []
    threads = [threading.Thread(target=lambda item=item: found.append(func(item)), daemon=True) for item in items]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    return found


@pytest.mark.parametrize("options", [{}, {"workers": 1}, {"workers": 2}], ids=str)
@pytest.mark.parametrize("spread", [mapped_on_a_pool, completed_on_a_pool, joined_threads])
def test_a_pipeline_may_call_itself_from_threads_of_its_own(spread, options):
    class Leaves(Operator):
        thread_safe = bool(options)

        def __call__(self, depth):
            return sum(spread(lambda n: sum(p.stream([n])), [depth - 1] * 2)) if depth else 1

    with step(Leaves(), **options) as p:
        assert list(p.stream([2, 2])) == [4, 4]


def test_a_call_that_waits_for_an_unrelated_thread_keeps_its_operator():
    class Slow(Model):
        def __call__(self, n):
            with self.overlap:
                return mapped_on_a_pool(time.sleep, [0.25]) and n

    p = step(slow := Slow())
    assert [list(result) for result in mapped_on_a_pool(p, [1, 2])] == [[1], [2]]
    assert slow.overlap.most == 1


def test_a_thread_safe_operator_that_wants_no_threads_runs_on_each_caller_at_once():
    class Meet(Operator):
        thread_safe, wants_threads = True, False

        def __call__(self, barrier):
            barrier.wait(20)
            return threading.get_ident()

    p, barrier = pipe.input("x").map("x", "thread", Meet()).output("thread"), threading.Barrier(2)
    with ThreadPoolExecutor(2) as callers:
        same = callers.map(lambda _: list(p.stream([barrier] * 3)) == [threading.get_ident()] * 3, range(2))
        assert list(same) == [True, True]
