import queue

import numpy as np
import pytest

from flowline import SchemaError, pipe
from tests.workers.support import step


def sizes(ns):
    return [len(ns)] * len(ns)


def test_batches_fill_across_input_rows(on_each_back_end):
    p = on_each_back_end(sizes, batch_size=4)
    assert list(p.stream(range(10))) == [row for (row,) in p.batch(range(10))] == [4] * 8 + [2] * 2


@pytest.mark.parametrize("workers", [1, 2])
def test_expanded_rows_share_batches_and_keep_their_own_results(workers):
    chain = pipe.input("n").flat_map("n", "i", range)
    chain = chain.map(
        ("n", "i"), ("sum", "size"), lambda ns, xs: (np.add(ns, xs), sizes(ns)), batch_size=4, workers=workers
    )
    p = chain.window_all(("sum", "size"), "all", lambda sums, counts: (sums, counts)).output("all")
    expected = [([3, 4, 5], [4, 4, 4]), ([2, 3], [4, 2]), ([1], [2])]
    assert list(p.stream([3, 0, 2, 1])) == [row for result in p.batch([3, 0, 2, 1]) for row in result] == expected


def test_a_rare_branch_does_not_hold_the_other_rows_for_ever():
    base = pipe.input("n")
    rare = base.filter("n", "n", "n", lambda n: n == 1).map("n", "n", sizes, batch_size=8)
    with base.concat(rare).output("n").stream(range(10**9)) as rows:
        assert [next(rows) for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("result", [[1], "ab", None])
def test_a_result_of_the_wrong_length_is_an_error(on_each_back_end, result):
    with pytest.raises(SchemaError, match="batch of 2 rows"):
        list(on_each_back_end(lambda _: result, batch_size=2).stream(range(2)))


def test_max_wait_sends_a_short_batch_while_the_source_is_silent(on_each_back_end):
    items = queue.SimpleQueue()
    rows = on_each_back_end(sizes, batch_size=100, max_wait=0.01).stream(iter(items.get, None))
    for _ in range(2):
        items.put(0)
        assert next(rows) == 1
    items.put(None)
    assert list(rows) == []


def test_max_wait_leaves_the_batches_of_a_quick_source_full():
    assert set(step(sizes, batch_size=10, max_wait=60).stream(n for n in range(1000))) == {10}


def test_a_batch_that_fails_under_skip_loses_only_the_culprits(on_each_back_end):
    rows = on_each_back_end(lambda ns: [6 // (n % 4) for n in ns], batch_size=3, on_error="skip").stream(range(1, 9))
    assert list(rows) == [6, 3, 2, 6, 3, 2]
    assert [failure.values for failure in rows.failures] == [{"n": 4}, {"n": 8}]
