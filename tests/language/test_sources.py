"""What `stream` and `batch` take as rows."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from flowline import SchemaError, pipe


def polars():
    return pytest.importorskip("polars", reason="Polars has no wheel for the free-threaded build")


one = pipe.input("a").output("a")
two = pipe.input("a", "b").output("a", "b")
TABLES = {
    "pandas": pd.DataFrame,
    "pandas with an index": lambda columns: pd.DataFrame(columns).rename(index=lambda i: -i),
    "polars": lambda columns: polars().DataFrame(columns),
    "arrow": pa.table,
    "record batch": pa.record_batch,
    "record array": lambda columns: pd.DataFrame(columns).to_records(index=False),
    "dict of lists": dict,
    "dict of arrow arrays": lambda columns: {name: pa.array(values) for name, values in columns.items()},
}


def test_with_one_column_each_item_is_the_value_itself():
    rows = [(1,), {"a": 2}, "text", None]
    assert list(one.stream(rows)) == [result[0] for result in one.batch(rows)] == rows


def test_with_several_columns_an_item_is_a_sequence_or_a_mapping():
    rows = [(1, 2), [1, 2], np.array([1, 2]), {"b": 2, "other": 0, "a": 1}, pd.Series({"b": 2, "a": 1})]
    assert list(two.stream(rows)) == [(1, 2)] * 5


def test_a_database_row_gives_its_values_by_name():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert list(two.stream(database.execute("select 2 as b, 1 as a"))) == [(1, 2)]


@pytest.mark.parametrize("row", [(1,), (1, 2, 3), 1, "ab", {1, 2}, {"a": 1}, defaultdict(int, a=1)])
def test_a_row_that_does_not_fill_the_columns_is_refused_by_number(row):
    with pytest.raises(SchemaError, match=r"'b'|\(a, b\)") as caught:
        list(two.stream([(1, 2), row]))
    assert "input row 1" in caught.value.__notes__[0]


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_its_columns_by_name(kind):
    numbers = list(range(2500))
    table = TABLES[kind]({"other": numbers, "b": [n / 2 for n in numbers], "a": [2**60 + n for n in numbers]})
    assert list(two.stream(table)) == [(2**60 + n, n / 2) for n in numbers]
    assert [result[0] for result in one.batch(table)] == [2**60 + n for n in numbers]


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_without_a_column_is_refused_with_those_that_it_has(kind):
    with pytest.raises(SchemaError, match=r"'b'.*a, B"):
        two.stream(TABLES[kind]({"a": [1], "B": [2]}))


def test_a_table_with_a_name_twice_is_refused():
    with pytest.raises(SchemaError, match="2 columns named 'a'"):
        one.stream(pd.DataFrame([[1, 2]], columns=["a", "a"]))


@pytest.mark.parametrize(
    "make",
    [
        pa.array,
        lambda values: pa.chunked_array([values]),
        lambda values: polars().Series(values),
        lambda values: pa.table({"a": values}),
        lambda values: polars().DataFrame({"a": values}),
    ],
)
def test_arrow_and_polars_give_plain_python_values(make):
    found = list(one.stream(make([[1, 2], None])))
    assert [type(value) for value in found] == [list, type(None)]
    assert found[0] == [1, 2]


@pytest.mark.parametrize(
    ("rows", "hint"),
    [
        ("photo.jpg", "put it in a list"),
        (Path("photos"), "put it in a list"),
        (b"data", "put it in a list"),
        (5, "call the pipeline"),
        ({"a": 1, "b": 2}, r"p\(\*\*row\)"),
        ({"a": "xy", "b": "zw"}, r"p\(\*\*row\)"),
        ({"a": [1], "b": [1, 2]}, "one length"),
        (pd.DataFrame({"a": [5], "b": [6]}).to_dict(), "holds lists"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_not_rows_is_refused_with_a_hint(rows, hint):
    for run in (two.stream, two.batch):
        with pytest.raises(SchemaError, match=hint):
            run(rows)


def test_a_lazy_frame_is_refused_with_a_hint():
    for run in (two.stream, two.batch):
        with pytest.raises(SchemaError, match="collect"):
            run(polars().LazyFrame({"a": [5], "b": [6]}))


class Dataset:
    def __init__(self, values, length):
        self.values, self.length = values, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.values[index]


def test_a_dataset_is_read_by_index_up_to_its_length():
    assert list(one.stream(Dataset("abc", 2))) == ["a", "b"]


def test_a_datasets_own_index_error_does_not_end_the_stream_quietly():
    with pytest.raises(IndexError):
        list(one.stream(Dataset("abc", 4)))
