"""A dataset as PyTorch's `IterableDataset`. Importing this module imports torch."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flowline.errors import SchemaError
from flowline.extras import require
from flowline.model import cores
from flowline.model.options import one_of
from flowline.training.dataset import Dataset
from flowline.training.frameworks import (
    calling_library,
    calling_loader,
    is_under_accelerate,
    refuse_trainer_behind,
)
from flowline.training.lightning import LightningFollower
from flowline.training.loader_epochs import LoaderEpochs, in_worker
from flowline.training.order import Split
from flowline.training.state import Position, States, state_of

__all__ = ["TorchDataset", "as_torch"]

torch = require("torch", extra="torch")
if TYPE_CHECKING:
    IterableDataset = object
else:
    IterableDataset = torch.utils.data.IterableDataset

_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_TENSOR_TYPES = "?bhilqBHILQefdFD"  # NumPy's numbers, without its long doubles.
_OTHER_SPLIT = (
    "The position that was restored within an epoch is for another split over ranks and workers. "
    "With DataLoader workers, save and load the state of torchdata's StatefulDataLoader."
)
_OTHER_WORKERS = (
    "With steps_per_epoch each epoch goes on from the last, which a DataLoader with another num_workers read. "
    "Call set_epoch between the two, so that these workers learn where those stopped."
)


def as_torch(
    dataset: Dataset, *, shard: bool | None = None, group: Any = None, pin_memory: bool = False
) -> TorchDataset:
    """`dataset` with its arrays as tensors, sharded over distributed ranks and DataLoader workers.

    `shard=False` leaves the ranks to another, such as accelerate or Trainer, under which `shard` must be given.
    `group` is the process group to shard over, if that is not the whole world.
    `pin_memory=True` copies each tensor to page-locked memory, where there is an accelerator.
    """
    if not isinstance(dataset, Dataset):
        raise SchemaError(f"as_torch takes what p.dataset(...) gives, not a {type(dataset).__name__}.")
    one_of(shard, "shard", (None, True, False), "as_torch")
    if group is not None and shard is False:
        raise SchemaError("as_torch got a group to shard over, and shard=False. Remove one of them.")
    if group is not None and not isinstance(group, torch.distributed.ProcessGroup):
        raise SchemaError(f"as_torch needs group to be a process group that this rank is in, not {group!r}.")
    if dataset._is_sharded and shard is not False:
        raise SchemaError(
            "This dataset has shard=, and as_torch shards over ranks and workers itself, which would leave rows out. "
            "Remove shard=; uneven= and steps_per_epoch= still apply. To keep it, give as_torch shard=False."
        )
    # Apple's GPU counts as an accelerator, but pinning raises there.
    if pin_memory and (not torch.accelerator.is_available() or torch.backends.mps.is_available()):
        warnings.warn("pin_memory=True has no effect, since there is no accelerator that uses it.", stacklevel=2)
        pin_memory = False
    if group is not None:  # Only its numbers are kept, since a group cannot be pickled.
        dataset._split = replace(dataset._split, shard=(group.rank(), group.size()))
    elif not dataset._is_sharded:
        dataset._split = replace(dataset._split, shard=(0, 1))
    return TorchDataset(dataset, pin_memory, shard, has_group=group is not None)


class TorchDataset(IterableDataset):
    """What `as_torch` gives. Iterate it directly, or give it to a DataLoader, with `batch_size=None` if it batches."""

    batch_sampler = None  # Lightning expects one beside a `sampler`.

    def __init__(self, dataset: Dataset, pin_memory: bool, shard: bool | None = None, has_group: bool = False) -> None:
        self.dataset, self._pin_memory, self._shard, self._has_group = dataset, pin_memory, shard, has_group
        self._lightning = LightningFollower(dataset)
        self._is_prepared = False  # By accelerate, whose loaders set the epoch before each pass.
        self._restored: Position | None = None
        if dataset._copies is None:
            dataset._copies, at = LoaderEpochs(), dataset._position
            dataset._copies.go_to(at.epoch + dataset._is_begun, at.is_within and not dataset._is_begun)
        self._epochs = dataset._copies
        self._was_loaded_in_worker = False
        self._find_split()

    @property
    def sampler(self) -> Any:
        """Lightning calls `sampler.set_epoch` before each epoch."""
        return SimpleNamespace(set_epoch=lambda epoch: self._lightning.before_epoch(self))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, in this process or in workers."""
        self._find_split()  # accelerate calls this on every rank, even on those that read no row.
        if calling_library() == "accelerate":
            refuse_trainer_behind(self, epoch)
            self._is_prepared, at = True, self.dataset._next_position()
            if at is self._restored and at.epoch != epoch:
                raise ValueError(
                    f"This dataset was restored in epoch {at.epoch}, and accelerate's loader would move it to epoch "
                    f"{epoch}. Call loader.set_epoch({at.epoch}) on the prepared loader first."
                )
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """As `Dataset.state_dict`. After a pass in DataLoader workers it raises, since only they know theirs."""
        self._find_split()
        state = self.dataset.state_dict()
        if self._is_prepared and state["rows"] and calling_library() != "torchdata":
            raise RuntimeError(
                "accelerate's loader has read ahead, so a state from within this epoch would lose a batch. "
                "Save the epoch and the count of batches, and resume with accelerator.skip_first_batches."
            )
        return state

    def load_state_dict(self, state: States) -> None:
        """As `Dataset.load_state_dict`. Any rank's state serves, since all ranks take equally many rows."""
        self._find_split()
        self._load(state)
        self._restored = self.dataset._position if calling_library() != "torchdata" else None
        self._was_loaded_in_worker = in_worker()

    def __len__(self) -> int:
        """This rank's rows. A DataLoader is told as many as make its own length right.

        Each of its workers can end with a short batch, and frameworks stop reading at the length.
        """
        split, loader = self._find_split(), calling_loader(self)
        self._lightning.follow(self)
        if loader is None or loader.num_workers < 2:
            return self.dataset._count(replace(split, worker=(0, 1)))
        workers, size = loader.num_workers, loader.batch_size or 1
        counts = (self.dataset._count(replace(split, worker=(index, workers))) for index in range(workers))
        return int(size * sum(count // size if loader.drop_last else -(-count // size) for count in counts))

    def __iter__(self) -> Iterator[Any]:
        dataset, split = self.dataset, self._find_split()
        if self._lightning.discards_pass():
            return iter(())
        if not in_worker():
            at = dataset._next_position()
            is_misplaced = at.is_within and at.split != split
        elif self._pin_memory:
            raise SchemaError("Memory cannot be pinned in a DataLoader worker. Give pin_memory=True to the DataLoader.")
        elif self._was_loaded_in_worker:
            is_misplaced = self._was_loaded_in_worker = False
            self._epochs.follow(dataset._position.epoch)
        elif not (is_misplaced := self._epochs.is_within()):
            if (epoch := self._epochs.join(same_workers=dataset._laps.span_epochs)) is None:
                return _refusal(_OTHER_WORKERS)
            at, left = dataset._start_of(epoch), self._epochs.left_by_worker()
            fits = left and (left.epoch, left.split, left.revision) == (at.epoch, split, at.revision)
            is_known = at.behind == (at.epoch, 0) and at.split == split  # A persistent worker is there already.
            dataset._move_to(left if left and fits and not is_known else at)
        return _refusal(_OTHER_SPLIT) if is_misplaced else _Pass(self)

    def __getstate__(self) -> dict[str, Any]:
        self._find_split()  # A spawned worker has no process group to ask.
        return vars(self)

    def _load(self, states: States) -> None:
        self.dataset._load(states, in_step=not self.dataset._is_sharded)
        self._lightning.after_load(self, state_of(states, self.dataset._split.shard))

    def _find_split(self) -> Split:
        dataset, worker = self.dataset, torch.utils.data.get_worker_info()
        if self._shard is not False and torch.distributed.is_available() and torch.distributed.is_initialized():
            shard = torch.distributed.get_rank(), torch.distributed.get_world_size()
            if self._shard is None and shard[1] > 1 and is_under_accelerate():
                raise SchemaError(
                    "accelerate and Trainer shard a loader that they prepare, and so does as_torch, which together "
                    "would leave rows out. Pass as_torch(..., shard=False) for Trainer or accelerator.prepare(loader), "
                    "and shard=True for a loader that is not prepared."
                )
            if not self._has_group:
                dataset._split = replace(dataset._split, shard=shard)
        if worker:
            dataset._split = replace(dataset._split, worker=(worker.id, worker.num_workers))
            cores.share = cores.share or max(cores.usable_cores() // worker.num_workers, 1)
        return dataset._split


def _refusal(reason: str) -> Iterator[Any]:
    """It raises at the first row, since an error from `__iter__` kills a persistent worker without a message."""
    yield from ()
    raise ValueError(reason)


class _Pass:
    """One epoch's iterator. StatefulDataLoader saves its state, in which an epoch that has ended stays ended."""

    def __init__(self, owner: TorchDataset) -> None:
        self._owner, self._epochs, self._pin_memory = owner, owner._epochs, owner._pin_memory
        self._dataset = dataset = owner.dataset
        self._rows: Iterator[Any] | None = None
        self._position = dataset._next_position()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._rows is None:
            self._rows, self._position = iter(self._dataset), self._dataset._position
        try:
            row = next(self._rows)
        except StopIteration:
            if self._dataset._laps.span_epochs and in_worker():
                self._epochs.leave_for_worker(self._dataset._start_of(self._position.epoch + 1))
            raise
        return _as_tensors(row, self._pin_memory)

    def state_dict(self) -> dict[str, Any]:
        return self._dataset._state(self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._owner._load(state)
        self._rows, self._position = None, self._dataset._position
        if self._position.is_finished:
            self._rows = iter(())
            self._dataset.set_epoch(self._position.epoch + 1)
        if in_worker():
            self._epochs.follow(self._position.epoch)


def _as_tensors(value: Any, pin_memory: bool) -> Any:
    if type(value) in _PLAIN:
        return value
    # A tensor has no mask, so it would show the values that one hides.
    if isinstance(value, np.ndarray) and value.dtype.char in _TENSOR_TYPES and not hasattr(value, "mask"):
        # A tensor can share only memory that is writable, in this machine's byte order, and in whole steps forwards.
        has_odd_steps = not value.flags.c_contiguous and any(
            step < 0 or step % value.itemsize for step in value.strides
        )
        if has_odd_steps or not (value.flags.writeable and value.dtype.isnative):
            value = value.astype(value.dtype.newbyteorder("="), order="C")
        # "Q" is a second name of uint64, which torch does not know.
        value = torch.from_numpy(value.view(np.uint64) if value.dtype.char == "Q" else value)
    if isinstance(value, torch.Tensor):
        return value.pin_memory() if pin_memory else value
    if type(value) in (tuple, list):
        return type(value)([_as_tensors(item, pin_memory) for item in value])
    if type(value) is dict:
        return {key: _as_tensors(item, pin_memory) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_as_tensors(item, pin_memory) for item in value)
    return value
