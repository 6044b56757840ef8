"""A value is the same whichever block it falls in, and whichever library holds its column."""

import datetime as dt
import pickle
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from flowline import SchemaError, pipe
from flowline.io import DataError, Parquet
from flowline_ops import collate
from tests.blocks.test_vectorized import mapping, seen_by

PASSING = pipe.input("n", "x").map("n", "n", np.negative, vectorized=True)
NOON = dt.datetime(2020, 1, 1, 12)


def same(one, other):
    return [*map(repr, one)] == [*map(repr, other)]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([200, 100], dtype="uint8"),
        pd.Series([0.1, np.nan], dtype="float32"),
        pd.Series([1j, 2]),
        pd.Series(np.array([1, 2], np.longdouble) / 3),
        pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
        pd.Series(pd.cut([1, 9], 2)),
        pd.Series(pd.arrays.SparseArray([0, 7])),
        pd.Series(["a", "b"], dtype="category"),
        pl.Series([2**100, 1], dtype=pl.Int128),
        pl.Series([200, 100], dtype=pl.UInt8),
    ],
    ids=lambda column: str(column.dtype),
)
def test_a_column_that_only_passes_by_gives_the_rows_that_it_would_without_blocks(column):
    table = {"n": [1, 2], "x": column}
    assert same(PASSING.output("x").stream(table), pipe.input("x").output("x").stream(table))
    assert same(
        PASSING.output("x").dataset(table, shuffle=True), pipe.input("x").output("x").dataset(table, shuffle=True)
    )


def test_a_year_that_python_lacks_stays_a_time():
    times = np.array(["12000-01-01", "2020-01-01T12"], "M8[us]")
    assert same(PASSING.output("x").stream({"n": [1, 2], "x": times}), [times[0], NOON])


@pytest.mark.heavy
def test_tensors_reach_a_function_as_an_array_and_pass_by_as_tensors():
    import torch

    x = torch.arange(6.0).reshape(3, 2)
    assert [(each.shape, each.dtype) for each in seen_by({"x": x})] == [((3, 2), np.float32)]
    assert {type(row) for row in PASSING.output("x").stream({"n": [1, 2, 3], "x": x})} == {torch.Tensor}


@pytest.mark.parametrize(
    "rows",
    [
        [[1], [2.5], [], None, [2**53 + 1]],
        [{"a": 1}, {"b": 2}, {"a": 0.5}, {"a": None}, {"a": [1]}, {"a": [0.5]}],
        [{"a": 1, "b": 2}, {"a": None}],
        [NOON.replace(tzinfo=ZoneInfo(zone)) for zone in ("Asia/Tokyo", "Europe/Oslo")],
        [Decimal("1.5"), Decimal("1.25"), Decimal(10)],
    ],
)
def test_under_arrow_nothing_inside_a_value_takes_its_neighbours_type(rows):
    def with_zoneinfo(value):
        """Older versions of Arrow give pytz's zones."""
        return value.astimezone(ZoneInfo(str(value.tzinfo))) if isinstance(value, type(NOON)) else value

    for size in 1, None:
        assert same(map(with_zoneinfo, mapping(lambda x: x, "arrow", batch_size=size).stream(rows)), rows)


def random_value(rng, depth=2):
    plain = [None, None, 1, 2**53 + 1, 2**63, 0.5, True, "a", b"b", NOON, NOON.date(), Decimal("1.5"), np.float32(2)]
    match rng.randrange(4 if depth else 1):
        case 2:
            return [random_value(rng, depth - 1) for _ in range(rng.randrange(2))]
        case 3:
            return {key: random_value(rng, depth - 1) for key in rng.sample("ab", rng.randrange(3))}
    return rng.choice(plain)


@pytest.mark.parametrize("vectorized", [True, "arrow"])
def test_random_values_come_through_as_they_would_alone(vectorized, some_of):
    p = {size: mapping(lambda x: x, vectorized, batch_size=size, on_error="skip") for size in (1, 7, None)}
    for seed in some_of(range(300)):
        rng = random.Random(seed)
        rows = [1, *rng.choices([random_value(rng) for _ in range(rng.randint(2, 5))], k=20)]
        for size in 7, None:
            assert same(p[size].stream({"x": rows}), p[1].stream({"x": rows})), seed


def test_an_empty_list_has_the_type_of_those_before_it():
    assert {x.type for x in seen_by([["a"], [], None], "arrow", batch_size=1)} == {pa.list_(pa.string())}


def test_rows_are_cut_only_where_their_type_changes():
    assert [*map(len, seen_by([1] * 37 + [0.5] + [1] * 2 + [0.5] * 64))] == [37, 1, 2, 64]


def tensors(*cells):
    return pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.int64(), [1]), pa.array(cells, pa.list_(pa.int64(), 1))
    )


@pytest.mark.parametrize(
    "rows",
    [
        pa.DictionaryArray.from_arrays([0, 1], [1, None]),
        pa.array([[1], [None]], pa.list_(pa.int64(), 1)),
        tensors([1], [None]),
        [1, pd.NA],
        [NOON, pd.NaT],
    ],
    ids=["category", "fixed list", "tensor", "NA", "NaT"],
)
def test_a_missing_value_in_any_form_is_an_error_under_numpy(rows):
    with pytest.raises(SchemaError, match=r"(?s)missing value in column 'x'.*row 1"):
        seen_by(rows)


def test_categories_come_and_go_as_their_values(tmp_path):
    p = mapping(lambda x: pd.Categorical(x.astype(str)), batch_size=100)
    Parquet(tmp_path / "t.parquet").save(p.stream(np.arange(300)))
    assert Parquet(tmp_path / "t.parquet").load()["y"].tolist() == [*map(str, range(300))]
    assert [x.type for x in seen_by(pa.array(["a", "b"]).dictionary_encode(), "arrow")] == [pa.string()]
    assert [x.dtype for x in seen_by(np.array(["a", "b"]))] == [np.dtypes.StringDType()]


def test_many_categories_do_not_make_the_blocks_small():
    x = pa.DictionaryArray.from_arrays(np.arange(3000), [f"{number:2000}" for number in range(3000)])
    assert len(seen_by(x, "arrow")) < 8


def test_saved_embeddings_come_as_one_array_while_they_have_one_length(tmp_path):
    rows = [np.full(length, at, "f4") for at, length in enumerate([3, 3, 3, 2])]
    Parquet(tmp_path / "t.parquet").save({"x": rows})
    seen = seen_by(Parquet(tmp_path / "t.parquet"), batch_size=2)
    assert [x.shape for x in seen] == [(2, 3), (1, 3), (1, 2)]
    assert same([row for x in seen for row in x], rows)


def test_chunks_whose_categories_together_outgrow_their_codes_pass_by():
    x = pa.chunked_array([pa.array(pd.Categorical(np.arange(at, at + 100))) for at in (0, 100, 200)])
    assert list(PASSING.output("x").stream(pa.table({"n": range(300), "x": x}))) == [*range(300)]


@pytest.mark.parametrize("form", [pa.array, pl.Series, lambda x: pd.Series(x, copy=False)])
def test_a_function_may_fill_the_buffer_under_its_result_again(form):
    buffer = np.empty(2, int)
    p = mapping(lambda x: form(np.negative(x, out=buffer)), batch_size=2)
    assert p.stream(np.arange(6)).to_arrow()["y"].to_pylist() == [0, -1, -2, -3, -4, -5]


def test_a_function_cannot_change_the_objects_in_a_table():
    table = pd.DataFrame({"x": [[1], [2]]})
    assert list(mapping(lambda x: [cell.pop() for cell in x]).stream(table)) == [1, 2]
    assert table["x"].tolist() == [[1], [2]]


@pytest.mark.parametrize("form", [dict, lambda columns: pd.DataFrame(columns, copy=False)])
def test_a_table_that_was_made_does_not_change_with_its_source(form):
    x = np.arange(3)
    made = PASSING.output("x").stream(form({"n": x, "x": x})).to_arrow()
    x[:] = 9
    assert made["x"].to_pylist() == [0, 1, 2]


def test_a_change_in_place_to_a_row_of_an_array_reaches_the_table():
    p = PASSING.map("x", (), lambda row: row.fill(7)).output("x")
    assert p.stream({"n": [1], "x": np.zeros((1, 2))}).to_arrow()["x"].to_pylist() == [[7, 7]]


@pytest.mark.parametrize(
    "column",
    [np.arange(3, dtype=">f4"), pd.Series(np.ones(3, np.longdouble) / 3), pl.Series([1, 2, 3], dtype=pl.Int128)],
    ids=["big-endian", "long double", "128 bits"],
)
def test_a_stacked_window_of_an_unusual_type_gives_what_it_would_from_rows(column):
    stack = collate.stack()
    sliced, listed = (pipe.input("x").window("x", "x", 2, 2, f).output("x") for f in (stack, stack.__call__))
    for found, expected in zip(sliced.stream({"x": column}), listed.stream({"x": column}), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_batch_that_is_kept_holds_only_its_own_rows():
    p = pipe.input("x").window("x", "x", 2, 2, collate.stack()).output("x")
    assert all(batch.flags.owndata for batch in p.dataset(np.arange(100), shuffle=True))


def test_a_process_gets_only_the_rows_of_its_block():
    with mapping(
        lambda x: [len(pickle.dumps(x))] * len(x), "arrow", executor="process", workers=1, batch_size=500
    ) as p:
        assert max(p.stream(pa.table({"x": np.arange(5000)}))) < 5000


def test_only_the_whole_block_and_the_bad_row_are_tried_again():
    sizes = []
    p = mapping(lambda x: sizes.append(len(x)) or 1 // int(x[0]) * x, retries=1, backoff=0, on_error="skip")
    assert len(list(p.stream(np.arange(8)))) == 7
    assert sizes == [8, 8, 4, 2, 1, 1, 1, 2, 4]


def test_a_step_that_may_skip_makes_no_values_of_the_columns_that_it_does_not_read():
    far = pa.array([2**60, 0], pa.timestamp("us"))  # Python has no such year.
    stream = (
        PASSING.map("n", "n", lambda n: 1 // n, on_error="skip").output("n").stream(pa.table({"n": [1, 0], "x": far}))
    )
    assert list(stream) == [-1]
    assert [each.values for each in stream.failures] == [{"n": 0, "x": dt.datetime(1970, 1, 1)}]


def test_a_live_source_of_arrow_slices_is_copied_slice_by_slice():
    table = pa.table({"x": np.arange(100_000)})
    parts = list(pipe.input("part").output("part").stream((table[at : at + 2] for at in (0, 2)), live=True))
    assert parts == [table[:2], table[2:4]]
    assert max(part.get_total_buffer_size() for part in parts) < 1000


def test_a_map_with_a_repeated_key_is_refused_as_rows():
    table = pa.table({"n": [1], "x": pa.array([[("k", 1), ("k", 2)]], pa.map_(pa.string(), pa.int8()))})
    for chain in PASSING, pipe.input("x"):
        with pytest.raises(DataError, match="holds a map with a repeated key"):
            list(chain.output("x").stream(table))
