"""Parameters and pickles that name flowline's classes as the first release had them."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from flowline import Scenario, io
from flowline.io import JSON, Pickle, Value
from flowline.jobs import JobError
from flowline.jobs.binding import flavour
from tests.jobs.released_values import EQUAL, OTHERS


@pytest.fixture
def stored(_in_an_empty_folder):
    os.mkdir(".flowline")
    with closing(sqlite3.connect(".flowline/state.sqlite")) as db:
        db.executescript(Path(__file__).with_name("released-values.sql").read_text() + "PRAGMA user_version = 1;")
        Path("nodes.p").write_bytes(db.execute("SELECT value FROM settings WHERE key = 'value:nodes'").fetchone()[0])
    return lambda name: Scenario.open("low")[Value(name=name)].load()


def test_data_nodes_marks_and_results_are_found_where_they_have_moved(stored):
    assert {name: stored(name) for name in EQUAL} == EQUAL
    assert Pickle("nodes.p").load() == EQUAL["nodes"]
    assert stored("results")[0].get() == [1]


def test_operators_still_work(stored):
    operators = stored("operators")
    assert [*map(type, operators)] == [*map(type, OTHERS["operators"])]
    photo = np.arange(108, dtype=np.uint8).reshape(6, 6, 3)
    for old, new in zip(operators[:2], OTHERS["operators"], strict=False):
        assert np.array_equal(old(photo), new(photo))


def test_a_pipeline_still_works(stored):
    assert list(stored("pipeline").stream([-1, 2, 3])) == [3, 3]
    rows = [(0, "ab"), (1, "xyz"), (1, "?"), (2, "c")]
    assert list(stored("every verb").stream(rows)) == [["b20z30c10"]]


def test_it_is_still_known_who_last_wrote_a_shared_file(stored):
    with closing(sqlite3.connect(".flowline/state.sqlite")) as db, db:
        db.execute("UPDATE writers SET place = ?", [os.path.realpath("shared.json").encode()])
    (shared := JSON("shared.json")).save(2)
    assert Scenario.compare(shared) == {"high": 2}


def test_a_parameter_whose_class_is_gone_is_named_and_can_be_replaced(stored):
    with closing(sqlite3.connect(".flowline/state.sqlite")) as db, db:
        db.execute("UPDATE settings SET value = ? WHERE key = 'value:marks'", [b"cgone\nModel\n."])
    with pytest.raises(JobError, match=r"name='marks'.*gone"):
        stored("marks")
    Scenario.open("low")[Value(name="marks")] = 1
    assert stored("marks") == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_the_store_becomes_private(stored):
    os.chmod(".flowline/state.sqlite", 0o644)
    Scenario.list()
    assert not os.stat(".flowline/state.sqlite").st_mode & 0o077


def test_a_stand_in_is_known_for_the_same_data_node_though_its_class_has_new_options():
    released = {
        "Bytes": "e936f0ea",
        "CSV": "2fe350f2",
        "Excel": "83162cd4",
        "Files": "19ed8ae8",
        "JSON": "a0e9b485",
        "JSONLines": "4b0c0d6b",
        "NumPy": "7307daba",
        "Parquet": "b83ce67f",
        "Pickle": "97804e70",
        "Text": "946e7398",
        "YAML": "19674fc5",
    }
    assert {kind: flavour(getattr(io, kind)("a"))[:8] for kind in released} == released
