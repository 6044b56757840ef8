"""A run reads no more than its reader has asked for."""

from itertools import count, islice

import pytest

from flowline import STREAM, pipe
from tests.language.support import Counted, items, same, siblings

numbers = pipe.input("n")
odd = numbers.filter("n", "n", "n", lambda n: n % 2)
stamped = numbers.map("n", "t", lambda n: n * 500)


def test_nothing_is_read_before_the_first_row_is_asked_for():
    source = Counted()
    with numbers.output("n").stream(source):
        assert source.taken == 0


@pytest.mark.parametrize(
    ("chain", "first", "taken"),
    [
        (numbers.map("n", "out", str), "0", 1),
        (odd.map("n", "out", str), "1", 2),
        (numbers.flat_map("n", "out", count), 0, 1),
        (odd.map("n", "out", str).concat(numbers.map("n", "out", same)), 0, 1),
        (numbers.window("n", "out", 3, 1, list), [0, 1, 2], 3),
        (numbers.window("n", "out", 2, 5, list), [0, 1], 2),
        (numbers.map("n", "k", lambda n: n % 2).window("n", "out", 2, 2, list, key="k"), [0, 2], 3),
        (numbers.flat_map("n", "x", lambda n: [n]).window("x", "out", 9, 9, list), [0], 1),
        (numbers.flat_map("n", "x", lambda n: [n]).window("x", "out", 2, 2, list, per=STREAM), [0, 1], 2),
        (numbers.flat_map("n", "x", lambda n: [n]).window_all("x", "out", list), [0], 1),
        (numbers.flat_map("n", "x", lambda n: [n]).reduce("x", "out", list), [0], 1),
        (stamped.time_window("n", "out", "t", 1, 1, list), [0, 1], 3),
        (stamped.time_window("n", "out", "t", 2, 1, list), [0, 1, 2, 3], 5),
        (stamped.time_window("n", "out", "t", 1, 1, list, lateness=1), [0, 1], 5),
    ],
)
def test_a_row_is_given_as_soon_as_it_is_complete(chain, first, taken):
    source = Counted()
    assert next(chain.output("out").stream(source)) == first
    assert source.taken == taken


def test_an_endless_flat_map_can_be_windowed():
    children = Counted()
    assert next(items.window("x", "w", 2, 2, list).output("w").stream([children])) == [0, 1]
    assert children.taken == 2


def test_endless_siblings_are_read_side_by_side():
    xs, ys = Counted(), Counted()
    assert list(islice(siblings.output("x", "y").stream([(xs, ys)]), 3)) == [(0, 0), (1, 1), (2, 2)]
    assert xs.taken == ys.taken == 3


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("options", [{}, {"workers": 2}])
def test_paired_time_windows_pull_whichever_endless_side_is_behind(is_nested, options):
    def side(chain, name, gap):
        chain = chain.flat_map(name, "i", iter)
        if is_nested:
            chain = chain.flat_map("i", "i", lambda i: [i])
        return chain.map("i", "t", lambda i: i * gap).time_window("i", f"n_{name}", "t", 1, 1, len, **options)

    fast, slow, base = Counted(), Counted(), pipe.input("fast", "slow")
    p = side(base, "fast", 10).concat(side(base, "slow", 500)).output("n_fast", "n_slow")
    with p.stream([(fast, slow)]) as rows:
        assert list(islice(rows, 3)) == [(100, 2)] * 3
    assert options or (fast.taken, slow.taken) == (301, 7)


def test_paired_time_windows_of_an_endless_source_come_as_they_close():
    p = stamped.time_window("n", "a", "t", 1, 1, list).time_window("n", "b", "t", 2, 1, len).output("a", "b")
    source = Counted()
    assert next(p.stream(source)) == ([0, 1], 4)
    assert source.taken == 5


def test_reduce_reads_its_rows_while_they_are_made():
    source = Counted()
    p = numbers.reduce("n", "ahead", lambda ns: [source.taken - n for n in ns]).output("ahead")
    assert list(p.stream(islice(source, 4))) == [[1, 1, 1, 1]]


def test_a_pipeline_under_flat_map_stays_lazy():
    endless = numbers.flat_map("n", "x", count).output("x")
    assert list(islice(numbers.flat_map("n", "x", endless).output("x").stream([5]), 2)) == [5, 6]
