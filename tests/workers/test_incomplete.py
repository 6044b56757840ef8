"""A stream that did not reach its end never looks finished."""

import asyncio
import itertools
import os

import pytest
from tqdm.auto import tqdm

from flowline import IncompleteError
from flowline.model.run_group import RunGroup, saving
from tests.workers.support import run_script, step

tqdm.get_lock()  # It is made once and kept, and so would look like a leak.
WAYS = [{}, {"prefetch": 4}, {"live": True}, {"progress": True}]


@pytest.mark.parametrize("how", WAYS, ids=str)
@pytest.mark.parametrize("read_first", [0, 1])
@pytest.mark.parametrize("view", [iter, lambda rows: rows.dicts(), lambda rows: (row for row in rows)])
def test_every_view_of_a_closed_stream_raises(view, read_first, how):
    with step(abs).stream(iter(range(3)), **how) as rows:
        held = view(rows)
        assert len(list(itertools.islice(held, read_first))) == read_first
    with pytest.raises(IncompleteError, match="closed before its end"):
        list(held)
    with pytest.raises(IncompleteError, match="closed before its end"):
        rows.to_list()


def test_the_dicts_of_a_failed_stream_raise_again():
    rows = step(int).stream(["1", "x"]).dicts()
    for error in (ValueError, IncompleteError):
        with pytest.raises(error):
            list(rows)


@pytest.mark.parametrize("how", WAYS, ids=str)
def test_a_stream_that_ended_stays_ended(how):
    with step(abs, workers=2).stream(iter([1, -2]), **how) as rows:
        assert list(rows) == [1, 2]
    assert list(rows) == [] and rows.get() is None


@pytest.mark.parametrize("how", WAYS, ids=str)
@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_failed_stream_says_what_ended_it(error, how):
    def fail(n):
        raise error("why")

    rows = step(fail).stream(iter([1]), **how)
    with pytest.raises(error):
        list(rows)
    with pytest.raises(IncompleteError, match=f"ended early with {error.__name__}"):
        list(rows)


def test_a_closed_stream_fails_the_pipeline_that_reads_it():
    with step(abs).stream(range(9)) as rows:
        next(rows)
    with pytest.raises(IncompleteError):
        list(step(abs).stream(rows))
    with pytest.raises(IncompleteError):
        step(lambda n: list(rows), on_error="skip")(0)


def test_an_async_stream_is_no_different():
    async def main():
        async with step(abs).astream(range(3)) as closed:
            await anext(closed)
        with pytest.raises(IncompleteError):
            await anext(closed)
        ended = step(abs).astream(range(3))
        return [[row async for row in ended] for _ in range(2)]

    assert asyncio.run(main()) == [[0, 1, 2], []]


@pytest.mark.parametrize("nests", [False, True])
def test_an_outage_is_refused_on_every_back_end_and_one_good_row_is_none(on_each_back_end, nests):
    p = on_each_back_end(int, on_error="skip")
    p = step(p, "flat_map") if nests else p
    with saving(None):
        assert list(p.stream(["x", "1", "y"])) == [1]
    # The captured log holds the failures, whose tracebacks keep `p` alive on Python 3.12, so it must be closed.
    with p, pytest.raises(IncompleteError, match=r"failed on every row.*invalid literal"), saving(None):
        assert list(p.stream(["x", "y"])) == []


def test_an_outage_inside_a_worker_process_counts_over_all_rows():
    with step(step(int, on_error="skip"), "flat_map", executor="process", workers=1) as p:
        with saving(None):
            assert list(p.stream(["x", "1"])) == [1]
        with pytest.raises(IncompleteError), saving(None):
            list(p.stream(["x", "y"]))


def test_rows_that_worked_before_the_save_began_count():
    rows = step(int, on_error="skip").stream(["1", "x"])
    next(rows)
    with saving(rows):
        assert list(rows) == []


def test_cancelling_a_group_stops_its_runs():
    with RunGroup() as group:
        rows = step(abs, workers=2).stream(itertools.count())
        next(rows)
        group.cancel()
        with pytest.raises(IncompleteError, match="cancelled"):
            list(rows)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("options, how", [("workers=2", ""), ("", "prefetch=2"), ("executor='process'", "")])
def test_a_forked_child_cannot_read_its_parents_stream(tmp_path, options, how):
    script = f"""
        import itertools, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        p = pipe.input("n").map("n", "m", abs, {options}).output("m")
        rows = p.stream(itertools.count(), {how})
        next(rows)
        if not (child := os.fork()):
            try:
                list(rows)
            except IncompleteError as error:
                print("forked" in str(error), list(p.stream([-7])))
            os._exit(0)
        os.waitpid(child, 0)
        print(next(rows))
    """
    assert run_script(tmp_path, script).split("\n") == ["True [7]", "1"]


def test_a_thread_that_reads_a_stream_at_exit_does_not_take_that_for_its_end(tmp_path):
    script = """
        import atexit, itertools
        atexit.register(time.sleep, 0.2)
        import flowline.engine.runtime.run
        def read():
            for _ in pipe.input("n").map("n", "m", time.sleep, workers=2).output("m").stream(itertools.repeat(0.001)):
                started.set()
            print("the end")
        started = threading.Event()
        threading.Thread(target=read, daemon=True).start()
        started.wait()
    """
    assert run_script(tmp_path, script) == ""
