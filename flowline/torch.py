"""A dataset as PyTorch's `IterableDataset`. Only this module imports torch."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flowline.engine import cores
from flowline.errors import SchemaError
from flowline.extras import require
from flowline.training.dataset import Dataset
from flowline.training.order import Split

torch = require("torch", extra="torch")
if TYPE_CHECKING:
    IterableDataset = object
else:
    IterableDataset = torch.utils.data.IterableDataset

_MAX_WORKERS = 1024


def as_torch(dataset: Dataset, *, pin_memory: bool = False) -> TorchDataset:
    """`dataset` with its arrays as tensors, sharded over distributed ranks and DataLoader workers.

    `pin_memory=True` copies each tensor to page-locked memory, where there is an accelerator.
    """
    if not isinstance(dataset, Dataset):
        raise SchemaError(f"as_torch takes what p.dataset(...) gives, not a {type(dataset).__name__}.")
    if dataset._is_sharded:
        raise SchemaError(
            "This dataset has shard=, and as_torch shards over ranks and workers itself, which would leave rows out. "
            "Remove shard=; uneven= and steps_per_epoch= still apply."
        )
    if pin_memory and not torch.accelerator.is_available():
        warnings.warn("pin_memory=True has no effect, since there is no accelerator.", stacklevel=2)
        pin_memory = False
    return TorchDataset(dataset, pin_memory)


class _NextEpochs:
    """The epoch that each worker is to read next, in shared memory, since a worker may be a new copy each time."""

    def __init__(self) -> None:
        # The last entry says whether the latest pass was made by workers.
        self._entries = torch.zeros(_MAX_WORKERS + 1, dtype=torch.int64).share_memory_()

    def of(self, split: Split) -> int:
        return int(self._entries[split.worker[0]])

    def go_to(self, epoch: int, split: Split) -> None:
        """Each worker keeps its own entry. The first also keeps the unused ones, for a later loader with more."""
        index, count = split.worker
        self._entries[index] = epoch
        if not index:
            self._entries[count:-1] = epoch
        self._entries[-1] = _in_worker()

    def have_moved_on(self) -> bool:
        return bool(self._entries[-1]) and not _in_worker()


def _in_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


class TorchDataset(IterableDataset):
    """What `as_torch` gives. Iterate it directly, or give it to a DataLoader, with `batch_size=None` if it batches."""

    def __init__(self, dataset: Dataset, pin_memory: bool) -> None:
        self.dataset, self._pin_memory = dataset, pin_memory
        if not isinstance(dataset._copies, _NextEpochs):
            dataset._copies = _NextEpochs()
            dataset._copies.go_to(dataset._position.epoch + dataset._is_begun, dataset._split)
        self._epochs = dataset._copies
        self._find_split()

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, in this process or in workers."""
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """As `Dataset.state_dict`. After a pass in DataLoader workers it raises, since only they know theirs."""
        self._find_split()
        return self.dataset.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._find_split()
        self.dataset.load_state_dict(state)

    def __len__(self) -> int:
        """This rank's rows, if one process reads them. Each DataLoader worker can add a short last window."""
        return self.dataset._count(replace(self._find_split(), worker=(0, 1)))

    def __iter__(self) -> Iterator[Any]:
        dataset, split = self.dataset, self._find_split()
        if self._pin_memory and _in_worker():
            raise SchemaError("Memory cannot be pinned in a DataLoader worker. Give pin_memory=True to the DataLoader.")
        dataset.set_epoch(self._epochs.of(split))
        if dataset._position.rows and dataset._restored_for != split:
            raise ValueError(
                "The position that was restored within an epoch is for another split over ranks and workers. "
                "With DataLoader workers, save and load the state of torchdata's StatefulDataLoader."
            )
        return _Pass(dataset, self._epochs, self._pin_memory)

    def __getstate__(self) -> dict[str, Any]:
        self._find_split()  # A spawned worker has no process group to ask.
        return vars(self)

    def _find_split(self) -> Split:
        dataset, worker = self.dataset, torch.utils.data.get_worker_info()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            shard = torch.distributed.get_rank(), torch.distributed.get_world_size()
            dataset._split = replace(dataset._split, shard=shard)
        if worker:
            dataset._split = replace(dataset._split, worker=(worker.id, worker.num_workers))
            cores.share = cores.share or max(cores.usable_cores() // worker.num_workers, 1)
        return dataset._split


class _Pass:
    """One epoch's iterator. StatefulDataLoader saves its state, in which an epoch that has ended stays ended."""

    def __init__(self, dataset: Dataset, epochs: _NextEpochs, pin_memory: bool) -> None:
        self._dataset, self._epochs, self._pin_memory = dataset, epochs, pin_memory
        self._begin()

    def _begin(self) -> None:
        self._rows, self._position = iter(self._dataset), self._dataset._position
        self._epochs.go_to(self._position.epoch + 1, self._dataset._split)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return _as_tensors(next(self._rows), self._pin_memory)

    def state_dict(self) -> dict[str, Any]:
        return self._dataset._state(self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state)
        self._begin()


def _as_tensors(value: Any, pin_memory: bool) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        # A tensor can share only memory that is writable, in this machine's byte order, and runs forwards.
        if not (value.flags.writeable and value.dtype.isnative) or min(value.strides, default=0) < 0:
            value = value.astype(value.dtype.newbyteorder("="), order="C")
        value = torch.from_numpy(value)
    if isinstance(value, torch.Tensor):
        return value.pin_memory() if pin_memory else value
    if type(value) in (tuple, list):
        return type(value)([_as_tensors(item, pin_memory) for item in value])
    if type(value) is dict:
        return {key: _as_tensors(item, pin_memory) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_as_tensors(item, pin_memory) for item in value)
    return value
