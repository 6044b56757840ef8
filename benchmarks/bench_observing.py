"""What watching a pipeline costs, how true a profile is, and whether its advice pays."""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections import deque

from benchmarks import photos
from benchmarks.harness import race, target
from flowline import pipe
from flowline_ops import collate, image

BLOCK = bytes(2 << 20)


def waits(n, seconds=0.002):
    time.sleep(seconds)
    return n


def spins(n, seconds=0.002):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
    return n


def in_python(n):
    for _ in range(100_000):
        pass
    return n


def natively(n):
    hashlib.sha256(BLOCK).digest()
    return n


async def awaits(n):
    await asyncio.sleep(0.002)
    return n


FAILED = set()


def fails_at_first(n):
    if n not in FAILED:
        FAILED.add(n)
        raise ConnectionError
    FAILED.remove(n)
    return n


def equal_to(expected):
    def check(name, result):
        assert result == expected, name

    return check


def cost_of_counting():
    """A call can be neither counted nor shown, so it is the measure for a stream that is not."""
    count, chain = 400_000, pipe.input("count").flat_map("count", "n", range).map("n", "n", lambda n: n + 1)
    p = (
        chain.map("n", "n", lambda n: n * 3)
        .filter("n", "n", "n", lambda n: n % 5)
        .window("n", "w", 32, 32, sum)
        .output("w")
    )
    contenders = {"a call": (lambda: list(p(count)), count), "a stream": (lambda: list(p.stream([count])), count)}
    contenders["a stream, stats=True"] = (lambda: list(p.stream([count], stats=True)), count)
    rates = race("bare rows, without and with live counts", "rows", contenders, equal_to(list(p(count))), rounds=21)
    target("a stream / a call", rates["a stream"] / rates["a call"], at_least=0.97)
    print(f"         with stats=True / without: {rates['a stream, stats=True'] / rates['a stream']:.2f}")


def cost_of_profiling():
    rows = photos.rows((500, 375), 1024)
    loaded = pipe.input("path", "label").map("path", "img", image.load(resize=256, crop=224))
    stacked = loaded.window(("img", "label"), ("x", "y"), 32, 32, collate.stack())
    p = stacked.map("x", "x", image.normalize()).output("x", "y")
    contenders = {
        "stream": (lambda: sum(1 for _ in p.stream(rows)), len(rows)),
        "profile": (lambda: p.profile(rows).rows, len(rows)),
    }
    rates = race("the photo pipeline, 500×375", "images", contenders, equal_to(32), rounds=9)
    target("time under profile / time without", rates["stream"] / rates["profile"], at_most=1.05)


def known_times():
    print("\nreported time / known time")
    known = {"short": 20e-6, "long": 0.002, "parent": 0.001, "elsewhere": 0.003}

    def parent(n):
        return (spins(child, known["parent"] / 2) for child in range(2))

    p = (
        pipe.input("n")
        .flat_map("n", "m", parent)
        .map("m", "m", lambda m: spins(m, known["short"]), name="short")
        .map("m", "m", lambda m: spins(m, known["long"]), name="long")
        .map("m", "m", lambda m: spins(m, known["elsewhere"]), name="elsewhere", executor="process", workers=1)
        .output("m")
    )
    report = p.profile(range(200))
    for name, seconds in known.items():
        step = report[name]
        for what, measured in (("own time", step.seconds / step.calls), ("p50", step.p50)):
            target(f"error of the {what} of a step of {seconds * 1e3:g} ms", abs(measured / seconds - 1), at_most=0.1)


def advice_pays():
    def build(func, **options):
        return pipe.input("n").map("n", "n", int).map("n", "n", func, **options).output("n")

    def seconds(p, rows, consumer=None, **options):
        deque(p.stream(range(8)), maxlen=0)  # Starts any processes.
        start = time.perf_counter()
        deque(map(consumer or int, p.stream(rows(), **options)), maxlen=0)
        return time.perf_counter() - start

    print("\nthe time before following the advice / the time after")
    for func, options, count in [
        (waits, {}, 200),
        (awaits, {}, 200),
        (fails_at_first, {"retries": 1, "backoff": 0.005}, 80),
        (natively, {}, 300),
        (in_python, {}, 300),
        (in_python, {"workers": 4}, 300),
        (abs, {"workers": 2}, 50_000),
    ]:
        before, rows = build(func, **options), lambda count=count: range(count)
        report = before.profile(rows())
        assert report.bottleneck == func.__name__, report
        with build(func, **options | report.keywords) as after:
            gain = seconds(before, rows) / seconds(after, rows)
        target(f"{func.__name__} {options or ''}, advised {report.keywords}", gain, at_least=1.3)
    p = build(lambda n: waits(n, 0.0015))
    for name, rows, consumer in [
        ("source", lambda: map(waits, range(200)), None),
        ("consumer", lambda: range(200), waits),
    ]:
        report = p.profile(rows(), consumer=consumer)
        assert report.bottleneck == name, report
        gain = seconds(p, rows, consumer) / seconds(p, rows, consumer, **report.keywords)
        target(f"a slow {name}, advised {report.keywords}", gain, at_least=1.3)


def main():
    cost_of_counting()
    cost_of_profiling()
    known_times()
    advice_pays()
