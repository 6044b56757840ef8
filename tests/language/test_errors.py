"""How an exception in a step reaches the caller."""

import inspect
import traceback
from dataclasses import dataclass

import numpy as np
import pytest

from flowline import EMPTY, IncompleteError, SchemaError, pipe
from tests.language.support import items, siblings

numbers = pipe.input("n")

#: Each verb, calling `func` once for each input row.
EVERY_VERB = {
    "map": lambda func, **options: numbers.map("n", "out", func, **options),
    "flat_map": lambda func, **options: numbers.flat_map("n", "out", lambda n: [func(n)], **options),
    "lazy flat_map": lambda func, **options: numbers.flat_map("n", "out", lambda n: (func(m) for m in [n]), **options),
    "filter": lambda func, **options: numbers.filter("n", "out", "n", func, **options),
    "window": lambda func, **options: numbers.window("n", "out", 1, 1, lambda w: func(*w), **options),
    "time_window": lambda func, **options: numbers.flat_map("n", "t", lambda n: [n]).time_window(
        "t", "out", "t", 1, 1, lambda w: func(*w), **options
    ),
    "window_all": lambda func, **options: numbers.flat_map("n", "x", lambda n: [n]).window_all(
        "x", "out", lambda w: func(*w), **options
    ),
    "reduce": lambda func, **options: numbers.flat_map("n", "x", lambda n: [n]).reduce(
        "x", "out", lambda w: func(*w), **options
    ),
}


def failing_at_7(error):
    def picky(n):
        if n == 7:
            raise error
        return n

    return picky


def failure(run):
    with pytest.raises(Exception) as caught:
        list(run())
    return caught.value


@pytest.mark.parametrize("verb", EVERY_VERB)
@pytest.mark.parametrize("source", [list, iter, lambda rows: (row for row in rows)])
def test_the_original_exception_arrives_with_a_note_after_the_complete_rows(verb, source):
    error = KeyError("mine")
    rows = EVERY_VERB[verb](failing_at_7(error), name="choosy").output("out").stream(source([5, 6, 7, 8]))
    assert [next(rows), next(rows)] == [5, 6]
    assert failure(lambda: rows) is error
    (note,) = error.__notes__
    assert "'choosy' (test_errors.py:" in note
    assert "input row 2" in note
    assert traceback.extract_tb(error.__traceback__)[-1].name == "picky"
    with pytest.raises(IncompleteError, match="ended early with KeyError"):
        rows.get()


@pytest.mark.parametrize("verb", EVERY_VERB)
def test_stop_iteration_never_ends_a_stream_quietly(verb):
    error = failure(lambda: EVERY_VERB[verb](failing_at_7(StopIteration())).output("out").stream([6, 7, 8]))
    assert type(error) is RuntimeError
    assert "input row 1" in error.__notes__[0]


def test_a_note_names_the_function_its_line_the_row_and_the_values():
    p = pipe.input("a", "b").map(("a", "b"), "c", divmod).output("c")
    line = inspect.currentframe().f_lineno - 1
    notes = failure(lambda: p.batch([(1, 1), (4, 0)])).__notes__
    assert notes == [f"In map 'divmod' (test_errors.py:{line}), at input row 1, with a=4, b=0"]


def test_a_note_shows_the_input_of_a_step_that_rewrites_it():
    p = numbers.map("n", "n", abs).map("n", "n", lambda n: n / 0).output("n")
    assert failure(lambda: p(-3)).__notes__[0].endswith("with n=3")


def test_a_row_that_waited_for_an_aggregate_keeps_its_number():
    p = numbers.window_all("n", "total", sum).map(("total", "n"), "out", divmod).output("out")
    assert "input row 1," in failure(lambda: p.stream([1, 0, 2, 3])).__notes__[0]


def test_the_failing_one_of_two_siblings_is_named():
    note = failure(lambda: siblings.output("x", "y")([1], map(int, "?"))).__notes__[0]
    assert "with ys=<iterator>" in note


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "value",
    [np.zeros((500, 500)), "x" * 10**6, b"x" * 10**6, list(range(10**5)), 10**5000, Unprintable()],
    ids=lambda value: type(value).__name__,
)
def test_the_view_of_a_value_is_short_and_never_fails(value):
    error = failure(lambda: numbers.map("n", "out", lambda n: 1 / 0).output("out")(value))
    assert type(error) is ZeroDivisionError
    assert len(error.__notes__[0]) < 300


def test_a_frozen_exception_gets_its_note():
    @dataclass(frozen=True)
    class FrozenError(Exception):
        code: int

    assert failure(lambda: numbers.map("n", "out", failing_at_7(FrozenError(1))).output("out")(7)).__notes__


def test_an_error_of_the_source_is_blamed_on_no_step():
    error = failure(lambda: numbers.reduce("n", "out", sum).output("out").stream(map(int, "1?")))
    assert type(error) is ValueError
    assert not hasattr(error, "__notes__")


def test_a_reduce_cannot_swallow_the_error_of_an_earlier_step():
    def tolerant(values):
        try:
            return sum(values)
        except ValueError:
            return 0

    error = failure(lambda: items.map("x", "n", int).reduce("n", "out", tolerant).output("out")("1?"))
    (note,) = error.__notes__
    assert "map 'int'" in note


@pytest.mark.parametrize("result", [(1,), [1, 2, 3], 5, None, "ab", {"a": 1, "b": 2}, {1, 2}])
@pytest.mark.parametrize("verb", ["map", "flat_map", "window_all", "reduce"])
def test_a_result_that_does_not_fill_the_columns_is_a_schema_error(verb, result):
    chain = getattr(numbers, verb)("n", ("a", "b"), lambda n: [result] if verb == "flat_map" else result)
    error = failure(lambda: chain.output("a")(1))
    assert type(error) is SchemaError
    assert "2 values (a, b)" in str(error)
    assert "input row 0" in error.__notes__[0]


@pytest.mark.parametrize("columns", [("x",), ("x", "y")])
def test_a_flat_map_result_that_is_not_iterable_is_a_schema_error(columns):
    p = numbers.flat_map("n", "x", abs).flat_map("n", "y", range).output(*columns)
    error = failure(lambda: p(4))
    assert type(error) is SchemaError
    assert "iterable" in str(error)
    assert "n=4" in error.__notes__[0]


def test_a_pipeline_works_on_after_an_error():
    p = numbers.window("n", "out", 2, 2, lambda w: 1 / min(w)).output("out")
    failure(lambda: p.stream([1, 0, 3]))
    assert list(p.stream([2, 4])) == [0.5]


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
def test_a_function_that_returns_empty_is_refused(options):
    p = pipe.input("n").map("n", "m", lambda n: n or EMPTY, **options).output("m")
    with pytest.raises(SchemaError, match="returned EMPTY"):
        list(p.stream([1, 0]))
