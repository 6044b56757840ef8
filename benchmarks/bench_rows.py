"""Bare rows through serial steps, beside hand-written generators that call the same functions, and beside peers."""

from __future__ import annotations

from collections import deque
from itertools import zip_longest

import streamable
import towhee

from benchmarks.harness import race, target
from flowline import pipe

ROWS = 400_000
TOWHEE_ROWS = 1_500  # It is far slower, and hangs on long inputs.


def increment(n):
    return n + 1


def triple(n):
    return n * 3


def keep(n):
    return n % 5


def is_odd(n):
    return n % 2


def is_even(n):
    return not n % 2


def loop_of_2(rows):
    window = []
    for n in rows:
        n = triple(increment(n))
        if keep(n):
            window.append(n)
            if len(window) == 32:
                yield sum(window)
                window = []
    if window:
        yield sum(window)


def loop_of_10(rows):
    window = []
    for n in rows:
        n = increment(increment(increment(increment(increment(n)))))
        n = triple(increment(increment(increment(increment(n)))))
        if keep(n):
            window.append(n)
            if len(window) == 32:
                yield sum(window)
                window = []
    if window:
        yield sum(window)


def steps(chain, maps):
    """The same verbs serve flowline and Towhee."""
    for func in [increment] * (maps - 1) + [triple]:
        chain = chain.map("n", "n", func)
    return chain.filter("n", "n", "n", keep).window("n", "total", 32, 32, sum).output("total")


def same_as(expected):
    def check(name, result):
        assert result == expected, f"{name} gave other rows"

    return check


def maps_filter_window(maps, loop):
    streamed = steps(pipe.input("n"), maps)
    called = steps(pipe.input("count").flat_map("count", "n", range), maps)
    with_towhee = steps(towhee.pipe.input("count").flat_map("count", "n", lambda count: range(count)), maps)
    with_streamable = streamable.stream(range(ROWS))
    for func in [increment] * (maps - 1) + [triple]:
        with_streamable = with_streamable.map(func)
    with_streamable = with_streamable.filter(keep).group(32).map(sum)

    def check(name, result):
        assert result == list(loop(range(TOWHEE_ROWS if name == "Towhee" else ROWS))), name

    contenders = {
        "hand-written loop": (lambda: list(loop(range(ROWS))), ROWS),
        "flowline stream": (lambda: list(streamed.stream(range(ROWS))), ROWS),
        "flowline call with flat_map": (lambda: list(called(ROWS)), ROWS),
        "streamable": (lambda: list(with_streamable), ROWS),
        "Towhee": (lambda: [total for (total,) in with_towhee(TOWHEE_ROWS).to_list()], TOWHEE_ROWS),
    }
    rates = race(f"{maps} maps, a filter, windows of 32, sum", "rows", contenders, check, rounds=7)
    for ours in ("flowline stream", "flowline call with flat_map"):
        for other, least in (("hand-written loop", 0.85), ("streamable", 1), ("Towhee", 200)):
            target(f"{ours} / {other}, {maps} maps", rates[ours] / rates[other], at_least=least)


def against_loop(title, pipeline, loop, rows, least=0.7, count=None):
    contenders = {
        "hand-written loop": (lambda: list(loop(rows)), count or len(rows)),
        "flowline": (lambda: list(pipeline.stream(rows)), count or len(rows)),
    }
    rates = race(title, "rows", contenders, same_as(list(loop(rows))), rounds=7)
    target(f"flowline / loop, {title}", rates["flowline"] / rates["hand-written loop"], at_least=least)


def if_else():
    def loop(rows):
        for n in rows:
            if is_odd(n):
                out = increment(n)
            if is_even(n):
                out = triple(n)
            yield out

    base = pipe.input("n")
    odd = base.filter("n", "n", "n", is_odd).map("n", "out", increment)
    even = base.filter("n", "n", "n", is_even).map("n", "out", triple)
    against_loop("if/else by filter and concat", odd.concat(even).output("out"), loop, range(ROWS))


def sliding_window():
    def loop(rows):
        window = deque(maxlen=8)
        for n in rows:
            window.append(increment(n))
            if len(window) == 8:
                yield sum(list(window))

    p = pipe.input("n").map("n", "n", increment).window("n", "w", 8, 1, sum, partial=False).output("w")
    against_loop("sliding window of 8", p, loop, range(ROWS))


def time_window(per_window):
    def loop(rows):
        window, end = [], 1000
        for value, ms in rows:
            if ms >= end:
                if window:
                    yield sum(window)
                window, end = [], (ms // 1000 + 1) * 1000
            window.append(increment(value))
        if window:
            yield sum(window)

    p = pipe.input("v", "ms").map("v", "v", increment).time_window("v", "w", "ms", 1, 1, sum).output("w")
    rows = [(n, n * 1000 // per_window) for n in range(ROWS)]
    against_loop(f"time windows of {per_window} rows", p, loop, rows)


def other_shapes():
    """Held to half of a loop's speed."""

    def paired(rows):
        for count in rows:
            for a, b in zip_longest(range(count), range(count)):
                yield increment(a), triple(b)

    both = pipe.input("count").flat_map("count", "a", range).flat_map("count", "b", range)
    p = both.map("a", "a", increment).map("b", "b", triple).output("a", "b")
    against_loop("paired siblings", p, paired, [1000] * 400, 0.5, ROWS)

    def reduced(rows):
        yield sum(increment(n) for n in rows)

    p = pipe.input("n").map("n", "n", increment).reduce("n", "total", sum).output("total")
    against_loop("reduce", p, reduced, range(ROWS), 0.5)


def one_call():
    calls = 20_000
    p = pipe.input("n").map("n", "n", increment).map("n", "n", triple).map("n", "n", increment).output("n")

    def with_streamable():
        return [next(iter(streamable.stream([n]).map(increment).map(triple).map(increment))) for n in range(calls)]

    def with_prebuilt_streamable():
        row = [0]
        stream = streamable.stream(row).map(increment).map(triple).map(increment)
        return [next(iter(stream)) for row[0] in range(calls)]

    contenders = {
        "flowline": (lambda: [p(n).get()[0] for n in range(calls)], calls),
        "streamable": (with_streamable, calls),
        "streamable, built once": (with_prebuilt_streamable, calls),
    }
    rates = race("one call of 3 steps", "calls", contenders, same_as([(n + 1) * 3 + 1 for n in range(calls)]))
    best = max(rates["streamable"], rates["streamable, built once"])
    target("flowline's time / streamable's best", best / rates["flowline"], at_most=0.333)


def main():
    maps_filter_window(2, loop_of_2)
    maps_filter_window(10, loop_of_10)
    if_else()
    sliding_window()
    time_window(100)
    time_window(25)
    other_shapes()
    one_call()
