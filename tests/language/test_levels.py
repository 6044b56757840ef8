"""Which values share a row: ancestors, siblings, filters and concat."""

import pytest

from flowline import EMPTY, STREAM, SchemaError, UnpairedRowError, pipe
from tests.language.support import items, same, siblings, ticks

words = pipe.input("doc").flat_map("doc", "line", str.splitlines).flat_map("line", "word", str.split)


def odd(n):
    return n % 2


def test_ancestors_repeat_beside_the_deepest_column():
    assert list(words.output("line", "word")("a b\n\nc")) == [("a b", "a"), ("a b", "b"), ("c", "c")]


def test_output_gives_one_row_for_each_row_of_its_deepest_column():
    assert list(words.output("line")("a b\n\nc")) == ["a b", "", "c"]


def test_a_step_runs_once_for_each_row_of_its_deepest_input():
    lines = []
    assert len(words.map("line", "n", lines.append).output("n", "word")("a b c\nd")) == 4
    assert lines == ["a b c", "d"]


def test_siblings_pair_by_position_within_their_parent():
    rows = [([1, 2], "a"), ([3], "bc")]
    assert list(siblings.output("x", "y").stream(rows)) == [(1, "a"), (2, EMPTY), (3, "b"), (EMPTY, "c")]


def test_a_row_keeps_its_position_when_others_are_filtered_out():
    p = siblings.filter("x", "x", "x", odd).output("x", "y")
    assert list(p([1, 2, 3], "abc")) == [(1, "a"), (EMPTY, "b"), (3, "c")]


def test_a_step_does_not_run_where_none_of_its_inputs_is_present():
    p = siblings.map("y", "z", str.upper).output("x", "z")
    assert list(p([1, 2], "a")) == [(1, "A"), (2, EMPTY)]


#: Each verb over the columns x and y. `note` takes one row, and `notes` a list or iterator for each column.
OVER_BOTH = {
    "map": lambda note, notes, **how: siblings.map(("x", "y"), (), note, **how),
    "flat_map": lambda note, notes, **how: siblings.flat_map(("x", "y"), (), note, **how),
    "filter": lambda note, notes, **how: siblings.filter("x", "x", ("x", "y"), note, **how),
    "window": lambda note, notes, **how: siblings.window(("x", "y"), (), 2, 2, notes, **how),
    "time_window": lambda note, notes, **how: siblings.time_window(("x", "y"), (), "x", 1, 1, notes, **how),
    "window_all": lambda note, notes, **how: siblings.window_all(("x", "y"), (), notes, **how),
    "reduce": lambda note, notes, **how: siblings.reduce(("x", "y"), (), notes, **how),
}


def rows_seen(verb, **how):
    seen = []
    chain = OVER_BOTH[verb](lambda *row: seen.append(row) or [], lambda *c: seen.extend(zip(*c, strict=True)), **how)
    chain.output()([1, 2], "a")
    return seen


@pytest.mark.parametrize("verb", OVER_BOTH)
def test_no_verb_ignores_a_row_without_a_partner_unasked(verb):
    with pytest.raises(UnpairedRowError, match=r"no value for 'y'.*on_empty"):
        rows_seen(verb)
    assert rows_seen(verb, on_empty="skip") == [(1, "a")]
    assert rows_seen(verb, on_empty="pass") == [(1, "a"), (2, EMPTY)]


def test_a_time_windows_row_always_needs_its_stamp():
    p = siblings.time_window("x", "w", "y", 1, 1, list, on_empty="pass").output("w")
    with pytest.raises(UnpairedRowError, match="'y'"):
        p([1, 2], [0])


def test_empty_that_was_passed_in_cannot_be_returned():
    with pytest.raises(SchemaError, match="returned EMPTY"):
        siblings.map(("x", "y"), "z", lambda x, y: y, on_empty="pass").output("z")([1], [])


timed = pipe.input("n").flat_map("n", ("v", "t"), ticks).flat_map("n", "other", range)
seconds = timed.time_window("v", "a", "t", 1, 1, list)


@pytest.mark.parametrize(
    ("chain", "columns", "hint"),
    [
        (siblings.flat_map("x", "deep", iter), ("deep", "y"), "neither ancestors nor siblings"),
        (siblings.window("x", "w", 2, 2, list), ("w", "y"), "time windows of one step"),
        (siblings.window("x", "w", 2, 2, list).window("y", "u", 2, 2, list), ("w", "u"), "time windows of one step"),
        (seconds, ("a", "other"), "time windows of one step"),
        (seconds.time_window("v", "b", "t", 2, 2, list), ("a", "b"), "same step"),
        (seconds.time_window("v", "b", "t", 1, 1, list, key="v"), ("a", "b"), "without key="),
        (items.window("x", "w", 2, 2, list), ("w", "x"), "batch_size="),
        (items.window("x", "w", 2, 2, list, per=STREAM), ("w", "xs"), "batch_size="),
        (items.window_all("x", "w", list).flat_map("w", "z", iter), ("z", "x"), "batch_size="),
    ],
)
def test_columns_that_cannot_share_a_row_are_refused_with_a_hint(chain, columns, hint):
    with pytest.raises(SchemaError, match=hint):
        chain.output(*columns)
    with pytest.raises(SchemaError, match=hint):
        chain.map(columns, "both", max)


def test_a_filter_keeps_labels_with_their_rows():
    p = pipe.input("id", "n").filter("n", "big", "n", lambda n: n > 5).output("id", "big")
    assert list(p.stream([("a", 1), ("b", 9), ("c", 7)])) == [("b", 9), ("c", 7)]


def test_a_filter_drops_the_rows_below_and_leaves_the_ancestors():
    kept = words.filter("line", "line", "line", lambda line: "a" not in line)
    assert list(kept.output("word")("a b\nc")) == ["c"]
    assert list(kept.output("doc")("a b")) == ["a b"]


def test_a_filtered_column_keeps_its_level_with_its_name():
    kept = items.filter(("xs", "x"), ("xs", "x"), "x", odd)
    renamed = items.filter(("xs", "x"), ("beside", "x"), "x", odd)
    assert len(kept.output("xs")([1, 2, 3])) == 1
    assert len(renamed.output("beside")([1, 2, 3])) == 2


def test_a_filter_of_only_ancestors_repeats_them_on_the_surviving_rows():
    assert list(items.filter("xs", "xs", "x", odd).output("xs")([1, 2, 3])) == [[1, 2, 3], [1, 2, 3]]


def test_a_filter_drops_a_merged_row_that_has_none_of_its_columns():
    base = pipe.input("n")
    merged = base.filter("n", "n", "n", odd).map("n", "text", str).concat(base)
    assert list(merged.filter("text", "text", "text", bool).output("n").stream([1, 2, 3])) == [1, 3]


base = pipe.input("n")
odds = base.filter("n", "n", "n", odd)


def test_steps_that_branches_share_run_once():
    calls = []
    shared = base.map("n", "m", lambda n: calls.append(n) or n)
    assert shared.map("m", "a", str).concat(shared.map("m", "b", float)).output("a", "b")(1).get() == ["1", 1.0]
    assert calls == [1]


def test_filter_and_concat_make_an_if_else_in_row_order():
    high = base.filter("n", "n", "n", lambda n: n in (2, 4)).map("n", "out", str).map("n", "half", lambda n: n // 2)
    p = odds.map("n", "out", lambda n: -n).concat(high).output("n", "out", "half")
    assert list(p.stream([1, 2, 3, 6, 4])) == [(1, -1, EMPTY), (2, "2", 1), (3, -3, EMPTY), (4, "4", 2)]


def test_a_rewrite_beats_the_column_that_it_replaced_in_either_order():
    tens = odds.map("n", "n", lambda n: n * 10)
    for chain in (tens.concat(base), base.concat(tens)):
        assert list(chain.output("n").stream([1, 2, 3])) == [10, 2, 30]


def test_a_rewrite_wins_through_nested_concats():
    four = base.filter("n", "n", "n", lambda n: n == 4).map("n", "n", str)
    p = odds.map("n", "n", lambda n: -n).concat(four.concat(base)).output("n")
    assert list(p.stream([1, 2, 4])) == [-1, 2, "4"]


def test_otherwise_the_later_branch_wins():
    assert list(base.map("n", "out", same).concat(odds.map("n", "out", str)).output("out").stream([1, 2])) == ["1", 2]


def test_a_name_that_branches_hold_on_different_levels_cannot_be_read():
    merged = base.map("n", "x", same).concat(base.flat_map("n", "x", range))
    assert merged.output("n")(2).get() == [2]
    with pytest.raises(SchemaError, match="different levels"):
        merged.output("x")
