"""What a vectorized function gets and may give, and what the engine promises about both."""

import asyncio
import datetime as dt
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from flowline import IncompleteError, SchemaError, node, pipe, run
from flowline.io import CSV, Parquet
from flowline_ops import collate

BIG = 2**53 + 1


def mapping(func, vectorized=True, outputs="y", **options):
    return pipe.input("x").map("x", outputs, func, vectorized=vectorized, **options).output(outputs)


def seen_by(rows, vectorized=True, **options):
    """The arrays that a function gets."""
    seen = []
    list(mapping(lambda x: seen.append(x) or np.zeros(len(x)), vectorized, **options).stream(rows))
    return seen


def saved(source, columns):
    source.save(columns)
    return source


def mapped_file(columns, folder):
    np.save(folder / "x.npy", columns["x"])
    return np.load(folder / "x.npy", mmap_mode="r")


TABLES = {
    "arrays": lambda columns, _: columns,
    "Arrow": lambda columns, _: pa.table(columns),
    "pandas": lambda columns, _: pd.DataFrame(columns),
    "Polars": lambda columns, _: pl.DataFrame(columns),
    "records": lambda columns, _: pd.DataFrame(columns).to_records(),
    "Parquet": lambda columns, folder: saved(Parquet(folder / "t.parquet"), columns),
    "CSV": lambda columns, folder: saved(CSV(folder / "t.csv"), columns).rows(),
    "a memory map": mapped_file,
}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_a_table_reaches_a_table_without_an_object_for_a_row(make, tmp_path, monkeypatch):
    x, sizes = np.arange(20_000) / 7, []
    table, p = make({"x": x}, tmp_path), mapping(lambda x: sizes.append(len(x)) or x * 2)
    monkeypatch.setattr("flowline.blocks.block.values", None)
    Parquet(tmp_path / "out.parquet").save(p.stream(table))
    assert np.array_equal(Parquet(tmp_path / "out.parquet").load()["y"], x * 2)
    assert len(sizes) < 8


def test_only_the_columns_that_are_used_are_read(tmp_path):
    table = saved(Parquet(tmp_path / "t.parquet"), {"x": [1, 2], "bad": ["a", "b"]})
    p = pipe.input("x", "bad").map("x", "y", np.negative, vectorized=True).output("y")
    assert list(p.stream(Parquet(table.place, types={"bad": int}))) == [-1, -2]
    with pytest.raises(SchemaError, match="no column 'bad'"):
        list(p.stream(saved(table, {"x": [1]})))


def test_a_step_on_rows_leaves_the_other_columns_in_their_blocks():
    far = pa.array([2**60, 0], pa.timestamp("us"))  # Python has no such year.
    table = pa.table({"n": pa.array([1, 2], pa.int8()), "text": ["a", "bc"], "far": far})
    chain = pipe.input("n", "text", "far").map("n", "n", np.negative, vectorized=True).map("text", "size", len)
    p = chain.map("n", "n", np.abs, vectorized=True).output("n", "size", "far")
    assert p.stream(table).to_arrow() == pa.table({"n": table["n"], "size": [1, 2], "far": far})
    assert "blocks to rows of (text)" in p.explain()


def test_a_change_in_place_by_a_step_on_rows_reaches_the_table():
    chain = pipe.input("n", "tags").map("n", "n", np.abs, vectorized=True).map("tags", (), lambda tags: tags.append(0))
    assert chain.output("tags").stream(pa.table({"n": [1], "tags": [[5]]})).to_arrow()["tags"].to_pylist() == [[5, 0]]


def test_batch_size_is_the_size_of_every_block_but_the_last():
    sizes = []
    odd = pipe.input("x").filter("x", "x", "x", lambda x: x % 2, vectorized=True, batch_size=5)
    p = odd.map("x", "x", lambda x: sizes.append(len(x)) or x, vectorized=True, batch_size=4).output("x")
    assert list(p.stream(np.arange(20))) == list(range(1, 20, 2))
    assert sizes == [4, 4, 2]


def test_a_function_is_never_called_with_no_rows():
    none = pipe.input("x").filter("x", "x", "x", lambda x: x < 0, vectorized=True)
    p = none.map("x", "y", lambda x: 1 / 0, vectorized=True).output("x", "y")
    for rows in np.arange(9), np.arange(0), range(9), []:
        assert p.stream(rows).to_pandas().shape == (0, 2)


@pytest.mark.parametrize("form", [np.array, pa.array, pd.Series, pl.Series, list, lambda x: pa.chunked_array([x])])
def test_a_result_may_be_of_any_library(form):
    assert list(mapping(lambda x: form(x + BIG)).stream(np.arange(2))) == [BIG, BIG + 1]
    p = pipe.input("x").filter("x", "x", "x", lambda x: form(x > 0), vectorized=True).output("x")
    assert list(p.stream(np.arange(3))) == [1, 2]


@pytest.mark.parametrize("form", [dict, pa.table, pd.DataFrame, pl.DataFrame])
def test_a_table_gives_several_columns_by_name(form):
    p = mapping(lambda x: form({"b": -x, "a": x}), outputs=("a", "b"))
    assert list(p.stream(np.arange(1, 3))) == [(1, -1), (2, -2)]


@pytest.mark.parametrize("rows", [np.array([3, 3]), [3, 3]])
@pytest.mark.parametrize(
    ("func", "outputs"),
    [(np.unique, "y"), (np.sum, "y"), (lambda x: np.stack([x, x], 1), ("a", "b")), (lambda x: {"a": x}, ("a", "b"))],
)
def test_a_result_without_a_value_for_each_row_is_an_error_even_when_skipping(rows, func, outputs):
    with pytest.raises(SchemaError, match="must give"):
        list(mapping(func, outputs=outputs, on_error="skip").stream(rows))


@pytest.mark.parametrize("size", [1, 2, None])
@pytest.mark.parametrize("form", [list, pa.array, pl.Series, lambda x: pd.Series(x, dtype="Int64")])
def test_a_large_integer_beside_a_missing_value_stays_exact(form, size):
    p = mapping(lambda x: pc.add(x, 2), "arrow", batch_size=size)
    assert list(p.stream(form([BIG, None, 1]))) == [BIG + 2, None, 3]
    assert p.stream(form([BIG, None, 1])).to_pandas()["y"].tolist() == [BIG + 2, pd.NA, 3]


@pytest.mark.parametrize("form", [list, pa.array, pl.Series, lambda x: pd.Series(x, dtype="Float64")])
def test_a_missing_value_is_an_error_under_numpy_and_nan_is_not(form):
    stream = mapping(np.negative).stream(form([1.0, None]))
    assert next(stream) == -1
    with pytest.raises(SchemaError, match=r"(?s)column 'x'.*\"arrow\".*at input row 1, with x=None"):
        next(stream)
    assert np.isnan(mapping(np.negative)(np.nan)[0])
    assert list(mapping(pc.is_null, "arrow").stream(np.array([np.nan]))) == [False]


@pytest.mark.parametrize("vectorized", [True, "arrow"])
def test_no_value_takes_the_type_of_its_neighbours(vectorized):
    rows = [BIG, 0.1, True, "a", "longer", np.float32(0.1), dt.date(2020, 1, 1), dt.datetime(2020, 1, 1), b"x"]
    together, alone = (list(mapping(lambda x: x, vectorized, batch_size=size).stream(rows)) for size in (None, 1))
    assert together == alone == rows
    assert [*map(type, together)] == [*map(type, alone)]


def test_text_has_one_type_whatever_its_length():
    assert {x.dtype for x in seen_by(pa.array(["a", "longer"]), batch_size=1)} == {np.dtypes.StringDType()}


def test_arrays_are_stacked_where_they_have_one_shape():
    assert [x.shape for x in seen_by([np.ones(2), np.ones(2), np.ones(3)])] == [(2, 2), (1, 3)]


def test_missing_text_alone_in_its_block_is_still_text():
    assert list(mapping(pc.utf8_upper, "arrow", batch_size=1).stream(["a", None])) == ["A", None]
    p = pipe.input("x").map({"x": str | None}, "y", pc.utf8_upper, vectorized="arrow").output("y")
    assert list(p(None)) == [None]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8", "?", "M8[ns]"])
@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
def test_a_result_keeps_its_type_in_blocks_and_in_rows(dtype, shape):
    p = mapping(lambda x: np.ones((len(x), *shape), dtype))
    in_blocks, in_rows = p.stream(np.arange(3)).to_arrow(), p.stream(range(3)).to_arrow()
    assert in_blocks == in_rows
    assert shape or in_blocks["y"].type == pa.from_numpy_dtype(np.dtype(dtype))


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_writing_into_an_argument_changes_no_table_and_no_other_column(make, tmp_path):
    def doubled(x):
        x *= 2
        return x

    table, start = make({"x": np.array([1.5, 2.5])}, tmp_path), pipe.input("x")
    straight = start.map("x", "y", doubled, vectorized=True)
    for chain in straight, straight.concat(start.map("x", "z", doubled, vectorized=True)), straight:
        assert list(chain.output("x", "y").stream(table)) == [(1.5, 3), (2.5, 5)]


def test_a_function_may_fill_one_buffer_again_and_again():
    buffer = np.empty(2, int)
    p = mapping(lambda x: np.negative(x, out=buffer), batch_size=2)
    assert p.stream(np.arange(6)).to_arrow()["y"].to_pylist() == [0, -1, -2, -3, -4, -5]


def fails_at_3000(x):
    if (x == 3000).any():
        raise KeyError("bad")
    return x


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"executor": "process", "workers": 1}, {"timeout": 60}])
def test_the_bad_row_is_found_and_named(options):
    with mapping(fails_at_3000, on_error="skip", **options) as p:
        stream = p.stream(np.arange(9000))
        assert stream.to_arrow()["y"].to_pylist() == [*range(3000), *range(3001, 9000)]
        assert [(each.row, each.values) for each in stream.failures] == [(3000, {"x": 3000})]


def test_an_error_that_no_single_row_brings_back_is_still_raised():
    with pytest.raises(ZeroDivisionError):
        list(mapping(lambda x: x if len(x) < 2 else 1 / 0).stream(np.arange(9)))


def test_a_step_that_skips_every_row_saves_nothing(tmp_path):
    with pytest.raises(IncompleteError, match="every row"):
        Parquet(tmp_path / "t.parquet").save(mapping(lambda x: 1 / 0, on_error="skip").stream(np.arange(4)))


def test_a_stream_that_has_become_a_table_is_used_up(tmp_path):
    stream = mapping(np.negative).stream(np.arange(4))
    assert len(stream.to_polars()) == 4
    assert list(stream) == []
    with pytest.raises(IncompleteError):
        Parquet(tmp_path / "t.parquet").save(stream)


def test_the_rest_of_a_stream_and_a_result_become_tables():
    stream = mapping(np.negative).stream(np.arange(3))
    next(stream)
    assert stream.to_pandas()["y"].tolist() == [-1, -2]
    assert pipe.input("a", "b").output("b", "a")(1, "x").to_polars().rows() == [("x", 1)]


def test_declared_types_are_checked_on_each_row():
    stream = pipe.input(x=int).map("x", "y", pc.negate, vectorized="arrow").output("y").stream(pa.array([1, None]))
    assert next(stream) == -1
    with pytest.raises(SchemaError, match=r"(?s)declares column 'x' as int.*row 1"):
        next(stream)
    with pytest.raises(SchemaError, match="declares column 'y' as str"):
        list(mapping(np.negative, outputs={"y": str}).stream(np.arange(2)))


def test_async_functions_and_callers_work():
    async def negated(x):
        return -x

    async def main(p):
        return [row async for row in p.astream(np.arange(3))], list(await p.acall(4))

    assert asyncio.run(main(mapping(negated))) == ([0, -1, -2], [-4])


def test_a_random_step_draws_for_each_row():
    alone = pipe.input("x").map("x", "y", lambda x, rng: x + rng.random(), random=True).output("y")
    p = mapping(lambda x, rng: x + [each.random() for each in rng], random=True)
    assert list(p.stream(np.arange(5), seed=1)) == list(alone.stream(range(5), seed=1))


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"cache": True}, "looks each row up"), ({"vectorized": "numpy"}, "False, True or 'arrow'")],
)
def test_what_cannot_work_is_refused_when_the_chain_is_built(options, reason):
    with pytest.raises(SchemaError, match=reason):
        mapping(np.negative, **options)
    with pytest.raises(SchemaError, match="does not take vectorized="):
        pipe.input("x").flat_map("x", "y", list, vectorized=True)


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("dtype", ["f4", "i4", "u8", "?"])
def test_a_stacked_window_gives_what_it_would_from_rows(make, dtype, tmp_path):
    table, stack = make({"x": np.arange(5).astype(dtype)}, tmp_path), collate.stack()
    sliced, listed = (pipe.input("x").window("x", "x", 2, 2, f).output("x") for f in (stack, stack.__call__))
    for found, expected in zip(sliced.stream(table), listed.stream(table), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
        found[:] = 0
    assert next(listed.stream(table))[1] == 1


@pytest.mark.parametrize("uneven", [None, "drop", "pad"])
def test_the_shards_of_a_file_are_read_in_blocks_and_resume(uneven, tmp_path):
    for part in range(3):
        Parquet(tmp_path / f"t/{part}.parquet").save({"x": np.arange(7 * part, 7 * part + 7)})
    table, p = Parquet(tmp_path / "t"), mapping(np.negative, batch_size=2)
    for shard in (0, 1), (0, 2), (1, 2):
        expected = [-x for x in pipe.input("x").output("x").dataset(table, shard=shard, uneven=uneven)]
        dataset, states = p.dataset(table, shard=shard, uneven=uneven), []
        assert [(y, states.append(dataset.state_dict()))[0] for y in dataset] == expected
        for done, state in enumerate(states[:-1], 1):
            dataset.load_state_dict(state)
            assert list(dataset) == expected[done:]


def test_a_shuffled_dataset_gathers_blocks_from_a_large_table_in_chunks():
    x = np.arange(600_000)
    table, p = pa.Table.from_batches(pa.table({"x": x}).to_batches(7000)), mapping(lambda x: x + 0)
    assert list(p.dataset(table, shuffle=True, shard=(0, 9))) == list(p.dataset(x, shuffle=True, shard=(0, 9)))
    assert max(mapping(lambda x: np.full(len(x), len(x))).dataset(table, shuffle=True, shard=(0, 9))) > 1000


def test_large_results_come_in_small_blocks():
    tracemalloc.start()
    try:
        total = sum(len(row) for row in mapping(lambda x: np.zeros((len(x), 4096), "u1")).stream(np.arange(50_000)))
        assert total == 50_000 * 4096 and tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_a_job_runs_in_blocks_and_is_skipped_the_next_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, out = saved(Parquet("in.parquet"), {"x": np.arange(5000)}), Parquet("out.parquet")

    @node(inputs=source.rows(), outputs=out, skippable=True)
    def sizes(rows):
        return mapping(lambda x: np.full(len(x), len(x))).stream(rows)

    run(sizes)
    written = (tmp_path / "out.parquet").stat().st_mtime_ns
    run(sizes)
    assert out.load()["y"].max() > 1000 and (tmp_path / "out.parquet").stat().st_mtime_ns == written


def test_a_profile_names_the_conversion_to_spare():
    p = mapping(np.negative)
    assert "to_arrow()" in p.profile(np.arange(300_000)).advice
    assert "arrays of single rows for 'negative'" in p.profile(range(30_000)).advice


@pytest.mark.heavy
def test_a_hugging_face_dataset_is_read_in_blocks_in_its_own_order():
    import datasets

    table = datasets.Dataset.from_dict({"x": np.arange(3000, dtype="i4")}).shuffle(seed=0)
    assert {x.dtype.name for x in seen_by(table)} == {"int32"}
    assert list(mapping(np.negative).stream(table)) == [-x for x in table["x"]]
    shuffled = pipe.input("x").output("x").dataset(table, shuffle=True, shard=(1, 2))
    assert list(mapping(np.negative).dataset(table, shuffle=True, shard=(1, 2))) == [-x for x in shuffled]
