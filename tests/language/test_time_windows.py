"""Stamps, edges, lateness and pairing of time windows."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import product
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from flowline import EMPTY, STREAM, LateRowError, SchemaError, pipe

stamped = pipe.input("v", "t")


def stream(stamps, size=1, step=1, **options):
    """Each window's start, with the numbers of its rows."""
    p = stamped.time_window("v", "w", "t", size, step, list, start="at", name="cut", **options).output("at", "w")
    return p.stream(enumerate(stamps))


def windows(*args, **options):
    return list(stream(*args, **options))


def test_every_window_that_holds_a_row_is_emitted_even_after_a_gap():
    assert windows([0, 900, 1000, 9500], 2, 1) == [(0, [0, 1, 2]), (1000, [2]), (8000, [3]), (9000, [3])]


def test_rows_between_windows_belong_to_none():
    assert windows([0, 1000, 2999, 3000], 1, 3) == [(0, [0]), (3000, [3])]


def test_only_a_negative_stamp_opens_a_window_that_starts_before_zero():
    assert windows([500], 2, 1) == [(0, [0])]
    assert windows([-500, 500], 2, 1) == [(-2000, [0]), (-1000, [0, 1]), (0, [1])]


def test_size_step_and_lateness_may_be_timedeltas():
    half = timedelta(milliseconds=500)
    assert windows([600, 400], half, half, lateness=half) == [(0, [1]), (500, [0])]


@pytest.mark.parametrize(("unit", "second"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_a_unit_says_what_numbers_count(unit, second):
    now = 1_700_000_000 * second
    assert windows([now, now + 2 * second - 1, now + 2 * second], 2, 2, unit=unit) == [
        (now, [0, 1]),
        (now + 2 * second, [2]),
    ]


@pytest.mark.parametrize("first", [0, -5, 10**9 - 1, 10**11, 1_700_000_000_123, np.int64(7)])
def test_plausible_integers_are_milliseconds(first):
    assert windows([first]) == [(first // 1000 * 1000, [0])]


@pytest.mark.parametrize("first", [0.0, 1.5, 10**9, 1_700_000_000, 1_700_000_000_000_000])
def test_any_other_first_number_asks_for_a_unit(first):
    with pytest.raises(SchemaError, match="unit="):
        windows([first])


@pytest.mark.parametrize("kind", [float, np.float32, np.float64, Decimal, Fraction])
def test_edges_are_exact(kind):
    stamps = [kind(text) for text in ("0.2", "0.299", "0.3", "0.7")]
    found = windows(stamps, 0.1, 0.1, unit="s")
    assert found == [(stamps[0], [0, 1]), (stamps[2], [2]), (stamps[3], [3])]
    assert {type(start) for start, _ in found} == {kind}


def test_edges_are_exact_for_whole_milliseconds():
    assert windows([299, 300], 0.1, 0.1) == [(200, [0]), (300, [1])]


@pytest.mark.parametrize(("size", "expected"), [(0.5, [[0], [1], [2], [3]]), (1, [[0, 1], [1, 2], [2, 3], [3]])])
def test_whole_and_fractional_stamps_may_be_mixed_as_in_json(size, expected):
    assert [rows for _, rows in windows([0, 0.5, 1, 1.5], size, 0.5, unit="s")] == expected


@pytest.mark.parametrize(
    ("zero", "millisecond"),
    [
        (datetime(2024, 5, 6), timedelta(milliseconds=1)),
        (datetime(1950, 5, 6, tzinfo=UTC), timedelta(milliseconds=1)),
        (datetime(2024, 5, 6, tzinfo=ZoneInfo("Asia/Kolkata")), timedelta(milliseconds=1)),
        (timedelta(0), timedelta(milliseconds=1)),
        (np.datetime64("2024-05-06", "ms"), np.timedelta64(1, "ms")),
        (np.datetime64("2024-05-06", "ns"), np.timedelta64(1, "ms")),
        (np.timedelta64(0, "ms"), np.timedelta64(1, "ms")),
        (pd.Timestamp("2024-05-06", tz="Europe/Berlin"), pd.Timedelta(1, "ms")),
        (pd.Timedelta(0), pd.Timedelta(1, "ms")),
    ],
)
def test_moments_need_no_unit_and_starts_keep_their_type(zero, millisecond):
    found = windows([zero + ms * millisecond for ms in (1, 999, 1000)])
    assert found == [(zero, [0, 1]), (zero + 1000 * millisecond, [2])]
    start = found[0][0]
    assert type(start) is type(zero)
    assert all(getattr(start, name, None) == getattr(zero, name, None) for name in ("tzinfo", "dtype"))


def test_the_nanoseconds_of_pandas_count():
    assert [rows for _, rows in windows(map(pd.Timestamp, (1499, 1500)), 15e-7, 15e-7)] == [[0], [1]]


def test_the_hour_that_repeats_in_autumn_is_two_windows():
    moment = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    assert [rows for _, rows in windows([moment, moment.replace(fold=1)], 3600, 3600)] == [[0], [1]]


@pytest.mark.parametrize("bad", [None, math.nan, math.inf, "5", date(2024, 5, 6), pd.NaT, np.datetime64("NaT", "s")])
@pytest.mark.parametrize("before", [[], [1.0], [datetime(2024, 5, 6)]])
def test_what_is_no_stamp_is_an_error(before, bad):
    with pytest.raises(SchemaError, match="stamp in column 't'"):
        windows([*before, bad], unit="s", on_late="skip")


def test_naive_and_zoned_stamps_do_not_mix():
    with pytest.raises(SchemaError, match="like the first one"):
        windows([datetime(2024, 5, 6), datetime(2024, 5, 6, tzinfo=UTC)])


def test_rows_of_an_open_window_stay_in_order_of_arrival():
    assert windows([1900, 100, 1200], 2, 1) == [(0, [0, 1, 2]), (1000, [0, 2])]


def test_a_late_row_is_an_error_that_names_the_remedies():
    with pytest.raises(LateRowError) as caught:
        windows([2500, 100])
    assert all(remedy in str(caught.value) for remedy in ("lateness=", "per=", "key=", 'on_late="skip"'))


def test_a_window_closes_at_exactly_lateness_past_its_end():
    assert windows([1499, 0], lateness=0.5) == [(0, [1]), (1000, [0])]
    with pytest.raises(LateRowError):
        windows([1500, 0], lateness=0.5)


def test_a_row_is_late_if_any_of_its_windows_has_closed():
    with pytest.raises(LateRowError):
        windows([2000, 1999], 2, 1)


def test_skipped_late_rows_are_counted():
    rows = stream([2500, 100, 2600, 1999], on_late="skip")
    assert list(rows) == [(2000, [0, 2])]
    assert rows.stats()["cut"]["late"] == 2


def test_each_key_has_its_own_clock():
    p = pipe.input("k", "t").time_window("t", "w", "t", 1, 1, list, key="k").output("k", "w")
    rows = [("a", 9000), ("b", 0), ("b", 1000), ("a", 9500)]
    assert list(p.stream(rows)) == [("b", [0]), ("a", [9000, 9500]), ("b", [1000])]


def test_each_scope_has_its_own_clock():
    p = pipe.input("ts").flat_map("ts", "t", iter).time_window("t", "w", "t", 1, 1, len, start="at").output("at")
    assert list(p.stream([[9000], [0], [timedelta(seconds=1.5)]])) == [9000, 0, timedelta(seconds=1)]


def test_expanded_rows_with_the_input_rows_stamp_need_per():
    letters = stamped.flat_map("v", "x", iter)
    with pytest.raises(SchemaError, match="per=STREAM"):
        letters.time_window("x", "w", "t", 1, 1, "".join)
    for per, expected in ((STREAM, ["abc"]), ("t", ["ab", "c"])):
        p = letters.time_window("x", "w", "t", 1, 1, "".join, per=per).output("w")
        assert list(p.stream([("ab", 0), ("c", 5)])) == expected


def count(chain, source, name):
    stamp = f"{source}_stamp"
    return chain.flat_map(source, stamp, iter).time_window(stamp, name, stamp, 1, 1, len, start="at")


both = pipe.input("left", "right")


@pytest.mark.parametrize(
    "chain", [count(count(both, "left", "a"), "right", "b"), count(both, "left", "a").concat(count(both, "right", "b"))]
)
def test_paired_windows_stay_aligned_across_gaps_and_share_their_start(chain):
    found = chain.output("at", "a", "b")([0, 1, 5000], [2000, 5500, 5600])
    assert list(found) == [(0, 2, EMPTY), (2000, EMPTY, 1), (5000, 1, 2)]


def test_paired_windows_can_be_expanded_and_gathered_again():
    paired = count(both, "left", "a").concat(count(both, "right", "b")).flat_map(("a", "b"), "x", lambda *row: row)
    assert list(paired.output("a", "b")([0, 1], [2])) == [(2, 1)]
    assert list(paired.reduce("x", "total", sum, per="at").output("total")([0, 1], [2])) == [3]


def test_a_filter_of_paired_windows_reaches_the_rows_below_one_of_them():
    paired = count(both, "left", "a").flat_map("a", "x", range).concat(count(both, "right", "b"))
    p = paired.filter((), (), ("a", "b"), lambda a, b: b, on_empty="pass").output("a", "x")
    assert list(p([0, 1, 2000], [5, 1000])) == [(2, 0), (2, 1)]


@pytest.mark.parametrize("lateness", [0, 1])
@pytest.mark.parametrize("kinds", list(product([float, Decimal, Fraction, np.float32], repeat=2)), ids=str)
def test_a_stamp_on_an_edge_starts_a_window_whatever_the_type_of_the_one_before(kinds, lateness):
    stamps = [kinds[tenth % 2](f"0.{tenth}") for tenth in range(10)]
    p = pipe.input("t").time_window("t", "n", "t", 0.1, 0.1, len, unit="s", lateness=lateness).output("n")
    assert list(p.stream(stamps)) == [1] * 10
