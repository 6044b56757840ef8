"""A pipeline inside a server, and against an API with a quota: `python -m benchmarks serving`."""

from __future__ import annotations

import asyncio
import logging
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

import batched
import numpy as np

from benchmarks import http_load
from benchmarks.harness import target
from benchmarks.http_servers import SERVERS
from benchmarks.quota_service import QuotaService, TooManyRequests
from flowline import pipe

BATCH_SIZE, BATCH_SECONDS, ROW_SECONDS = 64, 0.004, 0.00002
Ask = Callable[[int], Awaitable[Any]]


def model(rows: list[int]) -> list[int]:
    """Waits without the GIL, as a call to a GPU does."""
    time.sleep(BATCH_SECONDS + ROW_SECONDS * len(rows))
    return [row + 1 for row in rows]


async def calls_a_second(ask: Ask, callers: int, seconds: float = 1.0) -> float:
    """Each caller asks again as soon as it has its answer."""
    done, start = 0, time.perf_counter()

    async def caller(number: int) -> None:
        nonlocal done
        while time.perf_counter() < start + seconds:
            assert await ask(number) == number + 1
            done += 1

    await asyncio.gather(*map(caller, range(callers)))
    return done / (time.perf_counter() - start)


async def in_one_process() -> None:
    with pipe.input("n").map("n", "m", model, batch_size=BATCH_SIZE, shared=True).output("m") as p:

        async def ask_flowline(n: int) -> int:
            return (await p.acall(n))[0]

        # The targets are against batched's own timer of 5 ms. It polls at that interval, even while nobody calls.
        contenders: list[Ask] = [
            ask_flowline,
            batched.aio.dynamically(model, batch_size=BATCH_SIZE),
            batched.aio.dynamically(model, batch_size=BATCH_SIZE, timeout_ms=1),
        ]
        for ask in contenders:
            await calls_a_second(ask, 128, seconds=0.1)
        for callers in (8, 64, 128):
            rounds = [[await calls_a_second(ask, callers) for ask in contenders] for _ in range(5)]
            ours, theirs, tuned = map(statistics.median, zip(*rounds, strict=True))
            print(f"\n{callers} callers: flowline {ours:,.0f} calls/s, batched {theirs:,.0f}")
            print(f"  batched with a timer of 1 ms: {tuned:,.0f}")
            target("flowline / batched", ours / theirs, at_least=1)
        target("share of the model's limit", ours * (BATCH_SECONDS / BATCH_SIZE + ROW_SECONDS), at_least=0.9)

        async def ask_directly(n: int) -> int:
            return model([n])[0]

        rounds = [[await milliseconds(ask) for ask in (ask_directly, *contenders)] for _ in range(5)]
        alone, ours, theirs, tuned = map(statistics.median, zip(*rounds, strict=True))
        print(f"\nA lone caller: the model {alone:.2f} ms, flowline {ours:.2f} ms, batched {theirs:.2f} ms")
        print(f"  batched with a timer of 1 ms: {tuned:.2f} ms")
        target("milliseconds more than the model", ours - alone, at_most=0.3)
        target("flowline / batched", theirs / ours, at_least=2)


async def milliseconds(ask: Ask, calls: int = 50) -> float:
    """The median time of calls that follow each other."""
    moments = [time.perf_counter()]
    for _ in range(calls):
        await ask(0)
        moments.append(time.perf_counter())
    return float(np.median(np.diff(moments))) * 1e3


async def against_a_quota(is_bucket: bool, rows: int = 2000, quota: int = 200) -> None:
    service = QuotaService(quota, period=0.5, latency=0.02, is_bucket=is_bucket)
    retrying: dict[str, Any] = {"retry_on": TooManyRequests, "backoff": lambda error, _: error.retry_after}
    chain = pipe.input("n").map(
        "n", "m", service.call, workers=32, rate=5 * quota, retries=4, on_error="skip", **retrying
    )
    start = time.perf_counter()
    answers = [answer async for answer in chain.output("m").astream(range(rows))]
    allowed = quota * (time.perf_counter() - start + 0.5)  # The first half second's calls are there from the start.
    kind = "a token bucket" if is_bucket else "fixed windows"
    print(f"\n{rows:,} rows at five times a quota of {quota} a second, by {kind}: {service.refused} calls refused")
    target("rows lost", rows - len(answers), at_most=0)
    target("share of the quota used", service.accepted / allowed, at_least=0.9)


def over_http(model_name: str, ahead: float) -> None:
    print(f"\nThe {model_name} model behind HTTP on loopback, 64 clients")
    found = {server: http_load.measure(server, model_name) for server in SERVERS}
    for server, (rate, p99, _) in found.items():
        print(f"  {server:<12}{rate:>10,.0f} requests/s, 99th percentile {p99 * 1e3:,.1f} ms")
    ours = found.pop("flowline")
    for server, theirs in found.items():
        assert np.allclose(ours.vectors, theirs.vectors, atol=1e-4), f"{server} gives other answers"
        target(f"requests, flowline / {server}", ours.requests_a_second / theirs.requests_a_second, at_least=ahead)
        target(f"99th percentile, {server} / flowline", theirs.p99_seconds / ours.p99_seconds, at_least=ahead)


def main() -> None:
    logging.getLogger("flowline").setLevel(logging.ERROR)
    asyncio.run(in_one_process())
    for is_bucket in (False, True):
        asyncio.run(against_a_quota(is_bucket))
    over_http("trivial", ahead=2)
    over_http("MiniLM", ahead=1)
