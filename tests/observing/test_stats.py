"""A stream counts each step's rows while it runs."""

import asyncio
import threading
from dataclasses import replace
from itertools import count

import pytest

import flowline
from flowline import pipe
from flowline.observing.watching import copy_of
from tests.language.programs import Program, functions


def flow(stats):
    return {name: (counts["rows_in"], counts["rows_out"]) for name, counts in stats.items()}


def words(**options):
    return (
        pipe.input("text")
        .flat_map("text", "word", str.split, **options)
        .filter("word", "word", "word", str.isdigit, **options)
        .map("word", "n", lambda word: 10 // int(word), on_error="skip", **options)
        .window("n", "total", 2, 2, sum, **options)
        .output("total")
    )


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"retries": 1, "backoff": 0}, {"executor": "process"}])
def test_each_step_counts_what_it_takes_gives_and_skips(options):
    with words(**options) as p:
        rows = p.stream(["1 2 x 5", "", "0 y 10"], stats=True)
        assert list(rows) == [15, 2, 1]
    assert flow(rows.stats()) == {"input": (3, 3), "split": (3, 7), "isdigit": (7, 5), "n": (5, 4), "sum": (4, 3)}
    assert rows.stats()["n"] == {"rows_in": 5, "rows_out": 4, "late": 0, "failed": 1}


def test_the_counts_are_live():
    rows = (
        pipe.input("n")
        .filter("n", "n", "n", lambda n: n % 3 == 2)
        .map("n", "s", str)
        .output("s")
        .stream(count(), stats=True)
    )
    assert flow(rows.stats()) == {"input": (0, 0), "n": (0, 0), "str": (0, 0)}
    next(rows), next(rows)
    assert flow(rows.stats()) == {"input": (6, 6), "n": (6, 2), "str": (2, 2)}
    rows.close()
    assert flow(rows.stats()) == {"input": (6, 6), "n": (6, 2), "str": (2, 2)}


def test_another_thread_can_ask_while_a_step_is_running():
    inside, go_on = threading.Event(), threading.Event()

    def hold(n):
        if n == 4:
            inside.set()
            go_on.wait()
        return True

    rows = pipe.input("n").filter("n", "n", "n", hold).output("n").stream(range(9), stats=True)
    reader = threading.Thread(target=list, args=(rows,))
    reader.start()
    inside.wait()
    seen = flow(rows.stats())
    go_on.set()
    reader.join()
    assert seen["hold"] == (5, 4)


@pytest.mark.parametrize("options", [{}, {"retries": 1, "backoff": 0}])
def test_a_row_that_failed_is_not_counted_for_later_steps(options):
    p = pipe.input("s").map("s", "s", str.strip).map("s", "n", int, **options).map("n", "n", abs).output("n")
    rows = p.stream(["1", "2", "x", "4"], stats=True)
    with pytest.raises(ValueError, match="'x'"):
        list(rows)
    assert flow(rows.stats()) == {"input": (3, 3), "strip": (3, 3), "int": (3, 2), "abs": (2, 2)}


def test_steps_of_one_name_are_counted_apart():
    p = pipe.input("n").filter("n", "n", "n", lambda n: n > 1).filter("n", "n", "n", lambda n: n > 3).output("n")
    list(rows := p.stream(range(5), stats=True))
    assert flow(rows.stats()) == {"input": (5, 5), "n": (5, 3), "n#2": (3, 1)}


def test_shuffles_and_async_streams_count():
    async def read():
        rows = (
            pipe.input("n").shuffle("n", "n", 3).reduce("n", "total", sum).output("total").astream(range(5), stats=True)
        )
        return [row async for row in rows], flow(rows.stats())

    assert asyncio.run(read()) == ([10], {"input": (5, 5), "shuffle": (5, 5), "sum": (5, 1)})


@pytest.mark.parametrize("options", ["", "workers=3", "workers='auto'", "batch_size=3", "on_error='skip'"])
def test_on_random_pipelines_the_counts_are_those_that_the_functions_see(options, some_of):
    compared, seeds = 0, some_of(range(5000, 5060))
    for seed in seeds:
        program = Program(seed)
        scope = {"pipe": pipe, "STREAM": flowline.STREAM, **functions(program.clock, {})}
        try:
            exec(program.source(options), scope)
            runner, seen = scope["p"]._runner, {}
            steps = runner.labels
            p = flowline.Pipeline(copy_of(runner, lambda step: spy_on(step, seen, steps[step])))  # noqa: B023
            list(rows := p.stream(program.rows, stats=True))
        except (flowline.SchemaError, flowline.LateRowError, flowline.UnpairedRowError):
            continue
        for label, (taken, given) in seen.items():
            counts, verb = rows.stats()[label], next(step.verb for step in steps if steps[step] == label)
            assert counts["rows_out"] == len(given), (seed, label)
            assert verb in ("window", "time_window") or counts["rows_in"] == len(taken), (seed, label)
            compared += 1
    assert compared > len(seeds) * 5 / 3


def spy_on(step, seen, label):
    """A copy of the step, whose lists in `seen` get an item for each row that its function takes and gives."""
    func, taken, given = step.func, [], []

    def spy(*args):
        if step.options.batch_size or not step.takes_rows:
            args = [list(column) for column in args]
            taken.extend(args[0])
        else:
            taken.append(None)
        result = list(func(*args)) if step.verb == "flat_map" else func(*args)
        verdicts = result if step.options.batch_size else [result]
        if step.verb == "filter":
            given.extend(filter(None, verdicts))
        else:
            given.extend(result if step.verb == "flat_map" else args[0] if step.options.batch_size else [None])
        return result

    seen[label] = taken, given
    return replace(step, func=spy)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"batch_size": 2}])
@pytest.mark.parametrize("source", [list, iter, lambda rows: (row for row in rows)])
def test_without_being_asked_a_stream_counts_its_input_and_what_it_left_out(options, source):
    func = (lambda texts: [*map(int, texts)]) if "batch_size" in options else int
    rows = pipe.input("s").map("s", "n", func, name="int", on_error="skip", **options).output("n").stream(source("1x3"))
    assert list(rows) == [1, 3]
    assert rows.stats() == {
        "input": {"rows_in": 3, "rows_out": 3, "late": 0, "failed": 0},
        "int": {"late": 0, "failed": 1},
    }


def test_an_inner_step_is_not_taken_for_an_outer_one_of_its_name():
    inner = pipe.input("a").map("a", "b", lambda a: 1 / a, on_error="skip", name="same").output("b")
    list(rows := pipe.input("n").map("n", "n", abs, name="same").flat_map("n", "m", inner).output("m").stream([0]))
    assert (rows.stats()["same"]["failed"], rows.stats()["inner same"]["failed"]) == (0, 1)
