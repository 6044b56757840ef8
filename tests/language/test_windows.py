"""Count windows, window_all, reduce, their scopes and key=."""

import math

import numpy as np
import pandas as pd
import pytest

from flowline import EMPTY, STREAM, SchemaError, pipe
from tests.language.support import items

numbers = pipe.input("n")
keyed = pipe.input("v", "k")


@pytest.mark.parametrize(
    ("size", "step", "partial", "expected"),
    [
        (3, 2, True, ["abc", "cde", "e"]),
        (3, 2, False, ["abc", "cde"]),
        (3, 1, True, ["abc", "bcd", "cde", "de", "e"]),
        (2, 3, True, ["ab", "de"]),
        (2, 4, False, ["ab"]),
        (9, 9, False, []),
    ],
)
def test_a_window_starts_every_step_rows_and_takes_up_to_size(size, step, partial, expected):
    assert list(items.window("x", "w", size, step, "".join, partial=partial).output("w")("abcde")) == expected


def test_a_function_may_change_the_lists_that_it_gets():
    p = numbers.window("n", "a", 2, 1, list.pop).window("n", (), 2, 1, list.clear).output("a")
    assert list(p.stream([1, 2, 3])) == [2, 3, 3]


def test_expanded_rows_are_windowed_within_their_input_row():
    assert list(items.window("x", "w", 2, 2, "".join).output("w").stream(["abc", "d"])) == ["ab", "c", "d"]


def test_the_scope_stays_the_input_row_however_deep_the_rows_are():
    letters = items.flat_map("x", "letter", iter)
    rows = [["abc", "de"], ["f"]]
    for per, expected in {None: "ab cd e f", "x": "ab c de f", STREAM: "ab cd ef"}.items():
        assert list(letters.window("letter", "w", 2, 2, "".join, per=per).output("w").stream(rows)) == expected.split()


def test_input_rows_and_their_windows_are_windowed_across_the_run():
    p = numbers.window("n", "w", 2, 2, sum).window("w", "ww", 2, 2, list).output("ww")
    assert list(p.stream(range(6))) == [[1, 5], [9]]


def test_per_must_name_an_ancestor():
    with pytest.raises(SchemaError, match="key='k'"):
        keyed.window_all("v", "w", list, per="k")


@pytest.mark.parametrize("verb", ["window_all", "reduce"])
def test_an_aggregate_can_be_repeated_onto_its_rows(verb):
    shares = getattr(items, verb)("x", "total", sum).map(("x", "total"), "share", lambda x, total: x / total)
    assert list(shares.output("share").stream([[1, 3], [5]])) == [0.25, 0.75, 1]


def test_window_all_gives_no_value_for_a_scope_without_rows():
    total = items.window_all("x", "total", sum)
    assert list(total.output("total").stream([[], [1]])) == [1]
    assert list(total.output("xs", "total")([])) == [([], EMPTY)]


def test_reduce_is_called_for_a_scope_without_rows():
    assert list(items.reduce("x", "total", sum).output("total").stream([[], [1], []])) == [0, 1, 0]
    assert list(numbers.reduce("n", "total", sum).output("total").stream([])) == [0]


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"retries": 1}])
def test_reduce_gets_iterators(options):
    p = keyed.reduce("v", "first", next, **options).output("first")
    assert list(p.stream([(5, "a"), (6, "a")])) == [5]


def test_reduce_may_read_its_columns_one_after_the_other():
    p = keyed.reduce(("v", "k"), "out", lambda v, k: ("".join(k), sum(v))).output("out")
    assert list(p.stream([(1, "a"), (2, "b")])) == [("ab", 3)]


def test_the_steps_before_a_reduce_run_on_the_rows_that_it_does_not_read():
    seen = []
    p = items.map("x", (), seen.append).reduce("x", "first", next).output("first")
    assert list(p.stream([[1, 2, 3], [4, 5]])) == [1, 4]
    assert seen == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("lazy", [lambda xs: xs, lambda xs: (x for x in xs), lambda xs: map(int, xs)])
def test_reduce_may_return_an_iterator_over_its_rows(lazy):
    p = items.reduce("x", "rest", lazy).output("rest")
    assert [list(rest) for rest in list(p.stream([[1, 2, 3], [], [4]]))] == [[1, 2, 3], [], [4]]


def test_reduce_may_read_some_rows_and_return_the_rest_of_several_columns():
    p = keyed.reduce(("v", "k"), ("head", "rest"), lambda v, k: (next(v), zip(v, k, strict=False)))
    rows = [(1, "a"), (2, "b"), (3, "c")]
    assert list(p.flat_map("rest", "pair", iter).output("head", "pair").stream(rows)) == [(1, (2, "a")), (1, (3, "b"))]


def test_keyed_windows_come_as_they_close_and_then_in_the_order_of_first_rows():
    rows = list(enumerate("cabbaa"))
    p = keyed.window("v", "w", 2, 2, list, key="k").output("k", "w")
    assert list(p.stream(rows)) == [("b", [2, 3]), ("a", [1, 4]), ("c", [0]), ("a", [5])]


@pytest.mark.parametrize("verb", ["window_all", "reduce"])
def test_a_keyed_aggregate_gives_a_row_for_each_key_within_its_scope(verb):
    p = getattr(items, verb)("x", "all", "".join, key="x").output("xs", "x", "all")
    assert list(p.stream(["bab", "", "a"])) == [("bab", "b", "bb"), ("bab", "a", "a"), ("a", "a", "a")]


@pytest.mark.parametrize("missing", [lambda: float("nan"), lambda: np.float32("nan"), lambda: pd.NA, lambda: None])
def test_missing_keys_make_one_group(missing):
    p = keyed.window_all("v", "w", list, key="k").output("w")
    assert list(p.stream([(1, missing()), (2, math.inf), (3, missing())])) == [[1, 3], [2]]


def test_a_key_that_cannot_be_hashed_is_an_error_of_its_step():
    with pytest.raises(TypeError, match="unhashable") as caught:
        keyed.window_all("v", "w", list, key="k", name="grouping").output("w")(1, [])
    assert "'grouping'" in caught.value.__notes__[0]


def test_rows_can_wait_for_an_aggregate_that_itself_waited_for_another():
    totals = numbers.window("n", "w", 2, 2, sum).window_all("n", "total", sum)
    p = totals.window_all(("w", "total"), "top", lambda w, total: max(w) + total[0]).output("n", "top")
    assert list(p.stream([1, 2, 4])) == [(1, 11), (2, 11), (4, 11)]
