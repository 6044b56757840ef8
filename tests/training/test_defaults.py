"""What a training run gets without asking: its own order on each rank, all of its source, and no stale state."""

import random
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from flowline import SchemaError, mix, pipe
from flowline.io import CSV, Files
from tests.training import programs
from tests.training.test_resume import Counting, Reiterable, rows_and_states, through_a_file

same = pipe.input("n").output("n")
odd = pipe.input("n").filter("n", "n", "n", lambda n: n % 2).output("n")
pairs = pipe.input("n").window("n", "n", 2, 2, list).output("n")


def test_the_verb_shuffle_draws_another_order_on_each_shard():
    p = pipe.input("n").shuffle("n", "n", 50).output("n")
    assert len({tuple(n // 4 for n in p.dataset(range(800), shard=(rank, 4))) for rank in range(4)}) == 4


@pytest.mark.parametrize("uneven", [None, "drop"])
@pytest.mark.parametrize("source", [range(5), Reiterable(range(5)), mix([range(2), range(3)])])
def test_shards_that_leave_a_rank_with_nothing_are_refused_on_every_rank(source, uneven):
    for rank in range(8):
        with pytest.raises(SchemaError, match="5 rows for 8 shards"):
            next(iter(same.dataset(source, shard=(rank, 8), uneven=uneven)))


@pytest.mark.parametrize("source", [range(25), Reiterable(range(25))])
def test_steps_per_epoch_goes_on_where_the_last_epoch_stopped(source):
    for p, lap in ((same, [*range(25)]), (odd, [*range(1, 25, 2)]), (pairs, list(pairs.stream(range(25))))):
        ds = p.dataset(source, steps_per_epoch=10)
        assert [row for _ in range(6) for row in ds] == (lap * 5)[:60]


@pytest.mark.parametrize("seed", range(40))
def test_an_epoch_that_goes_on_is_the_same_however_it_is_reached(seed, caplog):
    caplog.set_level("ERROR", logger="flowline")
    p, choose = programs.build(seed), random.Random(seed)
    source = choose.choice([list, Reiterable])(programs.source(seed))
    steps, shard = choose.randint(2, 9), choose.choice([None, (1, 2)])
    if len(list(p.dataset(source, shard=shard))) < 3:
        p = pipe.input("v", "t").shuffle("v", "v", 3).output("v")

    def dataset(steps=steps):
        return p.dataset(source, shard=shard, steps_per_epoch=steps)

    whole, unbroken = list(dataset(5 * steps)), dataset()
    for epoch in range(4):
        rows, states = rows_and_states(unbroken)
        assert rows == whole[epoch * steps :][:steps]
        for position in (0, 1, steps):
            resumed = dataset()
            resumed.load_state_dict(through_a_file(states[position]))
            assert [*resumed, *resumed] == whole[epoch * steps + position : (epoch + 2) * steps]
    for epoch in (3, 1):
        unbroken.set_epoch(epoch)
        next(iter(unbroken))
        assert list(unbroken) == whole[(epoch + 1) * steps :][:steps]


def test_going_on_reads_no_earlier_row_again():
    source = Counting(10**9)
    ds = odd.dataset(source, steps_per_epoch=5)
    for _ in range(3):
        list(ds)
        ds.load_state_dict(ds.state_dict())
    assert source.read == list(range(30))
    far = pairs.dataset(Counting(10**9), steps_per_epoch=5)
    far.set_epoch(10**7)
    assert next(iter(far)) == [10**8, 10**8 + 1]


def test_between_epochs_a_shard_goes_on_from_its_own_place_with_the_state_of_another():
    first, second, resumed = (odd.dataset(range(99), shard=(rank, 3), steps_per_epoch=4) for rank in (0, 1, 1))
    list(first), list(second)
    resumed.load_state_dict(first.state_dict())
    resumed.load_state_dict(resumed.state_dict())
    assert list(resumed) == list(second)


def flat(rows):
    return [n for row in rows for n in (row if isinstance(row, list) else [row])]


@pytest.mark.parametrize("counts", [(2, 3, 1), (4, 2, 2), (1, 5, 3), (3, 3, 4)])
@pytest.mark.parametrize("p", [same, pairs])
@pytest.mark.parametrize("source", [range(61), Reiterable(range(61)), mix([range(20), range(20, 61)])])
def test_the_rest_of_an_epoch_comes_once_on_any_number_of_ranks(source, p, counts):
    def ranks(count, state):
        found = [p.dataset(source, shuffle=not isinstance(source, Reiterable), shard=(r, count)) for r in range(count)]
        for ds in found if state else ():
            ds.load_state_dict(state)
        return found

    seen, state = [], None
    for count in counts[:-1]:
        running = ranks(count, state)
        seen += [n for ds in running for n in flat(islice(ds, 3))]
        state = through_a_file(running[-1].state_dict())
    running = ranks(counts[-1], state)
    assert sorted(seen + [n for ds in running for n in flat(ds)]) == list(range(61))
    assert sorted(n for ds in running for n in flat(ds)) == list(range(61))


@pytest.mark.parametrize("source", [range(20), Reiterable(range(20))])
@pytest.mark.parametrize(("uneven", "each"), [("drop", 4), ("pad", 5)])
def test_the_rest_of_an_epoch_is_evened_over_the_new_ranks(source, uneven, each):
    ds = same.dataset(source, shard=(0, 2), uneven=uneven)
    list(islice(ds, 3))
    for rank in range(3):
        moved = same.dataset(source, shard=(rank, 3), uneven=uneven)
        moved.load_state_dict(ds.state_dict())
        rows = list(moved)
        assert (len(rows), rows[:4]) == (each, list(range(6 + rank, 18, 3)))


def test_a_row_draws_the_same_after_the_ranks_have_changed():
    p = pipe.input("n").map("n", "x", programs.draw, random=True).output("n", "x")
    for source in (range(20), Reiterable(range(20))):
        ds, moved = p.dataset(source, shard=(0, 2)), p.dataset(source)
        list(islice(ds, 3))
        moved.load_state_dict(ds.state_dict())
        assert list(moved) == list(p.dataset(source))[6:]


@pytest.mark.parametrize("p", [odd, pipe.input("n").window("n", "n", 3, 2, list).output("n")])
def test_other_ranks_are_refused_where_the_rows_that_they_gave_cannot_be_told(p):
    _, states = rows_and_states(p.dataset(range(30), shard=(0, 3)))
    for shard in ((0, 2), (1, 3)):
        with pytest.raises(ValueError, match="dealt out anew only"):
            p.dataset(range(30), shard=shard).load_state_dict(states[2])


KINDS = [list, tuple, np.array, pd.Series, pl.Series, pa.array]
KINDS += [lambda rows, table=table: table({"n": rows}) for table in (dict, pd.DataFrame, pl.DataFrame, pa.table)]
KINDS += [lambda rows: mix([["x"], rows]), same.dataset, lambda rows: [{"path": Path(row)} for row in rows]]


@pytest.mark.parametrize("length", [6, 5000])
@pytest.mark.parametrize("kind", KINDS)
def test_a_state_is_refused_over_other_rows_of_the_same_length(kind, length):
    rows = [str(n) for n in range(length)]
    ds = same.dataset(kind(rows))
    list(islice(ds, 3))
    state = ds.state_dict()
    same.dataset(kind(rows.copy())).load_state_dict(state)
    for changed in (rows[::-1], [*rows[1:], "new"], [*rows[:-1], "new"]):
        with pytest.raises(ValueError, match="have changed"):
            same.dataset(kind(changed)).load_state_dict(state)
    del state["probe"]
    same.dataset(kind(rows[::-1])).load_state_dict(state)


def test_a_state_is_refused_over_changed_files_and_taken_over_moved_ones(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    for name in "abc":
        (folder / f"{name}.csv").write_text("path\nx\ny\n")
    p = pipe.input("path").output("path")
    listed, table = (p.dataset(node).state_dict() for node in (Files(folder), CSV(folder / "b.csv")))
    folder = folder.rename(tmp_path / "moved")
    p.dataset(Files(folder)).load_state_dict(listed)
    p.dataset(CSV(folder / "b.csv")).load_state_dict(table)
    (folder / "a.csv").rename(folder / "z.csv")
    (folder / "b.csv").write_text("path\ny\nx\n")
    for node, state in ((Files(folder), listed), (CSV(folder / "b.csv"), table)):
        with pytest.raises(ValueError, match="have changed"):
            p.dataset(node).load_state_dict(state)


def test_a_step_that_writes_into_its_rows_does_not_count_as_a_changed_source():
    p = pipe.input("row").map("row", "row", lambda row: row.setdefault("twice", 2 * row["n"])).output("row")
    ds, resumed = (p.dataset([{"n": n} for n in range(5)]) for _ in range(2))
    list(ds)
    next(iter(ds))
    resumed.load_state_dict(ds.state_dict())
    assert list(resumed) == [2, 4, 6, 8]
