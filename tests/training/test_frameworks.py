import json
import os
import socket
import subprocess
import sys
from copy import deepcopy

import pytest

from flowline import SchemaError, pipe

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore"), pytest.mark.timeout(300)]

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture(autouse=True, scope="module")
def _import_frameworks():
    """Here rather than at the top, since the quick suite collects this file without them."""
    global frameworks, datasets
    with pytest.MonkeyPatch.context() as patch:
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        import datasets

        from tests.training import frameworks

        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ranks")


@pytest.fixture(scope="module")
def ranks(folder):
    """What each of two gloo ranks saw. They start once for all tests, since their imports are slow."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [sys.executable, "-m", "tests.training.frameworks", str(folder)]
    started = [subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(200) for rank in started] == [0, 0]
    finally:
        for rank in started:
            rank.kill()
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in "01"]


@pytest.mark.parametrize("dispatch", [None, False])
def test_two_ranks_under_accelerate_see_each_row_once_or_are_told_the_keyword(ranks, dispatch):
    seen = [rank["accelerate"] for rank in ranks]
    assert all("shard=False" in rank[f"default, {dispatch}"] for rank in seen)
    (first, second, rest), (other_first, other_second, other_rest) = (rank[f"prepared, {dispatch}"] for rank in seen)
    assert sorted(first + other_first) == sorted(second + other_second) == list(range(32))
    assert first != second
    assert (rest, other_rest) == (second[12:], other_second[12:])
    assert [rank["not prepared"] for rank in seen] == [list(range(0, 32, 2)), list(range(1, 32, 2))]


def test_a_state_that_accelerate_would_spoil_is_refused(ranks):
    for seen in (rank["accelerate"] for rank in ranks):
        assert "skip_first_batches" in seen["saved within an epoch"]
        assert "loader.set_epoch(1)" in seen["restored"]


def test_two_ranks_under_trainer_see_each_row_once_and_resume(ranks):
    for refusal, unbroken, resumed in (rank["trainer"] for rank in ranks):
        assert "shard=False" in refusal
        assert unbroken[:16] != unbroken[16:]
        assert resumed == unbroken[20:]
    first, second = (rank["trainer"][1] for rank in ranks)
    assert sorted(first[:16] + second[:16]) == sorted(first[16:] + second[16:]) == list(range(32))


def test_a_group_shards_over_its_own_ranks(ranks):
    assert [rank["groups"] for rank in ranks] == [[list(range(6)), [0, 2, 4]], [list(range(6)), [1, 3, 5]]]


@pytest.mark.parametrize("loader", ["a length", "no length", "steps_per_epoch", "StatefulDataLoader"])
def test_two_ranks_under_lightning_resume_from_the_state_of_one(ranks, loader):
    for unbroken, within, after_an_epoch in (rank["lightning"][loader] for rank in ranks):
        assert len(unbroken) == 12
        assert (within, after_an_epoch) == (unbroken[6:], unbroken[4:])
    first_epoch = [n for rank in ranks for batch in rank["lightning"][loader][0][:4] for n in batch]
    assert len(set(first_epoch)) == 16


@pytest.mark.parametrize("case", ["plain", "reloaded"])
def test_without_a_state_lightning_goes_on_only_on_as_many_ranks(ranks, folder, case):
    for unbroken, resumed in (rank["lightning"][case] for rank in ranks):
        assert (len(unbroken), resumed) == (12, unbroken[4:])
    loader, options = frameworks.WITHOUT_STATE[case]
    for name in ("epoch=0", "validated-epoch=0", "step=4", "step=6"):
        with pytest.raises(ValueError, match=r"ran with ranks=2.*has ranks=1"):
            frameworks.fit(frameworks.Model(loader), resume_from=folder / case / f"{name}.ckpt", **options)


DONE_AT = {"step=4": 4, "step=7": 7, "validated-epoch=0": 4, "epoch=1": 8}


@pytest.mark.parametrize("limit", [{}, {"max_steps": 12, "max_epochs": -1}], ids=["epochs", "steps"])
@pytest.mark.parametrize("loader", ["a length", "no length", "steps_per_epoch"])
def test_lightning_resumes_from_every_kind_of_checkpoint(loader, limit, tmp_path):
    unbroken = frameworks.fit(frameworks.Model(loader), frameworks.checkpoints(tmp_path), **limit)
    assert unbroken[:4] != unbroken[4:8]
    for name, done in DONE_AT.items():
        for estimates in (False, True):
            model, path = frameworks.Model(loader, estimates), tmp_path / f"{name}.ckpt"
            if loader == "no length" and ((estimates and not limit) or name == "step=4"):
                with pytest.raises(ValueError, match="steps_per_epoch"):
                    frameworks.fit(model, resume_from=path, **limit)
            else:
                assert frameworks.fit(model, resume_from=path, **limit) == unbroken[done:], (name, estimates)


@pytest.mark.parametrize("fails_at", [5, 7])
@pytest.mark.parametrize(
    "loader", ["a length", "no length", "steps_per_epoch", "DataLoader, no workers", "StatefulDataLoader"]
)
def test_lightning_gets_the_batch_again_in_which_it_failed(loader, fails_at, tmp_path):
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    with pytest.raises(ZeroDivisionError):
        frameworks.fit(frameworks.Model(loader, fails_at=fails_at), [OnExceptionCheckpoint(tmp_path)])
    resumed = frameworks.fit(frameworks.Model(loader), resume_from=tmp_path / "on_exception.ckpt")
    assert resumed == frameworks.fit(frameworks.Model(loader))[fails_at:]


@pytest.mark.parametrize(
    "loader", ["DataLoader", "DataLoader, no workers", "StatefulDataLoader", "StatefulDataLoader, workers"]
)
def test_lightning_resumes_a_data_loader_in_the_next_epoch(loader, tmp_path):
    unbroken = frameworks.fit(frameworks.Model(loader), frameworks.checkpoints(tmp_path))
    for name in ("epoch=0", "validated-epoch=0", "step=4"):
        assert frameworks.fit(frameworks.Model(loader), resume_from=tmp_path / f"{name}.ckpt") == unbroken[4:], name
    with pytest.raises(ValueError, match="estimated_stepping_batches"):
        frameworks.fit(frameworks.Model(loader, estimates=True), resume_from=tmp_path / "epoch=0.ckpt")


def as_of_two_ranks(path):
    """Rank 0 of two has the state of a single rank that has read as many rows, but for its shard."""
    import torch

    def change(part):
        if isinstance(part, dict):
            part.update({"shard": [0, 2]} if "pipeline" in part else {})
            for each in part.values():
                change(each)

    checkpoint = torch.load(path, weights_only=False)
    change(checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"][0])
    torch.save(checkpoint, path)
    return checkpoint


@pytest.mark.parametrize("loader", ["going on", "going on, StatefulDataLoader", "going on, workers"])
def test_lightning_goes_on_where_another_number_of_ranks_stopped(loader, tmp_path):
    unbroken = frameworks.fit(frameworks.Model(loader), frameworks.checkpoints(tmp_path))
    path = tmp_path / "epoch=0.ckpt"
    assert frameworks.fit(frameworks.Model(loader), resume_from=path) == unbroken[4:]
    as_of_two_ranks(path)
    seen = frameworks.fit(frameworks.Model(loader), resume_from=path)
    assert sorted(n for batch in seen for n in batch) == list(range(16, 32))


def test_lightning_is_told_where_other_ranks_left_no_place_and_goes_on_without_the_state(tmp_path):
    import torch

    unbroken = frameworks.fit(frameworks.Model("steps_per_epoch"), frameworks.checkpoints(tmp_path))
    checkpoint = as_of_two_ranks(path := tmp_path / "epoch=0.ckpt")
    with pytest.raises(ValueError, match="cannot go on from shard"):
        frameworks.fit(frameworks.Model("steps_per_epoch"), resume_from=path)
    del checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"]
    torch.save(checkpoint, path)
    assert frameworks.fit(frameworks.Model("steps_per_epoch"), resume_from=path) == unbroken[4:]


def test_without_a_state_lightning_goes_on_only_in_as_many_workers(tmp_path):
    alone, in_workers = "going on, DataLoader", "going on, DataLoader, workers"
    unbroken = frameworks.fit(frameworks.Model(alone), frameworks.checkpoints(tmp_path))
    for name, done in DONE_AT.items():
        assert frameworks.fit(frameworks.Model(alone), resume_from=tmp_path / f"{name}.ckpt") == unbroken[done:]
    with pytest.raises(ValueError, match=r"num_workers=0.*num_workers=2"):
        frameworks.fit(frameworks.Model(in_workers), resume_from=tmp_path / "epoch=1.ckpt")


def reading(make):
    """A model whose loader is `make(epoch)`."""
    model = frameworks.Model(None)
    model.train_dataloader = lambda: make(model.current_epoch)
    return model


def plain(rows, workers=0):
    return frameworks.DataLoader(rows, batch_size=None, num_workers=workers)


@pytest.mark.parametrize(("workers", "steps"), [(2, 4), (0, 8)])
def test_a_resume_with_other_settings_and_no_state_is_refused_each_time(tmp_path, workers, steps):
    frameworks.fit(frameworks.Model("going on, DataLoader"), frameworks.checkpoints(tmp_path))
    loader = plain(frameworks.going_on(steps=steps), workers)
    for _ in range(2):
        with pytest.raises(ValueError, match="could skip or repeat"):
            frameworks.fit(reading(lambda epoch: loader), resume_from=tmp_path / "epoch=1.ckpt")


def test_one_worker_reads_as_none_does(tmp_path):
    unbroken = frameworks.fit(reading(lambda epoch: plain(frameworks.going_on(), 1)), frameworks.checkpoints(tmp_path))
    assert (
        frameworks.fit(frameworks.Model("going on, DataLoader"), resume_from=tmp_path / "epoch=0.ckpt") == unbroken[4:]
    )


@pytest.mark.parametrize("kept", ["nothing", "the dataset", "the loader"])
@pytest.mark.parametrize("kind", ["DataLoader", "StatefulDataLoader"])
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ("going on", {"num_workers": 2}),
        ("going on", {"num_workers": 2, "persistent_workers": True}),
        ("no length", {"num_workers": 2}),
        ("no length", {}),
    ],
)
def test_reloading_a_loader_changes_no_epoch(kept, kind, rows, options):
    def loader(dataset=None):
        dataset = frameworks.LOADERS[rows](1) if dataset is None else dataset
        return getattr(frameworks, kind)(dataset, batch_size=None, **options)

    first = loader()
    make = {"nothing": loader, "the dataset": lambda: loader(first.dataset), "the loader": lambda: first}[kept]
    reloaded = frameworks.fit(reading(lambda epoch: make()), reload_dataloaders_every_n_epochs=1)
    assert len(reloaded) == 12
    assert reloaded == frameworks.fit(reading(lambda epoch: loader()))


def test_a_second_fit_goes_on_with_the_next_epoch():
    model = frameworks.Model("going on, DataLoader, workers")
    frameworks.fit(model, max_epochs=2)
    model.trainer.fit_loop.max_epochs = 4
    model.trainer.fit(model)
    assert sorted(n for batch in model.seen for n in batch) == list(range(32))


def test_a_reloaded_loader_cannot_go_on_in_other_workers():
    model = reading(lambda epoch: plain(frameworks.going_on(), 2 * epoch))
    with pytest.raises(ValueError, match=r"num_workers=0.*num_workers=2"):
        frameworks.fit(model, reload_dataloaders_every_n_epochs=1)
    assert len(model.seen) == 4


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_run_that_turns_to_other_data_resumes(tmp_path, is_ours):
    def make(epoch):
        if not epoch:
            return plain(frameworks.going_on())
        if is_ours:
            return plain(frameworks.going_on(range(100, 200)), 2)
        return frameworks.StatefulDataLoader(range(100, 108), batch_size=2)

    options = {"reload_dataloaders_every_n_epochs": 1}
    unbroken = frameworks.fit(reading(make), frameworks.checkpoints(tmp_path), **options)
    for name, done in {"epoch=0": 4, "epoch=1": 8, **({} if is_ours else {"step=6": 6})}.items():
        assert frameworks.fit(reading(make), resume_from=tmp_path / f"{name}.ckpt", **options) == unbroken[done:]


def test_a_change_of_workers_that_a_state_allowed_is_remembered(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    frameworks.fit(frameworks.Model("going on"), frameworks.checkpoints(first), max_epochs=1)
    model = frameworks.Model("going on, workers")
    frameworks.fit(model, frameworks.checkpoints(second), resume_from=first / "epoch=0.ckpt")
    assert sorted(n for batch in model.seen for n in batch) == list(range(8, 24))
    with pytest.raises(ValueError, match=r"num_workers=0.* and .*num_workers=2"):
        frameworks.fit(frameworks.Model("going on, DataLoader, workers"), resume_from=second / "epoch=1.ckpt")


def test_lightning_resumes_a_plain_data_loader_within_an_epoch_unless_it_has_workers(tmp_path):
    loader = "DataLoader, no workers"
    unbroken = frameworks.fit(frameworks.Model(loader), frameworks.checkpoints(tmp_path))
    for done in (1, 6, 7):
        assert frameworks.fit(frameworks.Model(loader), resume_from=tmp_path / f"step={done}.ckpt") == unbroken[done:]
    with pytest.raises(ValueError, match="num_workers=0"):
        frameworks.fit(frameworks.Model("DataLoader"), resume_from=tmp_path / "step=6.ckpt")


def test_lightning_resumes_stateful_workers_within_an_epoch_but_not_at_a_batch_that_failed(tmp_path):
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    loader = "StatefulDataLoader, workers"
    unbroken = frameworks.fit(frameworks.Model(loader), frameworks.checkpoints(tmp_path))
    for done in (5, 7, 8):
        assert frameworks.fit(frameworks.Model(loader), resume_from=tmp_path / f"step={done}.ckpt") == unbroken[done:]
    with pytest.raises(ZeroDivisionError):
        frameworks.fit(frameworks.Model(loader, fails_at=5), [OnExceptionCheckpoint(tmp_path)])
    with pytest.raises(ValueError, match="num_workers=0"):
        frameworks.fit(frameworks.Model(loader), resume_from=tmp_path / "on_exception.ckpt")


@pytest.mark.parametrize(("name", "done"), DONE_AT.items())
def test_under_lightning_each_source_goes_on_from_its_place_when_the_weights_change(name, done, tmp_path):
    before = frameworks.fit(frameworks.Model("a mix"), frameworks.checkpoints(tmp_path))[:done]
    after = frameworks.fit(frameworks.Model("a mix, other weights"), resume_from=tmp_path / f"{name}.ckpt")
    rows = [n for batch in before + after for n in batch]
    first = [n for n in rows if n < 100]
    assert first == list(range(len(first)))
    assert [n for n in rows if n >= 100] == list(range(100, 124 - len(first)))


def test_trainer_resumes_a_dataset_without_a_length_in_its_first_pass_and_else_asks_for_steps(tmp_path):
    from accelerate.state import AcceleratorState

    def train(resume_from=None, **options):
        p = pipe.input("n").flat_map("n", "row", lambda n: [{"n": n}]).output("row")
        rows = frameworks.as_torch(p.dataset(range(12), shuffle=True, **options), shard=False)
        path = resume_from and str(tmp_path / f"checkpoint-{resume_from}")
        return frameworks.seen_by_trainer(rows, tmp_path, path, max_steps=8, save_steps=1)

    try:
        unbroken = train()
        assert (train(2), train(3)) == (unbroken[8:], unbroken[12:])
        with pytest.raises(ValueError, match="steps_per_epoch"):
            train(4)
        assert train(4, steps_per_epoch=12) == unbroken[16:]
    finally:
        AcceleratorState._reset_state(True)


def test_lightning_refuses_to_lose_the_batch_that_it_read_ahead_of_a_loader(tmp_path):
    loader = "StatefulDataLoader, no length"
    frameworks.fit(frameworks.Model(loader), frameworks.checkpoints(tmp_path))
    with pytest.raises(ValueError, match="steps_per_epoch"):
        frameworks.fit(frameworks.Model(loader), resume_from=tmp_path / "step=6.ckpt")


def test_a_hugging_face_dataset_gives_its_columns_by_name():
    columns = {"text": [str(n) for n in range(150)], "label": list(range(150))}
    table, text, both = datasets.Dataset.from_dict(columns), pipe.input("text"), pipe.input("label", "text")
    for source in (table, table.with_format("pandas"), table.with_format("arrow"), table.to_iterable_dataset()):
        assert list(text.output("text").stream(source)) == list(text.output("text").dataset(source)) == columns["text"]
    p = both.output("label", "text")
    assert list(p.dataset(table, shuffle=True, shard=(1, 2))) == list(p.dataset(columns, shuffle=True, shard=(1, 2)))
    made = table.with_transform(lambda rows: {"twice": [2 * n for n in rows["label"]]})
    assert list(pipe.input("twice").output("twice").dataset(made)) == list(range(0, 300, 2))
    with pytest.raises(SchemaError, match="text, label"):
        pipe.input("row").output("row").dataset(table)
    with pytest.raises(ValueError, match="have changed"):
        p.dataset(table.shuffle(0)).load_state_dict(p.dataset(table).state_dict())


@pytest.mark.parametrize("workers", [0, 2])
def test_accelerates_stateful_loader_resumes_within_an_epoch_and_from_its_last_batch(workers):
    from accelerate import Accelerator, DataLoaderConfiguration
    from accelerate.state import AcceleratorState

    def loader():
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(use_stateful_dataloader=True))
        rows = frameworks.as_torch(frameworks.same.dataset(range(16), shuffle=True), shard=False)
        return accelerator.prepare(frameworks.DataLoader(rows, 2, num_workers=workers))

    try:
        list(unbroken := loader())
        batches, states = zip(*((each.tolist(), deepcopy(unbroken.state_dict())) for each in unbroken), strict=True)
        for state, rest in (states[2], list(batches[3:])), (states[-1], [each.tolist() for each in unbroken]):
            (resumed := loader()).load_state_dict(state)
            assert [each.tolist() for each in resumed] == rest
    finally:
        AcceleratorState._reset_state(True)
