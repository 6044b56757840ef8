"""A profile finds the bottleneck of pipelines in which it is known. benchmarks/ checks that its advice pays."""

import asyncio
import gc
import hashlib
import json
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from flowline import Operator, SchemaError, pipe
from flowline.observing import meter, profiling
from flowline.observing.gil import has_gil

BLOCK = bytes(4 << 20)


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    """The advice depends on whether a core is free."""
    monkeypatch.setattr("flowline.observing.advice.usable_cores", lambda: 4)


def waits(n):
    time.sleep(0.004)
    return n


def computes_in_python(n):
    end = time.thread_time() + 0.004
    while time.thread_time() < end:
        sum(range(1000))
    return n


def computes_natively(n):
    hashlib.sha256(BLOCK).digest()
    return n


async def awaits(n):
    await asyncio.sleep(0.004)
    return n


async def blocks_the_loop(n):
    return waits(n)


def slow_rows(count):
    return (waits(n) for n in range(count))


def around(func, **options):
    chain = pipe.input("n").map("n", "n", int).map("n", "n", func, name="suspect", **options)
    return chain.window("n", "total", 4, 4, sum).output("total")


def assert_verdict(make_report, bottleneck, keywords, words=""):
    """A machine that stalls makes some other part the true bottleneck of one run. A wrong rule is wrong every time."""
    for _ in range(20):
        report = make_report()
        if (report.bottleneck, report.keywords) == (bottleneck, keywords) and words in report.advice:
            return report
    return pytest.fail(f"Expected {bottleneck}, {keywords} and {words!r}, but the last report was:\n{report}")


@pytest.mark.parametrize(
    ("func", "options", "keywords"),
    [
        (waits, {}, {"workers": 8}),
        (waits, {"workers": 3}, {"workers": 12}),
        (awaits, {}, {"workers": 8}),
    ],
)
def test_it_names_the_slow_step_and_the_keyword(func, options, keywords):
    assert_verdict(lambda: around(func, **options).profile(range(40)), "suspect", keywords)


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
def test_pure_python_gets_processes_or_threads_as_the_build_of_python_allows(options):
    keywords = {"executor": "process", "workers": "auto"} if has_gil() else {"workers": "auto"}
    report = assert_verdict(lambda: around(computes_in_python, **options).profile(range(40)), "suspect", keywords)
    assert ("GIL" in report.advice) == has_gil()


@pytest.mark.parametrize("func", [computes_in_python, computes_natively])
@pytest.mark.parametrize("rows", [2, 20])
def test_a_free_threaded_python_gets_no_advice_about_the_gil(func, rows, monkeypatch):
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: False, raising=False)
    assert "GIL" not in assert_verdict(lambda: around(func).profile(range(rows)), "suspect", {"workers": "auto"}).advice


class Quick(Operator):
    thread_safe = True

    def __call__(self, n):
        return n


@pytest.mark.parametrize(("func", "workers"), [(abs, None), (Quick(), 1)])
def test_quick_calls_are_advised_off_their_workers(func, workers):
    keywords = {"workers": workers, "executor": None}
    assert_verdict(lambda: around(func, workers=2).profile(range(5000)), "suspect", keywords, "quicker than handing")
    assert around(func, **keywords).explain() == around(func, workers=1).explain()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells waiting for a core from other waiting.")
@pytest.mark.parametrize("share_of_a_core", [1, 0.1])
def test_a_step_that_releases_the_gil_gets_threads_however_busy_the_machine(share_of_a_core, monkeypatch):
    monkeypatch.setattr("flowline.observing.meter.thread_time", lambda: time.thread_time() * share_of_a_core)
    assert_verdict(lambda: around(computes_natively).profile(range(30)), "suspect", {"workers": "auto"})


def straggles_once(n):
    time.sleep(0.2 * (n == 7))
    return n


@pytest.mark.parametrize(
    ("func", "options", "words"),
    [
        (blocks_the_loop, {"workers": 8}, "blocks the event loop"),
        (int, {"rate": 100}, "rate=100"),
        (straggles_once, {"workers": 8}, "One call took"),
        (abs, {"timeout": 60}, "it has a timeout="),
        (pipe.input("a").map("a", "a", waits, workers=2).output("a"), {}, "Profile that one"),
    ],
)
def test_it_says_so_where_more_workers_would_not_help(func, options, words):
    assert_verdict(lambda: around(func, **options).profile(range(30)), "suspect", {}, words)


def test_an_executor_with_too_few_threads_is_not_advised_away():
    with ThreadPoolExecutor(2) as pool:
        p = around(waits, executor=pool, workers=16)
        assert_verdict(lambda: p.profile(range(40)), "suspect", {}, "only 2 of its calls")


def before_a_waiting_step(func, **options):
    chain = pipe.input("n").map("n", "n", func, name="suspect", on_error="skip", **options)
    return chain.map("n", "n", lambda n: time.sleep(0.001)).output("n")


def test_pauses_between_retries_count_against_their_step():
    p = before_a_waiting_step(lambda n: 1 / (n % 5), retries=1, backoff=0.05)
    assert_verdict(lambda: p.profile(range(10)), "suspect", {"workers": 8}, "backoff=0.05")


def test_calls_that_never_return_count_against_their_step():
    released = threading.Event()
    p = before_a_waiting_step(lambda n: n % 5 or released.wait(), timeout=0.05)
    try:
        assert_verdict(lambda: p.profile(range(10)), "suspect", {"workers": 8}, "timeout=0.05")
    finally:
        released.set()
        for thread in threading.enumerate():
            if thread.name == "flowline timed call":
                thread.join()


def test_a_flat_map_that_is_left_early_has_still_been_called():
    p = pipe.input("n").flat_map("n", "m", lambda n: iter(range(n)), name="count").reduce("m", "first", next)
    assert p.output("first").profile([5, 5])["count"].calls == 2


def test_the_bottleneck_may_be_the_source():
    p = pipe.input("n").map("n", "n", lambda n: time.sleep(0.001)).output("n")
    assert_verdict(lambda: p.profile(slow_rows(30)), "source", {"live": True})
    assert assert_verdict(lambda: p.profile(slow_rows(30), live=True), "source", {})["source"].waited_seconds > 0


def test_the_bottleneck_may_be_the_consumer():
    p = pipe.input("n").map("n", "n", lambda n: time.sleep(0.001)).output("n")
    assert_verdict(lambda: p.profile(range(30), consumer=waits), "consumer", {"prefetch": 4})
    assert_verdict(lambda: p.profile(range(30), consumer=waits, prefetch=4), "consumer", {})


def test_a_step_with_many_workers_is_not_blamed_for_its_large_total():
    p = pipe.input("n").map("n", "a", lambda n: time.sleep(0.02), workers=32).map("n", "b", waits).output("a", "b")
    assert assert_verdict(lambda: p.profile(range(64)), "waits", {"workers": 8})["a"].seconds >= 64 * 0.019


class WhoCalls(Operator):
    """Gives its process, and whether the call is being timed."""

    def setup(self):
        time.sleep(0.2)

    def __call__(self, n):
        return os.getpid(), "observing" in sys._getframe(1).f_code.co_filename


def test_it_uses_the_pipelines_own_processes_and_leaves_them_untimed():
    with pipe.input("n").map("n", "who", WhoCalls(), executor="process", workers=1).output("who") as p:
        ((process, _),), seen = p.stream([0]), []
        reports = [p.profile(range(count), consumer=seen.append) for count in (3, 2)]
        assert seen == [(process, True)] * 5
        assert list(p.stream([0])) == [(process, False)]
    assert [report["WhoCalls"].calls for report in reports] == [3, 2]


def test_starting_processes_is_setup_and_no_steps_fault():
    chain = pipe.input("n").map("n", "who", WhoCalls(), executor="process", workers=2)
    with chain.map("n", "n", waits).output("who", "n") as p:
        assert p.profile(range(10)).setup_seconds >= 0.2
        assert_verdict(lambda: p.profile(range(10)), "waits", {"workers": 8})


@pytest.mark.heavy
def test_a_process_that_cannot_start_fails_as_in_any_run():
    class Broken(WhoCalls):
        def setup(self):
            raise LookupError("no model")

    p = pipe.input("n").map("n", "who", Broken(), executor="process", workers=1).output("who")
    with p, pytest.raises(LookupError, match="no model"):
        p.profile([1])


def test_a_pipeline_keeps_nothing_of_a_profile():
    with around(awaits, rate=1000, workers=2) as p:
        gc.collect()
        before = sum(type(each) is meter.Meter for each in gc.get_objects())
        p.profile(range(2))
        gc.collect()
        assert sum(type(each) is meter.Meter for each in gc.get_objects()) <= before


def test_a_source_that_is_only_slow_to_open_is_not_told_to_load_less():
    def rows():
        time.sleep(0.05)
        yield from range(9)

    assert_verdict(lambda: around(abs).profile(rows()), "source", {}, "Profile more rows")


def test_a_step_named_source_is_told_from_the_source():
    p = pipe.input("n").map("n", "n", waits, name="source").output("n")
    assert [step.verb for step in map(p.profile([1]).__getitem__, ["source", "source#1"])] == ["source", "map"]


def test_rows_that_an_inner_pipeline_skips_count_for_its_step():
    inner = pipe.input("a").map("a", "b", lambda a: 1 / a, on_error="skip", name="same").output("b")
    p = pipe.input("n").map("n", "n", abs, name="same").flat_map("n", "m", inner, name="outer").output("m")
    assert [step.skipped for step in p.profile([0, 1, 0]).steps] == [0, 0, 2]


def test_a_pickled_report_still_saves_its_timeline(tmp_path):
    report = around(abs).profile(range(3))
    report.save(tmp_path / "a.json")
    pickle.loads(pickle.dumps(report)).save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a step says so."""
    now = [1.0]

    def spend(seconds, value=None):
        now[0] += seconds
        return value

    monkeypatch.setattr("flowline.observing.meter.perf_counter", lambda: now[0])
    return spend


def test_own_time_leaves_out_the_steps_that_run_in_between(clock):
    def expand(n):
        for child in range(3):
            yield clock(1, child)

    p = (
        pipe.input("n")
        .flat_map("n", "child", expand)
        .map("child", "child", lambda child: clock(10, child), name="each")
        .reduce("child", "total", lambda values: sum(clock(100, value) for value in values))
        .output("total")
    )
    report = p.profile(clock(1000, n) for n in range(2))
    assert {step.name: round(step.seconds) for step in report.steps} == {
        "source": 2000, "expand": 6, "each": 60, "total": 600,
    }  # fmt: skip
    assert report["expand"].p50 == pytest.approx(3, rel=0.01)


def test_percentiles_are_those_of_the_calls(clock):
    report = pipe.input("n").map("n", "n", clock, name="step").output("n").profile(range(1, 201))
    assert (report["step"].p50, report["step"].p99) == pytest.approx((100, 198), rel=0.01)


def test_it_counts_rows_in_out_and_skipped():
    p = (
        pipe.input("text")
        .flat_map("text", "word", str.split)
        .map("word", "n", int, on_error="skip")
        .filter("n", "n", "n", lambda ns: [n > 1 for n in ns], batch_size=2, name="big")
        .output("n")
    )
    report = p.profile(iter(["1 2 x", "3"]))
    rows = [(step.name, step.rows_in, step.rows_out, step.skipped, step.calls) for step in report.steps]
    assert rows == [("source", 2, 2, 0, 2), ("split", 2, 4, 0, 2), ("int", 4, 3, 1, 4), ("big", 3, 2, 0, 2)]
    assert report.rows == 2
    header, *lines = str(report).splitlines()
    assert header.split()[:2] == ["step", "workers"]
    assert lines[2].split()[:5] == ["int", "1", "4", "3", "1"]
    assert lines[-1].startswith(f"Bottleneck: {report.bottleneck}.")


async def slowly(n):
    for child in range(2):
        yield await awaits(child)


@pytest.mark.parametrize("executor", ["thread", "process", "pool"])
def test_calls_are_timed_wherever_they_run(executor):
    with ThreadPoolExecutor(2) as pool:
        options = {"workers": 2, "executor": pool if executor == "pool" else executor}
        chain = pipe.input("n").flat_map("n", "m", slowly, **options).map("m", "m", waits, **options)
        with chain.map("m", "m", abs, **options).output("m") as p:
            report = p.profile(iter(range(5)))
    assert [(step.calls, step.rows_out) for step in report.steps] == [(5, 5), (5, 10), (10, 10), (10, 10)]
    assert report["slowly"].seconds >= 0.039 <= report["waits"].seconds


@pytest.mark.parametrize(("func", "workers"), [(waits, 1), (waits, 3), (awaits, 3)])
def test_the_saved_timeline_has_every_call_on_tracks_without_overlap(func, workers, tmp_path):
    report = around(func, workers=workers).profile(range(12))
    report.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] == "X"]
    assert sum(call["name"] == "suspect" for call in calls) == 12
    assert min(call["ts"] for call in calls) == 0
    assert sum(call["dur"] for call in calls if call["name"] == "suspect") / 1e6 == pytest.approx(
        report["suspect"].seconds, rel=1e-3
    )
    for first, second in pairwise(sorted(calls, key=lambda call: (call["tid"], call["ts"], call["dur"]))):
        assert first["tid"] != second["tid"] or first["ts"] + first["dur"] <= second["ts"] + 0.01
    assert {call["tid"] for call in calls} == {event["tid"] for event in events if event["name"] == "thread_name"}


def test_a_long_run_keeps_a_bounded_timeline_and_whole_sums(monkeypatch, tmp_path):
    monkeypatch.setattr(profiling, "_MAX_SPANS", 50)
    report = around(abs).profile(range(1000))
    report.save(tmp_path / "trace.json")
    names = [event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]]
    assert (names.count("suspect"), report["suspect"].calls) == (10, 1000)
    assert "later calls of suspect are left out" in names


def test_waiting_is_put_down_to_the_queue_that_is_waited_for():
    p = pipe.input("n").map("n", "n", waits, workers=2).map("n", "n", abs).output("n")
    report = assert_verdict(lambda: p.profile(range(40)), "waits", {"workers": 8})
    assert report["waits"].waited_seconds > 0 == report["abs"].waited_seconds


def test_the_dict_is_plain_json():
    report = around(abs).profile([])
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert found == report.to_dict()
    assert [(step["name"], step["p50"]) for step in found["steps"]][:2] == [("source", None), ("int", None)]


def test_it_gives_the_rows_of_a_stream_and_sets_operators_up_once():
    class Noise(Operator):
        random, setups = True, 0

        def setup(self):
            self.setups += 1

        def __call__(self, n, rng):
            return rng.random()

    noise, seen = Noise(), []
    with pipe.input("n").map("n", "x", noise).shuffle("x", "x", 4).output("x") as p:
        p.profile({"n": [1, 2, 3]}, consumer=seen.append, seed=5)
        assert seen == list(p.stream([1, 2, 3], seed=5))
    assert noise.setups == 1


def test_an_error_is_raised_as_it_always_is_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ValueError, match="'x'") as raised:
        around(abs, workers=2).profile(["1", "x"])
    assert "at input row 1, with n='x'" in raised.value.__notes__[0]
    with pytest.raises(SchemaError, match="must return an iterable"):
        pipe.input("n").flat_map("n", "m", abs).output("m").profile([1])
    assert set(threading.enumerate()) <= before
