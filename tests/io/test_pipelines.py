"""Data sources at both ends of a pipeline."""

import threading
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from flowline import SchemaError, pipe
from flowline.io import (
    CSV,
    JSON,
    SQL,
    YAML,
    DataError,
    Excel,
    Files,
    Generic,
    JSONLines,
    NumPy,
    Parquet,
    Pickle,
    Text,
    Value,
)
from tests.io.support import write

TABLES = [CSV, Excel, Parquet, lambda path: SQL(path, table="t")]
KINDS = [*TABLES, JSONLines, JSON, YAML]
ROWS = [{"id": 1, "First Name": "Ann", "n": 10}, {"id": 2, "First Name": "Bob", "n": None}]


def passing(*names):
    return pipe.input(*names).output(*names)


@pytest.mark.parametrize("kind", [*KINDS, Pickle, lambda path: Value()])
def test_a_pipeline_reads_its_columns_by_name(kind):
    (node := kind("t")).save(ROWS)
    for source in (node, node.rows()):
        assert list(passing("n", "id").stream(source)) == [(10, 1), (None, 2)]
        assert list(passing("first_name").stream(source)) == ["Ann", "Bob"]
    with pytest.raises(SchemaError, match=r"no column 'age'.*'id', 'First Name', 'n'"):
        next(iter(passing("id", "age").stream(node)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_streams_columns_name_the_saved_ones_and_empty_is_null(kind):
    base = pipe.input("n")
    p = base.concat(base.filter("n", "big", "n", lambda n: n > 5))
    for output in (p.output("n", "big").stream([1, 9]), p.output("n", "big").stream([1, 9], prefetch=2)):
        kind("t").save(output)
        assert list(kind("t").rows()) == [{"n": 1, "big": None}, {"n": 9, "big": 9}]
    kind("t").save(passing("word")("one"))
    assert list(kind("t").rows()) == [{"word": "one"}]


@pytest.mark.parametrize("kind", TABLES)
def test_a_stream_without_rows_still_saves_its_columns(kind):
    kind("t").save(passing("a", "b").stream([]))
    assert list(kind("t").load().columns) == ["a", "b"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_node_can_be_both_the_source_and_the_target(kind):
    (node := kind("t")).save([{"n": n} for n in range(50)])
    node.save(pipe.input("n").map("n", "n", lambda n: n + 1).output("n").stream(node))
    assert [row["n"] for row in node.rows()] == list(range(1, 51))


def test_a_column_that_is_not_read_cannot_fail_the_run():
    node = CSV(write("t.csv", "id,day,note\n1,01/02/2024,\n,02/03/2024,x\n"))
    assert list(passing("id").stream(node)) == [1, None]


def test_a_key_may_first_appear_in_a_late_record():
    (node := JSONLines("t")).save([{"a": 1}] * 500 + [{"b": 2}])
    assert list(passing("a", "b").stream(node)) == [(1, None)] * 500 + [(None, 2)]
    with pytest.raises(SchemaError, match="'a', 'b'"):
        list(passing("c").stream(node))


def test_rows_without_names_go_by_position():
    assert list(passing("a", "b").stream(CSV(write("t.csv", "1,x\n"), header=False))) == [(1, "x")]
    assert list(passing("line").stream(Text("t.csv", lines=True))) == ["1,x"]
    assert list(passing("a", "b").stream(Generic(read=lambda: [(1, 2)]))) == [(1, 2)]
    with pytest.raises(DataError, match="does not give the columns a, b"):
        list(passing("a", "b").stream(Value(["ab"])))


def test_files_become_arrays_in_any_node_that_holds_arrays():
    for name in "ba":
        write(f"img/{name}.raw", name * 4)
    decode = pipe.input("path").map("path", "image", lambda path: np.fromfile(path, np.uint8).reshape(2, 2))
    expected = np.full((2, 2, 2), [[[97]], [[98]]], np.uint8)
    for node in (Parquet("t.parquet", exposed_type="numpy"), NumPy("t.npy"), Pickle("t.p")):
        node.save(decode.output("image").stream(Files("img/*.raw")))
        np.testing.assert_array_equal(node.load(), expected, strict=True)


@pytest.mark.parametrize("kind", [*KINDS, NumPy, lambda path: Text(path, lines=True)])
def test_a_failed_save_ends_the_run(kind):
    closed = threading.Event()

    def source():
        try:
            yield from range(100_000)
        finally:
            closed.set()

    stream = pipe.input("n").map("n", "odd", lambda n: object()).output("odd").stream(source())
    with pytest.raises(DataError):
        kind("t").save(stream)
    assert closed.is_set()


def test_closing_a_stream_midway_leaves_no_reading_thread(small_blocks):
    node = CSV(write("t.csv", "n\n" + "1\n" * 200))
    with passing("n").stream(node) as stream:
        assert next(iter(stream)) == 1
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("flowline-io")]


def test_a_csv_file_streams_in_the_memory_of_a_few_blocks(monkeypatch):
    monkeypatch.setattr("flowline.io.csv.cells.BLOCK_BYTES", 100_000)
    node = CSV(write("t.csv", "n,text\n" + f"1,{'x' * 998}\n" * 10_000))
    next(iter(node.rows()))
    tracemalloc.start()
    try:
        assert sum(passing("n").stream(node)) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 20 * 100_000
    finally:
        tracemalloc.stop()


def test_large_rows_are_saved_and_read_in_bounded_memory():
    def peak_while(rows):
        return max(tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() for _ in rows)

    peaks = []

    def image(n):
        peaks.append(peak_while([n]))
        return np.full((250, 250), n, np.float64)

    tracemalloc.start()
    try:
        Parquet("t.parquet").save(pipe.input("n").map("n", "image", image).output("image").stream(range(300)))
        peaks.append(peak_while(passing("image").stream(Parquet("t.parquet"))))
    finally:
        tracemalloc.stop()
    assert max(peaks) < 300 * 500_000 / 2
