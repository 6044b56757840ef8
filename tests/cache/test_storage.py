"""What is on disk: values, damage, size, ownership, and the command."""

import collections
import os
import random
import subprocess
import sys
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import flowline
from flowline import Cache
from flowline.cache import values
from flowline.cache.folder import sections
from tests.cache.support import calls, note
from tests.cache.test_steps import double, mapping

Point = collections.namedtuple("Point", "x y")
ARRAY = np.arange(24, dtype="float32").reshape(2, 3, 4)
PLAIN = [
    *(None, True, 1, 1.0, -0.0, 1 << 80, 2j),
    *("", "a\ud800", b"b", bytearray(b"c"), (), [1, (2, {3})], frozenset([(1,)])),
    *({"b": 1, (1,): [ARRAY, np.int8(3), ARRAY]}, ARRAY.T, ARRAY[:0], np.array(3), np.array(["ab"]), np.str_("a")),
    *(np.float64(1.5), np.bool_(True), ARRAY.astype(">i2"), np.array(["2020-01-01"], "M8[D]")),
    [np.ones(3, "u1"), ARRAY],
]  # fmt: skip
OTHER = [
    Point(1, 2),
    date(2020, 1, 1),
    Path("a"),
    np.array([{}, None]),
    np.ma.masked_less([1, 2], 2),
    np.zeros(1, "i1,f4"),
]


@pytest.mark.parametrize("at", range(len(PLAIN + OTHER)))
def test_a_hit_has_the_same_value_and_type(at):
    value = (PLAIN + OTHER)[at]
    stream = mapping(lambda x: value, Cache(version=1)).stream([0, 0])
    _, hit = stream
    assert (repr(hit), type(hit), stream.stats()["step"]["cached"]) == (repr(value), type(value), 1)
    assert not isinstance(hit, np.ndarray) or (hit.flags.writeable and hit.flags.aligned)
    assert ("pickle" in repr(values.encode(value)[0])) == (at >= len(PLAIN))


@pytest.mark.heavy
def test_tensors_are_stored_without_pickle():
    import torch

    whole = torch.arange(12.0).reshape(3, 4)
    for at, value in enumerate([whole.T, whole[:, 1], whole.bfloat16(), whole[0, 0], whole > 3, whole[:0]]):
        stream = mapping(lambda x, value=value: value, Cache(version=1)).stream([at, at])
        _, hit = stream
        assert torch.equal(hit, value) and hit.dtype == value.dtype and stream.stats()["step"]["cached"] == 1
        assert values.encode(value)[0][0] == "tensor"


def test_equal_values_of_other_types_are_other_rows():
    rows = [1, 1.0, True, "1", (1,), [1], np.int64(1)]
    for _ in range(2):
        assert list(mapping(repr).stream(rows)) == [*map(repr, rows)]


def test_damage_anywhere_is_a_miss():
    rng = random.Random(0)
    for _ in range(20):
        with mapping(double) as p:
            assert list(p.stream(range(20))) == list(range(0, 40, 2))
        del p
        file = rng.choice(sorted(Path(".flowline").rglob("*.*")))
        data = bytearray(file.read_bytes())
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        file.write_bytes(data)
    assert 20 < len(calls()) <= 40


def test_more_rows_than_the_index_keeps_unsorted():
    for cached in (0, 5000):
        with mapping(str) as p:
            stream = p.stream([*range(5000)] * 2)
            assert list(stream) == [*map(str, range(5000))] * 2
            assert stream.stats()["step"]["cached"] == 5000 + cached
        del p, stream


def test_an_open_run_finds_what_a_fork_has_stored(monkeypatch):
    monkeypatch.setattr("flowline.cache.store._LOOK_SECONDS", 0)
    p = mapping(double)
    assert p(0).get() == [0]
    if not (child := os.fork()):
        try:
            p(1)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert list(p.stream([2, 1, 0])) == [4, 2, 0]
    assert calls() == ["0", "1", "2"]


def test_a_full_cache_drops_old_code_and_then_keeps_what_it_has():
    cache = Cache("small", max_bytes=50_000)
    assert list(mapping(lambda x: b"o" * 1000, cache).stream(range(40)))
    p, cached = mapping(lambda x: note(x) or b"n" * 1000, cache), []
    for _ in range(3):
        stream = p.stream(range(100))
        with pytest.warns(RuntimeWarning, match="limit of 50,000 bytes"):
            assert list(stream) == [b"n" * 1000] * 100
        cached.append(stream.stats()["step"]["cached"])
        assert sum(section.size for section in sections("small")) <= 50_000
    assert cached[0] == 0 and cached[1] == cached[2] >= 40


def test_an_unusable_folder_fails_before_any_call():
    Path("file").touch()
    with pytest.raises(OSError, match="file"):
        mapping(double, "file")(1)
    assert calls() == []


def test_the_folder_is_its_owners_alone():
    assert mapping(double, "own")(1).get() == [2]
    assert {path.stat().st_mode & 0o077 for path in (Path("own"), Path("own/v1"))} == {0}
    Path("own/v1").chmod(0o777)
    with pytest.raises(PermissionError, match="other users can write"):
        mapping(double, "own")(1)


def test_the_command_lists_and_clears():
    def command(*arguments):
        environment = os.environ | {"PYTHONPATH": str(Path(flowline.__file__).parents[1])}
        line = [sys.executable, "-m", "flowline", "cache", *arguments]
        return subprocess.run(line, capture_output=True, text=True, check=True, env=environment).stdout

    p = mapping(double)
    assert list(p.stream([1, 2])) == [2, 4]
    Path(".flowline/cache/notes.txt").write_text("mine")
    assert "map 'step' (test_steps.py" in command()
    assert "no entries" in command("clear", "--step", "other")
    assert "Removed" in command("clear", "--step", "step")
    assert Path(".flowline/cache/notes.txt").exists()
    assert list(p.stream([1, 1])) == [2, 2]
    assert calls() == ["1", "1", "2"]


def test_processes_that_write_at_once_lose_and_mix_up_nothing():
    p, children = mapping(lambda x: note(x) or np.full(x, x), workers=2), []
    for rank in range(3):
        if not (child := os.fork()):
            try:
                list(p.stream(range(rank * 100, rank * 100 + 200)))
            finally:
                os._exit(0)
        children.append(child)
    for child in children:
        os.waitpid(child, 0)
    assert len(set(calls())) == 400
    assert [row.tolist() for row in p.stream(range(400))] == [[x] * x for x in range(400)]
    assert calls() == []


def test_entries_are_read_where_there_is_no_preadv(monkeypatch):
    monkeypatch.delattr(os, "preadv")
    for computed in (["1", "2"], []):
        assert list(mapping(double).stream([1, 2, 1])) == [2, 4, 2]
        assert calls() == computed


def test_by_default_it_leaves_half_of_the_disk_free(monkeypatch):
    def used():
        return sum(section.size for section in sections("store"))

    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=200_000 - used()))
    with pytest.warns(RuntimeWarning, match="limit of 100,000 bytes"):
        assert len(list(mapping(lambda x: bytes(1000), "store").stream(range(200)))) == 200
    assert 90_000 < used() <= 100_000
