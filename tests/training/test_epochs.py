import gc
import os
import pickle
import threading
from collections import Counter
from itertools import islice, permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from flowline import Operator, SchemaError, mix, pipe
from flowline.io import CSV
from tests.training.test_resume import Counting, Reiterable

same = pipe.input("n").output("n")


def test_each_pass_is_the_next_epoch_and_set_epoch_repeats_one():
    ds = same.dataset(range(50), shuffle=True, seed=3)
    first, second = list(ds), list(ds)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert ds.epoch == 2
    ds.set_epoch(0)
    assert list(ds) == first
    assert list(same.dataset(range(50), shuffle=True, seed=4)) != first


def test_a_pass_that_is_left_early_still_counts_as_an_epoch():
    ds, other = (same.dataset(range(50), shuffle=True) for _ in range(2))
    next(iter(ds))
    other.set_epoch(1)
    assert list(ds) == list(other)


@pytest.mark.parametrize("length", [0, 1, 2, 65_536, 65_537, 131_073])
def test_a_shuffled_epoch_has_every_row_once(length):
    assert sorted(same.dataset(range(length), shuffle=True)) == list(range(length))


def test_every_order_of_a_small_source_is_as_likely():
    ds = same.dataset(range(3), shuffle=True)
    counts = Counter(tuple(ds) for _ in range(600))
    assert counts.keys() == set(permutations(range(3)))
    assert min(counts.values()) > 70


def test_a_large_shuffle_spreads_neighbours_over_the_whole_source():
    rows = np.array(list(islice(same.dataset(range(10**12), shuffle=True), 8000))) / 10**12
    assert np.histogram(rows, 8, (0, 1))[0].min() > 880
    assert abs(np.corrcoef(rows[:-1], rows[1:])[0, 1]) < 0.04


COLUMNS = {"unused": [0.5] * 6, "b": list("abcdef"), "a": list(range(6))}
TABLES = {
    "dict": COLUMNS,
    "dict of series": {name: pd.Series(values, index=range(5, -1, -1)) for name, values in COLUMNS.items()},
    "pandas": pd.DataFrame(COLUMNS, index=range(5, -1, -1)),
    "polars": pl.DataFrame(COLUMNS),
    "arrow": pa.table(COLUMNS),
    "records": pd.DataFrame(COLUMNS).to_records(),
    "dicts": pd.DataFrame(COLUMNS).to_dict("records"),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_shuffled_by_position_with_its_rows_whole(kind):
    p = pipe.input("a", "b").output("a", "b")
    assert list(p.dataset(TABLES[kind], shuffle=True)) == [
        (n, "abcdef"[n]) for n in same.dataset(range(6), shuffle=True)
    ]
    assert len(p.dataset(TABLES[kind])) == 6
    with pytest.raises(SchemaError, match="'c'"):
        pipe.input("c").output("c").dataset(TABLES[kind] if kind != "dicts" else COLUMNS)


def test_a_data_node_is_read_again_in_each_epoch(tmp_path):
    (tmp_path / "in.csv").write_text("n,other\n1,x\n2,y\n3,z\n")
    ds = same.dataset(CSV(tmp_path / "in.csv"), shard=(0, 2))
    assert list(ds) == list(ds) == [1, 3]


def test_an_iterator_is_an_error_in_the_second_epoch():
    for source in (iter([1, 2]), Reiterable(iter([1, 2])), mix([[1], iter([2])])):
        ds = same.dataset(source)
        assert sorted(ds) == [1, 2]
        with pytest.raises(SchemaError, match="nothing to read again"):
            list(ds)


def test_stop_iteration_from_a_source_is_an_error_and_not_a_short_epoch():
    class Leaky(Counting):
        def __getitem__(self, index):
            return next(iter([index] * (index != 2)))

    with pytest.raises(RuntimeError):
        list(same.dataset(Leaky(5)))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"source": iter([]), "shuffle": True}, r"\.shuffle"),
        ({"source": "photos/"}, "not a str"),
        ({"source": 3}, "not a int"),
        ({"source": [], "shard": (2, 2)}, "counted from 0"),
        ({"source": [], "shard": 2}, r"\(index, count\)"),
        ({"source": [], "uneven": "wrap"}, "'drop' or 'pad'"),
        ({"source": [], "steps_per_epoch": 0}, "positive"),
        ({"source": [], "seed": None}, "seed"),
    ],
)
def test_a_mistake_is_refused_at_once(arguments, reason):
    with pytest.raises(SchemaError, match=reason):
        same.dataset(**arguments)


@pytest.mark.parametrize("partial", [True, False])
@pytest.mark.parametrize(("size", "step"), [(4, 4), (5, 2), (2, 5), (30, 30)])
def test_len_is_the_number_of_rows_of_an_epoch(size, step, partial):
    p = pipe.input("n").shuffle("n", "n", 3).window("n", "w", size, step, list, partial=partial).map("w", "w", len)
    for length in range(25):
        ds = p.output("w").dataset(range(length), shard=(1, 2), uneven="pad")
        assert len(ds) == sum(1 for _ in ds)


def test_len_is_an_error_where_it_cannot_be_known():
    base = pipe.input("n")
    for chain in (
        base.filter("n", "n", "n", bool),
        base.flat_map("n", "n", range),
        base.map("n", "n", abs, on_error="skip"),
    ):
        with pytest.raises(TypeError, match="cannot be counted"):
            len(chain.output("n").dataset(range(3)))
    with pytest.raises(TypeError, match="no length"):
        len(same.dataset(Reiterable([1])))
    assert len(base.filter("n", "n", "n", bool).output("n").dataset(range(3), steps_per_epoch=7)) == 7


@pytest.mark.parametrize("source", [range(10), Reiterable(range(10))])
def test_ten_rows_over_three_ranks_are_padded_only_on_request(source):
    def shards(**options):
        return [list(same.dataset(source, shard=(rank, 3), **options)) for rank in range(3)]

    assert shards() == [[0, 3, 6, 9], [1, 4, 7], [2, 5, 8]]
    assert shards(uneven="drop") == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
    assert shards(uneven="pad") == [[0, 3, 6, 9], [1, 4, 7, 0], [2, 5, 8, 1]]


@pytest.mark.parametrize("source", [[7, 8], Reiterable([7, 8])])
def test_padding_fills_more_ranks_than_there_are_rows(source):
    assert [list(same.dataset(source, shard=(rank, 5), uneven="pad")) for rank in range(5)] == [[7], [8], [7], [8], [7]]


def test_shuffled_shards_cover_the_source_and_read_only_their_own_rows():
    sources = [Counting(101) for _ in range(4)]
    shards = [list(same.dataset(source, shuffle=True, shard=(rank, 4))) for rank, source in enumerate(sources)]
    assert sorted(n for shard in shards for n in shard) == list(range(101))
    assert [source.read for source in sources] == shards


def test_steps_per_epoch_gives_every_rank_as_many_rows_from_its_own_shard():
    p = pipe.input("n").filter("n", "n", "n", lambda n: n % 2 or n < 8).output("n")
    for rank in range(2):
        own = list(p.dataset(range(40), shuffle=True, shard=(rank, 2)))
        rows = list(p.dataset(range(40), shuffle=True, shard=(rank, 2), steps_per_epoch=2 * len(own) + 1))
        assert rows[: len(own)] == own
        assert sorted(rows[len(own) : -1]) == sorted(own)
        assert rows[len(own) : -1] != own
        assert len(list(p.dataset(range(40), shard=(rank, 2), steps_per_epoch=3))) == 3


def test_a_shard_that_gives_nothing_is_an_error_and_not_a_hang():
    p = pipe.input("n").filter("n", "n", "n", lambda n: n % 2).output("n")
    with pytest.raises(ValueError, match="gave no row"):
        list(p.dataset(range(10), shard=(0, 2), steps_per_epoch=3))


def test_errors_and_failures_name_the_index_in_the_source():
    rows, chain = [1] * 17 + [0] + [1] * 9, pipe.input("n")
    with pytest.raises(ZeroDivisionError) as caught:
        list(chain.map("n", "n", lambda n: 1 // n).output("n").dataset(rows, shuffle=True))
    assert "input row 17" in caught.value.__notes__[0]
    ds = chain.map("n", "n", lambda n: 1 // n, on_error="skip", name="invert").output("n").dataset(rows, shuffle=True)
    assert len(list(ds)) == 26
    assert [failure.row for failure in ds.failures] == [17]
    assert ds.stats()["invert"]["failed"] == 1


class Model(Operator):
    setups = 0

    def setup(self):
        self.setups += 1

    def __call__(self, n):
        return os.getpid(), self.setups


def test_workers_stay_warm_between_epochs_even_when_only_the_dataset_is_kept():
    for options in ({}, {"executor": "process", "workers": 1}):
        ds = pipe.input("n").map("n", "who", Model(), **options).output("who").dataset(range(4))
        first = set(ds)
        gc.collect()
        assert set(ds) == first
        assert [setups for _, setups in first] == [1]


def test_leaving_an_epoch_stops_its_threads():
    before = set(threading.enumerate())
    ds = pipe.input("n").map("n", "n", abs, workers=3).output("n").dataset(range(10**6), prefetch=2)
    for _ in ds:
        assert set(threading.enumerate()) - before
        break
    assert not set(threading.enumerate()) - before


def test_a_dataset_pickles_with_its_position():
    ds = pipe.input("n").map("n", "n", abs).output("n").dataset(range(9), shuffle=True)
    list(ds)
    assert list(pickle.loads(pickle.dumps(ds))) == list(ds)


def test_an_iterator_that_is_never_read_takes_no_epoch_and_no_restored_position():
    plain, ds = (same.dataset(range(9), shuffle=True) for _ in range(2))
    first, second = list(plain), list(plain)
    next(iter(ds))
    ds.load_state_dict(ds.state_dict())
    iter(ds)
    assert list(ds) == first[1:]
    iter(ds)
    assert list(ds) == second


@pytest.mark.parametrize(
    "source",
    [
        pa.array([[1], [2], None]),
        {"n": pa.chunked_array([[[1]], [[2], None]])},
        pa.table({"n": [[1], [2], None]}),
        pl.DataFrame({"n": [[1], [2], None]}),
    ],
)
def test_arrow_and_polars_give_the_plain_values_that_a_stream_gives(source):
    assert repr(list(same.dataset(source))) == repr(list(same.stream(source))) == "[[1], [2], None]"


def test_a_set_is_refused_since_each_process_would_order_it_differently():
    with pytest.raises(SchemaError, match="sorted"):
        same.dataset({"a", "b"}, shard=(0, 2))


def test_steps_per_epoch_outlasts_a_pass_that_chance_left_empty():
    rare = pipe.input("n").filter("n", "n", "n", lambda n, rng: rng.random() < 0.1, random=True).output("n")
    assert len([*rare.dataset(range(3), steps_per_epoch=30)]) == 30
    never = pipe.input("n").filter("n", "n", "n", lambda n, rng: False, random=True).output("n")
    with pytest.raises(ValueError, match="gave no row"):
        list(never.dataset(range(3), steps_per_epoch=1))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_shard_of_a_mix_reads_only_its_own_rows(shuffle):
    sources = [Counting(5000), Counting(0), Counting(70)]
    rows = list(same.dataset(mix(sources, [5, 1, 1]), shuffle=shuffle, shard=(1, 3)))
    assert len(rows) == sum(len(source.read) for source in sources) == 1690


@pytest.mark.parametrize("weights", [[1, 1, 1], [3, 1, 0.01], [1e-300, 1, 1e300], [1, 1000, 1]])
@pytest.mark.parametrize("ends", [(3, 4, 9), (9000, 9000, 12288), (4096, 10_000, 10_001), (0, 0, 0)])
def test_a_mix_has_one_order_however_it_is_read(weights, ends):
    mixed = mix([range(ends[0]), range(*ends[:2]), range(*ends[1:])], weights)
    whole = list(mixed)
    assert sorted(whole) == sorted(same.dataset(mixed, shuffle=True)) == list(range(ends[-1]))
    assert list(same.dataset(mixed)) == whole
    assert list(same.dataset(mixed, shard=(2, 7), uneven="pad")) == (whole + whole[: -len(whole) % 7])[2::7]


@pytest.mark.parametrize("length", [400, 40_000])
def test_a_mix_of_lists_holds_its_weights_in_every_shard_until_a_source_ends(length):
    mixed = mix([[0] * length, [1] * length], [3, 1])
    for rank in range(4):
        rows = list(same.dataset(mixed, shard=(rank, 4)))
        assert np.mean(rows[: length // 4]) == pytest.approx(0.25, abs=3 / length**0.5)
        assert all(rows[-length // 8 :])


def test_a_row_of_a_mix_draws_the_same_wherever_it_is_shuffled_to():
    p = pipe.input("n").map("n", "x", lambda n, rng: rng.random(), random=True).output("n", "x")
    mixed = mix([range(9), range(9, 20)])
    assert sorted(p.dataset(mixed, shuffle=True)) == sorted(p.dataset(mixed))


def test_datasets_as_sources_are_in_the_epoch_of_the_outer_one():
    def outer():
        return same.dataset(
            mix([same.dataset(range(9), shuffle=True), mix([same.dataset(range(9, 20), shuffle=True)])])
        )

    unbroken, restarted = outer(), outer()
    first, second = list(unbroken), list(unbroken)
    restarted.set_epoch(1)
    assert list(restarted) == second != first


def test_aggregates_of_different_shards_share_no_draws():
    total = pipe.input("n").window_all("n", "x", lambda n, rng: rng.random(), random=True)
    parts = total.flat_map("x", "y", lambda x: range(2)).map("y", "y", lambda y, rng: rng.random(), random=True)
    rows = [row for rank in range(3) for row in parts.output("x", "y").dataset(range(9), shard=(rank, 3))]
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [3, 6]


def test_each_epoch_has_a_bar_that_starts_at_the_restored_position(capsys):
    ds = same.dataset(range(10), shard=(0, 2), progress=True)
    iter(ds)
    assert capsys.readouterr().err == ""
    assert list(islice(ds, 3)) == [0, 2, 4]
    ds.load_state_dict(ds.state_dict())
    capsys.readouterr()
    assert list(ds) + list(ds) == [6, 8, 0, 2, 4, 6, 8]
    resumed, following = (line.strip().split("\r") for line in capsys.readouterr().err.strip().split("\n"))
    for line, epoch, count in ((resumed[0], 0, 3), (resumed[-1], 0, 5), (following[0], 1, 0), (following[-1], 1, 5)):
        assert line.startswith(f"epoch {epoch}:") and f" {count}/5 " in line


def test_a_bar_without_a_total_counts(capsys):
    odd = pipe.input("n").filter("n", "n", "n", lambda n: n % 2).output("n")
    assert list(odd.dataset(range(6), progress=True)) == [1, 3, 5]
    assert "epoch 0: 3 rows" in capsys.readouterr().err


def test_rows_without_children_are_not_counted_as_if_they_gave_a_row():
    ds = pipe.input("n").flat_map("n", "m", range).window_all("m", "total", sum).output("total").dataset(range(4))
    assert list(ds) == [0, 1, 3]
    with pytest.raises(TypeError, match="cannot be counted"):
        len(ds)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shard": (3, 7), "uneven": "pad"}])
@pytest.mark.parametrize(
    "kind",
    [
        np.array,
        pd.Series,
        pl.Series,
        pa.array,
        lambda rows: pa.array(rows, pa.string_view()),
        lambda rows: pa.chunked_array([rows[:5], rows[5:]]),
    ],
)
def test_long_columns_of_every_kind_read_like_a_list(kind, options):
    rows = [str(n) for n in range(6000)]
    assert list(same.dataset(kind(rows), **options)) == list(same.dataset(rows, **options))


def test_a_copy_made_during_a_pass_knows_its_position():
    ds = same.dataset(range(9))
    rows = iter(ds)
    assert list(islice(rows, 4)) == [0, 1, 2, 3]
    assert pickle.loads(pickle.dumps(ds)).state_dict()["rows"] == 4


def test_the_counts_of_a_pass_cover_all_its_laps():
    ds = pipe.input("n").map("n", "n", lambda n: 1 // n, name="invert", on_error="skip").output("n")
    ds = ds.dataset(range(3), steps_per_epoch=500)
    for _ in range(2):
        assert len(list(ds)) == 500
        assert ds.stats()["invert"] == {"rows_in": 750, "rows_out": 500, "late": 0, "failed": 250}
        assert len(ds.failures) == 250
