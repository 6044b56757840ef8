"""Data sources as values: their places, rows, fingerprints and files."""

import copy
import glob
import gzip
import logging
import os
import pickle
import socket
import subprocess
import sys
import tomllib
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from flowline.io import (
    CSV,
    IO,
    JSON,
    SQL,
    YAML,
    Bytes,
    DataError,
    Excel,
    File,
    Files,
    Generic,
    JSONLines,
    Mongo,
    NumPy,
    Parquet,
    Pickle,
    Text,
    Value,
)
from tests.io.support import write

ROWS = [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
MAKERS = [
    *(Bytes, Text, Pickle, JSON, JSONLines, YAML, NumPy, Parquet, Files),
    lambda path: CSV(path, types={"a": int}, na=["-"]),
    lambda path: Excel(path, sheet="Data"),
    lambda path: SQL(path, table="t"),
    lambda path: SQL(path, query="SELECT :a", params={"a": [1]}),
    lambda path: CSV(path).rows(),
]


@pytest.mark.parametrize("make", MAKERS)
def test_a_node_is_an_immutable_value_that_knows_its_place(make, tmp_path):
    Path("link").symlink_to("data")
    node = make("data")
    others = [make(path) for path in (Path("./data"), tmp_path / "data", "link", f"file://{tmp_path}/data")]
    assert isinstance(node, IO)
    assert {node, *others, pickle.loads(pickle.dumps(node)), copy.deepcopy(node)} == {node}
    assert node != make("other")
    assert node.place.startswith(str(tmp_path.resolve() / "data"))
    assert node.fingerprint() is None
    with pytest.raises(FileNotFoundError):
        list(node.rows())
    with pytest.raises(AttributeError):
        node.path = node.db = node.source = "other"


def test_options_tell_nodes_apart_but_not_their_places():
    assert CSV(path="t") != CSV("t", header=False) != Text("t")
    assert CSV(path="t").place == CSV("t", header=False).place == Text("t").place
    assert SQL("t.db", table="t") == SQL("sqlite:///t.db", table="t")
    assert Excel("t", "a").place != Excel("t", "b").place
    assert repr(CSV("/t.csv", header=False, na="-")) == "CSV('/t.csv', header=False, na=('-',))"


@pytest.mark.parametrize(
    "make",
    [
        lambda: CSV(None),
        lambda: CSV(""),
        lambda: CSV("t", exposed_type="dict"),
        lambda: CSV("t", header=0),
        lambda: CSV("t", delimiter="::"),
        lambda: CSV("t", types={"a": complex}),
        lambda: CSV("t", skip_rows=-1),
        lambda: SQL("t"),
        lambda: SQL("t", table="a", query="b"),
        lambda: SQL(":memory:", table="a"),
        lambda: Generic(),
    ],
)
def test_a_mistaken_option_is_refused_at_once(make):
    with pytest.raises((TypeError, ValueError)):
        make()


def test_a_node_stays_put_when_the_working_folder_changes(tmp_path, monkeypatch):
    node = Text("a.txt")
    monkeypatch.chdir(write("elsewhere/x", "").parent)
    node.save("here")
    assert (tmp_path / "a.txt").read_text() == "here"


def test_rows_are_a_lazy_read_only_node_that_can_be_read_again():
    node = JSONLines("t.jsonl")
    rows = node.rows()
    node.save(ROWS)
    assert list(rows) == list(rows.load()) == ROWS
    assert (rows.place, rows.fingerprint()) == (node.place, node.fingerprint())
    with pytest.raises(TypeError, match="read-only"):
        rows.save(ROWS)


def test_the_fingerprint_goes_by_content_and_not_by_size_or_time():
    node = Text(path := write("t", "one"))
    first, stamp = node.fingerprint(), path.stat().st_mtime_ns
    os.utime(path, (1, 1))
    assert node.fingerprint() == first
    os.utime(write("t", "two"), ns=(stamp, stamp))
    assert node.fingerprint() != first


@pytest.mark.parametrize("kind", [Pickle, JSON, JSONLines, YAML, CSV, Excel, Parquet])
@pytest.mark.parametrize(
    "path", ["new/folder/t", "t.GZ", "t.bz2", "t.xz", "memory://flowline/t", "memory://flowline/t.gz"]
)
def test_every_format_takes_new_folders_compression_and_urls(kind, path):
    node = kind(f"{path[:-4]}{kind.__name__}{path[-4:]}" if "://" in path else path)
    node.save(ROWS)
    first = node.fingerprint()
    node.save(ROWS)
    assert (list(node.rows()), node.fingerprint()) == (ROWS, first)
    if kind in (JSONLines, CSV, Excel, Parquet):
        node.append(ROWS)
        assert list(node.rows()) == ROWS * 2
        assert len(node.load()) == 4


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_a_compressed_pickle_takes_large_arrays(suffix):
    Pickle(f"t{suffix}").save(array := np.arange(100_000).reshape(100, -1).T)
    np.testing.assert_array_equal(Pickle(f"t{suffix}").load(), array)


def test_a_gz_file_is_one_for_other_programs_too():
    Text("t.gz").save("hello")
    assert gzip.decompress(Path("t.gz").read_bytes()) == b"hello"


@pytest.mark.parametrize("kind", [JSONLines, CSV, Excel, Parquet])
def test_a_saved_file_keeps_its_permissions_and_its_symlink(kind):
    kind("real").save(ROWS)
    Path("real").chmod(0o640)
    Path("link").symlink_to("real")
    kind("link").save(ROWS[:1])
    kind("link").append(ROWS[1:])
    assert (Path("link").is_symlink(), Path("real").stat().st_mode & 0o777) == (True, 0o640)
    assert (list(kind("real").rows()), sorted(os.listdir())) == (ROWS, ["link", "real"])


@pytest.mark.parametrize("kind", [JSONLines, CSV, Excel, Parquet])
def test_appends_at_once_lose_no_row(kind):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: kind("t").append({"n": n}), range(12)))
    assert sorted(row["n"] for row in kind("t").rows()) == list(range(12))


def test_a_new_format_is_one_small_class():
    class TOML(File):
        def read(self, file):
            return tomllib.load(file)

        def write(self, file, data):
            file.writelines(f"{key} = {value}\n".encode() for key, value in data.items())

    TOML("a/t.toml.gz").save({"n": 1})
    assert (TOML("a/t.toml.gz").load(), TOML("t")) == ({"n": 1}, TOML("./t"))


def test_files_are_listed_in_a_stable_order(tmp_path):
    for name in ("b.jpg", "a.jpg", "sub/c.jpg", "d.txt", ".DS_Store", ".git/e.jpg"):
        write(f"photos [2024]/{name}", name)

    def names(pattern):
        return [os.path.relpath(row["path"], "photos [2024]") for row in Files(f"photos [2024]{pattern}").rows()]

    assert names("") == ["a.jpg", "b.jpg", "d.txt", "sub/c.jpg"]
    assert names("/*.jpg") == ["a.jpg", "b.jpg"]
    assert names("/**/*.jpg") == ["a.jpg", "b.jpg", "sub/c.jpg"]
    assert (names("/*.png"), names("/a.jpg")) == ([], ["a.jpg"])
    assert Files("*/sub/*").load()["path"].tolist() == [str(tmp_path / "photos [2024]/sub/c.jpg")]
    assert list(Files("*.png").load().columns) == ["path"]
    with pytest.raises(FileNotFoundError, match="fotos"):
        Files("fotos/*.jpg").load()


def test_the_fingerprint_of_files_follows_names_and_contents():
    files, seen = Files("data"), set()
    for change in (lambda: write("data/a", "1"), lambda: write("data/a", "2"), lambda: os.rename("data/a", "data/b")):
        change()
        seen.add(files.fingerprint())
    assert len(seen - {None}) == 3


def test_remote_files_and_parquet_folders_are_listed():
    for name in ("k=1/b", "k=0/a"):
        Parquet(f"memory://listed/{name}").save([{"n": 5}])
    assert Files("memory://listed/*/a", exposed_type="values").load() == ["memory://listed/k=0/a"]
    assert list(Parquet("memory://listed").rows()) == [{"n": 5, "k": 0}, {"n": 5, "k": 1}]


def test_a_value_is_a_place_of_its_own():
    one, other, empty = Value([1]), Value([1]), Value(name="result")
    members = {one, other}
    assert (len(members), one.fingerprint(), empty.fingerprint()) == (2, other.fingerprint(), None)
    one.save(n for n in range(2))
    assert one in members
    assert one.load() == list(one.rows()) == [0, 1]
    assert one.fingerprint() != other.fingerprint()
    assert (Value(None).load(), Value(lambda: 0).fingerprint()) == (None, None)
    with pytest.raises(LookupError, match="result"):
        empty.load()


def test_a_generic_node_calls_the_users_functions():
    shelf = []
    node = Generic(read=shelf.copy, write=shelf.extend, version=shelf.__len__)
    node.save(ROWS)
    assert (node.load(), list(node.rows()), node.fingerprint()) == (ROWS, ROWS, "2")
    assert node == Generic(shelf.copy, shelf.extend, shelf.__len__)
    assert Generic(read=list).fingerprint() is None
    with pytest.raises(TypeError, match="read-only"):
        Generic(read=list).save([])


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@{host}/shop",
        "postgresql://{host}/shop?password=hunter2",
        "postgresql://ann:x@127.0.0.1:hunter2/@{host}/shop",
        "nosuchdriver://ann:hunter2@{host}/shop",
        "mongodb://ann:hunter2@{host}/?serverSelectionTimeoutMS=1",
        "mongodb://127.0.0.1:hunter2/x@{host}/?serverSelectionTimeoutMS=1",
        "ftp://ann:hunter2@{host}/t.csv",
    ],
)
def test_a_password_never_shows(url, closed_port, caplog):
    url = url.format(host=f"127.0.0.1:{closed_port}")
    node = Mongo(url, "d", "c") if "mongo" in url else CSV(url) if "ftp" in url else SQL(url, table="t")
    caplog.set_level(logging.DEBUG)
    shown = [repr(node), str(node), node.place, repr(node.rows()), repr(vars(node)), repr(replace(node))]
    for attempt in (node.load, node.fingerprint, lambda: node.save(ROWS)):
        with pytest.raises((DataError, OSError, ImportError, ValueError)) as raised:
            attempt()
        shown += [*traceback.format_exception(raised.value), repr(raised.value.__context__)]
    assert "hunter2" not in "".join(shown) + caplog.text


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql+psycopg://ann:123/x?@db/shop", "postgresql+psycopg://ann:***@db/shop"),
        ("postgresql://db:5432/shop?user=ann@corp", "postgresql://db:5432/shop?user=ann@corp"),
        ("https://db:8080/a@2x.csv?X-Amz-Signature=abc&v=1", "https://db:8080/a@2x.csv?X-Amz-Signature=***&v=1"),
    ],
)
def test_only_the_secret_part_of_a_url_is_hidden(url, shown):
    assert Text(url).place == shown


def test_no_heavy_library_is_imported_until_it_is_used():
    code = """
import sys, flowline
assert "flowline.io" not in sys.modules
from flowline.io import CSV, JSONLines, Files
JSONLines("t").save([{"a": 1}])
assert list(JSONLines("t").rows()) and list(Files(".").rows()) and hash(CSV("t"))
print({"pandas", "pyarrow", "numpy", "polars", "yaml", "sqlalchemy", "pymongo", "fsspec"} & set(sys.modules))
sys.modules["pyarrow"] = None
CSV("t").load()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "set()\n"
    assert "the extra 'data'" in result.stderr


@pytest.mark.parametrize(
    "make",
    [
        lambda: Text("https://hunter2@127.0.0.1/a.csv"),
        lambda: Text("https://127.0.0.1/a.csv?auth=hunter2"),
        lambda: SQL("postgresql://127.0.0.1/shop?password=my hunter2", table="t"),
        lambda: SQL("mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Dhunter2", table="t"),
        lambda: SQL("mssql+pyodbc:///?odbc_connect=UID=ann;PWD={a;hunter2}", table="t"),
        lambda: Mongo("ann:hunter2@127.0.0.1", "shop", "t"),
    ],
)
def test_a_secret_is_hidden_however_the_url_carries_it(make):
    assert "hunter2" not in repr(make()) + make().place


def test_a_database_url_without_its_scheme_does_not_become_a_file_name():
    with pytest.raises(ValueError, match="a path or a URL") as raised:
        SQL("ann:hunter2@127.0.0.1/shop", table="t")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "pattern", ["**", "**/*", "*", "*/*.txt", "**/*.txt", "**/b/**/*.txt", "**/.*", "a/**", "[ab]/?.txt", "**/**/c.txt"]
)
def test_files_matches_what_a_glob_does(pattern):
    for name in ("top.txt", "a/x.txt", "a/b/c.txt", "a/b/b/c.txt", "a/.hidden", ".git/y.txt", "b/z.md", "d.txt/e"):
        write(f"root/{name}", "")
    expected = {os.path.abspath(name) for name in glob.glob(f"root/{pattern}", recursive=True) if os.path.isfile(name)}
    assert Files(f"root/{pattern}", exposed_type="values").load() == sorted(expected)


def test_a_link_back_to_a_folder_lists_no_file_twice():
    write("root/a/x.txt", "")
    os.symlink("..", "root/a/up")
    assert Files("root", exposed_type="values").load() == [os.path.abspath("root/a/x.txt")]


def test_a_folder_that_cannot_be_read_is_not_left_out(monkeypatch):
    write("root/locked/x.txt", "")
    scandir = os.scandir

    def guarded(path):  # The superuser may read any folder.
        if path.endswith("locked"):
            raise PermissionError(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(PermissionError, match="locked"):
        Files("root").load()
