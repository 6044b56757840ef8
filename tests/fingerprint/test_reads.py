"""A recording holds what its block read, and nothing else."""

import os
import pickle
import shutil
import threading
from pathlib import Path

import pytest

from flowline.fingerprint.reads import Reads, current, recording, unrecorded


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("a")


def names(reads, kind):
    return sorted(map(os.path.basename, reads.of(kind)))


def test_it_holds_files_that_were_opened_or_looked_for_and_folders_that_were_listed():
    os.mkdir("photos")
    with recording() as reads:
        Path("a.txt").read_text()
        Path("missing.txt").exists()
        Path("new.txt").write_text("")
        os.listdir("photos")
    assert names(reads, "file") == ["a.txt", "missing.txt"]
    assert (names(reads, "folder"), names(reads, "written")) == (["photos"], ["new.txt"])


def test_it_travels_by_pickle_without_the_values_of_variables(monkeypatch):
    monkeypatch.setenv("DB_PW", "correct-horse")
    with recording() as reads:
        assert not reads and current() is reads
        assert os.environ["DB_PW"] == "correct-horse"
    pickled = pickle.dumps(reads)
    assert b"correct-horse" not in pickled
    (merged := Reads()).merge(pickle.loads(pickled))
    assert names(merged, "variable") == ["DB_PW"]


def test_a_thread_started_by_hand_and_an_inner_recording_count_but_bookkeeping_does_not():
    with recording() as reads:
        thread = threading.Thread(target=Path("a.txt").read_text)
        thread.start()
        thread.join()
        with recording():
            os.path.exists("inner.txt")
        with unrecorded():
            os.path.exists("books.txt")
    assert names(reads, "file") == ["a.txt", "inner.txt"]


def test_values_that_name_files_are_found_at_any_depth():
    Path("b.txt").touch()
    (reads := Reads()).note_values([1, "words", "no\0path", {"photos": [("a.txt",)]}, ["b.txt"] * 5000, "."])
    assert names(reads, "named") == ["a.txt", "b.txt"]


def test_the_standard_library_works_as_ever_and_is_left_as_it_was():
    before = os.stat, type(os.environ).__getitem__
    with recording():
        shutil.copy2("a.txt", "b.txt", follow_symlinks=False)
        assert pickle.loads(pickle.dumps(os.stat))("b.txt").st_size == 1
        with pytest.raises(TypeError, match="path should be"):
            os.stat(None)
    assert (os.stat, type(os.environ).__getitem__) == before and current() is None
