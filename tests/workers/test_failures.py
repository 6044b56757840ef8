import asyncio
import gc
import itertools
import threading
import time
import traceback
import weakref

import pytest

from flowline import pipe
from tests.workers.support import PATIENCE, awaited, step


def fail_at(row):
    n, position = row
    if n == position:
        raise KeyError(n)
    return n


def children_that_fail_at(row):
    n, position = row
    return (fail_at((2 * n + index, position)) for index in range(2))


def test_a_fault_at_any_position_follows_the_rows_before_it(on_each_back_end):
    for p, count in [(on_each_back_end(fail_at), 12), (on_each_back_end(children_that_fail_at, "flat_map"), 6)]:
        for position in range(12):
            found = []
            with pytest.raises(KeyError) as caught:
                found += p.stream([(n, position) for n in range(count)])
            assert found == list(range(position))
            assert f"at input row {position * count // 12}, with n=(" in caught.value.__notes__[0]
            assert "in fail_at" in "".join(traceback.format_exception(caught.value))


def test_a_fault_at_any_position_is_skipped_alone_and_reported(on_each_back_end, caplog):
    p = on_each_back_end(fail_at, on_error="skip", name="parse")
    for position in range(12):
        rows = p.stream([(n, position) for n in range(12)])
        assert list(rows) == [n for n in range(12) if n != position]
        (failure,) = rows.failures
        assert (failure.step, failure.row, failure.values) == ("parse", position, {"n": (position, position)})
        assert type(failure.exception) is KeyError
        assert rows.stats()["parse"]["failed"] == 1
        assert f"input row {position}" in caplog.messages[-1]


def test_a_flat_map_that_skips_gives_all_of_a_parents_children_or_none(on_each_back_end):
    p = on_each_back_end(children_that_fail_at, "flat_map", on_error="skip")
    assert list(p.stream([(n, 3) for n in range(3)])) == [0, 1, 4, 5]


def test_a_retried_flat_map_repeats_no_child(on_each_back_end, tmp_path):
    def children(n):
        yield n
        if not (tmp_path / str(n)).exists():
            (tmp_path / str(n)).touch()
            raise OSError
        yield -n

    assert list(on_each_back_end(children, "flat_map", retries=1, backoff=0).stream([1, 2])) == [1, -1, 2, -2]


def test_stop_iteration_never_ends_a_stream_quietly(on_each_back_end):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(on_each_back_end(lambda _: next(iter(()))).stream(range(3)))


def test_system_exit_is_neither_skipped_nor_tried_again(on_each_back_end):
    def leave(_):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        list(on_each_back_end(leave, on_error="skip", retries=1, backoff=1000).stream(range(3)))


def test_retries_back_off_and_then_give_up():
    times = []
    with pytest.raises(ZeroDivisionError):
        step(lambda n: times.append(time.monotonic()) or 1 / n, retries=2, backoff=0.01)(0)
    assert len(times) == 3
    assert times[1] - times[0] >= 0.01
    assert times[2] - times[1] >= 0.02


def test_max_errors_raises_the_failure_after_the_last_allowed():
    found, rows = [], step(lambda n: 1 // n, on_error="skip", max_errors=2, workers=2).stream([0, 1, 0, 1, 0, 1])
    with pytest.raises(ZeroDivisionError, match="max_errors=2"):
        found += rows
    assert (found, len(rows.failures)) == ([1, 1], 2)


def test_a_handler_gets_every_failure_while_the_list_is_bounded(caplog):
    caplog.set_level("ERROR")
    letters = []
    chain = pipe.input("n").flat_map("n", "i", range).map("i", "x", lambda _: 1 / 0, on_error=letters.append)
    for result in (chain.output("x")(1100), *chain.output("x").batch([1100])):
        assert (len(result.failures), result.stats()["x"]["failed"]) == (1000, 1100)
    assert len(letters) == 2200


def test_concat_never_brings_a_skipped_row_back():
    base = pipe.input("n")
    assert list(base.map("n", "x", lambda n: 1 / n, on_error="skip").concat(base).output("n").stream([0, 1])) == [1]


@pytest.mark.parametrize("wrap", [lambda func: func, awaited])
def test_a_failure_does_not_keep_the_failed_calls_data(wrap):
    made = []

    def fail(_):
        data = threading.Event()
        made.append(weakref.ref(data))
        raise KeyError

    with step(wrap(fail), on_error="skip") as p:
        result = p(0)
    assert len(result.failures) == 1
    assert made[0]() is None


def test_skipping_an_exception_that_the_source_caught_leaves_the_source_running():
    def source():
        for text in ["1", "x", "3"]:
            try:
                yield int(text)
            except ValueError as error:
                yield error

    def unwrap(value):
        if isinstance(value, Exception):
            raise value
        return value

    assert list(step(unwrap, on_error="skip").stream(source())) == [1, 3]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_a_timeout_leaves_a_stuck_thread_behind_and_goes_on(workers, verb):
    go = threading.Event()

    def call(n):
        yield (n == 1 and go.wait(PATIENCE)) or n

    try:
        with pytest.raises(TimeoutError, match=r"timeout=0\.2"):
            list(step(call, verb, timeout=0.2, workers=workers).stream(range(3)))
        rows = step(call, verb, timeout=0.2, workers=workers, on_error="skip").stream(range(3))
        assert list(rows) in ([0, 2], [[0], [2]])
    finally:
        go.set()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_timeout_cancels_a_coroutine_which_can_be_tried_again(workers):
    attempts, cancelled = itertools.count(), threading.Event()

    async def call(n):
        try:
            await asyncio.sleep(0 if next(attempts) else PATIENCE)
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return n

    with step(call, timeout=0.2, retries=1, backoff=0, workers=workers) as p:
        assert list(p(7)) == [7]
        assert cancelled.wait(PATIENCE)


def chunks(**options):
    return pipe.input("doc").flat_map("doc", "chunk", iter).map("chunk", "x", lambda c: 6 // c, **options).output("x")


def test_an_inner_pipeline_under_skip_drops_a_whole_document():
    rows = step(chunks(workers=2), "flat_map", on_error="skip").stream([[1, 2], [3, 0, 1], [6]])
    assert list(rows) == [6, 3, 1]
    assert [failure.values for failure in rows.failures] == [{"n": [3, 0, 1]}]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"timeout": PATIENCE}, {"retries": 1}], ids=str)
def test_rows_that_an_inner_pipeline_skips_are_reported_by_the_outer_run(options):
    p = step(chunks(on_error="skip"), "flat_map", **options)
    rows = p.stream([[1], [0, 2], [3]])
    assert list(rows) == [6, 3, 2]
    assert [(f.step, f.row, f.values) for f in rows.failures] == [("x", 1, {"n": [0, 2]})]
    assert rows.stats()["x"] == p([0]).stats()["x"] == {"late": 0, "failed": 1}
    assert [len(result.failures) for result in p.batch([[1], [0, 0]])] == [0, 2]


def test_rows_that_an_inner_pipeline_skips_in_a_process_are_reported_too():
    with step(chunks(on_error="skip"), "flat_map", executor="process", workers=1) as p:
        rows = p.stream([[1], [0, 2], [3]])
        assert list(rows) == [6, 3, 2]
    assert [(f.step, f.row, f.values) for f in rows.failures] == [("x", 1, {"n": [0, 2]})]


class Decoded:
    pass


def fails_in_a_group(row):
    try:
        row.missing()
    except AttributeError as error:
        raise ExceptionGroup("all", [error]) from OSError()


@pytest.mark.parametrize("func", [lambda row: sum(row and 1 / 0 for _ in "a"), lambda row: row.shap, fails_in_a_group])
def test_failures_do_not_keep_their_rows_alive(func):
    alive = weakref.WeakSet()

    def decode(n):
        alive.add(row := Decoded())
        return row

    rows = pipe.input("n").map("n", "row", decode).map("row", "x", func, on_error="skip").output("x").stream(range(50))
    assert (list(rows), len(rows.failures)) == ([], 50)
    gc.collect()
    assert len(alive) <= 10
    assert "test_failures.py" in "".join(traceback.format_exception(rows.failures[-1].exception))
