"""Seeded runs in which many callers share a step while they are cancelled, rows fail and workers are killed."""

import asyncio
import os
import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowline import IncompleteError, WorkerError, pipe
from tests.workers.support import PATIENCE, awaited, eventually, holdings

#: A row is (caller, number, fault). These are what the model does when it meets a row with that fault.
FAULTS = {"raises": ValueError, "fatal": IncompleteError, "cancels": asyncio.CancelledError, "kills": WorkerError}


def model(rows):
    for _, _, fault in rows:
        if fault == "kills":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault:
            raise FAULTS[fault](fault)
    time.sleep(0.0003)
    return [row[:2] for row in rows]


def draw_pipeline(rng, executor):
    """Each request is a list of rows. The pipeline gives (caller, number) for each, twice over."""
    options = {"batch_size": rng.choice([1, 4, 16]), "workers": rng.choice([1, 2]), "shared": True}
    options |= {"max_wait": rng.choice([None, 0, 0.002]), "ordered": rng.random() < 0.8}
    options |= {"executor": executor} if executor not in ("thread", "async") else {}
    if executor == "process" or rng.random() < 0.3:
        options |= {"retries": 1, "backoff": rng.choice([0, lambda error, attempt: 0.0005]), "retry_on": WorkerError}
    spread = rng.choice([list, lambda rows: (row for row in rows), awaited(list)])
    chain = pipe.input("rows").flat_map("rows", "row", spread)
    chain = chain.map("row", "a", awaited(model) if executor == "async" else model, **options)
    second = rng.choice([(tuple, {}), (awaited(tuple), {"workers": 4}), (list, {"batch_size": 8, "shared": True})])
    return chain.map("a", "b", second[0], **second[1]).output("a", "b"), options["ordered"]


async def one_caller(rng, p, ordered, caller, kills, threads):
    """Makes one request in a random way, checks its answer, and says how it has ended."""
    rows = [(caller, number, None) for number in range(rng.choice([0, 1, 1, 3, 40]) or kills)]
    fault = rng.choice(["raises", "fatal", "cancels"]) if rows and rng.random() < 0.15 else None
    if fault := "kills" if kills else fault:
        at = rng.randrange(len(rows))
        rows[at] = (caller, at, fault)

    async def streamed():
        async with p.astream([rows[:2], rows[2:]]) as stream:
            return [row async for row in stream]

    def on_a_thread(call):
        return asyncio.get_running_loop().run_in_executor(threads, call)

    ways = [*[lambda: p.acall(rows)] * 5, streamed, lambda: on_a_thread(lambda: p(rows))]
    way, patience = rng.choice(ways), rng.uniform(0, 0.03) if rng.random() < 0.3 else None
    await asyncio.sleep(rng.uniform(0, 0.1))
    try:
        async with asyncio.timeout(patience):
            answer = list(await way())
    except TimeoutError:
        return "cancelled"
    except tuple(FAULTS.values()) as error:
        if fault and type(error) is FAULTS[fault]:
            return "failed"
        raise
    assert not fault
    assert (answer if ordered else sorted(answer)) == [(row[:2], row[:2]) for row in rows]
    return "answered"


async def under_load(rng, p, ordered, executor, callers):
    others = holdings()
    await p.asetup()
    with ThreadPoolExecutor(4) as threads:
        requests = [
            # Each kill costs the start of a process, so only a few callers bring a row that kills.
            one_caller(random.Random(rng.random()), p, ordered, n, executor == "process" and n % 40 == 0, threads)
            for n in range(callers)
        ]
        async with asyncio.timeout(6 * PATIENCE):
            ends = Counter(await asyncio.gather(*requests))
            await asyncio.to_thread(threads.shutdown)
    last = [(0, 0, None)]
    assert list(await p.acall(last)) == [((0, 0), (0, 0))]
    if workers := sorted(held[1] for held in holdings() - others if held[0] == "process" and executor == "process"):
        os.kill(int(workers[0]), signal.SIGKILL)  # The next call may meet it before it is gone, and then retries.
        assert list(await p.acall(last)) == [((0, 0), (0, 0))]
    return ends


def check_seeds(seeds, executor, callers):
    ends, interval = Counter(), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)  # Threads then interleave in many more ways.
    try:
        for seed in seeds:
            p, ordered = draw_pipeline(rng := random.Random(seed), executor)
            with p:
                try:
                    ends += asyncio.run(under_load(rng, p, ordered, executor, callers))
                    assert eventually(lambda p=p: p.stats()["waiting"] == 0)
                except BaseException as error:
                    error.add_note(f"Seed {seed}:\n{p.explain()}")
                    raise
    finally:
        sys.setswitchinterval(interval)
    assert ends.keys() == {"answered", "failed", "cancelled"}


@pytest.fixture(params=["thread", "async", "thread pool", "process pool", "process"])
def executor(request, process_pool):
    with ThreadPoolExecutor(2) as pool:
        yield {"thread pool": pool, "process pool": process_pool}.get(request.param, request.param)


def test_each_caller_gets_its_own_rows_or_its_own_error(executor):
    check_seeds(range(1 if executor == "process" else 4), executor, callers=80)


@pytest.mark.heavy
def test_many_more_callers_get_their_own_rows_or_their_own_errors(executor):
    check_seeds(range(100, 106 if executor == "process" else 140), executor, callers=400)
