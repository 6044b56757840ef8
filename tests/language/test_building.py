"""Schemas, what a step's function gets and gives, and the mistakes that are refused when a chain is built."""

import copy
import functools
import math
from datetime import timedelta

import numpy as np
import pytest

from flowline import EMPTY, SchemaError, pipe
from tests.language.support import items, same

base = pipe.input("a", "b")


@pytest.mark.parametrize("schema", ["a", ("a",), ["a"], {"a": int}])
def test_a_schema_is_a_name_a_tuple_a_list_or_a_dict(schema):
    assert pipe.input(schema).map(schema, schema, abs).output(schema)(-2).get() == [2]


@pytest.mark.parametrize("name", ["class", "größe", "数", "self", "row", "events", "run", "error", "v1", "_"])
def test_any_identifier_names_a_column(name):
    p = pipe.input(name).map(name, name, abs).output(name)
    assert p(**{name: -2}).get_dict() == {name: 2}


def test_one_output_column_stores_a_tuple_as_it_is():
    assert base.map(("a", "b"), "c", divmod).output("c")(7, 2).get() == [(3, 1)]


@pytest.mark.parametrize("kind", [tuple, list, np.array])
def test_several_output_columns_take_any_sequence(kind):
    assert base.map("a", ("c", "d"), kind).output("d", "c")([1, 2], 0).get() == [2, 1]


@pytest.mark.parametrize("verb", ["map", "flat_map", "window_all", "reduce"])
def test_a_step_with_no_outputs_still_runs(verb):
    calls = []
    chain = getattr(pipe.input("a"), verb)("a", (), lambda a: calls.append(a) or [])
    assert chain.output("a")(1).to_list() == [[1]]
    assert len(calls) == 1


def test_a_pipeline_with_no_outputs_runs_its_steps_and_gives_no_rows():
    seen = []
    assert items.map("x", (), seen.append).output()([1, 2]).to_list() == []
    assert seen == [1, 2]


def test_steps_with_no_inputs_run_once_for_each_input_row():
    numbers = iter(range(9))
    p = items.map((), "n", lambda: next(numbers)).flat_map((), "y", lambda: "ab").output("n", "x", "y")
    assert list(p.stream([[1, 2], [3]])) == [(0, 1, "a"), (0, 2, "b"), (1, 3, "a"), (1, EMPTY, "b")]


def letters(text):
    yield from text


class Letters:
    def __call__(self, text):
        yield from text


@pytest.mark.parametrize("func", [letters, Letters(), Letters().__call__, functools.partial(letters)])
def test_map_of_a_generator_function_stores_a_list(func):
    assert pipe.input("a").map("a", "b", func).output("b")("xy").get() == [["x", "y"]]


def test_later_steps_see_a_rewritten_name():
    assert base.map("a", "a", str).map("a", "c", lambda a: a * 2).output("a", "c")(1, 0).get() == ["1", "11"]


def test_a_chain_can_be_extended_twice():
    text, negative = base.map("a", "a", str), base.map("a", "a", lambda a: -a)
    assert [chain.output("a")(1, 0).get() for chain in (text, negative, base)] == [["1"], [-1], [1]]


def test_a_function_is_never_copied():
    class Tally:
        total = 0

        def __call__(self, n):
            self.total += n

    tally = Tally()
    p = pipe.input("n").map("n", (), tally).output()
    p(1), p.batch([2]), list(p.stream([4]))
    assert tally.total == 7


def test_empty_is_one_falsy_object():
    assert not EMPTY
    assert copy.deepcopy(EMPTY) is EMPTY
    assert repr([EMPTY]) == "[EMPTY]"


MISTAKES = {
    "at least one column": lambda: pipe.input(),
    "'a' more than once": lambda: pipe.input("a", a=int),
    "'c' more than once": lambda: base.map("a", ("c", "c"), same),
    "'b' more than once": lambda: base.output("b", "b"),
    "'k' more than once": lambda: pipe.input("a", "k").window_all("a", "k", list, key="k"),
    "'w' more than once": lambda: base.time_window("a", "w", "b", 1, 1, list, start="w"),
    "Python identifier": lambda: pipe.input("two words"),
    r"write \('a', 'b'\)": lambda: base.map("a, b", "c", max),
    "as a schema": lambda: base.map({"a", "b"}, "c", max),
    "not a type": lambda: pipe.input(a="int"),
    "Did you mean 'img'": lambda: pipe.input("img").map("imgs", "x", same),
    "Columns here: a, b": lambda: base.output("c"),
    "'when', which does not exist": lambda: base.time_window("a", "w", "when", 1, 1, list),
    "'who', which does not exist": lambda: base.window("a", "w", 1, 1, list, key="who"),
    "'doc', which does not exist": lambda: items.reduce("x", "w", list, per="doc"),
    "needs a function": lambda: base.map("a", "c", 3),
    r"becomes a pipeline with \.output": lambda: base.map("a", "c", items),
    "passes 2 arguments": lambda: base.map(("a", "b"), "c", same),
    "passes 1 argument": lambda: base.filter("a", "a", "b", lambda a, b: a),
    "an output name for each": lambda: base.filter(("a", "b"), "c", "a", same),
    "at least one column to give": lambda: base.window((), "w", 1, 1, list),
    "at least one other chain": lambda: base.concat(),
    "different pipe.input": lambda: base.concat(pipe.input("a", "b")),
    "takes chains": lambda: base.concat(base.output("a")),
    "on_empty": lambda: base.map("a", "c", same, on_empty="ignore"),
    "Did you mean workers=": lambda: base.map("a", "c", same, worker=2),
    "unit": lambda: base.time_window("a", "w", "b", 1, 1, list, unit="minutes"),
    "on_late": lambda: base.time_window("a", "w", "b", 1, 1, list, on_late="drop"),
    "lateness": lambda: base.time_window("a", "w", "b", 1, 1, list, lateness=-1),
    "partial": lambda: base.window("a", "w", 1, 1, list, partial="no"),
    "name to be text": lambda: base.map("a", "c", same, name=3),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_where_it_is_made(message):
    with pytest.raises(SchemaError, match=message) as caught:
        MISTAKES[message]()
    assert isinstance(caught.value, ValueError)
    assert "(test_building.py:" in str(caught.value)


@pytest.mark.parametrize("bad", [0, -1, 1.5, True, "2", None])
def test_a_window_counts_in_positive_whole_numbers(bad):
    for size, step in ((bad, 1), (1, bad)):
        with pytest.raises(SchemaError, match="positive"):
            base.window("a", "w", size, step, list)


@pytest.mark.parametrize("bad", [0, -0.5, math.nan, math.inf, timedelta(0), "2", None])
def test_a_time_window_lasts_a_positive_time(bad):
    for size, step in ((bad, 1), (1, bad)):
        with pytest.raises(SchemaError, match="positive"):
            base.time_window("a", "w", "b", size, step, list)


def test_a_name_is_text_and_never_code():
    name = "x')\nraise SystemExit #"
    with pytest.raises(ZeroDivisionError) as caught:
        base.map("a", "c", lambda a: 1 / a, name=name).output("c")(0, 0)
    assert repr(name) in caught.value.__notes__[0]


def test_the_same_column_may_be_taken_twice_by_any_verb():
    start = pipe.input("n")
    for options in ({}, {"workers": 2}):
        assert list(start.map(("n", "n"), "m", pow, **options).output("m").stream([2, 3])) == [4, 27]
    assert list(start.filter(("n", "n"), ("a", "b"), ("n", "n"), min).output("a", "b").stream([0, 3])) == [(3, 3)]
    assert list(start.window(("n", "n"), "w", 2, 2, lambda a, b: a + b).output("w").stream([1, 2])) == [[1, 2, 1, 2]]
    assert list(start.reduce(("n", "n"), "w", lambda a, b: sum(a) + max(b)).output("w").stream([1, 2])) == [5]
