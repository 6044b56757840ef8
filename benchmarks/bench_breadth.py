"""Every verb, option and way of running, on shapes that nothing was tuned to, beside the obvious hand-written code.

The functions are trivial, so each ratio is the engine's own cost at its most visible. `ONLY_CASES=regex` picks some.
"""

from __future__ import annotations

import asyncio
import os
import queue
import random
import re
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import datetime, timedelta
from itertools import groupby, islice
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.harness import slowdown, target
from flowline import STREAM, Operator, pipe

N = 100_000


def inc(n):
    return n + 1


def keep(n):
    return n % 5


def three(n):
    return (n, n + 1, n + 2)


def compare(title, ours, by_hand, same=lambda a, b: a == b, **size):
    if re.search(os.environ.get("ONLY_CASES", ""), title):
        slowdown(title, ours, by_hand, same, **size)


def streamed(title, chain, outputs, by_hand, rows, **options):
    p = chain.output(*outputs.split())
    with p:
        compare(title, lambda: list(p.stream(rows, **options)), lambda: list(by_hand(rows)), rows=len(rows))


def mapped(rows):
    for n in rows:
        yield inc(n)


def rows_and_columns():
    start = pipe.input("n")
    streamed("one map", start.map("n", "m", inc), "m", mapped, range(N))

    def checked(rows):
        for n in rows:
            assert isinstance(n, int)
            m = inc(n)
            assert isinstance(m, int)
            yield m

    streamed("declared types", pipe.input(n=int).map("n", {"m": int}, inc), "m", checked, range(N))

    def spread(rows):
        for n in rows:
            a, _, c = three(n)
            yield a, c

    streamed("a map to three columns", start.map("n", ("a", "b", "c"), three), "a c", spread, range(N))

    class Inc(Operator):
        def __call__(self, n):
            return n + 1

    operator = Inc()
    streamed("an operator", start.map("n", "m", operator), "m", lambda rows: (operator(n) for n in rows), range(N))

    def through(rows):
        for n in rows:
            yield from mapped([n])

    inner = start.map("n", "m", inc).output("m")
    streamed("a pipeline as a function", start.map("n", "m", inner), "m", through, range(N))

    names = [f"c{index}" for index in range(1000)]
    wide, table = pipe.input(*names).map("c0", "c0", inc), [tuple(range(row, row + 1000)) for row in range(500)]
    streamed("1,000 columns", wide, " ".join(names), lambda rows: ((inc(r[0]), *r[1:]) for r in rows), table)
    pick, records = itemgetter(*names[1:]), [dict(zip(names, row, strict=True)) for row in table]
    streamed(
        "1,000 columns in dicts", wide, " ".join(names), lambda rows: ((inc(r["c0"]), *pick(r)) for r in rows), records
    )

    def descend(n, depth):
        for child in two(n):
            yield from descend(child, depth - 1) if depth else (child,)

    def two(n):
        return n, n + 1

    deep = start
    for _ in range(14):
        deep = deep.flat_map("n", "n", two)
    streamed("14 nested levels", deep, "n", lambda rows: (m for n in rows for m in descend(n, 13)), range(2))
    expanded = start.flat_map("n", "m", three)
    streamed("flat_map of 3", expanded, "n m", lambda rows: ((n, m) for n in rows for m in three(n)), range(N // 3))

    def add(a, b):
        return a + b

    frame, adding = pd.DataFrame({"a": range(N), "b": range(N)}), pipe.input("a", "b").map(("a", "b"), "c", add)
    streamed(
        "a DataFrame as the source", adding, "c", lambda f: (add(a, b) for a, b in zip(f.a, f.b, strict=True)), frame
    )
    streamed("an Arrow table as the source", adding, "c", lambda t: map(add, *t.to_pydict().values()), pa.table(frame))


def count_windows():
    def sliding(rows):
        window = deque(maxlen=100_000)
        for n in rows:
            window.append(n)
            if len(window) == 100_000:
                yield len(list(window))

    start = pipe.input("n")
    huge = start.window("n", "w", 100_000, 1, len, partial=False)
    streamed("windows of 100,000 with step 1", huge, "w", sliding, range(100_100))

    def tumbling(rows, size):
        window = []
        for n in rows:
            window.append(n)
            if len(window) == size:
                yield sum(window)
                window = []
        if window:
            yield sum(window)

    streamed("windows of 2", start.window("n", "w", 2, 2, sum), "w", lambda rows: tumbling(rows, 2), range(N))
    children, parents = start.flat_map("n", "m", three), range(N // 3)

    def within(rows):
        for n in rows:
            yield from tumbling(three(n), 2)

    streamed("windows in scopes of 3", children.window("m", "w", 2, 2, sum), "w", within, parents)
    children = children.map("m", "m", inc)

    def gathered(rows):
        for n in rows:
            yield sum([inc(m) for m in three(n)])

    def reduced(rows):
        for n in rows:
            yield sum(inc(m) for m in three(n))

    def shares(rows):
        for n in rows:
            values = [inc(m) for m in three(n)]
            total = sum(values)
            for value in values:
                yield value, total

    streamed("window_all in scopes of 3", children.window_all("m", "w", sum), "w", gathered, parents)
    streamed("reduce in scopes of 3", children.reduce("m", "w", sum), "w", reduced, parents)
    streamed("an aggregate beside its rows", children.window_all("m", "w", sum), "m w", shares, parents)
    whole = children.reduce("m", "w", sum, per=STREAM)
    streamed("reduce over a whole run", whole, "w", lambda rows: [sum(inc(m) for n in rows for m in three(n))], parents)

    def dot(xs, ys):
        return sum(x * y for x, y in zip(xs, ys, strict=True))

    two = start.map("n", "m", inc).reduce(("n", "m"), "w", dot)
    streamed(
        "reduce of two columns", two, "w", lambda rows: [sum(x * y for x, y in ((n, inc(n)) for n in rows))], range(N)
    )

    keyed, pairs = pipe.input("k", "n"), [(n % 100_000, n) for n in range(300_000)]

    def by_key(rows):
        groups = defaultdict(list)
        for key, n in rows:
            groups[key].append(n)
        for key, group in groups.items():
            yield key, sum(group)

    def windows_by_key(rows):
        groups = defaultdict(list)
        for key, n in rows:
            group = groups[key]
            group.append(n)
            if len(group) == 2:
                yield key, sum(group)
                groups[key] = []
        yield from ((key, sum(group)) for key, group in groups.items() if group)

    streamed("window_all with 100,000 keys", keyed.window_all("n", "w", sum, key="k"), "k w", by_key, pairs)
    streamed("reduce with 100,000 keys", keyed.reduce("n", "w", sum, key="k"), "k w", by_key, pairs)
    streamed("windows with 100,000 keys", keyed.window("n", "w", 2, 2, sum, key="k"), "k w", windows_by_key, pairs)


def time_windows():
    def tumbling(rows, first, length):
        window, end = [], first + length
        for value, stamp in rows:
            if stamp >= end:
                if window:
                    yield sum(window)
                window, end = [], first + ((stamp - first) // length + 1) * length
            window.append(inc(value))
        if window:
            yield sum(window)

    start = pipe.input("v", "t").map("v", "v", inc)
    for name, first, length, options in [
        ("ints", 0, 1000, {}),
        ("floats", 0.0, 1.0, {"unit": "s"}),
        ("datetimes", datetime(2024, 1, 1), timedelta(seconds=1), {}),
    ]:
        for count in (2, 64):
            rows = [(n, first + (n * length // count if name == "ints" else n * length / count)) for n in range(N)]
            chain = start.time_window("v", "w", "t", 1, 1, sum, **options)
            by_hand = lambda rows, first=first, length=length: tumbling(rows, first, length)  # noqa: E731
            streamed(f"time windows of {count} {name}", chain, "w", by_hand, rows)

    def by_position(rows, size, lateness):
        windows, closed = defaultdict(list), 0
        for value, stamp in rows:
            value = inc(value)
            while (closed + size) * 1000 + lateness <= stamp:
                if closed in windows:
                    yield sum(windows.pop(closed))
                closed += 1
            for position in range(max(stamp // 1000 - size + 1, 0), stamp // 1000 + 1):
                windows[position].append(value)
        yield from (sum(windows[position]) for position in sorted(windows))

    rows = [(n, n * 100) for n in range(N)]
    streamed(
        "sliding time windows", start.time_window("v", "w", "t", 5, 1, sum), "w", lambda r: by_position(r, 5, 0), rows
    )
    jitter = random.Random(0)
    rows = [(n, n * 100 + jitter.randrange(1500)) for n in range(N)]
    chain = start.time_window("v", "w", "t", 1, 1, sum, lateness=2)
    streamed("time windows over rows out of order", chain, "w", lambda rows: by_position(rows, 1, 2000), rows)

    def stamped(n):
        return (n, 0), (n, 600), (n, 1200)

    chain = pipe.input("n").flat_map("n", ("v", "t"), stamped).map("v", "v", inc).time_window("v", "w", "t", 1, 1, sum)
    in_scopes = lambda rows: (w for n in rows for w in tumbling(stamped(n), 0, 1000))  # noqa: E731
    streamed("time windows in scopes of 3", chain, "w", in_scopes, range(N // 3))

    def by_key(rows):
        windows = {}
        for key, value, stamp in rows:
            position, window = windows.get(key) or (None, None)
            if position != stamp // 1000:
                if window:
                    yield key, sum(window)
                windows[key] = stamp // 1000, (window := [])
            window.append(inc(value))
        yield from ((key, sum(window)) for key, (_, window) in windows.items())

    chain = pipe.input("k", "v", "t").map("v", "v", inc).time_window("v", "w", "t", 1, 1, sum, key="k")
    rows = [(n % 100_000, n, n // 200) for n in range(300_000)]
    streamed("time windows with 100,000 keys", chain, "k w", by_key, rows)

    def ticks(count):
        return ((n, n * 100) for n in range(count))

    def paired(rows):
        for count in rows:
            yield from zip(tumbling(ticks(count), 0, 1000), tumbling(ticks(count), 0, 1000), strict=True)

    sides = [
        pipe_start.flat_map("count", (side, "t" + side), ticks)
        .map(side, side, inc)
        .time_window(side, "w" + side, "t" + side, 1, 1, sum)
        for pipe_start in [pipe.input("count")]
        for side in "ab"
    ]
    streamed("paired time windows", sides[0].concat(sides[1]), "wa wb", paired, [N // 20] * 10)


def options():
    start = pipe.input("n")

    def guarded(rows):
        for n in rows:
            try:
                m = inc(n)
            except Exception:
                continue
            yield m

    def retried(rows):
        for n in rows:
            for _ in range(3):
                try:
                    m = inc(n)
                    break
                except Exception:
                    time.sleep(0.1)
            yield m

    def timed(rows):
        with ThreadPoolExecutor(1) as pool:
            yield from (pool.submit(inc, n).result(5) for n in rows)

    def paced(rows):
        due = 0.0
        for n in rows:
            if (now := time.monotonic()) < due:
                time.sleep(due - now)
            due = max(due, now) + 1 / 5000
            yield inc(n)

    streamed('on_error="skip"', start.map("n", "m", inc, on_error="skip"), "m", guarded, range(N))
    streamed("retries=2", start.map("n", "m", inc, retries=2), "m", retried, range(N))
    streamed("timeout=5", start.map("n", "m", inc, timeout=5), "m", timed, range(2000))
    streamed("rate=5000", start.map("n", "m", inc, rate=5000), "m", paced, range(300))

    def each(ns):
        return [n + 1 for n in ns]

    def in_batches(rows, size):
        rows = iter(rows)
        while batch := list(islice(rows, size)):
            yield from zip(batch, each(batch), strict=True)

    for size in (8, 256):
        chain = start.map("n", "m", each, batch_size=size)
        streamed(f"batch_size={size}", chain, "n m", lambda rows, size=size: in_batches(rows, size), range(N))

    def children_in_batches(rows):
        children = ((n, m) for n in rows for m in three(n))
        results = (pair for batch in chunks(children) for pair in zip(batch, each([m for _, m in batch]), strict=True))
        for _, group in groupby(results, lambda pair: pair[0][0]):
            yield sum([value for _, value in group])

    def chunks(rows):
        while batch := list(islice(rows, 256)):
            yield batch

    chain = start.flat_map("n", "m", three).map("m", "m", each, batch_size=256).window_all("m", "w", sum)
    streamed("batch_size=256 across scopes", chain, "w", children_in_batches, range(N // 3))

    def pooled(rows, func=inc):
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(func, rows)

    def pooled_batches(rows):
        return (m for batch in pooled(chunks(iter(rows)), each) for m in batch)

    streamed("workers=2", start.map("n", "m", inc, workers=2), "m", pooled, range(10_000))
    streamed(
        "batch_size=256, workers=2", start.map("n", "m", each, batch_size=256, workers=2), "m", pooled_batches, range(N)
    )
    chain = start.flat_map("n", "m", three, workers=2)
    streamed("flat_map, workers=2", chain, "m", lambda rows: (m for ms in pooled(rows, three) for m in ms), range(5000))
    unordered = start.map("n", "m", inc, workers=2, ordered=False).output("m")
    compare(
        "ordered=False",
        lambda: sorted(unordered.stream(range(10_000))),
        lambda: list(pooled(range(10_000))),
        rows=10_000,
    )
    with ProcessPoolExecutor(2) as pool:
        chain = start.map("n", "m", inc, executor="process", workers=2)
        streamed('executor="process"', chain, "m", lambda rows: pool.map(inc, rows, chunksize=64), range(20_000))

    def drawn(n, rng):
        return n + (rng.random() < 2)

    def seeded(rows):
        return (drawn(n, np.random.default_rng([0, n])) for n in rows)

    streamed("random=True", start.map("n", "m", drawn, random=True), "m", seeded, range(5000), seed=0)

    def through_a_queue(rows):
        def fill():
            for m in mapped(rows):
                ready.put(m)
            ready.put(None)

        ready = queue.Queue(64)
        threading.Thread(target=fill).start()
        return iter(ready.get, None)

    streamed("prefetch=64", start.map("n", "m", inc), "m", through_a_queue, range(20_000), prefetch=64)
    p = start.map("n", "m", inc).output("m")
    compare(
        "live=True",
        lambda: list(p.stream(iter(range(20_000)), live=True)),
        lambda: list(through_a_queue(range(20_000))),
        rows=20_000,
    )


def interfaces():
    def loop(rows):
        for n in rows:
            n = inc(inc(n))
            if keep(n):
                yield n

    p = pipe.input("n").map("n", "n", inc).map("n", "n", inc).filter("n", "n", "n", keep).output("n")
    few = range(20_000)
    compare("a call", lambda: [list(p(n)) for n in few], lambda: [list(loop([n])) for n in few], calls=len(few))
    compare("p.batch", lambda: list(map(list, p.batch(few))), lambda: [list(loop([n])) for n in few], rows=len(few))
    compare(
        "a stream of 10 rows",
        *(lambda run=run: [list(run(range(10))) for _ in range(2000)] for run in (p.stream, loop)),
        calls=2000,
    )
    compare("dicts()", lambda: list(p.stream(range(N)).dicts()), lambda: [{"n": n} for n in loop(range(N))], rows=N)

    async def on_a_thread(rows):
        rows = loop(rows)
        return [
            n for chunk in [await asyncio.to_thread(lambda: list(islice(rows, 64))) for _ in range(320)] for n in chunk
        ]

    async def read(rows):
        return [row async for row in rows]

    compare("astream", lambda: asyncio.run(read(p.astream(few))), lambda: asyncio.run(on_a_thread(few)), rows=len(few))

    async def each(call, count):
        return [list(await call(n)) for n in range(count)]

    in_thread = lambda n: asyncio.to_thread(lambda: list(loop([n])))  # noqa: E731
    compare("acall", lambda: asyncio.run(each(p.acall, 300)), lambda: asyncio.run(each(in_thread, 300)), calls=300)

    async def fetch(n):
        await asyncio.sleep(0)
        return n + 1

    async def gathered(rows, limit):
        async def one(n):
            async with seats:
                return await fetch(n)

        seats = asyncio.Semaphore(limit)
        return await asyncio.gather(*map(one, rows))

    def one_by_one(rows):
        with asyncio.Runner() as runner:
            return [runner.run(fetch(n)) for n in rows]

    start = pipe.input("n")
    streamed("an async step", start.map("n", "m", fetch), "m", one_by_one, range(1000))
    streamed(
        "an async step, workers=32",
        start.map("n", "m", fetch, workers=32),
        "m",
        lambda r: asyncio.run(gathered(r, 32)),
        range(5000),
    )


def growth():
    """Ten times the input, or the window, may cost each row little more."""
    keyed = pipe.input("k", "n")
    shapes = {
        "keys": lambda size: (keyed.time_window("n", "w", "n", 1, 1, len, key="k"), [(n, n) for n in range(size)]),
        "rows in one window": lambda size: (keyed.window("n", "w", size, size, len), [(0, n) for n in range(size)]),
        "rows that wait for late ones": lambda size: (
            keyed.time_window("n", "w", "k", 1, 1, len, lateness=size),
            [(n * 7919 % size * 100, n) for n in range(size)],
        ),
    }
    for name, make in shapes.items():
        if not re.search(os.environ.get("ONLY_CASES", ""), f"growth with {name}"):
            continue
        costs = []
        for size in (30_000, 300_000):
            chain, rows = make(size)
            p, start = chain.output("w"), time.process_time()
            assert sum(p.stream(rows)) == size
            costs.append((time.process_time() - start) / size)
        target(f"growth with {name}: the cost of a row among 300,000 / among 30,000", costs[1] / costs[0], at_most=2)


def main():
    print("\nflowline's time / the hand-written code's")
    for sweep in (rows_and_columns, count_windows, time_windows, options, interfaces, growth):
        sweep()
