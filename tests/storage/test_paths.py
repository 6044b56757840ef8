"""What paths and patterns mean. These tests need no compiled library, so they also run under Wine."""

import ntpath
import os
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from flowline import storage
from flowline.io import Files, Text
from flowline.storage import listing, locations


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("*.jpg", ["B.JPG", "a.jpg"]),
        ("*.JPG", ["B.JPG", "a.jpg"]),
        ("*.jp*g", ["B.JPG", "a.jpg", "c.Jpeg"]),
        ("*.csv.gz", ["d.CSV.GZ"]),
        ("*.gz", ["d.CSV.GZ"]),
        ("**/*.jpg", ["B.JPG", "a.jpg", "in/e.Jpg"]),
    ],
)
def test_an_extension_matches_in_any_letter_case(pattern, found):
    make("a.jpg", "B.JPG", "c.Jpeg", "d.CSV.GZ", "in/e.Jpg", "jpg")
    assert storage.find(pattern)[1] == found


def test_a_name_that_exists_is_taken_literally():
    make("set [1]/a[0].txt", "set 1/a0.txt")
    assert storage.find("set [1]/*.txt")[1] == storage.find("set [1]/a[0].txt")[1] == ["a[0].txt"]


def test_listed_paths_are_spelled_as_the_system_spells_them():
    make("in/a/b.txt")
    for pattern in "in", "in/**/*.txt", os.path.join("in", "*", "*.txt"), Path("in").absolute().as_uri():
        assert [row["path"] for row in Files(pattern).rows()] == [str(Path("in/a/b.txt").absolute())]


@pytest.mark.parametrize("name", ["a b.txt", "größe.txt", "100%.txt", "a#1.txt"])
def test_a_file_url_is_its_path(name):
    path = Path(name).absolute()
    Text(path.as_uri()).save("hello")
    assert (path.read_text(), Text(path.as_uri()), Text(f"file://{path.as_posix()}")) == ("hello", *[Text(name)] * 2)


def test_a_url_that_went_through_path_makes_no_local_folder():
    with pytest.raises(ValueError, match="Give a URL as a str"):
        Text(Path("memory://out/a.txt"))


def test_a_glob_at_the_root_of_a_url_gives_paths_that_open(tmp_path):
    Text(f"memory://{tmp_path.name}.md").save("hello")
    assert [Text(path).load() for path in storage.glob(f"memory://{tmp_path.name}*.md")] == ["hello"]


def test_an_ipv6_address_is_no_chain_of_urls():
    assert str(storage.child("sftp://[::1]/in", "a.csv")) == "sftp://[::1]/in/a.csv"


class WindowsPath(PureWindowsPath):
    def absolute(self):
        return WindowsPath("C:/work", self)


@pytest.fixture
def windows(monkeypatch):
    """Windows' rules for paths, on any system. No file is touched."""
    system = SimpleNamespace(path=ntpath, sep="\\", fsdecode=os.fsdecode, PathLike=os.PathLike)
    monkeypatch.setattr(locations, "_WINDOWS", True)
    for module in locations, listing:
        monkeypatch.setattr(module, "os", system)
        monkeypatch.setattr(module, "Path", WindowsPath)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("file:///C:/data/a.csv", r"C:\data\a.csv"),
        ("file://C:/data/a.csv", r"C:\data\a.csv"),
        ("file://localhost/D:/my%20data/a.csv", r"D:\my data\a.csv"),
        ("file:///C%3A/data/a.csv", r"C:\data\a.csv"),
        ("file://nas/share/a.csv", r"\\nas\share\a.csv"),
        ("file:////nas/share/a.csv", r"\\nas\share\a.csv"),
        ("C://data/a.csv", r"C:\data\a.csv"),
        (r"data\in/a.csv", r"C:\work\data\in\a.csv"),
    ],
)
def test_a_windows_path_or_file_url_is_located(windows, given, meant):
    assert str(storage.locate(given)) == meant


@pytest.mark.parametrize("folder", ["C:\\", "C:/data/", r"\\nas\share"])
def test_a_windows_listing_has_one_kind_of_separator(windows, folder):
    assert storage.paths_in(folder, ["cats/1.jpg"]) == [str(PureWindowsPath(folder, "cats", "1.jpg"))]
