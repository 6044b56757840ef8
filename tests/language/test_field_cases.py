"""Cases that have gone wrong in neighbouring tools, and chains of unusual size."""

import pytest

from flowline import SchemaError, pipe
from tests.language.support import items

numbers = pipe.input("n")


def increment(n):
    return n + 1


def test_a_name_that_held_a_single_value_can_be_rewritten_for_each_window():
    p = items.window("x", "sum", 2, 1, sum).map("sum", "xs", lambda total: total * 10).output("xs")
    assert list(p([1, 2, 3, 4])) == [30, 50, 70, 40]


def test_a_branchs_single_value_repeats_beside_another_branchs_rows():
    p = numbers.map("n", "text", str).concat(numbers.flat_map("n", "x", range)).output("text", "x")
    assert list(p(3)) == [("3", 0), ("3", 1), ("3", 2)]


def test_overlapping_time_windows_survive_a_gap():
    p = pipe.input("v", "t").time_window("v", "w", "t", 2, 1, list, unit="s").output("w")
    assert list(p.stream([(1, 0), (2, 1), (3, 2), (4, 4), (5, 5)])) == [[1, 2], [2, 3], [3], [4], [4, 5], [5]]


def grown(chain, steps, extend):
    for _ in range(steps):
        chain = extend(chain)
    return chain


def test_13_steps_over_20000_expanded_rows_finish():
    p = grown(items, 13, lambda chain: chain.map("x", "x", increment)).output("x")
    assert list(p(range(20_000))) == list(range(13, 20_013))


def if_else(chain):
    return chain.filter("n", "n", "n", lambda n: n >= 0).map("n", "n", increment).concat(chain)


@pytest.mark.parametrize(
    ("steps", "extend"),
    [
        (500, lambda chain: chain.map("n", "n", increment)),
        (500, lambda chain: chain.filter("n", "n", "n", increment).map("n", "n", increment)),
        (30, lambda chain: chain.flat_map("n", "n", lambda n: [n + 1])),
        (100, lambda chain: chain.window("n", "n", 1, 1, lambda w: w[0] + 1)),
        (50, lambda chain: chain.flat_map("n", "x", lambda n: [n, 1]).reduce("x", "n", sum)),
        (200, if_else),
    ],
)
def test_long_and_deep_chains_finish(steps, extend):
    assert list(grown(numbers, steps, extend).output("n").stream([0, 1])) == [steps, steps + 1]


def test_a_concat_of_many_branches_finishes():
    first, *rest = (numbers.filter("n", "n", "n", i.__eq__).map("n", "out", str) for i in range(150))
    assert list(first.concat(*rest).output("out").stream([149, 200, 0])) == ["149", "0"]


@pytest.mark.parametrize(
    ("steps", "extend"),
    [(300, lambda chain: chain.flat_map("n", "n", range)), (700, lambda chain: chain.window("n", "n", 1, 1, sum))],
)
def test_a_chain_past_a_limit_is_refused(steps, extend):
    with pytest.raises(SchemaError, match="limit"):
        grown(numbers, steps, extend).output("n")
