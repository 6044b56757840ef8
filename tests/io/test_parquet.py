import pickle
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowline import pipe
from flowline.io import CSV, SQL, DataError, Excel, Parquet
from flowline.io.parquet.files import pieces
from tests.io.support import records, typed, write


def node(path="t.parquet", **options):
    return Parquet(path, exposed_type="records", **options)


def test_rich_values_load_back_as_they_were():
    row = {
        "big": 2**64 - 1,
        "nan": float("nan"),
        "bytes": b"\0",
        "price": Decimal("0.10"),
        "at": datetime(2024, 1, 1, tzinfo=UTC),
        "span": timedelta(1, 1, 1),
        "id": uuid.UUID(int=5),
        "ids": [2**53 + 1, None],
        "box": {"size": [1.5], "label": "x"},
        "counts": {1: "a"},
        "extras": [{}],
        "a.b": 1,
        "a": {"b": 2},
    }
    node().save([row, dict.fromkeys(row)])
    assert typed(records(node())) == typed([row, dict.fromkeys(row)])
    assert Parquet("t.parquet").load()["ids"][0] == [2**53 + 1, None]
    assert list(node().__flowline_rows__(("a.b", "big"))) == [(1, 2**64 - 1), (None, None)]


@pytest.mark.parametrize(
    ("shapes", "tensor"),
    [
        ([(2, 3)] * 30, True),
        ([(4,)] * 30, False),
        ([(2, 3)] * 29 + [(1, 5)], False),
        ([(2, 3, 1)] * 29 + [None], False),
        ([None] * 9 + [(2, 3)], False),
        ([(0,), (3,)], False),
    ],
)
def test_arrays_load_back_with_their_shape_and_dtype(shapes, tensor):
    random = np.random.default_rng(0)
    arrays = [shape and random.random(shape, np.float32) for shape in shapes]
    node().save({"image": array} for array in arrays)
    assert isinstance(pq.read_schema("t.parquet").field("image").type, pa.FixedShapeTensorType) == tensor
    for loaded in ([row["image"] for row in node().rows()], Parquet("t.parquet").load()["image"]):
        for array, expected in zip(loaded, arrays, strict=True):
            np.testing.assert_array_equal(array, expected, strict=True)
            assert array is None or array.flags.writeable


def test_nested_values_widen_too():
    node().save([*[{"v": {"a": []}}] * 30, {"v": {"b": "x", "a": [1]}}, *[{"v": {"a": [0.5]}}] * 200])
    assert [row["v"] for row in records(node())[29:32]] == [
        {"a": [], "b": None},
        {"a": [1], "b": "x"},
        {"a": [0.5], "b": None},
    ]


def test_empty_dicts_can_be_followed_by_fuller_ones():
    node().save([{"v": {}}])
    node().append([{"v": {"a": 1}}])
    assert records(node()) == [{"v": {"a": None}}, {"v": {"a": 1}}]


def test_a_dataframe_keeps_its_index_and_dtypes():
    frame = pd.DataFrame(
        {
            "kind": pd.Categorical(["b", "a"], ["b", "a"], ordered=True),
            "small": np.array([1, 2], np.int8),
            "n": pd.array([1, 2], "Int64"),
            "at": pd.to_datetime(["2024-01-01", "2024-07-01"]).tz_localize("Europe/Oslo"),
            "tags": [["x"], []],
        },
        index=[7, 3],
    )
    for saved in (frame, frame.set_index("small"), frame.reset_index(drop=True)):
        Parquet("t.parquet").save(saved)
        pd.testing.assert_frame_equal(Parquet("t.parquet").load(), saved)
    Parquet("t.parquet").append(frame)
    assert Parquet("t.parquet").load()["small"].to_dict() == {0: 1, 1: 2, 2: 1, 3: 2}


def test_a_folder_is_one_table_with_the_columns_of_all_its_parts():
    node("data/shop=0042/year=2023/a.parquet").save([{"n": 1}])
    node("data/shop=17/year=2024/a.parquet").save([{"n": 2.5, "note": "new"}])
    write("data/_SUCCESS", "")
    assert typed(records(node("data"))) == typed(
        [{"n": 1.0, "shop": "0042", "year": 2023, "note": None}, {"n": 2.5, "shop": "17", "year": 2024, "note": "new"}]
    )
    assert list(node("data").__flowline_rows__(("note", "year"))) == [(None, 2023), ("new", 2024)]


def test_a_folder_takes_new_parts_but_none_that_would_spoil_it():
    folder = node("data")
    node("data/a.parquet").save([{"n": 1}])
    before = folder.fingerprint()
    folder.append([{"n": 2}])
    assert folder.fingerprint() != before
    with pytest.raises(DataError, match="column 'n'"):
        folder.append([{"n": "x"}])
    with pytest.raises(DataError, match="folder"):
        folder.save([{"n": 3}])
    assert records(folder) == [{"n": 1}, {"n": 2}]


def test_a_file_that_is_cut_short_is_named():
    node("data/a.parquet").save([{"n": 1}])
    write("data/b.parquet", Path("data/a.parquet").read_bytes()[:-9])
    with pytest.raises(DataError, match=r"b\.parquet: It is not a whole Parquet file"):
        node("data").load()


def test_a_table_larger_than_the_memory_for_saving_is_whole(monkeypatch):
    monkeypatch.setattr("flowline.io.table.spool._MEMORY_BYTES", 100)
    node().save({"n": n, "v": np.full((2, 2), n)} for n in range(3000))
    assert [(row["n"], row["v"].sum()) for row in node().rows()] == [(n, 4 * n) for n in range(3000)]


def test_labels_that_pandas_stored_as_a_range_are_a_column_and_survive_an_append():
    frame = pd.DataFrame({"v": [1.5, 2.5, 3.5]}, index=pd.RangeIndex(10, 16, 2, name="id"))
    frame.to_parquet("t.parquet", row_group_size=2)
    pd.testing.assert_frame_equal(Parquet("t.parquet").load(), frame)
    assert list(pipe.input("id").output("id").stream(node())) == [10, 12, 14]
    node().append([{"id": 99, "v": 4.5}])
    assert [row["id"] for row in records(node())] == [10, 12, 14, 99]


def test_a_repeated_column_name_is_an_error_that_names_it():
    pq.write_table(pa.table([[1], [2]], ["a", "a"]), "t.parquet")
    with pytest.raises(DataError, match="'a'"):
        node().load()


@pytest.mark.parametrize("place", ["parts", "parts/year=2024/a.parquet", "empty.parquet"])
def test_the_pieces_of_a_table_make_the_table(place):
    frame = pd.DataFrame({"id": range(10, 30, 2), "n": range(10)}).set_index("id")
    frame.to_parquet(write("parts/year=2024/a.parquet", ""), row_group_size=4)
    Parquet("parts/year=2025/b.parquet").save([{"n": 0.5, "extra": "x"}])
    Parquet("empty.parquet").save(pa.table({"n": pa.array([], pa.int64())}))
    node = Parquet(place, types={"n": float}, exposed_type="arrow")
    functions = pickle.loads(pickle.dumps(pieces(node._location, node.types)))
    assert pa.concat_tables(batch for piece in functions for batch in piece()).equals(node.load())


@pytest.mark.parametrize("is_nested", [False, True])
def test_objects_that_ray_pickled_are_refused_where_arrow_would_unpickle_them(tmp_path, is_nested):
    class Pickled(pa.ExtensionType):
        def __init__(self):
            super().__init__(pa.large_binary(), "ray.data.arrow_pickled_object")

        def __arrow_ext_serialize__(self):
            return b""

        @classmethod
        def __arrow_ext_deserialize__(cls, storage_type, serialized):
            return cls()

    column = pa.ExtensionArray.from_storage(Pickled(), pa.array([b"N."], pa.large_binary()))
    pq.write_table(
        pa.table({"x": pa.StructArray.from_arrays([column], ["y"]) if is_nested else column}), tmp_path / "t"
    )
    pa.register_extension_type(Pickled())
    try:
        with pytest.raises(DataError, match="'x' holds objects that Ray pickled"):
            Parquet(tmp_path / "t").load()
    finally:
        pa.unregister_extension_type(Pickled().extension_name)


@pytest.mark.parametrize("total", [0, 2, 9])
def test_a_wrong_total_in_the_footer_changes_no_row(total):
    pq.write_table(pa.table({"id": range(6)}), "t.parquet", row_group_size=3)
    # In the footer's Thrift encoding, these bytes are the total of 6 rows and the start of a list of two row groups.
    before, _, after = Path("t.parquet").read_bytes().rpartition(b"\x16\x0c\x19\x2c")
    write("t.parquet", before + bytes([0x16, total * 2, 0x19, 0x2C]) + after)
    assert pq.read_metadata("t.parquet").num_rows == total
    assert (records(node()), node()._row_count()) == ([{"id": n} for n in range(6)], 6)
    node().append([{"id": 6}])
    assert records(node()) == [{"id": n} for n in range(7)]


@pytest.mark.parametrize(
    ("log", "name", "folder"),
    [
        ("_delta_log/0.json", "Delta", "lake/t"),
        ("_delta_log/0.json", "Delta", "lake"),
        ("_delta_log/0.json", "Delta", "lake/t/year=2024"),
        (".hoodie/hoodie.properties", "Hudi", "lake/t"),
        ("metadata/v1.metadata.json", "Iceberg", "lake/t"),
    ],
)
def test_a_folder_whose_log_tells_the_current_files_is_refused(log, name, folder):
    node("lake/t/year=2024/a.parquet").save([{"n": 1}])
    write(f"lake/t/{log}", "{}")
    for attempt in (node(folder).load, lambda: node(folder).append([{"n": 2}])):
        with pytest.raises(DataError, match=name):
            attempt()


def test_a_folder_named_like_a_missing_value_keeps_its_name():
    node("data/region=1/a.parquet").save([{"n": 1}])
    node("data/region=NA/a.parquet").save([{"n": 2}])
    assert [row["region"] for row in records(node("data"))] == ["1", "NA"]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([0, 253_402_300_800 * 10**6], pa.timestamp("us")),
        pa.array([0, 253_402_300_800], pa.timestamp("s", "UTC")),
        pa.array([0, 3_000_000], pa.date32()),
        pa.array([0, -800_000], pa.date32()),
        pa.array([[0], [3_000_000]], pa.list_(pa.date32())),
    ],
    ids=lambda column: str(column.type),
)
def test_a_year_that_python_lacks_is_kept_by_arrow_and_otherwise_refused_with_its_column(column):
    node().save(table := pa.table({"valid_to": column}))
    assert Parquet("t.parquet", exposed_type="arrow").load()[0].chunk(0).cast(column.type).equals(column)
    others = (partial(other.save, table) for other in (CSV("t.csv"), Excel("t.xlsx"), SQL("t.db", "t")))
    for attempt in (node().load, lambda: list(node().__flowline_rows__(("valid_to",))), *others):
        with pytest.raises(DataError, match=r"'valid_to' .* 9999"):
            attempt()


def test_categories_that_together_outgrow_their_codes_load_again(tmp_path):
    table, names = Parquet(tmp_path / "t.parquet"), [f"name {number}" for number in range(400)]
    frames = [pd.DataFrame({"name": pd.Categorical(names[at : at + 100])}) for at in range(0, 400, 100)]
    table.save(iter(frames[:3]))
    table.append(frames[3])
    assert table.load()["name"].tolist() == names
