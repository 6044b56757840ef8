import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flowline import Scenario
from flowline.io import Parquet, Pickle
from flowline.jobs import JobError
from tests.jobs import saved_job as job


@pytest.fixture(autouse=True)
def _restored(_in_an_empty_folder):
    os.mkdir(".flowline")
    with closing(sqlite3.connect(".flowline/state.sqlite")) as db:
        db.executescript(Path(__file__).with_name("job-v1.sql").read_text() + "PRAGMA user_version = 1;")
    job.words.save("a b c")
    job.count.save(5)
    Pickle(".flowline/scenarios/full/kept.p").save(5)


def test_parameters_history_and_managed_files_open_whole():
    assert Scenario.list() == ["full", "swapped"]
    full = Scenario.open("full", job.nodes())
    assert full["weights"].load() == job.WEIGHTS
    assert [entry.status["count_words"] for entry in full.history] == ["ran", "skipped"]
    assert "2020" in full.history[0].parameters["weights"]
    Scenario.open("full").delete()
    assert os.listdir(".flowline/scenarios") == []


def test_stand_ins_keep_their_formats_and_options():
    swapped = Scenario.open("swapped")
    expected = job.stand_ins()
    expected[job.SQL("in.db", "t")] = Parquet("swapped/t.parquet", exposed_type="polars")
    assert {data: swapped[data] for data in expected} == expected
    with pytest.raises(JobError, match="Assign it again"):
        swapped[job.login]


@pytest.mark.parametrize(("text", "count"), [("a b c", 5), ("a b", 4)])
def test_a_record_is_read_and_lets_nothing_stale_through(text, count):
    job.words.save(text)
    full = Scenario.open("full", job.nodes())
    result = full.submit()
    assert "no record" not in result.reasons["count_words"]
    assert result[Pickle(name="kept")] == count
    assert set(full.submit().status.values()) == {"skipped"}
