"""A trace shows what each step got and gave for one row."""

import numpy as np
import pytest

from flowline import SchemaError, pipe


def calls(trace):
    return [(call.step, call.inputs, call.outputs) for call in trace.calls]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"executor": "process"}])
def test_it_has_each_call_in_order(options):
    p = (
        pipe.input("text")
        .flat_map("text", "word", str.split, **options)
        .filter("word", "word", "word", str.isdigit, **options)
        .map("word", ("q", "r"), lambda word: divmod(int(word), 2), name="halve", **options)
        .window_all(("q", "r"), "pairs", lambda qs, rs: [*zip(qs, rs, strict=True)], **options)
        .output("text", "pairs")
    )
    trace = p.trace(text="7 x")
    assert calls(trace) == [
        ("split", {"text": "7 x"}, [{"word": "7"}, {"word": "x"}]),
        ("isdigit", {"word": "7"}, [{"kept": True}]),
        ("halve", {"word": "7"}, [{"q": 3, "r": 1}]),
        ("isdigit", {"word": "x"}, [{"kept": False}]),
        ("pairs", {"q": [3], "r": [1]}, [{"pairs": [(3, 1)]}]),
    ]
    assert (trace.rows, trace.error) == ([("7 x", [(3, 1)])], None)
    assert trace["halve"] == [trace.calls[2]]


def test_it_goes_up_to_a_failure_and_blames_only_that_step():
    p = pipe.input("text").flat_map("text", "word", str.split).map("word", "n", int).reduce("n", "n", sum).output("n")
    trace = p.trace("1 2 x 4")
    assert [call.inputs for call in trace.calls if call.error] == [{"word": "x"}]
    assert trace.error is trace["int"][-1].error
    assert trace["sum"][0].inputs == {"n": [1, 2]}
    assert "raised ValueError" in str(trace)


def test_a_skipped_row_shows_its_error():
    trace = pipe.input("s").map("s", "n", int, on_error="skip").output("n").trace("x")
    assert (type(trace["int"][0].error), trace.error, trace.rows) == (ValueError, None, [])
    assert str(trace).endswith("no output")


def test_values_are_those_of_their_moment_though_a_later_step_changes_them():
    p = pipe.input("n").map("n", "a", np.ones).map("a", "b", lambda a: np.negative(a, out=a)).output("b")
    trace = p.trace(1)
    assert [trace["ones"][0].outputs[0]["a"][0], trace["b"][0].inputs["a"][0], trace.rows[0][0][0]] == [1, 1, -1]


def test_a_long_row_is_cut_but_keeps_its_failure():
    p = pipe.input("n").flat_map("n", "m", range).map("m", "x", lambda m: 1 / (m - 900), name="invert").output("x")
    trace = p.trace(1000)
    assert (len(trace["range"][0].outputs), trace["range"][0].omitted) == (100, 801)
    assert (len(trace["invert"]), trace["invert"][-1].inputs) == (101, {"m": 900})
    assert (len(trace.rows), trace.omitted) == (100, {"invert": 800, "output": 800})
    assert len(str(trace).splitlines()) < 40


def test_a_trace_of_heavy_rows_keeps_fewer_of_them(monkeypatch):
    monkeypatch.setattr("flowline.observing.trace.MAX_BYTES", 20_000)
    p = pipe.input("n").flat_map("n", "frame", lambda n: [bytearray(1000)] * n, name="frames").map("frame", "size", len)
    trace = p.output("size").trace(50)
    assert (len(trace["frames"][0].outputs), trace["frames"][0].omitted) == (10, 40)
    assert (len(trace["len"]), trace.omitted["len"]) == (10, 40)


def test_async_random_and_batched_steps_are_traced():
    async def twice(n):
        yield n
        yield n

    p = pipe.input("n").flat_map("n", "m", twice).map("m", "r", lambda ms, rng: ms, random=True, batch_size=4)
    assert calls(p.output("r").trace(3)) == [
        ("twice", {"n": 3}, [{"m": 3}, {"m": 3}]),
        ("r", {"m": [3, 3]}, [{"r": [3, 3]}]),
    ]


def test_a_result_of_the_wrong_shape_is_shown_beside_the_refusal():
    trace = pipe.input("n").map("n", ("a", "b"), abs).output("a").trace(-1)
    assert (trace["abs"][0].outputs, type(trace.error)) == ([{"a, b": 1}], SchemaError)


def test_a_wrong_call_or_name_is_refused():
    p = pipe.input("n").map("n", "n", abs).output("n")
    with pytest.raises(SchemaError, match="one value for each"):
        p.trace(1, 2)
    with pytest.raises(KeyError, match="These were: abs"):
        p.trace(1)["ab"]
