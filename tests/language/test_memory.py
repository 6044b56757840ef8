"""A run holds only what the rules force it to, and `explain` says where that can grow."""

import gc
import tracemalloc
import weakref
from collections import deque
from contextlib import suppress

import pytest

from flowline import STREAM, pipe
from tests.language.support import same, ticks

base = pipe.input("n")
xs = base.flat_map("n", "x", range)
ys = base.flat_map("n", "y", range)
stamped = xs.map("x", "t", lambda x: x * 100)


def never(value):
    return False


def counts(name, is_nested):
    chain = base.flat_map("n", "i", range).flat_map("i", ("v", "t"), lambda i: [(i, i * 100)])
    return (chain if is_nested else base.flat_map("n", ("v", "t"), ticks)).time_window("v", name, "t", 1, 1, len)


FLAT = {
    "maps": xs.map("x", "out", str),
    "a branch that passes nothing": xs.filter("x", "x", "x", never)
    .map("x", "out", str)
    .concat(xs.map("x", "out", str)),
    "siblings": xs.concat(ys).map(("x", "y"), "out", max),
    "a sliding window": xs.window("x", "out", 5, 1, sum),
    "a time window": stamped.time_window("x", "out", "t", 3, 1, sum, lateness=2),
    "two windows of one stream": stamped.time_window("x", "a", "t", 1, 1, sum)
    .time_window("x", "b", "t", 2, 1, sum)
    .map(("a", "b"), "out", max),
    "windows of separate flat_maps": counts("a", False).concat(counts("b", False)).map(("a", "b"), "out", max),
    "windows of nested flat_maps": counts("a", True).concat(counts("b", True)).map(("a", "b"), "out", max),
    "reduce": xs.reduce("x", "out", sum),
    "reduce across the run": xs.reduce("x", "out", sum, per=STREAM),
    "reduce that stops early": xs.reduce("x", "out", next),
    "reduce of two columns that stops early": stamped.reduce(("x", "t"), "out", lambda x, t: next(x)),
    "reduce of two columns in step": stamped.reduce(("x", "t"), "out", lambda x, t: sum(map(max, x, t))),
    "reduce of windows": xs.window("x", "w", 2, 2, sum).reduce("w", "out", sum),
    "reduce of reduces": xs.flat_map("x", "z", lambda x: [x]).reduce("z", "s", sum, per="x").reduce("s", "out", sum),
    "reduces of separate flat_maps in two branches": xs.reduce("x", "s", sum).concat(ys.reduce("y", "out", sum)),
    "reduces of separate flat_maps in one chain": xs.concat(ys).reduce("x", "s", sum).reduce("y", "out", sum),
}
GROWING = {
    "window_all whole holds all rows": xs.window_all("x", "out", len, name="whole"),
    "wait for a value": xs.reduce("x", "s", sum).map(("x", "s"), "out", max),
    "wait while reduce sum": xs.reduce("x", "s", sum).reduce("x", "out", max),
    "in step": stamped.reduce(("x", "t"), "out", lambda x, t: sum(x) + sum(t)),
    "for each key": stamped.window("t", "out", 2, 2, sum, key="x"),
    "as many rows as its open windows get": stamped.time_window("x", "out", "t", 10**6, 10**6, sum),
    "ahead of the other": stamped.time_window("x", "out", "t", 1, 1, sum)
    .concat(stamped.filter("x", "x", "x", never).time_window("x", "b", "t", 1, 1, sum))
    .map(("out", "b"), "out", lambda a, b: a, on_empty="pass"),
}


def growth(p):
    """The bytes by which the peak rises from 1,000 rows to 10,000."""
    peaks = []
    deque(p.stream([10]), maxlen=0)  # The first stream compiles.
    for rows in (1000, 10_000):
        tracemalloc.start()
        try:
            deque(p.stream([rows]), maxlen=0)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    return peaks[1] - peaks[0]


@pytest.mark.parametrize("case", FLAT)
def test_memory_is_flat(case):
    assert growth(FLAT[case].output("out")) < 20_000


@pytest.mark.parametrize("reason", GROWING)
def test_explain_names_what_grows(reason):
    p = GROWING[reason].output("out")
    assert growth(p) > 40_000
    assert reason in p.explain().partition("Can grow with the input")[2]


class Payload:
    pass


@pytest.fixture
def tracked():
    """A maker of values, and the set of those that live. Without the collector, only a cycle keeps one for long."""
    alive = weakref.WeakSet()

    def make(*args):
        alive.add(value := Payload())
        return value

    gc.disable()
    yield make, alive
    gc.enable()


def test_a_column_is_released_after_its_last_reader(tracked):
    make, alive = tracked
    p = base.map("n", "big", make).map(("big", "n"), ("a", "b"), lambda big, n: (n, n))
    assert list(p.map("a", "left", lambda a: len(alive)).output("left").stream(range(3))) == [0, 0, 0]


def test_rows_that_wait_keep_only_the_columns_that_are_read_later(tracked):
    make, alive = tracked
    chain = xs.map("x", "big", make).map("big", "small", id).window_all("small", "left", lambda _: len(alive))
    assert {left for _, left in chain.output("small", "left")(50)} == {0}


def test_a_window_lets_go_of_the_rows_that_it_has_left_behind(tracked):
    make, alive = tracked
    p = base.map("n", "big", make).window("big", "held", 4, 4, lambda _: len(alive)).output("held")
    assert set(p.stream(range(40))) == {4}


HOLDERS = {
    "map": lambda chain, func: chain.map("big", "out", func),
    "window": lambda chain, func: chain.window("big", "out", 3, 1, func),
    "keyed window": lambda chain, func: chain.window("big", "out", 2, 1, func, key="n"),
    "time_window": lambda chain, func: chain.time_window("big", "out", "t", 0.3, 0.1, func),
    "pair": lambda chain, func: (
        chain.time_window("big", "a", "t", 0.1, 0.1, same)
        .time_window("big", "b", "t", 0.3, 0.1, same)
        .map(("a", "b"), "out", lambda a, b: func(a))
    ),
    "held rows": lambda chain, func: chain.window_all("big", "all", same).map(
        ("big", "all"), "out", lambda b, _: func(b)
    ),
    "reduce": lambda chain, func: chain.reduce(("big", "t"), "out", lambda big, t: func(next(big))),
}


@pytest.mark.parametrize("ending", ["end", "drop", "close", "error"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_no_reference_cycle_keeps_rows_alive(tracked, holder, ending):
    make, alive = tracked
    func = (lambda _: 1 / 0) if ending == "error" else id
    p = HOLDERS[holder](stamped.map("x", "big", make), func).output("out")
    rows = p.stream([9, 9])
    with suppress(ZeroDivisionError):
        assert next(rows)
    if ending == "end":
        list(rows)
    elif ending == "close":
        rows.close()
    elif ending == "drop":
        del rows
    assert not alive


def test_a_dropped_pipeline_lets_go_of_its_functions():
    def func(n):
        return n

    reference = weakref.ref(func)
    assert base.map("n", "out", func).output("out")(1).get() == [1]
    del func
    gc.collect()
    gc.collect()
    assert reference() is None
