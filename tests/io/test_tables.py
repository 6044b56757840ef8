"""What every table node promises."""

import io
import zipfile
from collections import namedtuple
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flowline import pipe
from flowline.io import CSV, SQL, DataError, Excel, Parquet
from tests.io.support import records, typed, write

NODES = {
    "csv": lambda **options: CSV("t.csv", **options),
    "csv with decimal commas": lambda **options: CSV("t.csv.gz", delimiter=";", decimal=",", **options),
    "excel": lambda **options: Excel("t.xlsx", **options),
    "parquet": lambda **options: Parquet("t.parquet", **options),
    "sqlite": lambda **options: SQL("t.db", table="t", **options),
}
ROWS = [{"name": "Ann", "n": 1, "x": 0.5}, {"name": "0042", "n": None, "x": 2.25}]


@pytest.fixture(params=[*NODES, pytest.param("postgres", marks=pytest.mark.heavy)])
def node(request):
    if request.param == "postgres":
        return SQL(request.getfixturevalue("postgres"), table="t", exposed_type="records")
    return NODES[request.param](exposed_type="records")


def exposing(node, exposed_type):
    return replace(node, exposed_type=exposed_type)


def test_a_table_loads_as_a_dataframe_by_default():
    assert {make().exposed_type for make in NODES.values()} == {"pandas"}


def test_every_exposed_type_loads_and_saves(node):
    kinds = {"pandas": pd.DataFrame, "arrow": pa.Table, "polars": pl.DataFrame, "records": list}
    node.save(ROWS)
    for exposed_type, kind in kinds.items():
        data = exposing(node, exposed_type).load()
        assert isinstance(data, kind)
        node.save(data)
        assert typed(records(node)) == typed(ROWS)
    assert exposing(node, "numpy").load().tolist() == [["Ann", 1, 0.5], ["0042", None, 2.25]]


@pytest.mark.parametrize("array", [np.array([[1.5, 2], [3, 4.5]]), np.array([[1], [2]]), np.array([3, 4])], ids=str)
def test_an_array_loads_back_in_its_shape(node, array):
    node.save(array)
    np.testing.assert_array_equal(exposing(node, "numpy").load(), array, strict=True)


def test_a_dataframe_loads_back_equal(node):
    frame = pd.DataFrame(
        {
            "text": ["007", None, "NA"],
            "digits": ["1", "2", "3"],
            "n": pd.array([2**53, None, 3], "Int64"),
            "x": [0.1 + 0.2, np.nan, 1e-300],
            "flag": [True, False, True],
            "day": pd.to_datetime(["2024-01-31", None, "1999-12-31"]).as_unit("us"),
        }
    )
    node.save(frame)
    loaded = exposing(node, "pandas").load()
    pd.testing.assert_frame_equal(loaded, frame, check_exact=True)
    loaded.loc[0, "x"] = 5.0
    assert loaded["x"][0] == 5.0


def test_the_labels_of_a_dataframe_are_kept(node):
    node.save(pd.DataFrame({"city": ["Oslo", "Oslo", "Lima"], "n": [1, 2, 4]}).groupby("city").sum())
    assert records(node) == [{"city": "Lima", "n": 4}, {"city": "Oslo", "n": 3}]


def test_the_row_numbers_of_a_dataframe_are_no_column(node):
    node.save(pd.DataFrame({"n": [1, 2, 3, 4]}).iloc[[0, 1, 3]])
    assert records(node) == [{"n": 1}, {"n": 2}, {"n": 4}]


def test_a_list_of_names_is_one_name_a_row(node):
    names = exposing(node, "values")
    names.save(["Alice", None, "Bob, Jr."])
    names.append(["Eve"])
    assert names.load() == list(names.rows()) == ["Alice", None, "Bob, Jr.", "Eve"]


def test_rows_may_be_named_tuples_dataclasses_or_a_dict_of_columns(node):
    point, box = namedtuple("Point", "a b"), dataclass(type("Box", (), {"__annotations__": {"a": int, "b": str}}))
    for data in ([point(1, "x")], [box(1, "x")], {"a": [1], "b": np.array(["x"])}, iter([{"a": np.int8(1), "b": "x"}])):
        node.save(data)
        assert records(node) == [{"a": 1, "b": "x"}]


def test_an_appended_record_lands_under_its_own_columns(node):
    node.append(ROWS)
    node.append({"x": 1.125, "n": 7, "name": "Eve"})
    node.append(pd.DataFrame({"X": [4.5]}))
    added = [{"name": "Eve", "n": 7, "x": 1.125}, {"name": None, "n": None, "x": 4.5}]
    assert typed(records(node)) == typed(ROWS + added)


def test_an_appended_column_is_never_dropped(node):
    node.save(ROWS)
    if isinstance(node, Parquet):
        node.append({"name": "Eve", "age": 30})
        assert [row["age"] for row in records(node)] == [None, None, 30]
    else:
        with pytest.raises(DataError, match="no column 'age'"):
            node.append({"name": "Eve", "age": 30})
        assert records(node) == ROWS


def test_sparse_and_drifting_rows_widen_the_schema(node):
    node.save([*({"a": n, "b": None} for n in range(500)), {"a": 0.5, "b": "late", "c": True}])
    loaded = records(node)
    assert typed(loaded[1]) == typed({"a": 1.0, "b": None, "c": None})
    assert typed(loaded[-1]) == typed({"a": 0.5, "b": "late", "c": True})


@pytest.mark.parametrize("distance", [1, 300])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (1, "x"),
        (0.5, True),
        (0.5, 2**53 + 1),
        ("a", b"b"),
        (date(2024, 1, 1), datetime(2024, 1, 1, 5)),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)),
        (1, object),
    ],
    ids=str,
)
def test_values_that_no_one_type_keeps_are_refused_and_the_old_rows_stay(node, usual, odd, distance):
    node.save(ROWS)
    with pytest.raises(DataError, match="column 'v'"):
        node.save([{"v": usual}] * (distance + 1) + [{"v": odd}])
    assert records(node) == ROWS


@pytest.mark.parametrize("data", ["text", 5, None, [{"a": 1}, "b"], [(1, 2), (1, 2, 3)], [{1: 2}]], ids=str)
def test_what_is_no_table_is_refused(node, data):
    with pytest.raises(DataError):
        node.save(data)
    assert node.fingerprint() is None


def test_a_source_that_fails_midway_leaves_the_old_rows(node):
    def failing():
        yield from ROWS * 500
        raise KeyError("boom")

    node.save(ROWS)
    for change in (node.save, node.append):
        with pytest.raises(KeyError):
            change(failing())
    assert records(node) == ROWS


def test_declared_types_save_what_the_format_has_no_type_for(node):
    rows = [{"tags": ["a", 1], "mixed": 1}, {"tags": {"k": None}, "mixed": "x"}]
    node = replace(node, types={"tags": "json", "mixed": str})
    node.save(rows)
    assert records(node) == [{"tags": ["a", 1], "mixed": "1"}, {"tags": {"k": None}, "mixed": "x"}]


def test_periods_and_bins_are_saved_as_they_print_if_declared_as_text(node):
    frame = pd.DataFrame({"month": pd.period_range("2024-01", periods=1, freq="M"), "bin": pd.cut([1], [0, 5])})
    with pytest.raises(DataError, match="types="):
        node.save(frame)
    replace(node, types=str).save(frame)
    assert records(node) == [{"month": "2024-01", "bin": "(0, 5]"}]


def test_exact_values_load_back_under_their_declared_types(node):
    zoned = datetime(2024, 1, 31, 12, tzinfo=timezone(timedelta(hours=2)))
    rows = [{"id": 2**63 - 1, "price": Decimal("12345678901234567890.10"), "at": zoned, "old": date(1800, 1, 1)}]
    node = replace(node, types={"id": int, "price": Decimal, "at": datetime, "old": date})
    node.save(rows)
    node.append({"id": 1})
    assert records(node) == [*rows, dict.fromkeys(rows[0]) | {"id": 1}]


def test_a_table_without_rows_keeps_its_columns(node):
    node.save(pd.DataFrame({"a": pd.array([], "Int64"), "b": pd.array([], "string")}))
    assert list(exposing(node, "pandas").load().columns) == ["a", "b"]
    node.save([])
    assert records(node) == list(node.__flowline_rows__(("a",))) == []


def test_a_table_can_be_saved_from_its_own_rows(node):
    node.save(ROWS)
    node.append(node.rows())
    node.save({**row, "x": row["x"] + 1} for row in node.rows())
    assert [row["x"] for row in records(node)] == [1.5, 3.25, 1.5, 3.25]


def test_the_fingerprint_follows_the_content(node):
    assert node.fingerprint() is None
    node.save(ROWS)
    first = node.fingerprint()
    node.save(ROWS[::-1])
    assert node.fingerprint() not in (None, first)
    node.save(ROWS)
    assert node.fingerprint() == node.rows().fingerprint() == first


TRICKY = ["", " ", "1", "007", "1.5", "1e5", "true", "nan", "NA", "2024-01-31", "01/02/2024", "=1+1", "# a", "_x0041_"]
TEXTS = st.sampled_from(TRICKY) | st.text(st.sampled_from("ab,;\t|\"' \n\r#=%:?-\ufeff\x85\x1fé😀"), max_size=6)
VALUES = [
    TEXTS,
    st.integers(-(2**53), 2**53),
    st.floats(allow_nan=False, allow_infinity=False),
    st.booleans(),
    st.dates(min_value=date(1900, 3, 1)),
    st.datetimes(min_value=datetime(1900, 3, 1)),
    st.sampled_from([time(0), time(23, 59, 59, 999999), time(10, 30, 0, 5000)]),
]


def shows_something_or_is_missing(row):
    """CSV files and workbooks mark a row of missing values with empty texts."""
    present = [value for value in row.values() if value is not None]
    return not present or any(str(value).strip() for value in present)


@st.composite
def tables(draw):
    names = draw(st.lists(TEXTS.map(str.strip).filter(bool), min_size=1, max_size=4, unique_by=str.casefold))
    row = st.fixed_dictionaries({name: st.none() | draw(st.sampled_from(VALUES)) for name in names})
    return draw(st.lists(row.filter(shows_something_or_is_missing), min_size=1, max_size=5))


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(rows=tables())
def test_what_was_saved_loads_back_equal(node, rows):
    node.save(rows)
    assert records(node) == rows


@pytest.mark.parametrize("make", NODES.values(), ids=NODES)
@pytest.mark.parametrize(("old", "new"), [(1, "42"), ("x", 42), (1.5, 2**60 + 1), (date(2024, 1, 31), 5), (True, 2)])
def test_appending_another_sort_of_value_is_refused_and_changes_nothing(make, old, new):
    node = make(exposed_type="records")
    node.save([{"a": old}])
    with pytest.raises(DataError, match="'a'"):
        node.append([{"a": new}])
    assert typed(records(node)) == typed([{"a": old}])


@pytest.mark.parametrize("make", NODES.values(), ids=NODES)
def test_a_save_does_not_take_its_types_from_the_one_before(make):
    node = make(exposed_type="values")
    for value in (1.5, 2, True, 3, 4.5, datetime(2024, 1, 31, 12), date(2024, 1, 31), datetime(2024, 1, 31)):
        node.save([{"a": value}])
        assert typed(node.load()) == typed([value])


@pytest.mark.parametrize("kind", [CSV, Excel, Parquet])
def test_declared_types_name_the_columns_of_a_file_without_rows(kind):
    kind("t", types={"path": str, "n": int, "day": "%d/%m/%Y", "tags": list}).save([])
    assert list(kind("t").load().columns) == ["path", "n", "day", "tags"]


def test_a_file_name_that_is_not_unicode_is_shown_in_the_error():
    with pytest.raises(DataError, match=r"photos/caf.udce9\.jpg.*rename"):
        Parquet("t").save([{"path": "photos/caf\udce9.jpg"}])


def test_a_table_is_missing_until_it_is_saved(node):
    assert node.is_missing()
    node.save(ROWS)
    assert (node.is_missing(), node.is_durable(), node.is_writable()) == (False, True, True)


@pytest.mark.parametrize("part", [lambda name: Excel("t.xlsx", name), lambda name: SQL("t.db", name)])
def test_sheets_and_tables_are_parts_of_their_file(part):
    (one := part("one")).save(ROWS)
    other = part("other")
    assert (one.is_missing(), other.is_missing()) == (False, True)
    assert (one.container_place(), one.part_kind()) == (other.container_place(), str)
    assert exposing(one, "arrow").moved_to(other) == exposing(other, "arrow")


def test_a_parquet_folder_includes_the_files_under_it():
    (part := Parquet("data/year=2024/a.parquet")).save(ROWS)
    assert Parquet("data").includes_place(part.place)
    assert not Parquet("dat").includes_place(part.place)
    assert Parquet("data").source_files() == part.source_files() == [str(part.path)]


BIG = [{"id": 2**53 + 1, "x": 0.5}, {"id": 2**53 + 3, "x": 1.5}, {"id": 7, "x": 2.5}]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.RecordBatch.from_pylist], ids=["pd", "pl", "pa"])
def test_a_stream_of_frames_is_saved_as_their_rows(node, frame):
    node = replace(node, types={"id": int}) if isinstance(node, Excel) else node
    frames = [frame(BIG[:2]), frame(BIG[2:])]
    node.save(iter(frames))
    node.append(pipe.input("n").map("n", "part", frames.__getitem__).output("part").stream([0, 1]))
    assert typed(records(node)) == typed(BIG * 2)
    with pytest.raises(DataError, match="not alike"):
        node.save([frames[0], BIG[0]])


def test_each_frame_of_a_stream_keeps_its_labels_but_not_its_row_numbers():
    frame, node = pd.DataFrame(BIG), Parquet("t.parquet")
    for parts in ([frame[:2], frame[2:]], [frame.iloc[[n]].set_index("id") for n in range(3)]):
        node.save(parts)
        pd.testing.assert_frame_equal(node.load(), frame)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pd", "pl"])
def test_a_frame_in_a_cell_is_a_list_of_its_rows(frame):
    (node := Parquet("t.parquet", exposed_type="records")).save([{"n": 1, "part": frame(BIG)}])
    assert typed(records(node)) == typed([{"n": 1, "part": BIG}])


def zipped():
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        archive.writestr("inner.csv", "a\n1\n")
    return contents.getvalue()


@pytest.mark.parametrize("make", [NODES["csv"], NODES["excel"], NODES["parquet"]], ids=["csv", "excel", "parquet"])
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 5\n".encode(), "LFS pointer"),
        (zipped(), "zip archive"),
        (b"", "empty"),
    ],
    ids=["pointer", "archive", "nothing"],
)
def test_a_file_that_is_something_else_is_named_as_such_and_not_added_to(make, contents, cause):
    path = write(make().path, contents)
    for attempt in [make().load, *[lambda: make().append(ROWS)] * bool(contents)]:
        with pytest.raises(DataError, match=rf"t\.\w+: .*{cause}"):
            attempt()
    assert path.read_bytes() == contents
