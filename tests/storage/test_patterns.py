"""Braces in patterns, and the data sources that read every file of a pattern."""

import os
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from flowline import pipe, storage
from flowline.io import DataError, Files, JSONLines, Parquet
from tests.storage.conftest import serving

NODES = [JSONLines, partial(Parquet, exposed_type="records")]
ROWS = [{"n": n} for n in range(12)]


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()


def listed(pattern):
    return storage.find(pattern)[1]


def test_braces_spell_out_names_in_their_order():
    touch("a-9.tar", "a-10.tar", "a-09.tar", "b-9.tar", "b-10.tar", "x/1.JPG", "x/2.png", "y/3.txt", "{c,d}")
    assert listed("{b,a}-{9..10}.tar") == ["b-9.tar", "b-10.tar", "a-9.tar", "a-10.tar"]
    assert listed("a-{09..10}.tar") == ["a-09.tar", "a-10.tar"]
    assert listed("x/*.{jpg,png,gif}") == ["1.JPG", "2.png"]
    assert listed("{y,x}/*") == ["y/3.txt", "x/1.JPG", "x/2.png"]
    assert listed("{c,d}") == ["{c,d}"]


@pytest.mark.parametrize(("pattern", "missing"), [("x/{0..2}.tar", "1.tar"), ("{x,z}/*.tar", "z")])
def test_what_braces_spell_out_must_be_there(pattern, missing):
    touch("x/0.tar", "x/2.tar")
    with pytest.raises(FileNotFoundError) as raised:
        storage.glob(pattern)
    assert os.path.basename(raised.value.filename) == missing


def test_a_huge_range_is_refused():
    with pytest.raises(ValueError, match="1,000,000"):
        storage.glob("{0..99999999999999999999999}.tar")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path))) as url:
        yield url


@pytest.mark.parametrize("node", NODES)
@pytest.mark.parametrize("where", ["local", "memory", "s3", "web"])
def test_a_node_reads_the_files_of_a_pattern_as_one(node, where, request, tmp_path):
    folder = {"memory": f"memory://{tmp_path.name}", "s3": None}.get(where, "data") or request.getfixturevalue("s3").url
    for part in range(3):
        node(f"{folder}/part-{part:02}").save(ROWS[4 * part : 4 * part + 4])
    patterns = [f"{folder}/part-{{00..02}}", f"{folder}/part-*", f"{folder}/part-0[0-2]"]
    if where == "web":
        patterns = [request.getfixturevalue("site") + "/data/part-{00..02}" + query for query in ("", "?v={1,2}")]
    for pattern in patterns:
        assert node(pattern).load() == ROWS and not node(pattern).is_missing()
        shuffled = list(pipe.input("n").output("n").dataset(node(pattern), shuffle=True))
        assert sorted(shuffled) == list(range(12)) != shuffled
        assert len(list(Files(pattern).rows())) == 3
    with pytest.raises(FileNotFoundError, match="part-03"):
        node(patterns[0].replace("..02", "..03")).load()


@pytest.mark.parametrize("node", NODES)
def test_a_pattern_knows_its_files_and_is_never_saved_over_them(node):
    parts = node("data/*.part")
    assert parts.is_missing() and parts.fingerprint() is None
    assert parts.includes_place(os.path.realpath("data/a.part")) and not parts.includes_place(
        os.path.realpath("data/a")
    )
    node("data/a.part").save(ROWS)
    before = parts.fingerprint()
    node("data/b.part").save(ROWS)
    assert before != parts.fingerprint() and len(parts.source_files()) == 2
    for pattern in parts, node("data/[ab].part"), node("new/{0..3}.part"):
        with pytest.raises(DataError, match="pattern"):
            pattern.save(ROWS)
        with pytest.raises(DataError, match="pattern"):
            pattern.append(ROWS)
    with pytest.raises(FileNotFoundError, match="matches"):
        node("data/*.other").load()


@pytest.mark.parametrize("node", NODES)
def test_a_name_with_brackets_is_still_one_file(node):
    (file := node("runs [old]/copy [1]")).save(ROWS)
    assert file.load() == ROWS and node("runs [old]/other").is_missing()


def test_an_error_names_the_file_of_the_pattern():
    Path("a.jsonl").write_text('{"n": 1}\n')
    Path("b.jsonl").write_text('{"n": \n')
    with pytest.raises(DataError, match=r"b\.jsonl.*Line 1"):
        JSONLines("*.jsonl").load()


def test_a_pattern_of_parquet_files_keeps_partitions_and_leaves_out_notes():
    Parquet("t/year=2024/a.parquet").save(ROWS[:1])
    touch("t/year=2024/_SUCCESS")
    assert Parquet("t/*/*", exposed_type="records").load() == [{"n": 0, "year": 2024}]
    touch("t/_delta_log/0.json")
    with pytest.raises(DataError, match="Delta"):
        Parquet("t/**/*.parquet").load()
