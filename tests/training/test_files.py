"""Datasets over many files, and over the row groups of Parquet files."""

import json
import os
from itertools import islice, pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowline import SchemaError, mix, pipe
from flowline.io import Files, JSONLines, Parquet
from flowline_ops import text
from tests.training.test_resume import rows_and_states

same = pipe.input("n").output("n")
batches = pipe.input("n").shuffle("n", "n", 3).window("n", "n", 4, 4, list).output("n")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(path):
    return map(int, text.lines()(path))


def stored(kind, sizes, folder="data"):
    """A source whose piece `p` holds the rows 1000 p, 1000 p + 1 and so on, and all of its rows."""
    os.makedirs(folder)
    pieces = [range(1000 * piece, 1000 * piece + size) for piece, size in enumerate(sizes)]
    if kind == "row groups":
        with pq.ParquetWriter(f"{folder}/all.parquet", pa.schema({"n": pa.int64()})) as writer:
            for piece in pieces:
                writer.write_table(pa.table({"n": pa.array(piece, pa.int64())}))
        return Parquet(f"{folder}/all.parquet"), [n for piece in pieces for n in piece]
    for number, piece in enumerate(pieces):
        if kind == "parquet":
            pq.write_table(pa.table({"n": pa.array(piece, pa.int64())}), f"{folder}/{number:03}")
        else:
            with open(f"{folder}/{number:03}", "w") as file:
                file.writelines(f"{n}\n" if kind == "function" else f'{{"n": {n}}}\n' for n in piece)
    pattern = f"{folder}/{{000..{len(sizes) - 1:03}}}"
    source = {
        "parquet": Parquet(pattern).rows(),
        "lines": JSONLines(pattern),
        "function": Files(pattern).flat_map(numbers),
    }
    return source[kind], [n for piece in pieces for n in piece]


KINDS = ["lines", "parquet", "row groups", "function"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_shuffled_epoch_has_each_row_once_and_neighbours_from_different_files(kind):
    source, rows = stored(kind, [30] * 12)
    assert list(same.dataset(source)) == list(same.stream(source)) == rows
    first, second = list(ds := same.dataset(source, shuffle=True)), list(ds)
    assert sorted(first) == sorted(second) == rows
    assert {n // 1000 for n in first[:60]} != {n // 1000 for n in second[:60]}
    assert first == list(same.dataset(source, shuffle=True)) != list(same.dataset(source, shuffle=True, seed=1))
    assert sum(a // 1000 != b // 1000 for a, b in pairwise(first)) > len(rows) * 0.6


@pytest.mark.parametrize("uneven", [None, "drop", "pad"])
@pytest.mark.parametrize(("files", "ranks"), [(6, 3), (7, 3), (2, 3), (3, 2)])
def test_ranks_share_the_files_without_loss(files, ranks, uneven):
    source, rows = stored("lines", [7] * files)
    shards = [list(same.dataset(source, shuffle=True, shard=(rank, ranks), uneven=uneven)) for rank in range(ranks)]
    seen = [n for shard in shards for n in shard]
    if uneven:
        assert len({*map(len, shards)}) == 1 and abs(len(seen) - len(rows)) < ranks
        assert len(set(seen)) == min(len(seen), len(rows))
    else:
        assert sorted(seen) == rows
        assert all(len({n // 1000 for n in shard}) == -(-files // ranks) for shard in shards)


@pytest.mark.parametrize("options", [{}, {"uneven": "drop"}, {"uneven": "pad"}, {"steps_per_epoch": 12}])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("kind", ["function", "row groups"])
def test_every_position_resumes(kind, shuffle, options):
    source, _ = stored(kind, [5, 0, 9, 1, 4, 7, 3, 2, 6, 8, 4])

    def dataset():
        return batches.dataset(source, shuffle=shuffle, shard=(1, 2), **options)

    expected, states = rows_and_states(ds := dataset())
    following = list(ds)
    for position, state in enumerate(states[: len(expected) + 1]):
        (ds := dataset()).load_state_dict(json.loads(json.dumps(state)))
        assert (list(ds), list(ds)) == (expected[position:], following)


@pytest.mark.parametrize("prefetch", [0, 50])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_resumed_run_opens_no_file_that_it_has_finished(shuffle, prefetch):
    stored("function", [10] * 60)
    opened = []
    source = Files("data").flat_map(lambda path: opened.append(path) or numbers(path))
    epoch = iter(ds := batches.dataset(source, shuffle=shuffle, prefetch=prefetch))
    list(islice(epoch, 145))
    state, rest = ds.state_dict(), list(epoch)
    assert len(json.dumps(state)) < 700
    opened.clear()
    ds.load_state_dict(state)
    assert list(ds) == rest and 0 < len(opened) <= (12 if shuffle else 4)


def test_a_list_of_files_is_shuffled_before_it_is_dealt():
    _, rows = stored("function", [3] * 10)
    p = pipe.input("path").flat_map("path", "n", numbers).output("n")
    shards = [p.dataset(Files("data/{000..009}"), shuffle=True, shard=(rank, 2)) for rank in range(2)]
    first, second = ([list(ds) for ds in shards] for _ in range(2))
    assert sorted(first[0] + first[1]) == sorted(second[0] + second[1]) == rows and set(first[0]) != set(second[0])


def test_an_endless_mix_reshuffles_files():
    source, rows = stored("lines", [4] * 10)
    read = [n for n in islice(same.dataset(mix([source, [-1]], until="forever")), 400) if n >= 0]
    passes = [tuple(read[at : at + 40]) for at in range(0, 160, 40)]
    assert len(set(passes)) == 4 and all(sorted(each) == rows for each in passes)


@pytest.mark.parametrize("kind", KINDS)
def test_one_piece_cannot_be_shuffled(kind):
    with pytest.raises(SchemaError, match="several files or row groups"):
        same.dataset(stored(kind, [9])[0], shuffle=True)


@pytest.mark.parametrize("kind", ["lines", "function"])
def test_a_state_is_refused_once_a_file_has_changed(kind):
    source, _ = stored(kind, [90] * 3)
    state = rows_and_states(same.dataset(source, shuffle=True))[1][5]
    with open("data/002", "a") as file:
        file.write("7\n")
    with pytest.raises(ValueError, match="have changed"):
        same.dataset(source, shuffle=True).load_state_dict(state)


def test_the_same_rows_in_other_files_resume_without_the_probe():
    JSONLines("a/0").save([{"n": n} for n in range(3)])
    JSONLines("a/1").save([{"n": n} for n in range(3, 9)])
    state = rows_and_states(same.dataset(JSONLines("a/*")))[1][5]
    del state["probe"]
    JSONLines("b").save([{"n": n} for n in range(9)])
    (ds := same.dataset(JSONLines("b"))).load_state_dict(state)
    assert list(ds) == [5, 6, 7, 8]


def test_shuffled_files_move_to_other_ranks_only_with_uneven():
    source, rows = stored("lines", [6] * 4)
    for uneven in (None, "drop"):
        old = [same.dataset(source, shuffle=True, shard=(rank, 2), uneven=uneven) for rank in range(2)]
        seen = [n for ds in old for n in islice(ds, 3)]
        new = [same.dataset(source, shuffle=True, shard=(rank, 3), uneven=uneven) for rank in range(3)]
        for ds in new:
            if uneven:
                ds.load_state_dict(old[0].state_dict())
                seen += ds
            else:
                with pytest.raises(ValueError, match="uneven="):
                    ds.load_state_dict(old[0].state_dict())
    assert sorted(seen) == rows


def test_a_file_of_many_small_row_groups_loses_none():
    source, rows = stored("row groups", [2, 0, 1] * 50)
    assert sorted(same.dataset(source, shuffle=True)) == rows


def test_short_epochs_reach_the_ends_of_shuffled_files():
    source, rows = stored("lines", [20] * 3)
    ds = same.dataset(source, shuffle=True, steps_per_epoch=10)
    first, second = ([n for _ in range(6) for n in ds] for _ in range(2))
    assert sorted(first) == sorted(second) == rows and first != second


@pytest.mark.heavy
@pytest.mark.parametrize("persistent", [False, True])
def test_loader_workers_share_shuffled_files_over_short_epochs(persistent):
    from torch.utils.data import DataLoader

    from flowline.torch import as_torch

    source, rows = stored("lines", [10] * 5)
    ds = as_torch(same.dataset(source, shuffle=True, steps_per_epoch=10))
    loader = DataLoader(ds, batch_size=None, num_workers=2, persistent_workers=persistent)
    assert sorted(n for _ in range(5) for n in loader) == rows


def test_a_mistyped_pattern_is_named_as_missing_and_one_file_as_too_few_to_shuffle(tmp_path):
    p, path = pipe.input("n").output("n"), tmp_path / "0.jsonl"
    JSONLines(path).save([{"n": 1}])
    with pytest.raises(FileNotFoundError, match="0-3"):
        p.dataset(JSONLines(tmp_path / "{0-3}.jsonl"), shuffle=True)
    with pytest.raises(SchemaError, match=r"0\.jsonl.*load"):
        p.dataset(JSONLines(path), shuffle=True)


def test_a_file_that_arrives_within_a_shuffled_pass_is_an_error(tmp_path):
    def save(number):
        JSONLines(tmp_path / f"{number}.jsonl").save([{"n": 10 * number + n} for n in range(10)])

    for number in range(3):
        save(number)
    ds = pipe.input("n").output("n").dataset(JSONLines(tmp_path / "*.jsonl"), shuffle=True, steps_per_epoch=10)
    assert len(list(ds)) == 10
    save(3)
    with pytest.raises(ValueError, match="began over 3 files"):
        list(ds)


def test_a_rank_whose_files_are_all_empty_is_an_error_unless_every_file_is(tmp_path):
    def outcome(pattern, rank):
        try:
            return list(p.dataset(JSONLines(tmp_path / pattern), shuffle=True, shard=(rank, 2)))
        except SchemaError as error:
            return "leaves this rank with no row" in str(error)

    p = pipe.input("n").filter("n", "n", "n", bool).output("n")
    for name, rows in {"a": [], "b": [], "c": [{"n": 1}, {"n": 2}], "d": [{"n": 0}]}.items():
        JSONLines(tmp_path / f"{name}.jsonl").save(rows)
    for pattern, expected in {"[ab].jsonl": [[], []], "[ac].jsonl": [True, [1, 2]], "[cd].jsonl": [[1, 2], []]}.items():
        assert sorted((outcome(pattern, rank) for rank in range(2)), key=str) == expected
