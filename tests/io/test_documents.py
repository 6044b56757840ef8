"""Text, Bytes, Pickle, JSON, JSONLines, YAML and NumPy."""

import json
import pickle
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from flowline.io import JSON, YAML, Bytes, DataError, JSONLines, NumPy, Pickle, Text
from tests.io.support import typed, write

quick = settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
TEXTS = st.text() | st.sampled_from(["NO", "yes", "~", "1e3", "1.5e3", "0042", "0o7", "12:30", "2024-01-31", "=", "<<"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.parametrize("kind", [JSON, JSONLines, YAML, Pickle])
@quick
@given(documents=st.lists(DOCUMENTS, max_size=3))
def test_any_document_loads_back_equal(kind, documents):
    kind("t").save(documents)
    assert typed(kind("t").load()) == typed(list(kind("t").rows())) == typed(documents)


@quick
@given(text=st.text())
@example("\ufeffa")
@example("a\0")
@example("a\r\nb\r")
def test_any_text_loads_back_equal(text):
    Text("t").save(text)
    assert Text("t").load() == text
    lines = text.replace("\r", "").split("\n")
    node = Text("lines", lines=True)
    node.save(lines)
    node.append(lines)
    assert node.load() == list(node.rows()) == lines * 2


@pytest.mark.parametrize(
    ("node", "data"),
    [
        (Text, ["a"]),
        (lambda path: Text(path, lines=True), "one letter a line?"),
        (lambda path: Text(path, lines=True), ["two\nlines"]),
        (Bytes, "text"),
        (Bytes, 5),
        (JSON, {1: "a"}),
        (JSON, {"a": {1, 2}}),
        (JSONLines, {"not": "rows"}),
        (JSON, Text("other")),
        (YAML, object()),
        (NumPy, [1, "a"]),
        (NumPy, [0.5, 2**53 + 1]),
        (NumPy, [[1], [1, 2]]),
        (NumPy, {"a": 1}),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_and_the_old_file_stays(node, data):
    path = write("t", "old")
    with pytest.raises(DataError):
        node(path).save(data)
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("t", "old")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_files_from_windows_read_like_clean_ones(encoding):
    path = write("t", '{"city": "Köln"}\r\n\r\n'.encode(encoding))
    named = {"encoding": None if encoding.startswith("utf-8") else encoding}
    assert JSON(path).load() == YAML(path, **named).load() == {"city": "Köln"}
    JSONLines(path, **named).append({"city": "Graz"})
    assert JSONLines(path, **named).load() == [{"city": "Köln"}, {"city": "Graz"}]
    assert Text(path, lines=True, **named).load()[:2] == ['{"city": "Köln"}', ""]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_appending_never_mixes_two_encodings(encoding):
    path = write("t", before := "Köln\n".encode(encoding))
    with pytest.raises(DataError, match=f'encoding="{encoding}"'):
        Text(path, lines=True).append("Zürich")
    assert path.read_bytes() == before


def test_saving_leaves_the_data_as_it_was():
    data = {"inner": {"day": date(2024, 1, 31)}, "twice": [shared := [1], shared]}
    JSON("t").save(data)
    YAML("t").save(data)
    assert data["inner"] == {"day": date(2024, 1, 31)}
    assert "&" not in Path("t").read_text()


def test_masked_rows_are_refused_rather_than_unmasked():
    with pytest.raises(DataError, match="missing values"):
        NumPy("t.npy").save(np.ma.array([1, 2], mask=[False, True]) for _ in range(3))


@pytest.mark.parametrize("kind", [Text, JSON, JSONLines, YAML])
def test_a_code_page_is_asked_for_and_never_guessed(kind):
    path = write("t", '"Köln"'.encode("cp1252"))
    with pytest.raises(DataError, match="encoding="):
        kind(path).load()
    assert "Köln" in kind(path, encoding="cp1252").load()


def test_json_takes_numpy_values_and_dates():
    day = np.datetime64("2024-01-31T10:00:00", "ns")
    JSON("t").save(
        {"n": np.int64(3), "x": np.float32(0.5), "v": np.eye(1, dtype=bool), "at": day, "d": date(2024, 1, 31)}
    )
    expected = {"n": 3, "x": 0.5, "v": [[True]], "at": "2024-01-31T10:00:00", "d": "2024-01-31"}
    assert typed(json.loads(Path("t").read_text())) == typed(expected)


def test_json_escapes_half_a_surrogate_pair():
    JSON("t").save("\ud83d é")
    assert JSON("t").load() == "\ud83d é"


@pytest.mark.parametrize("kind", [JSON, YAML])
def test_a_number_that_no_float_holds_loads_as_a_decimal(kind):
    loaded = kind(write("t", "[0.1, 0.10000000000000000001, 1.0e+400]")).load()
    assert typed(loaded) == typed([0.1, Decimal("0.10000000000000000001"), Decimal("1e400")])


@pytest.mark.parametrize("kind", [JSON, JSONLines, YAML])
def test_endless_nesting_is_refused(kind):
    with pytest.raises(DataError):
        kind(write("t", "[" * 200_000 + "]" * 200_000)).load()
    (loop := []).append(loop)
    with pytest.raises(DataError, match="holds itself"):
        kind("t").save(loop)


@pytest.mark.parametrize("line", ['{"a": ', '{"a": 1} {"a": 2}'])
def test_a_bad_json_line_is_named(line):
    with pytest.raises(DataError, match="Line 3"):
        JSONLines(write("t", f"1\n\n{line}\n")).load()


@pytest.mark.parametrize(("kind", "text"), [(JSON, "[1,\n// note\n2]"), (YAML, "a:\n\tnote: 1")])
def test_a_mistake_is_shown_with_its_line(kind, text):
    with pytest.raises(DataError, match=r"line 2.*note"):
        kind(write("t", text)).load()


def test_json_lines_can_be_a_table():
    path = write("t", '{"id": 9007199254740993, "doc": {"a": 1}}\n{"doc": {"b": 2}, "late": 1}\n')
    frame = JSONLines(path, exposed_type="pandas").load()
    assert frame["id"].tolist() == [9007199254740993, pd.NA]
    assert frame["doc"].tolist() == [{"a": 1}, {"b": 2}]
    JSONLines("out").save(frame)
    assert JSONLines("out").load() == [
        {"id": 9007199254740993, "doc": {"a": 1}, "late": None},
        {"id": None, "doc": {"b": 2}, "late": 1},
    ]


def test_yaml_changes_no_code_into_a_number():
    text = "[NO, on, 0042, 12:30, +4712345678, 1e-3, 1_000, 0x10, 2024-01-31, true, ~]"
    expected = ["NO", "on", "0042", "12:30", "+4712345678", 0.001, 1000, 16, date(2024, 1, 31), True, None]
    assert typed(YAML(write("t", text)).load()) == typed(expected)


def test_saved_yaml_means_the_same_to_other_readers():
    YAML("t").save(data := {"z": "NO", 1: [1e-7, "1e3", datetime(2024, 1, 31, 10)], "a": {2}, "b": b"\xff"})
    assert list(yaml.safe_load(Path("t").read_text()).items()) == list(YAML("t").load().items()) == list(data.items())


def test_yaml_merges_anchors_but_refuses_a_repeated_key():
    assert YAML(write("t", "a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")).load()["b"] == {"x": 1, "y": 3}
    with pytest.raises(DataError, match="Line 3 repeats the key 'a'"):
        YAML(write("t", "a: 1\nb: 2\na: 3")).load()


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_only_pickle_runs_code_from_a_file():
    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", a=np.array([Trap()]))
    tagged, pickled = write("t.yaml", "!!python/object/apply:open [sprung, w]"), write("p.npy", pickle.dumps(Trap()))
    for node in (NumPy("objects.npy"), NumPy("objects.npz"), NumPy(pickled), YAML(tagged)):
        for attempt in (node.load, lambda node=node: list(node.rows())):
            with pytest.raises(DataError):
                attempt()
    assert not Path("sprung").exists()


@pytest.mark.parametrize("name", ["t.npy", "t.npy.gz", "t.npy.xz", "memory://numpy/t.npy"])
@pytest.mark.parametrize("order", "CF")
def test_an_array_loads_back_whole_and_by_rows(name, order):
    NumPy(name).save(array := np.arange(12, dtype=np.float32).reshape(4, 3).copy(order))
    np.testing.assert_array_equal(NumPy(name).load(), array, strict=True)
    np.testing.assert_array_equal(np.stack(list(NumPy(name).rows())), array, strict=True)


def test_lazy_rows_make_one_array():
    NumPy("t.npy").save(iter([[1, 2], [3, 4.5]]))
    assert np.load("t.npy").tolist() == [[1, 2], [3, 4.5]]
    with pytest.raises(DataError, match="no one array"):
        NumPy("t.npy").save(iter([[1, 2], [3]]))


def test_named_arrays_share_a_npz_file():
    NumPy("t.npz").save({"file": [1, 2], "y": np.eye(2)})
    assert {name: array.tolist() for name, array in NumPy("t.npz").load().items()} == {
        "file": [1, 2],
        "y": [[1, 0], [0, 1]],
    }


@pytest.mark.parametrize("kind", [JSON, JSONLines, YAML])
def test_a_number_that_no_float_holds_is_saved_as_a_number(kind):
    numbers = [Decimal("0.10000000000000000001"), Decimal("-1e400"), Decimal(10**30 + 1), "0.10000000000000000001"]
    kind("t").save(numbers)
    assert kind("t").load() == numbers


def test_the_labels_of_a_series_are_never_dropped():
    counts = pd.Series([2024, 2024, 2020], name="year").value_counts()
    JSONLines("t").save(counts)
    assert JSONLines("t").load() == [{"year": 2024, "count": 2}, {"year": 2020, "count": 1}]
    YAML("t").save(counts)
    assert YAML("t").load() == {2024: 2, 2020: 1}
    with pytest.raises(DataError, match="repeats a label"):
        JSON("t").save(pd.Series([1, 2], index=["a", "a"]))


@pytest.mark.parametrize("text", ["1: a\n1.0: b", "1: a\ntrue: b", "16: a\n0o20: b", "~: a\nnull: b"])
def test_yaml_keys_that_are_one_key_in_a_dict_are_refused(text):
    with pytest.raises(DataError, match="Line 2 repeats the key"):
        YAML(write("t.yaml", text)).load()
