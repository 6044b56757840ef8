"""`retry_on=`, and a `backoff=` function whose pause holds back the whole step."""

import asyncio
import random
import selectors
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from flowline import SchemaError
from flowline.engine.workers import limits
from tests.workers.support import PATIENCE, step


def refusing_once(folder):
    """Row 1 is refused once and row 2 is always bad. Each attempt leaves a line in a file, from any process."""

    def call(n):
        with open(folder / str(n), "a") as attempts:
            is_first = not attempts.tell()
            print(time.monotonic(), file=attempts)
        if n == 1 and is_first:
            raise ConnectionResetError("try again")
        if n == 2:
            raise ValueError("400")
        return n

    return call


@pytest.mark.parametrize("retry_on", [ConnectionError, [KeyError, OSError], lambda error: "again" in str(error)])
def test_only_the_errors_that_retry_on_names_are_tried_again(on_each_back_end, tmp_path, retry_on):
    p = on_each_back_end(refusing_once(tmp_path), retries=4, backoff=0, retry_on=retry_on, on_error="skip")
    assert list(p.stream(range(3))) == [0, 1]
    assert [len((tmp_path / n).read_text().split()) for n in "012"] == [1, 2, 1]


@pytest.mark.parametrize("pause", [0.05, "0.05", timedelta(milliseconds=50)], ids=repr)
def test_a_backoff_function_gives_the_pause(tmp_path, pause):
    assert list(step(refusing_once(tmp_path), retries=1, backoff=lambda error, attempt: pause)(1)) == [1]
    first, second = map(float, (tmp_path / "1").read_text().split())
    assert second - first >= 0.05


def test_a_backoff_function_gets_the_error_and_the_number_of_the_attempt(on_each_back_end):
    seen = []
    p = on_each_back_end(lambda n: 1 / n, retries=3, backoff=lambda error, n: seen.append((type(error), n)) or 0)
    with pytest.raises(ZeroDivisionError):
        p(0)
    assert seen == [(ZeroDivisionError, n) for n in (1, 2, 3)]


@pytest.mark.parametrize("pause", [0.3, None])
def test_a_pause_holds_back_other_runs_unless_the_function_gives_none(on_each_back_end, tmp_path, pause):
    def backoff(error, attempt):
        paused_at.append(time.monotonic())
        return pause

    paused_at, sleep = [], threading.Event()
    p = on_each_back_end(refusing_once(tmp_path), retries=1, backoff=backoff)
    limiter_pause = limits.RateLimiter.pause
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits.RateLimiter, "pause", lambda *args: limiter_pause(*args) or sleep.set())
        refused = threading.Thread(target=p, args=(1,))
        refused.start()
        if pause:
            assert sleep.wait(PATIENCE)
            assert list(p(0)) == [0]
            assert float((tmp_path / "0").read_text()) >= paused_at[0] + pause
        refused.join()
    assert (sleep.is_set(), len(paused_at)) == (bool(pause), 1)


def test_closing_cuts_a_pause_short():
    paused = threading.Event()
    p = step(lambda n: 1 / n, workers=2, retries=1, backoff=lambda *_: paused.set() or 1000)
    with p.stream([1, 0], prefetch=2) as rows:
        assert next(rows) == 1
        assert paused.wait(PATIENCE)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"retry_on": lambda error: error.status}, AttributeError),
        ({"backoff": lambda error, attempt: error.headers}, AttributeError),
        ({"backoff": lambda error, attempt: "soon"}, SchemaError),
        ({"backoff": lambda error, attempt: time.time()}, SchemaError),
        ({"backoff": lambda error, attempt: float("nan")}, SchemaError),
    ],
)
@pytest.mark.parametrize("workers", [1, 2])
def test_a_mistake_in_either_function_is_raised_and_not_skipped(options, error, workers):
    with pytest.raises(error) as caught:
        list(step(lambda n: 1 / n, retries=1, on_error="skip", workers=workers, **options).stream([1, 0]))
    assert isinstance(caught.value.__context__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"retry_on": OSError}, "needs retries="),
        ({"backoff": max}, "needs retries="),
        ({"retries": 1, "retry_on": 429}, "exception class"),
        ({"retries": 1, "retry_on": int}, "exception class"),
        ({"retries": 1, "retry_on": OSError()}, "exception class"),
        ({"retries": 1, "retry_on": asyncio.sleep}, "plain function"),
        ({"retries": 1, "backoff": lambda error: 1}, r"\(exception, attempt\)"),
    ],
)
def test_options_that_cannot_work_are_refused_when_the_chain_is_built(options, words):
    with pytest.raises(SchemaError, match=words):
        step(abs, **options)


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer, and a little past it, as that of a busy machine does."""

    def __init__(self, rng):
        self.now, selector = 1.0, selectors.DefaultSelector()

        def select(timeout):
            self.now += timeout and timeout + rng.expovariate(300)
            return []

        selector.select = select
        super().__init__(selector)

    def time(self):
        return self.now


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("quota", "latency", "rate"), [(200, 0.02, 1000), (100, 0.005, 1000), (10, 0.5, None)])
def test_no_row_is_lost_to_a_quota_and_little_of_that_goes_unused(monkeypatch, quota, latency, rate, seed):
    loop, rows, answers = SimulatedLoop(random.Random(seed)), iter(range(400)), []
    monkeypatch.setattr(limits, "time", SimpleNamespace(monotonic=loop.time))
    tokens, since, refused = quota / 2, loop.now, 0

    async def service(row):
        nonlocal tokens, since, refused
        await asyncio.sleep(latency / 2)
        tokens, since = min(tokens + (loop.now - since) * quota, quota / 2), loop.now
        retry_after = max(1 - tokens, 0) / quota
        tokens -= not retry_after
        await asyncio.sleep(latency / 2)
        if retry_after:
            refused += 1
            raise ConnectionRefusedError(retry_after)
        return row

    async def caller():
        for row in rows:
            answers.extend(await p.acall(row))

    async def main():
        await asyncio.gather(*(caller() for _ in range(32)))

    p = step(service, rate=rate, retries=4, backoff=lambda error, _: error.args[0], on_error="skip")
    with asyncio.Runner(loop_factory=lambda: loop) as runner, p:
        runner.run(main())
    assert sorted(answers) == list(range(400))
    assert (loop.now - 1 + 0.5) * quota < 400 / 0.9
    assert 0 < refused < 200
