import asyncio
import contextvars
import gc
import itertools
import threading
import weakref

import pytest

from flowline import IncompleteError, Operator, pipe
from tests.workers.support import PATIENCE, awaited, eventually, step


async def current_loop(_):
    return asyncio.get_running_loop()


class Session(Operator):
    opened = closed = None

    async def setup(self):
        self.opened = asyncio.get_running_loop()

    async def teardown(self):
        self.closed = asyncio.get_running_loop()

    async def __call__(self, _):
        return asyncio.get_running_loop()


def test_all_coroutines_of_a_pipeline_share_one_loop():
    chain = pipe.input("n").map("n", "a", current_loop).map("n", "b", current_loop, workers=4)
    with chain.map("n", "c", step(current_loop)).output("a", "b", "c") as p:
        assert len({loop for row in [*p.stream(range(5)), *p(0)] for loop in row}) == 1


def test_acall_runs_coroutines_on_the_callers_loop():
    async def main():
        assert list(await step(current_loop).acall(0)) == [asyncio.get_running_loop()]

    asyncio.run(main())


def test_an_operator_is_set_up_called_and_torn_down_on_one_loop_by_all_its_pipelines():
    session = Session()
    with step(session) as first, step(session, workers=2) as second:
        loops = [*first(0), *asyncio.run(second.acall(0))]
        first.close()
        loops += second(0)
    assert set(loops) == {session.opened} == {session.closed}


def test_plain_calls_work_inside_a_running_loop():
    async def main():
        with step(awaited(abs), workers=2) as p:
            return [*p(-1), *p.stream([-2]), *p.batch([-3])[0]]

    assert asyncio.run(main()) == [1, 2, 3]


def test_map_lists_an_async_generator():
    async def twice(n):
        yield n
        yield n

    with step(twice) as p:
        assert list(p(1)) == [[1, 1]]


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_concurrent_calls_share_the_steps_workers(verb):
    running, counts = [], []

    async def main():
        three = asyncio.Barrier(3)

        async def call(n):
            running.append(n)
            counts.append(len(running))
            await asyncio.wait_for(three.wait(), PATIENCE)
            yield n
            running.pop()

        p = step(call, verb, workers=3)
        return await asyncio.gather(*map(p.acall, range(30)))

    assert len(asyncio.run(main())) == 30
    assert max(counts) == 3


def test_concurrent_calls_share_the_steps_rate():
    async def main():
        loop = asyncio.get_running_loop()
        p, start = step(awaited(lambda _: loop.time()), rate=200, workers=8), loop.time()
        return sorted(result[0] - start for result in await asyncio.gather(*map(p.acall, range(20))))

    assert all(seconds >= index / 200 - 1e-6 for index, seconds in enumerate(asyncio.run(main())))


def test_a_stream_that_nobody_reads_does_not_keep_the_workers_from_another():
    async def endless(n):
        while True:
            yield n

    with step(endless, "flat_map", workers=2) as p, p.stream([1, 1]) as first, p.stream([2, 2]) as second:
        assert list(itertools.islice(zip(first, second, strict=True), 1000)) == [(1, 2)] * 1000


def test_a_step_can_await_its_own_pipeline():
    async def depth(n):
        return n and 1 + (await p.acall(n - 1))[0]

    with step(depth, workers=2) as p:
        assert list(p(5)) == [5]


def test_a_blocking_step_or_source_does_not_block_the_callers_loop():
    async def main():
        loop = asyncio.get_running_loop()

        def needs_the_loop(n):
            return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, n), loop).result(PATIENCE)

        return [row async for row in step(needs_the_loop).astream(map(needs_the_loop, range(3)))]

    assert asyncio.run(main()) == [0, 1, 2]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("is_silent", [True, False])
def test_closing_lets_async_generators_finish_their_cleanup(workers, is_silent):
    opened, closed = [], []

    async def numbers(name):
        opened.append(name)
        try:
            while True:
                yield 1
                await asyncio.sleep(PATIENCE * is_silent)
        finally:
            for _ in range(20):
                await asyncio.sleep(0)
            closed.append(name)

    async def main():
        async with step(numbers, "flat_map", workers=workers).astream(numbers("source")) as rows:
            assert await anext(rows) == 1
        assert sorted(map(str, closed)) == sorted(map(str, opened))
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


@pytest.mark.parametrize("workers", [1, 2])
def test_cancelling_acall_cancels_its_coroutines(workers):
    async def main():
        started, ended = asyncio.Event(), asyncio.Event()

        async def call(_):
            started.set()
            try:
                await asyncio.sleep(1000)
            finally:
                ended.set()

        task = asyncio.create_task(step(call, workers=workers).acall(0))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        assert ended.is_set()

    asyncio.run(main())


@pytest.mark.parametrize("workers", [1, 2])
def test_a_loop_can_end_while_a_stream_is_open(workers):
    kept = []

    async def endless(n=0):
        while True:
            yield n

    async def main():
        kept.append(step(endless, "flat_map", workers=workers).astream(endless()))
        return await anext(kept[0])

    assert asyncio.run(main()) == 0


def test_a_coroutine_that_is_cancelled_by_another_fails_the_run():
    async def call(_):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    for workers in (1, 2):
        with step(call, workers=workers, on_error="skip") as p, pytest.raises(Exception, match=r"In map|cancelled"):
            p(0)


def test_a_dropped_pipeline_ends_its_loop():
    before = threading.active_count()
    assert list(step(awaited(abs))(-1)) == [1]
    assert threading.active_count() == before


async def exceeds(limit, n):
    return n > limit


def test_a_lambda_that_calls_an_async_function_is_awaited():
    class Client:
        async def scaled(self, n, factor):
            return n * factor

    client = Client()
    chain = pipe.input("n").filter("n", "n", "n", lambda n: exceeds(1, n))
    chain = chain.map("n", "n", lambda n: client.scaled(n, factor=10), workers=2)
    with chain.map("n", "big", lambda n: asyncio.run(exceeds(25, n))).output("n", "big") as p:
        assert list(p.stream(range(4))) == [(20, False), (30, True)]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("other", [lambda p: p(False), lambda p: asyncio.run(p.acall(False))], ids=["call", "acall"])
def test_calls_on_a_loop_that_has_stopped_keep_no_other_run_waiting(workers, other):
    release, entered, answers = threading.Event(), [], []

    async def hold(holds):
        entered.append(holds)
        is_early = len(entered) <= workers  # Later calls may run on the loop that the plain call starts.
        while is_early and not release.is_set():
            await asyncio.sleep(0.001)
        return holds

    async def start_both():
        held = asyncio.gather(*(p.acall(True) for _ in range(workers + 2)))
        while len(entered) < workers:
            await asyncio.sleep(0.001)
        waiter.start()
        await asyncio.sleep(0.05)  # So that it waits for a permit already when this loop stops.
        return [held]

    waiter = threading.Thread(target=lambda: answers.extend(other(p)), daemon=True)
    with step(hold, workers=workers) as p, asyncio.Runner() as runner:
        (held,) = runner.run(start_both())
        waiter.join(PATIENCE)
        assert answers == [False]
        release.set()
        assert all(result[0] for result in runner.get_loop().run_until_complete(held))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_call_that_is_cancelled_from_outside_leaves_its_run_incomplete(workers):
    async def cancel_itself(_):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    with step(cancel_itself, workers=workers) as p, pytest.raises(IncompleteError, match="was cancelled"):
        p(0)


def test_the_kept_loop_holds_nothing_of_the_first_callers_context():
    request = contextvars.ContextVar("request")

    def serve(p):
        request.set(body := threading.Event())
        assert list(p(-1)) == [1]
        return weakref.ref(body)

    with step(awaited(abs)) as p:
        body = contextvars.Context().run(serve, p)
        assert eventually(lambda: gc.collect() >= 0 and body() is None, 5)
