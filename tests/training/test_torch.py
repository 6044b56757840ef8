import copy
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from flowline import STREAM, SchemaError, pipe
from tests.training import programs

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:This DataLoader will create")]

same = pipe.input("n").output("n")


@pytest.fixture(autouse=True, scope="module")
def _import_torch():
    """Here rather than at the top, since the quick suite collects this file without torch."""
    global torch, DataLoader, StatefulDataLoader, as_torch
    import torch
    from torch.utils.data import DataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader

    from flowline.torch import as_torch


def test_arrays_become_tensors_that_share_their_memory():
    array = np.arange(6.0).reshape(2, 3)
    ((tensor, nested, text),) = as_torch(
        pipe.input("a", "b", "c").output("a", "b", "c").dataset([(array, {"k": [array]}, "x")])
    )
    assert tensor.data_ptr() == nested["k"][0].data_ptr() == array.ctypes.data
    assert text == "x"


@pytest.mark.filterwarnings("error")
def test_arrays_that_torch_cannot_share_are_copied():
    arrays = [np.arange(3)[::-1], np.frombuffer(b"\2\1\0", np.uint8), np.array([2, 1, 0], ">i4")]
    arrays.append(np.array([(2, 9), (1, 9), (0, 9)], "i4, i1")["f0"])
    assert [tensor.tolist() for tensor in as_torch(same.dataset(arrays))] == [[2, 1, 0]] * 4


def test_arrays_that_no_tensor_can_hold_stay_as_they_are():
    kept = [np.ma.array([1, 2], mask=[0, 1]), np.ones(2, np.longdouble), np.array(["a"])]
    assert all(given is own for given, own in zip(as_torch(same.dataset(kept)), kept, strict=True))
    numbers = [np.ones(1, code) for code in np.typecodes["AllInteger"] + "?efdFD"]
    assert all(torch.is_tensor(tensor) and tensor.item() == 1 for tensor in as_torch(same.dataset(numbers)))


@pytest.mark.parametrize("workers", [0, 1, 4, 12])
def test_ten_items_under_any_number_of_workers_come_once_each(workers):
    loader = DataLoader(as_torch(same.dataset(range(10), shuffle=True)), batch_size=None, num_workers=workers)
    assert sorted(loader) == list(range(10))
    assert len(loader) == 10


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"multiprocessing_context": "spawn"}])
def test_workers_give_a_new_repeatable_order_each_epoch(options):
    plain = same.dataset(range(30), shuffle=True, seed=1)
    expected = [list(plain) for _ in range(3)]
    ds = as_torch(same.dataset(range(30), shuffle=True, seed=1))
    loader = DataLoader(ds, batch_size=None, num_workers=2, **options)
    assert next(iter(loader)) == expected[0][0]  # Leaving early must keep the workers in step.
    assert [list(loader), list(loader)] == expected[1:]
    ds.set_epoch(1)
    assert list(loader) == expected[1]


def test_epochs_go_on_across_loaders_and_this_process():
    plain, inner = (same.dataset(range(30), shuffle=True) for _ in range(2))
    ds = as_torch(inner)
    for workers in (1, 3, 0, 2, 0):
        assert list(DataLoader(ds, batch_size=None, num_workers=workers)) == list(plain)
    for _ in range(2):
        plain.set_epoch(7)
        inner.set_epoch(7)
        assert list(DataLoader(ds, batch_size=None, num_workers=2)) == list(plain)


def epochs(count):
    plain = same.dataset(range(30), shuffle=True)
    return [list(plain) for _ in range(count)]


def loader_of(ds, **options):
    return DataLoader(ds, batch_size=None, num_workers=2, **options)


def test_the_dataset_itself_keeps_the_same_count_of_epochs():
    inner = same.dataset(range(30), shuffle=True)
    ds = as_torch(inner)
    assert [list(inner), list(ds), list(loader_of(ds)), list(inner), list(loader_of(ds))] == epochs(5)
    assert inner.epoch == 5


def test_workers_that_are_seeded_alike_each_time_still_move_on():
    ds = as_torch(same.dataset(range(30), shuffle=True))
    assert [list(loader_of(ds, generator=torch.Generator().manual_seed(0))) for _ in range(3)] == epochs(3)


def test_a_worker_that_never_began_its_pass_is_in_step_in_the_next():
    ds = as_torch(same.dataset(range(30), shuffle=True))
    with pytest.raises(ZeroDivisionError):
        list(loader_of(ds, worker_init_fn=lambda worker: 1 / (1 - worker)))
    assert list(loader_of(ds)) == epochs(2)[1]


def test_a_slow_worker_does_not_take_the_epoch_that_was_set_for_the_next_pass():
    ds, may_start = as_torch(same.dataset(range(30), shuffle=True)), multiprocessing.Event()
    loader = loader_of(ds, persistent_workers=True, worker_init_fn=lambda worker: worker and may_start.wait())
    next(iter(loader))
    ds.set_epoch(3)
    may_start.set()
    assert list(loader) == epochs(4)[3]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda ds: pickle.loads(pickle.dumps(ds))])
def test_a_copy_counts_its_own_epochs(duplicate):
    ds = as_torch(same.dataset(range(30), shuffle=True))
    list(loader_of(ds))
    for each in (duplicate(ds), ds):
        assert [list(loader_of(each)), list(loader_of(each))] == epochs(3)[1:]


def read_two_epochs(ds, results):
    from torch.utils.data import DataLoader

    results.put([list(DataLoader(ds, None, num_workers=2, multiprocessing_context="fork")) for _ in range(2)])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_that_are_handed_one_dataset_count_their_own_epochs(method):
    context, ds = multiprocessing.get_context(method), as_torch(same.dataset(range(30), shuffle=True))
    results = context.Queue()
    process = context.Process(target=read_two_epochs, args=(ds, results))
    process.start()
    assert results.get(timeout=100) == epochs(2) == [list(ds), list(ds)]
    process.join()


def test_an_unread_iterator_keeps_the_restored_position():
    ds = as_torch(same.dataset(range(5)))
    next(iter(ds))
    ds.load_state_dict(ds.state_dict())
    iter(ds)
    assert list(ds) == [1, 2, 3, 4]


def test_draws_in_workers_are_those_of_a_single_process():
    p = pipe.input("n").map("n", "x", programs.draw, random=True, workers=2).output("x")
    loader = DataLoader(as_torch(p.dataset([0] * 12)), batch_size=None, num_workers=3)
    plain = p.dataset([0] * 12)
    assert [list(loader), list(loader)] == [list(plain), list(plain)]


@pytest.mark.parametrize("length", [2, 20])
def test_steps_per_epoch_counts_for_all_workers_together(length):
    assert (
        sum(
            1
            for _ in DataLoader(
                as_torch(same.dataset(range(length), steps_per_epoch=7)), batch_size=None, num_workers=3
            )
        )
        == 7
    )


@pytest.mark.parametrize(("workers", "kept"), [(2, 0), (2, 1), (3, 1)])
def test_workers_whose_rows_are_all_filtered_out_give_the_rows_that_the_others_leave(workers, kept):
    p = pipe.input("n").filter("n", "n", "n", lambda n: n % workers == kept).flat_map("n", "n", lambda n: (n, -n))
    ds = p.output("n").dataset(range(1, 61), steps_per_epoch=17)
    alone = list(ds)
    ds.set_epoch(0)
    assert sorted(DataLoader(as_torch(ds), batch_size=None, num_workers=workers)) == sorted(alone)


def test_a_worker_without_rows_refuses_to_repeat_its_neighbours_in_later_epochs():
    even = pipe.input("n").filter("n", "n", "n", lambda n: n % 2 == 0).output("n")
    loader = DataLoader(as_torch(even.dataset(range(99), steps_per_epoch=6)), batch_size=None, num_workers=2)
    assert sorted(loader) == [0, 2, 4, 6, 8, 10]
    with pytest.raises(ValueError, match="num_workers=0"):
        list(loader)


@pytest.mark.parametrize(("size", "drop_last"), [(None, False), (2, False), (2, True)])
@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 10}])
def test_a_loaders_length_counts_the_short_batch_of_each_worker(size, drop_last, options):
    rows = as_torch(pipe.input("n").window("n", "n", 2, 2, sum).output("n").dataset(range(10), **options))
    loader = DataLoader(rows, batch_size=size, drop_last=drop_last, num_workers=2)
    assert len(loader) == sum(1 for _ in loader)
    assert len(rows) == options.get("steps_per_epoch", 5)


def test_a_worker_that_reads_anothers_part_resumes_there():
    def loader():
        odd = pipe.input("n").filter("n", "n", "n", lambda n: n % 2).shuffle("n", "n", 2).output("n")
        return StatefulDataLoader(as_torch(odd.dataset(range(8), steps_per_epoch=7)), batch_size=None, num_workers=2)

    first = loader()
    rows, states = zip(*[(row, first.state_dict()) for row in first], strict=True)
    assert len(rows) == 7
    for position, state in enumerate(states, 1):
        resumed = loader()
        resumed.load_state_dict(state)
        assert tuple(resumed) == rows[position:]


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_go_on_where_they_stopped_without_running_earlier_epochs_again(persistent):
    calls = multiprocessing.Value("i")

    def is_kept(n):
        with calls.get_lock():
            calls.value += 1
        return n % 3

    p = pipe.input("n").filter("n", "n", "n", is_kept).output("n")
    loader = loader_of(as_torch(p.dataset(range(999), steps_per_epoch=8)), persistent_workers=persistent)
    assert sorted(n for _ in range(4) for n in loader) == [n for n in range(48) if n % 3]
    assert calls.value <= 48


@pytest.mark.parametrize("by_state", [False, True])
def test_epochs_go_on_in_another_number_of_workers(by_state):
    def rows():
        return as_torch(pipe.input("n").window("n", "n", 2, 2, list).output("n").dataset(range(99), steps_per_epoch=6))

    ds, seen = rows(), []
    for epoch, workers in enumerate((0, 2, 2, 3, 0, 1, 2)):
        ds.set_epoch(epoch)
        if by_state:
            state, ds = ds.state_dict(), rows()
            ds.load_state_dict(state)
        seen += sorted(n for batch in DataLoader(ds, batch_size=None, num_workers=workers) for n in batch)
    assert seen == list(range(84))


def test_other_workers_are_refused_until_they_can_know_where_the_last_ones_stopped():
    ds = as_torch(same.dataset(range(99), steps_per_epoch=6))
    first, second = (DataLoader(ds, batch_size=None, num_workers=workers) for workers in (2, 3))
    assert sorted(first) == list(range(6))
    with pytest.raises(ValueError, match="Call set_epoch between"):
        list(second)
    ds.set_epoch(1)
    assert sorted([*second, *second]) == list(range(6, 18))


def test_after_a_filter_epochs_go_on_only_in_the_same_number_of_workers():
    def rows():
        p = pipe.input("n").filter("n", "n", "n", lambda n: n % 3).output("n")
        return as_torch(p.dataset(range(99), steps_per_epoch=5))

    list(loader_of(ds := rows()))
    ds.set_epoch(1)
    (resumed := rows()).load_state_dict(state := ds.state_dict())
    assert list(loader_of(resumed)) == list(loader_of(ds))
    resumed.load_state_dict(state)
    with pytest.raises(ValueError, match="in 2 DataLoader workers"):
        list(resumed)
    resumed.set_epoch(0)
    assert list(resumed) == [1, 2, 4, 5, 7]
    with pytest.raises(ValueError, match="in 2 DataLoader workers"):
        list(loader_of(resumed))


def test_a_rank_without_any_row_is_an_error_in_workers_too():
    none = pipe.input("n").filter("n", "n", "n", lambda n: False).output("n")
    with pytest.raises(ValueError, match="cannot be reached"):
        list(loader_of(as_torch(none.dataset(range(8), steps_per_epoch=4))))


def test_one_worker_draws_the_bar(capfd):
    assert len(list(loader_of(as_torch(same.dataset(range(10), progress=True))))) == 10
    drawn = capfd.readouterr().err
    assert "epoch 0, worker 1 of 2: 100%" in drawn
    assert drawn.count("\n") == 1


def test_sharding_twice_is_refused():
    with pytest.raises(SchemaError, match="shards over ranks and workers itself"):
        as_torch(same.dataset(range(4), shard=(0, 2)))
    assert list(loader_of(as_torch(same.dataset(range(8), shard=(1, 2)), shard=False))) == [1, 3, 5, 7]


def test_a_source_that_may_shard_itself_over_workers_is_refused_there():
    ds = as_torch(same.dataset(as_torch(same.dataset(range(8)))))
    assert list(ds) == list(range(8))
    with pytest.raises(SchemaError, match="may shard itself"):
        list(loader_of(ds))


def test_pin_memory_pins_each_tensor_where_there_is_an_accelerator(monkeypatch):
    if not torch.accelerator.is_available():
        with pytest.warns(UserWarning, match="no accelerator"):
            assert len(list(as_torch(same.dataset([np.zeros(2)]), pin_memory=True))) == 1
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
        monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor + 1)
        monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: bool(tensor.all()))
    assert all(tensor.is_pinned() for tensor in as_torch(same.dataset([np.zeros(2)]), pin_memory=True))


def stateful(workers, **options):
    chain = pipe.input("n").flat_map("n", "m", programs.children, random=True).shuffle("m", "m", 3)
    p = chain.window("m", "w", 3, 2, sum, per=STREAM).output("w")
    ds = as_torch(p.dataset(range(14), shuffle=True))
    return StatefulDataLoader(ds, batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize(("workers", "options"), [(0, {}), (2, {}), (2, {"persistent_workers": True})])
def test_a_stateful_loader_resumes_at_every_position_and_goes_on_to_the_next_epoch(workers, options):
    loader = stateful(workers, **options)
    list(loader)
    rows, states = [], []
    for row in loader:
        rows.append(row)
        states.append(loader.state_dict())
    at_the_end, following = loader.state_dict(), list(loader)
    assert len(rows) > 5
    assert rows != following
    for position, state in enumerate(states, 1):
        resumed = stateful(workers, **options)
        resumed.load_state_dict(state)
        assert list(resumed) == rows[position:]
        assert list(resumed) == following
    resumed = stateful(workers, **options)
    resumed.load_state_dict(at_the_end)
    assert list(resumed) == following


def test_a_state_that_only_the_workers_know_is_an_error():
    inner = same.dataset(range(10))
    ds = as_torch(inner)
    next(iter(DataLoader(ds, batch_size=None, num_workers=2)))
    for asked in (ds, inner):
        with pytest.raises(RuntimeError, match="StatefulDataLoader"):
            asked.state_dict()
    assert list(islice(ds, 3)) == [0, 1, 2]
    assert ds.state_dict()["rows"] == 3


@pytest.mark.parametrize("persistent", [False, True])
def test_a_position_from_one_process_is_not_spread_over_workers(persistent):
    ds = as_torch(same.dataset(range(10)))
    loader = loader_of(ds, persistent_workers=persistent)
    list(loader)
    next(iter(ds))
    ds.load_state_dict(ds.state_dict())
    with pytest.raises(ValueError, match="another split"):
        list(loader)


def test_two_gloo_ranks_see_each_row_once(tmp_path):
    commands = [[sys.executable, "-m", "tests.training.rank", str(rank), str(tmp_path / "store")] for rank in (0, 1)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) for command in commands]
    try:
        outputs = [rank.communicate(timeout=100)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = json.loads(outputs[0].splitlines()[-1])
    for way in ("direct", "spawned", "workers", "next epoch"):
        assert sorted(first[way] + second[way]) == list(range(21)), way
    assert first["direct"] == first["workers"] != first["next epoch"] == first["spawned"]
    assert (first["in step"], second["in step"]) == ([0, 2] * 3, [1, 3, 5, 7, 9, 11])


def test_training_that_is_killed_mid_epoch_ends_with_the_weights_of_an_unbroken_run(tmp_path):
    script = [sys.executable, str(Path(__file__).parents[2] / "examples" / "train_and_resume.py")]
    log = subprocess.run([*script, tmp_path / "whole.pt"], capture_output=True, text=True, check=True).stdout
    losses = [float(line.split()[-1]) for line in log.splitlines()]
    assert sum(losses[-5:]) < sum(losses[:5]) / 1.5

    with subprocess.Popen([*script, tmp_path / "killed.pt"], stdout=subprocess.PIPE, text=True) as run:
        assert any(line.startswith("epoch 1, batch 2 ") for line in run.stdout)
        run.kill()
    assert 0 < torch.load(tmp_path / "killed.pt")["data"]["rows"] < 10
    subprocess.run([*script, tmp_path / "killed.pt"], capture_output=True, check=True)
    whole, resumed = (torch.load(tmp_path / name)["model"] for name in ("whole.pt", "killed.pt"))
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
