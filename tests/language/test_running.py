"""Call, batch and stream; `Result` and `Stream`; pipelines as functions and as pickles."""

import pickle
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from flowline import EMPTY, STREAM, Array, IncompleteError, Pipeline, Result, SchemaError, Stream, pipe
from tests.language.support import items, siblings

pairs = pipe.input("a", "b").output("a", "b")
lettered = items.map("x", "upper", str.upper).output("x", "upper")


def test_a_call_takes_values_by_position_or_name():
    assert pairs(1, 2).get() == pairs(1, b=2).get() == pairs(b=2, a=1).get() == [1, 2]


@pytest.mark.parametrize(("values", "named"), [((1,), {}), ((1, 2, 3), {}), ((1,), {"a": 2}), ((1, 2), {"c": 3})])
def test_a_call_with_the_wrong_values_names_the_columns(values, named):
    with pytest.raises(SchemaError, match=r"\(a, b\)"):
        pairs(*values, **named)


def test_batch_makes_a_run_for_each_row_and_stream_one_for_all():
    p = items.window("x", "w", 2, 2, "".join, per=STREAM).output("w")
    results = p.batch(["abc", "", "d"])
    assert [type(result) for result in results] == [Result] * 3
    assert [list(result) for result in results] == [["ab", "c"], [], ["d"]]
    assert list(p.stream(["abc", "", "d"])) == ["ab", "cd"]
    assert p.batch([]) == []


def test_streams_of_one_pipeline_share_nothing():
    p = pipe.input("n").window("n", "w", 2, 1, list).output("w")
    assert list(zip(p.stream([1, 2]), p.stream([8, 9]), strict=True)) == [([1, 2], [8, 9]), ([2], [9])]


def test_a_pipeline_may_be_called_from_many_threads():
    everyone = threading.Barrier(4)
    p = items.map("x", (), lambda x: everyone.wait(10)).window("x", "w", 2, 2, sum).output("w")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: list(p([n] * 3)), range(4))) == [[2 * n, n] for n in range(4)]


def test_the_source_and_serial_steps_run_on_the_thread_that_iterates():
    chain = pipe.input("a", "b").map((), "thread", threading.get_ident)
    p = chain.reduce("thread", "threads", lambda threads: {*threads, threading.get_ident()}).output("threads")
    with closing(sqlite3.connect(":memory:")) as database:
        assert list(p.stream(database.execute("values (1, 2), (3, 4)"))) == [{threading.get_ident()}]


@pytest.fixture(params=["Result", "Stream"])
def run(request):
    return (lambda p, row: p(row)) if request.param == "Result" else (lambda p, row: p.stream([row]))


def test_iterating_gives_bare_values_for_one_column_and_tuples_for_several(run):
    assert list(run(items.output("x"), "ab")) == ["a", "b"]
    assert list(run(lettered, "ab")) == [("a", "A"), ("b", "B")]


def test_get_and_get_dict_take_one_row_each(run):
    rows = run(lettered, "ab")
    assert [rows.get(), rows.get_dict()] == [["a", "A"], {"x": "b", "upper": "B"}]
    assert [rows.get(), rows.get_dict()] == [None, None]


def test_to_list_and_dicts_give_the_remaining_rows(run):
    first, second = run(lettered, "ab"), run(lettered, "ab")
    first.get(), second.get()
    assert first.to_list() == [["b", "B"]]
    assert list(second.dicts()) == [{"x": "b", "upper": "B"}]


@pytest.mark.parametrize("value", [None, (1, 2), []])
def test_a_single_columns_value_is_never_taken_for_a_row_or_the_end(run, value):
    p = items.output("x")
    assert run(p, [value]).get() == [value]
    assert run(p, [value]).to_list() == [[value]]
    assert list(run(p, [value]).dicts()) == [{"x": value}]


def test_only_get_takes_rows_out_of_a_result():
    result = items.output("x")("abc")
    list(result), result.to_list(), list(result.dicts())
    assert result.size == len(result) == 3
    result.get()
    assert (result.size, result[0], result[-1], result[::-1], list(result)) == (2, "b", "c", ["c", "b"], ["b", "c"])


def test_a_wrong_index_of_a_result_says_why():
    with pytest.raises(IndexError, match="2 rows"):
        lettered("ab")[2]
    with pytest.raises(TypeError, match="dicts"):
        lettered("ab")["upper"]


def test_a_result_shows_its_first_rows():
    assert repr(lettered("a")) == "<Result of 1 row (x, upper): [('a', 'A')]>"
    assert len(repr(lettered("a" * 10_000))) < 200


def test_a_stream_is_one_iterator_however_it_is_read():
    rows = items.output("x").stream(["abcd"])
    assert isinstance(rows, Stream)
    assert (next(rows), next(iter(rows)), rows.get(), list(rows), list(rows)) == ("a", "b", ["c"], ["d"], [])


def test_a_stream_ends_with_its_with_block():
    with items.output("x").stream(["abc"]) as rows:
        assert next(rows) == "a"
    rows.close()
    with pytest.raises(IncompleteError, match="closed before its end"):
        list(rows)


def test_a_pipeline_under_map_gives_its_one_row():
    total = items.reduce("x", "total", sum).output("total")
    assert pipe.input("a").map("a", "b", total).output("b")([1, 2]).get() == [3]
    assert pipe.input("a").map("a", ("b", "c"), lettered).output("b", "c")("q").get() == ["q", "Q"]
    assert pipe.input("a").map("a", "b", lettered).output("b")("q").get() == [("q", "Q")]


@pytest.mark.parametrize("text", ["", "ab"])
def test_a_pipeline_under_map_must_give_exactly_one_row(text):
    with pytest.raises(SchemaError, match=f"gave {len(text)} rows.*flat_map"):
        pipe.input("a").map("a", "b", lettered).output("b")(text)


def test_a_pipeline_under_flat_map_gives_any_number_of_rows():
    p = pipe.input("a").flat_map("a", ("b", "c"), lettered).output("a", "c")
    assert list(p.stream(["xy", "", "z"])) == [("xy", "X"), ("xy", "Y"), ("z", "Z")]


def test_a_pipeline_serves_as_a_filter_and_as_a_windows_function():
    total = items.reduce("x", "total", sum).output("total")
    p = pipe.input("n").window("n", "w", 2, 2, list).filter("w", "w", "w", total).window("w", "n", 9, 9, len)
    assert list(p.output("n").stream([1, -1, 2, 3])) == [1]
    assert list(pipe.input("n").window("n", "s", 2, 2, total).output("s").stream([1, 2, 3])) == [3, 3]


def test_a_pipeline_as_a_function_is_checked_when_built():
    typed = pipe.input(n=int).output("n")
    assert pipe.input("a").map("a", "b", typed).output("b").output_schema == {"b": int}
    with pytest.raises(SchemaError, match="holds str"):
        pipe.input(a=str).map("a", "b", typed)
    with pytest.raises(SchemaError, match=r"takes \(a, b\)"):
        pipe.input("a").map("a", "b", pairs)


def test_an_inner_pipeline_cannot_pass_empty_off_as_a_value():
    p = pipe.input("a", "b").flat_map(("a", "b"), ("x", "y"), siblings.output("x", "y")).output("x", "y")
    with pytest.raises(SchemaError, match="EMPTY"):
        p([1], [])


def test_an_error_in_an_inner_pipeline_names_both_steps():
    with pytest.raises(TypeError) as caught:
        pipe.input("a").flat_map("a", "b", lettered, name="outer").output("b").batch(["x", [5]])
    inner, outer = caught.value.__notes__
    assert "'upper'" in inner
    assert "'outer'" in outer
    assert "input row 1" in outer


def test_a_pipeline_survives_pickling_even_after_it_has_run():
    base = pipe.input("xs", unused=Array("uint8") | None).flat_map("xs", "x", iter)
    text = base.filter("x", "x", "x", bool).map("x", "text", pipe.input("n").map("n", "s", str).output("s"))
    p = text.concat(base.reduce("x", "total", sum, per=STREAM)).output("x", "text", "total")
    expected = [(0, EMPTY, 3), (3, "3", 3)]
    assert list(p([0, 3], None)) == expected
    copy = pickle.loads(pickle.dumps(p))
    assert isinstance(copy, Pipeline)
    assert list(copy([0, 3], None)) == expected
    assert (copy.input_schema, copy.explain()) == (p.input_schema, p.explain())


def test_a_long_pipeline_can_be_pickled():
    chain = pipe.input("n")
    for _ in range(1500):
        chain = chain.map("n", "n", abs)
    assert pickle.loads(pickle.dumps(chain.output("n")))(-1).get() == [1]


def test_a_result_survives_pickling():
    assert list(pickle.loads(pickle.dumps(siblings.output("x", "y")([1], [])))) == [(1, EMPTY)]
