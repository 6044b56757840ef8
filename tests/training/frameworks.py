"""Training under each framework. `python -m tests.training.frameworks FOLDER` is one rank, and saves what it saw."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from flowline import SchemaError, mix, pipe
from flowline.torch import as_torch

same = pipe.input("n").output("n")


def batches(ranks=1, has_filter=False, **options):
    """Four batches for each rank."""
    rows = pipe.input("n").filter("n", "n", "n", lambda n: n >= 0) if has_filter else pipe.input("n")
    p = rows.window("n", "batch", 2, 2, torch.tensor).output("batch")
    return as_torch(p.dataset(range(8 * ranks), **{"shuffle": True} | options))


def lopsided(ranks=1):
    """Each rank is at another input row after as many batches, and each epoch goes on from the last."""
    rows = pipe.input("n").filter("n", "n", "n", lambda n: n % 2 or n % 3).shuffle("n", "n", 3)
    return as_torch(rows.window("n", "batch", 2, 2, torch.tensor).output("batch").dataset(range(50), steps_per_epoch=4))


def mixed(weights):
    corpora = mix([range(100), range(100, 200)], weights, until="forever")
    return as_torch(
        pipe.input("n").window("n", "n", 2, 2, torch.tensor).output("n").dataset(corpora, steps_per_epoch=4)
    )


def going_on(source=range(99), steps=4):
    return as_torch(
        pipe.input("n").window("n", "n", 2, 2, torch.tensor).output("n").dataset(source, steps_per_epoch=steps)
    )


LOADERS = {
    "going on": lambda ranks: going_on(),
    "going on, StatefulDataLoader": lambda ranks: StatefulDataLoader(going_on(), batch_size=None),
    "going on, workers": lambda ranks: StatefulDataLoader(going_on(), batch_size=None, num_workers=2),
    "going on, DataLoader": lambda ranks: DataLoader(going_on(), batch_size=None),
    "going on, DataLoader, workers": lambda ranks: DataLoader(going_on(), batch_size=None, num_workers=2),
    "a mix": lambda ranks: mixed([1, 1]),
    "a mix, other weights": lambda ranks: mixed([1, 3]),
    "StatefulDataLoader, workers": lambda ranks: StatefulDataLoader(batches(ranks), batch_size=None, num_workers=2),
    "a length": batches,
    "no length": lambda ranks: batches(ranks, has_filter=True),
    "steps_per_epoch": lopsided,
    "DataLoader": lambda ranks: DataLoader(batches(ranks), batch_size=None, num_workers=2),
    "DataLoader, no workers": lambda ranks: DataLoader(batches(ranks), batch_size=None),
    "StatefulDataLoader": lambda ranks: StatefulDataLoader(batches(ranks), batch_size=None),
    "StatefulDataLoader, no length": lambda ranks: StatefulDataLoader(batches(ranks, True), batch_size=None),
}
WITHOUT_STATE = {
    "plain": ("going on, DataLoader", {}),
    "reloaded": ("going on", {"reload_dataloaders_every_n_epochs": 1}),
}


class Model(lightning.LightningModule):
    def __init__(self, loader, estimates=False, fails_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.loader, self.estimates, self.fails_at, self.seen = loader, estimates, fails_at, []

    def train_dataloader(self):
        return LOADERS[self.loader](self.trainer.world_size)

    def val_dataloader(self):
        return as_torch(same.dataset(range(2)))

    def training_step(self, batch, index):
        if len(self.seen) == self.fails_at:
            raise ZeroDivisionError
        self.seen.append(batch.tolist())
        return (self.weight * batch).mean()

    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        if self.estimates:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.1)


def checkpoints(folder):
    """After each step, each validation and each epoch."""
    return [
        ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(folder, "validated-{epoch}", save_top_k=-1, save_on_train_epoch_end=False, every_n_epochs=1),
        ModelCheckpoint(folder, "{epoch}", "epoch_number", save_top_k=-1, save_on_train_epoch_end=True),
    ]


class EpochNumber(lightning.Callback):
    """Lightning tells checkpoint callbacks apart by what they monitor, so one of them monitors this."""

    def on_train_epoch_end(self, trainer, model):
        model.log("epoch_number", float(trainer.current_epoch))


def fit(model, callbacks=(), resume_from=None, ranks=1, **options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        callbacks=[*callbacks, EpochNumber()],
        enable_checkpointing=bool(callbacks),
        enable_model_summary=False,
        enable_progress_bar=False,
        logger=False,
        **{"max_epochs": 3} | options,
    )
    trainer.fit(model, ckpt_path=resume_from)
    trainer.strategy.barrier()
    return model.seen


def under_lightning(folder):
    seen = {}
    for loader in ("a length", "no length", "steps_per_epoch", "StatefulDataLoader"):
        seen[loader] = [fit(Model(loader), checkpoints(folder / loader), ranks=2)]
        for name in ("step=6", "epoch=0"):
            seen[loader].append(fit(Model(loader), resume_from=folder / loader / f"{name}.ckpt", ranks=2))
    for name, (loader, options) in WITHOUT_STATE.items():
        seen[name] = [fit(Model(loader), checkpoints(folder / name), ranks=2, **options)]
        seen[name].append(fit(Model(loader), resume_from=folder / name / "epoch=0.ckpt", ranks=2, **options))
    return seen


def refusal(call):
    try:
        return call()
    except (SchemaError, ValueError, RuntimeError) as error:
        return str(error)


def under_accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration

    made_early, seen = as_torch(same.dataset(range(32))), {}
    for dispatch in (None, False):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
        seen[f"default, {dispatch}"] = refusal(lambda: list(accelerator.prepare(DataLoader(made_early, 4))))  # noqa: B023
        loader = accelerator.prepare(DataLoader(as_torch(same.dataset(range(32), shuffle=True), shard=False), 4))
        epochs = [[n for batch in loader for n in batch.tolist()] for _ in range(2)]
        rest = accelerator.skip_first_batches(loader, 3)
        rest.set_epoch(1)
        seen[f"prepared, {dispatch}"] = [*epochs, [n for batch in rest for n in batch.tolist()]]
    rows = as_torch(same.dataset(range(32)), shard=False)
    loader = accelerator.prepare(DataLoader(rows, 4))
    list(loader)
    between = rows.state_dict()
    next(iter(loader))
    seen["saved within an epoch"] = refusal(rows.state_dict)
    rows.load_state_dict(between)
    seen["restored"] = refusal(lambda: list(accelerator.prepare(DataLoader(rows, 4))))
    seen["not prepared"] = list(as_torch(same.dataset(range(32)), shard=True))
    return seen


class Recorder(torch.nn.Linear):
    def forward(self, n):
        self.seen += n.tolist()
        return {"loss": super().forward(n[:, None].float()).mean()}


def seen_by_trainer(rows, folder, resume_from=None, **options):
    from transformers import Trainer, TrainingArguments

    model = Recorder(1, 1)
    model.seen = []
    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments(str(folder), per_device_train_batch_size=4, **quiet, **options)
    Trainer(model, arguments, train_dataset=rows).train(resume_from)
    return model.seen


def under_trainer(folder):
    def train(shard, resume_from=None):
        p = pipe.input("n").map("n", "row", lambda n: {"n": n}).output("row")
        rows = as_torch(p.dataset(range(32), shuffle=True), shard=shard)
        seen = seen_by_trainer(rows, folder, resume_from, num_train_epochs=2, save_steps=5, ddp_backend="gloo")
        torch.distributed.barrier()
        return seen

    return [refusal(lambda: train(None)), train(False), train(False, str(folder / "checkpoint-5"))]


def in_groups():
    """Each rank alone is a data-parallel group, as where two ranks share one model."""
    groups = [torch.distributed.new_group([rank]) for rank in range(2)]
    own = as_torch(same.dataset(range(6)), group=groups[torch.distributed.get_rank()])
    world = as_torch(same.dataset(range(6)), group=torch.distributed.group.WORLD)
    return [list(DataLoader(own, batch_size=None, num_workers=1)), list(world)]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    found = {"lightning": under_lightning(root), "groups": in_groups(), "accelerate": under_accelerate()}
    found["trainer"] = under_trainer(root / "trainer")
    (root / f"rank{os.environ['RANK']}.json").write_text(json.dumps(found))
    torch.distributed.barrier()
