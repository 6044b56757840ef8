"""Times contenders side by side, and holds each ratio against its target."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

missed: list[str] = []


def race(
    title: str,
    unit: str,
    contenders: dict[str, tuple[Callable[[], Any], float]],
    check: Callable[[str, Any], None],
    rounds: int = 5,
) -> dict[str, float]:
    """Print and return each contender's median rate over interleaved rounds.

    A contender is a function and the number of units that one call handles. A first, untimed
    round warms it up and hands its name and result to `check`, which raises if the result is wrong.
    """
    for name, (run, _) in contenders.items():
        check(name, run())
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (run, units) in contenders.items():
            gc.collect()
            start = time.perf_counter()
            run()
            samples[name].append(units / (time.perf_counter() - start))
    rates = {name: statistics.median(values) for name, values in samples.items()}
    print(f"\n{title}")
    for name, rate in rates.items():
        spread = (max(samples[name]) - min(samples[name])) / rate
        print(f"  {name:<44}{rate:>14,.{0 if rate >= 100 else 1}f} {unit}/s  (spread {spread:.0%})", flush=True)
    return rates


def target(what: str, measured: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    """Print a figure beside its target, and remember a miss for the exit status."""
    met = (at_least is None or measured >= at_least) and (at_most is None or measured <= at_most)
    goal = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    print(f"  {'met   ' if met else 'MISSED'} {what}: {measured:,.2f} (target: {goal})", flush=True)
    if not met:
        missed.append(what)


def slowdown(
    what: str,
    ours: Callable[[], Any],
    by_hand: Callable[[], Any],
    same: Callable[[Any, Any], bool],
    rounds: int = 5,
    rows: int = 0,
    calls: int = 1,
) -> None:
    """Hold `ours` to twice the time of `by_hand`, in one line. Their results must be the `same`.

    There is no target where it costs less than a microsecond more for each of its `rows`, or 2 ms for each of its
    `calls`, since no user would feel that.
    """
    assert same(ours(), by_hand()), f"{what}: the results differ"
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        for run, samples in zip((ours, by_hand), seconds, strict=True):
            gc.collect()
            start = time.perf_counter()
            run()
            samples.append(time.perf_counter() - start)
    mine, theirs = map(statistics.median, seconds)
    what = f"{what} ({mine * 1e3:,.1f} ms / {theirs * 1e3:,.1f} ms)"
    if is_felt(mine - theirs, rows, calls):
        target(what, mine / theirs, at_most=2)
    else:
        print(f"  small  {what}: {mine / theirs:,.2f}", flush=True)


def is_felt(overhead: float, rows: int = 0, calls: int = 1) -> bool:
    return overhead > max(rows * 1e-6, calls * 2e-3)
