"""Random pipelines, with random options, faults and early closes, give the rows of their serial twins."""

import asyncio
import contextlib
import itertools
import logging
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowline import STREAM, SchemaError, pipe
from tests.workers.support import awaited, nothing_leaks

VERBS = ["map", "map", "flat_map", "flat_map", "filter", "window", "time_window", "window_all", "reduce", "siblings"]


class Fault(Exception):
    pass


def function(verb, salt, fails, is_flaky=False):
    """A pure function for `verb` that raises for one value in `fails`. A flaky one fails some first attempts too."""
    tried = set()

    def digest(value):
        value = value if isinstance(value, int) else sum((i + 1) * v for i, v in enumerate(value))
        number = (value * 7919 + salt) % 10007
        if fails and number % fails == 0:
            raise Fault(number)
        if is_flaky and number % 5 == 0 and number not in tried:
            tried.add(number)
            raise Fault("flaky")
        return number

    def children(value):
        number = digest(value)
        for index in range(300 if number % 97 == 0 else number % 4):
            if fails and (number + index) % (fails * 5) == 1:
                raise Fault(number)
            yield number + index

    return children if verb == "flat_map" else (lambda value: digest(value) % 3) if verb == "filter" else digest


def async_generator(func):
    async def async_children(value):
        for child in func(value):
            await asyncio.sleep(0)
            yield child

    return async_children


def batched(func):
    return lambda values: [func(value) for value in values]


def draw_step(rng, verb, executors, fails):
    """The function and options of a step, and of its serial twin."""
    salt, options = rng.randrange(10007), {}
    fails = fails * (rng.random() < 0.5)
    if fails and rng.random() < 0.6:
        options["on_error"] = "skip"
    if rng.random() < 0.25:
        options |= {"retries": 1, "backoff": 0}
    twin = function(verb, salt, fails), dict(options)
    if rng.random() < 0.7:
        options["workers"] = rng.choice([2, 3, "auto"])
    if rng.random() < 0.3:
        options["executor"] = rng.choice(executors)
    for keyword, value in [("timeout", 60), ("rate", 1e6), ("ordered", False)]:
        if rng.random() < 0.12:
            options[keyword] = value
    if verb in ("map", "filter") and rng.random() < 0.35:
        options["batch_size"] = rng.choice([1, 2, 5, 64])
        if rng.random() < 0.3:
            options["max_wait"] = rng.choice([0, 0.001, 60])
        if options.get("max_wait") != 60:  # A shared batch would wait that long for other runs.
            options["shared"] = rng.random() < 0.5
    is_flaky = "retries" in options and not options.keys() & {"executor", "batch_size"}
    func = function(verb, salt, fails, is_flaky)
    func = batched(func) if "batch_size" in options else func
    if rng.random() < 0.3:
        func = async_generator(func) if verb == "flat_map" and rng.random() < 0.7 else awaited(func)
    return (func, options), twin


def extend(chain, verb, column, out, per, steps):
    func, options = steps[0]
    if verb == "filter":
        return chain.filter(column, out, column, func, **options)
    if verb == "siblings":
        chain = chain.flat_map(column, "left", func, **options).flat_map(column, "right", steps[1][0], **steps[1][1])
        return chain.map(("left", "right"), out, lambda left, right: left + right, on_empty="skip")
    if verb == "window":
        return chain.window(column, out, 3, 2, func, **per, **options)
    if verb == "time_window":
        return chain.time_window(column, out, column, 4, 4, func, lateness=60, **per, **options)
    return getattr(chain, verb)(column, out, func, **(per if verb in ("window_all", "reduce") else {}), **options)


def draw_pipelines(rng, executors):
    """A pipeline, its serial twin, whether it keeps the order, and a description."""
    while True:
        chains, column, outputs, story = [pipe.input("n")] * 2, "n", ["n"], []
        fails, ordered = rng.choice([0, 7, 40]), True
        try:
            for number in range(rng.randint(1, 4)):
                verb = rng.choice(VERBS)
                verbs = ["flat_map"] * 2 if verb == "siblings" else [verb]
                steps = [draw_step(rng, each, executors, fails) for each in verbs]
                per = {"per": STREAM} if rng.random() < 0.3 else {}
                for side in (0, 1):
                    chains[side] = extend(chains[side], verb, column, f"c{number}", per, [s[side] for s in steps])
                ordered &= all(options.get("ordered", True) for (_, options), _ in steps)
                story.append((verb, per, [(func.__name__, options) for (func, options), _ in steps]))
                column = f"c{number}"
            outputs = outputs * rng.randrange(2) + [column]
            return chains[0].output(outputs), chains[1].output(outputs), ordered, (story, outputs, fails)
        except SchemaError:
            continue


def source(count, fails_at, closed):
    try:
        for n in range(count):
            if n == fails_at:
                raise Fault("source")
            yield n
    finally:
        closed.append(True)


async def async_source(rows):
    with contextlib.closing(rows):
        for n in rows:
            yield n


def streamed(p, rows, limit=None, **how):
    found, stream = [], p.stream(rows, **how)
    try:
        with stream:
            found += itertools.islice(stream, limit)
    except Fault:
        return found, None
    return found, stream.failures


async def astreamed(p, rows, limit=None, **how):
    found = []
    try:
        async with p.astream(rows, **how) as stream:
            async for row in stream:
                found.append(row)
                if len(found) == limit:
                    break
    except Fault:
        return found, None
    return found, stream.failures


def called(call):
    try:
        results = call()
    except Fault:
        return [], None
    return [sorted(result) for result in results], [failure for result in results for failure in result.failures]


async def acalled(p, rows):
    results = await asyncio.gather(*map(p.acall, rows), return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def check_one_run(rng, p, twin, ordered):
    count, way = rng.choice([0, 1, 5, 40, 300]), rng.choice(["stream"] * 3 + ["astream", "call", "acall", "batch"])
    limit, closed = None, []
    if way in ("call", "acall", "batch"):
        rows = range(count, count + (min(count, 40) if way == "batch" else 3))
        calls = {"call": lambda: list(map(p, rows)), "acall": lambda: asyncio.run(acalled(p, rows))}
        got, failures = called(calls.get(way, lambda: p.batch(rows)))
        expected, expected_failures = called(lambda: list(map(twin, rows)))
    else:
        fails_at = rng.randrange(count + 1) if rng.random() < 0.2 else None
        limit = rng.randint(1, 6) if rng.random() < 0.3 else None
        rows = source(count, fails_at, closed) if fails_at is not None or rng.random() < 0.5 else range(count)
        how = {"live": rng.random() < 0.3} | ({"prefetch": rng.choice([1, 8])} if rng.random() < 0.3 else {})
        expected, expected_failures = streamed(twin, source(count, fails_at, []))
        if way == "stream":
            got, failures = streamed(p, rows, limit, **how)
        else:
            is_async = rng.random() < 0.5 and not isinstance(rows, range)
            got, failures = asyncio.run(astreamed(p, async_source(rows) if is_async else rows, limit, **how))
    if limit and len(got) == limit:
        assert not ordered or got == expected[:limit] or expected_failures is None
    elif expected_failures is None:
        assert failures is None, "an error was lost"
        if ordered:
            assert got == expected[: len(got)]
            return len(got) == len(expected)
    else:
        assert got == expected if ordered else sorted(got) == sorted(expected)
        assert sorted(str(f.exception) for f in failures) == sorted(str(f.exception) for f in expected_failures)
    return True


def check_seeds(seeds, executors):
    logging.disable()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # Threads then interleave in many more ways.
    try:
        for seed in seeds:
            rng = random.Random(seed)
            with ThreadPoolExecutor(3) as threads:
                p, twin, ordered, story = draw_pipelines(rng, [threads, *executors])
                with p:
                    for run in range(4):
                        try:
                            is_whole = check_one_run(rng, p, twin, ordered)
                            # A batch that fails takes all of its rows with it.
                            assert is_whole or "batch_size" in str(story), "rows before an error were lost"
                        except BaseException as error:
                            error.add_note(f"Seed {seed}, run {run}: {story}")
                            raise
    finally:
        sys.setswitchinterval(interval)
        logging.disable(logging.NOTSET)


def test_threads_coroutines_batches_and_executors_give_the_serial_rows(process_pool, some_of):
    check_seeds(some_of(range(40)), [process_pool])


def test_processes_give_the_serial_rows(some_of):
    check_seeds(some_of(range(1000, 1012)), ["process"])


@pytest.mark.heavy
@pytest.mark.parametrize("first", range(2000, 2500, 50))
def test_two_thousand_random_runs_leave_nothing_behind(first, process_pool):
    shared = set(os.listdir("/dev/shm"))
    with nothing_leaks():
        check_seeds(range(first, first + 50), ["process", process_pool])
    # The folder is the whole machine's, and semaphores there belong to other programs' pools.
    assert {name for name in os.listdir("/dev/shm") if not name.startswith("sem.")} <= shared
