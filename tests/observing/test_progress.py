"""`progress=True` draws a bar of the input rows that are done."""

import asyncio
import threading

import pytest

from flowline import pipe
from flowline.io import Files, Parquet

EVEN = pipe.input("n").filter("n", "n", "n", lambda n: n % 2 == 0).output("n")


async def read(rows):
    return [row async for row in EVEN.astream(rows, progress=True)]


@pytest.mark.parametrize(
    "run",
    [
        lambda rows: list(EVEN.stream(rows, progress=True)),
        lambda rows: list(EVEN.stream(rows, progress=True, prefetch=2, live=True)),
        lambda rows: [row for result in EVEN.batch(rows, progress=True) for row in result],
        lambda rows: asyncio.run(read(rows)),
    ],
)
@pytest.mark.parametrize(
    ("rows", "shown"),
    [(lambda: range(6), "6/6"), (lambda: {"n": [*range(6)]}, "6/6"), (lambda: (n for n in range(6)), "6 rows")],
)
def test_the_bar_ends_at_the_number_of_input_rows(run, rows, shown, capsys):
    assert run(rows()) == [0, 2, 4]
    printed = capsys.readouterr()
    assert shown in printed.err.split("\r")[-1]
    assert printed.out == ""


def test_rows_that_workers_still_hold_are_not_done(capsys):
    started = threading.Event()

    def hold(n):
        return started.wait() if n < 3 else started.set() or n

    with pipe.input("n").map("n", "n", hold, workers=4).output("n").stream(range(100), progress=True) as rows:
        assert [next(rows) for _ in range(3)] == [True] * 3
    assert rows.stats()["input"]["rows_out"] > 3
    assert "| 2/100" in capsys.readouterr().err.split("\r")[-1]


def test_a_long_row_is_not_done_until_its_last_child_and_shows_how_far_it_is(capsys):
    with pipe.input("n").flat_map("n", "i", range).output("i").stream([9], progress=True) as rows:
        assert [next(rows), next(rows)] == [0, 1]
    last = capsys.readouterr().err.split("\r")[-1]
    assert "| 0/1" in last and "range: 2" in last


def test_closing_a_stream_ends_its_bar_and_its_source(capsys):
    before, source = threading.active_count(), (n for n in range(100))
    with EVEN.stream(source, progress=True) as rows:
        next(rows)
    assert (threading.active_count(), list(source)) == (before, [])
    assert capsys.readouterr().err.endswith("\n")


def test_files_and_parquet_know_their_total(tmp_path, capsys):
    Parquet(tmp_path / "a.parquet").save({"path": ["x", "y", "z"]})
    Parquet(tmp_path / "b.parquet").save({"path": ["w"]})
    for node, count in (Files(tmp_path), 2), (Parquet(tmp_path / "a.parquet").rows(), 3), (Parquet(tmp_path), 4):
        assert len(list(pipe.input("path").output("path").stream(node, progress=True))) == count
        assert f"{count}/{count}" in capsys.readouterr().err
