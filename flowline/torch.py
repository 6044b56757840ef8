"""A dataset as PyTorch's `IterableDataset`. Importing this module imports torch."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flowline.errors import SchemaError
from flowline.extras import require
from flowline.model import cores
from flowline.training.dataset import Dataset
from flowline.training.loader_epochs import LoaderEpochs, in_worker
from flowline.training.order import Split
from flowline.training.state import Position

__all__ = ["TorchDataset", "as_torch"]

torch = require("torch", extra="torch")
if TYPE_CHECKING:
    IterableDataset = object
else:
    IterableDataset = torch.utils.data.IterableDataset

_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_TENSOR_TYPES = "?bhilqBHILQefdFD"  # NumPy's numbers, without its long doubles.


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
    # Apple's GPU counts as an accelerator, but pinning raises there.
    if pin_memory and (not torch.accelerator.is_available() or torch.backends.mps.is_available()):
        warnings.warn("pin_memory=True has no effect, since there is no accelerator that uses it.", stacklevel=2)
        pin_memory = False
    return TorchDataset(dataset, pin_memory)


class TorchDataset(IterableDataset):
    """What `as_torch` gives. Iterate it directly, or give it to a DataLoader, with `batch_size=None` if it batches."""

    def __init__(self, dataset: Dataset, pin_memory: bool) -> None:
        self.dataset, self._pin_memory = dataset, pin_memory
        if dataset._copies is None:
            dataset._copies, at = LoaderEpochs(), dataset._position
            dataset._copies.go_to(at.epoch + dataset._is_begun, at.is_within and not dataset._is_begun)
        self._epochs = dataset._copies
        self._was_loaded_in_worker = False
        self._find_split()

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, in this process or in workers."""
        self.dataset.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """As `Dataset.state_dict`. After a pass in DataLoader workers it raises, since only they know theirs."""
        self._find_split()
        return self.dataset.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As `Dataset.load_state_dict`."""
        self._find_split()
        self.dataset.load_state_dict(state)
        self._was_loaded_in_worker = in_worker()

    def __len__(self) -> int:
        """This rank's rows, if one process reads them. Each DataLoader worker can add a short last window."""
        return self.dataset._count(replace(self._find_split(), worker=(0, 1)))

    def __iter__(self) -> Iterator[Any]:
        dataset, split = self.dataset, self._find_split()
        if not in_worker():
            is_misplaced = dataset._next_position().is_within and dataset._restored_for != split
        elif self._pin_memory:
            raise SchemaError("Memory cannot be pinned in a DataLoader worker. Give pin_memory=True to the DataLoader.")
        elif self._was_loaded_in_worker:
            is_misplaced = self._was_loaded_in_worker = False
            self._epochs.follow(dataset._position.epoch)
        elif not (is_misplaced := self._epochs.is_within()):
            dataset._move_to(Position(self._epochs.join()))
        return _refusal() if is_misplaced else _Pass(dataset, self._epochs, self._pin_memory)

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


def _refusal() -> Iterator[Any]:
    """It raises at the first row, since an error from `__iter__` kills a persistent worker without a message."""
    yield from ()
    raise ValueError(
        "The position that was restored within an epoch is for another split over ranks and workers. "
        "With DataLoader workers, save and load the state of torchdata's StatefulDataLoader."
    )


class _Pass:
    """One epoch's iterator. StatefulDataLoader saves its state, in which an epoch that has ended stays ended."""

    def __init__(self, dataset: Dataset, epochs: LoaderEpochs, pin_memory: bool) -> None:
        self._dataset, self._epochs, self._pin_memory = dataset, epochs, pin_memory
        self._rows: Iterator[Any] | None = None
        self._position = dataset._next_position()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._rows is None:
            self._rows, self._position = iter(self._dataset), self._dataset._position
        return _as_tensors(next(self._rows), self._pin_memory)

    def state_dict(self) -> dict[str, Any]:
        return self._dataset._state(self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._dataset.load_state_dict(state)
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
        has_odd_steps = any(step < 0 or step % value.itemsize for step in value.strides)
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
