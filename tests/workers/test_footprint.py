"""Queues are bounded in bytes for any kind of row, calls leave nothing behind, and Ctrl-C is safe at any moment."""

import gc
import io
import sys
import weakref

import numpy as np
import pandas as pd
import pytest

from flowline import pipe
from flowline.engine.runtime import weight
from flowline.engine.runtime.weight import Gauge
from tests.workers.support import run_script, step

MEGABYTE = 1 << 20


class Slotted:
    __slots__ = ("__weakref__", "data")

    def __init__(self, data):
        self.data = data


HEAVY = {
    "file": lambda: io.BytesIO(bytes(MEGABYTE)),
    "slots": lambda: Slotted(bytes(MEGABYTE)),
    "frame of text": lambda: pd.DataFrame({"text": [f"{n}" * (MEGABYTE // 8) for n in range(8)]}, dtype=object),
    "nested": lambda: {"a": {"b": [{"c": {"d": [{"e": "x" * MEGABYTE}]}}]}},
    "last of many keys": lambda: {**dict.fromkeys(range(50), "x"), "image": bytes(MEGABYTE)},
    "many records": lambda: [{"text": f"{n:1000}"} for n in range(1000)],
    "view": lambda: np.zeros(MEGABYTE, np.uint8)[:4],
    "objects": lambda: np.array([bytes(MEGABYTE), None], object),
    "closure": lambda: (lambda data: lambda: data)(bytes(MEGABYTE)),
    "generator": lambda: (chunk for chunk in [bytes(MEGABYTE)]),
    "index": lambda: pd.Index(np.zeros(MEGABYTE, np.uint8)),
    "memoryview": lambda: memoryview(bytes(MEGABYTE)),
}


@pytest.mark.parametrize("kind", HEAVY)
def test_a_heavy_row_is_known_by_its_weight(kind):
    gauge = Gauge()
    for _ in range(3):
        assert 0.9 * MEGABYTE < gauge.weigh(HEAVY[kind]())[0] < 1.5 * MEGABYTE


def test_views_of_one_array_count_it_once():
    gauge, table = Gauge(), np.zeros((256, 4096), np.uint8)
    assert [gauge.weigh(row)[0] for row in table[:3]] == [MEGABYTE, 4096, 4096]


def test_heavy_results_stop_the_workers():
    def make(n):
        alive.add(row := Slotted(bytes(4 * MEGABYTE)))
        return row

    alive = weakref.WeakSet()
    assert max(len(alive) for _ in step(make, workers=16).stream(range(300))) <= 16 + 2 * 16


@pytest.mark.parametrize("options", [{"workers": 2}, {"batch_size": 2, "max_wait": 1}, {"retries": 1}], ids=str)
def test_calls_leave_nothing_behind(options):
    with step(lambda n: n, **options) as p:
        p(0), gc.collect()
        before = len(gc.get_objects())
        for n in range(500):
            p(n)
        gc.collect()
        assert len(gc.get_objects()) - before < 100


INTERRUPTS = """
    import itertools, random, warnings
    def alarm(*_):
        raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, alarm)
    # Python drops an interrupt that comes inside a finaliser, so the timer repeats.
    sys.unraisablehook = lambda lost: None if lost.exc_type is KeyboardInterrupt else sys.__unraisablehook__(lost)
    # It warns of one that comes between making a coroutine and starting it, which no code can rule out.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    async def later(n):
        return n
    start = pipe.input("n").flat_map("n", "m", range)
    chains = [
        start.map("m", "m", abs).window("m", "m", 2, 2, sum), start.map("m", "m", abs, workers=2),
        start.map("m", "m", list, batch_size=3, workers=2), start.flat_map("m", "m", range, workers=2),
        start.map("m", "m", abs, timeout=9).reduce("m", "m", sum), start.map("m", "m", later, workers=2),
    ]
    pipelines, rng, count = [chain.output("m") for chain in chains], random.Random(0), 0
    expected = [list(p.stream([4, 5])) for p in pipelines]
    [list(p.stream([1], prefetch=2)) for p in pipelines]
    for number in range({count}):
        p, prefetch = pipelines[number % len(pipelines)], rng.choice([0, 0, 2])
        try:
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 0.002), 1)
            for _ in p.stream(itertools.repeat(5), prefetch=prefetch):
                pass
        except KeyboardInterrupt:
            count += 1
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    print(count, [list(p.stream([4, 5])) for p in pipelines] == expected)
"""


LOCKS_LEFT_HELD = """
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    def take_again_and_again(lock):
        signal.setitimer(signal.ITIMER_REAL, 1e-4)
        while True:
            with lock:
                pass
    held = 0
    for _ in range(200):
        try:
            take_again_and_again(lock := threading.Lock())
        except KeyboardInterrupt:
            held += lock.locked()
    print(held)
"""


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.heavy)])
def test_an_interrupt_at_any_moment_is_a_keyboard_interrupt_and_nothing_hangs(tmp_path, count):
    if sys.version_info >= (3, 14) and run_script(tmp_path, LOCKS_LEFT_HELD) != "0":
        pytest.skip("an interrupt can leave a lock held in this Python, even Thread.start's (CPython issue 148874)")
    assert run_script(tmp_path, INTERRUPTS.format(count=count), seconds=20 + count / 20) == f"{count} True"


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_parent_in_flight_weighs_as_its_own_values_and_not_as_the_run(size, monkeypatch):
    weights, weigh = [], weight.weigh
    monkeypatch.setattr(weight, "weigh", lambda *args: weights.append(weigh(*args)) or weights[-1])
    p = pipe.input("data").flat_map("data", "n", lambda data: (1, 2), workers=2).output("n")
    assert len(list(p.stream(bytes(size) for _ in range(200)))) == 400
    assert size <= max(weights) < size + weight.LIGHT
