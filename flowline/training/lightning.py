"""Keeps a dataset in step with Lightning's fit loop. Lightning is not imported here."""

from __future__ import annotations

import math
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from flowline.training.dataset import Dataset
from flowline.training.frameworks import calling_frame, calling_object
from flowline.training.state import at_next_epoch, earlier_weights

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_COMBINED_LOADERS = ("lightning.pytorch.utilities.combined_loader", "pytorch_lightning.utilities.combined_loader")
_READERS, _TAKES_READERS = "flowline_readers", "flowline_takes_readers"


class LightningFollower:
    """Keeps a dataset at the batch where Lightning resumes.

    Lightning loads no loader's state from the end of an epoch, starts to read before it names the epoch, and
    reads a batch ahead where there is no length. It tells a dataset none of this, so its fit loop is looked up
    among the callers. `rows` is the dataset as Lightning knows it.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._has_met = self._is_unplaced = self._was_resuming = self._discards_pass = False

    def follow(self, rows: object) -> None:
        """Lightning asks for the length before it reads, even through a DataLoader with workers."""
        if not (loop := _fit_loop(rows)):
            return
        dataset, trainer = self._dataset, loop.trainer
        _take_saved_readers(loop)
        resumes = loop.is_resuming and not self._was_resuming
        if resumes or not (self._has_met or dataset.epoch or dataset._is_begun or dataset._position.is_within):
            self._is_unplaced = True
        if trainer.ckpt_path and not (loop.is_resuming or trainer.global_step):
            if _reads_ahead(loop) or not _reads_directly(loop, rows):
                raise ValueError(
                    "Lightning starts this loader before it restores the checkpoint, as estimated_stepping_batches "
                    "makes it do, so it would read epoch 0 again. Avoid that property, or give Lightning the dataset "
                    "itself, without a DataLoader, and with a length or steps_per_epoch."
                )
        elif loop.is_resuming and loop.restarting and _reads_ahead(loop) and not _reads_directly(loop, rows):
            raise ValueError(
                "Lightning reads a batch ahead of a DataLoader without a length, and would lose it in resuming. "
                "Give Lightning the dataset itself, or give the dataset steps_per_epoch."
            )
        elif self._is_unplaced:
            if resumes and not loop.restarting:
                self._load_end_of_epoch(loop, rows)
            dataset.set_epoch(_first_epoch(loop, rows))
            if loop.restarting:
                self._skip_trained_batches(loop, rows)
        if dataset._laps.span_epochs:
            self._note_readers(loop, rows, resumes)
        if trainer.current_epoch and not (loop.is_resuming or loop.restarting):
            self._note_dropped_pass(loop, rows)
        # Only now, so that what was refused is refused again if it is tried again.
        self._has_met, self._is_unplaced, self._was_resuming = True, False, loop.is_resuming

    def _note_dropped_pass(self, loop: Any, rows: object) -> None:
        """Lightning starts a loader that it sets up in a later epoch twice. The first pass must not use up an epoch.

        Before that pass it asks each loader for its length, and after it only its CombinedLoader does.
        """
        frame, loaders = calling_frame(*_FIT_LOOPS), _loaders_of(loop, rows)
        sets_up = frame is not None and frame.f_code.co_name == "setup_data"
        self._discards_pass = bool(loaders) and sets_up and not calling_frame(*_COMBINED_LOADERS)
        if self._discards_pass:
            for loader in loaders:
                loader._iterator = None  # Persistent workers have an older copy of the dataset, so they are replaced.

    def _note_readers(self, loop: Any, rows: object, resumes: bool) -> None:
        """Without its state, a dataset finds its place by counting as if its ranks and workers had run every epoch.

        Lightning's checkpoint does not say whether they did, so that is added to it.
        """
        dataset, loader, reloads = self._dataset, _loader_of(loop, rows), loop.trainer.reload_dataloaders_every_n_epochs
        ranks, workers = dataset._split.shard[1], getattr(loader, "num_workers", 0)
        own = (
            f"ranks={ranks}, num_workers={workers if workers > 1 else '0 or 1'}, uneven={dataset._split.uneven}, "
            f"steps_per_epoch={dataset._steps}"
        )
        reader = {"settings": own, "ranks": ranks, "data": dataset._source.probe.digest() if reloads else None}
        place = next(at for at, each in enumerate(loop._combined_loader.flattened) if each is loader)
        readers = vars(loop).setdefault(_READERS, {}).setdefault(place, [])
        if self._is_unplaced and not (resumes and _saved_state(loop, rows)):
            if not loop.trainer.global_step:
                readers.clear()
            earlier = dict.fromkeys(each["settings"] for each in readers if not _read_other_data(each, reader))
            if earlier.keys() - {own}:
                raise ValueError(
                    "With steps_per_epoch each epoch goes on from the last. On rank 0 the earlier ones ran with "
                    f"{' and with '.join(earlier)}, and this run has {own}, so without the dataset's state it could "
                    "skip or repeat rows. Keep the same settings throughout, on all ranks. To be free to change them, "
                    "give Lightning the dataset itself from the first run on, without a DataLoader or "
                    "reload_dataloaders_every_n_epochs, and resume from the end of an epoch."
                )
        if reader not in readers:
            readers.append(reader)
        vars(loop._combined_loader)[_TAKES_READERS] = True
        loop.on_save_checkpoint = partial(_saved_with_readers, loop)

    def _load_end_of_epoch(self, loop: Any, rows: object) -> None:
        """Where the next epoch goes on from this one's end, only the state says which ranks ran the earlier ones."""
        dataset, state = self._dataset, _saved_state(loop, rows)
        if not (state and dataset._laps.span_epochs):
            return
        try:
            dataset._load(at_next_epoch(state), in_step=not dataset._is_sharded)
        except ValueError:
            # Other data may follow an epoch's end. But other weights would move each source to another row.
            if earlier_weights(state, dataset._settings()):
                raise

    def _skip_trained_batches(self, loop: Any, rows: object) -> None:
        """Place a DataLoader by Lightning's count of batches, if it has no state or one that would mislead.

        A state from an epoch's last batch would give an empty epoch, and one from a failed batch would lose that.
        """
        batches, dataset = loop.epoch_loop.batch_progress, self._dataset
        is_at_end = batches.is_last_batch and _is_done(batches)
        for loader in _loaders_of(loop, rows):
            if (at := _state_index(loop, loader)) is not None:
                if _is_done(batches) and not (is_at_end and loader.num_workers):
                    continue
                loop._combined_loader_states_to_load[at] = {}
            if is_at_end or not batches.current.processed:
                continue
            if loader.num_workers:
                raise ValueError(
                    "This checkpoint is from within an epoch, and a DataLoader's workers cannot find their places in "
                    "it. Use num_workers=0 or a checkpoint from the end of an epoch. In later runs, give Lightning the "
                    "dataset itself, or torchdata's StatefulDataLoader, which resumes after any batch that succeeded."
                )
            trained = batches.current.processed * (loader.batch_size or 1)
            dataset._move_to(dataset._after_rows(dataset._position, trained))

    def before_epoch(self, rows: object) -> None:
        self.follow(rows)
        if loop := _fit_loop(rows):
            loop._load_combined_loader_states()  # Lightning omits this if it set the loader up before it restored.

    def after_load(self, rows: object, state: Mapping[str, Any]) -> None:
        """A state says which rows were read, and Lightning knows which of them were trained on."""
        if not (loop := _fit_loop(rows)):
            return
        dataset, batches, reads_ahead = self._dataset, loop.epoch_loop.batch_progress, _reads_ahead(loop)
        at, unfinished = dataset._position, batches.current.ready - batches.current.processed
        if batches.is_last_batch and not unfinished:
            if reads_ahead and batches.current.processed > batches.current.completed:
                raise ValueError(
                    "Without a length, Lightning would skip an epoch after this checkpoint, which is from an epoch's "
                    "last batch. Resume from another one, or from the end of the epoch, or train with steps_per_epoch."
                )
            dataset.set_epoch(at.epoch + at.is_within)
            self._discards_pass = reads_ahead  # It first ends the old epoch, and drops what it read ahead.
        elif state["shard"][1] != dataset._split.shard[1]:
            raise ValueError(
                "Lightning counts an epoch's batches itself, so within an epoch it resumes only on the same number "
                "of ranks. Use a checkpoint from the end of an epoch."
            )
        elif not _reads_directly(loop, rows):
            return
        elif batches.is_last_batch and not at.is_within:  # Reading ahead has ended the epoch.
            dataset.set_epoch(at.epoch - 1)
            dataset._move_to(dataset._after_rows(dataset._position, batches.current.processed))
        else:
            dataset._go_back(unfinished + reads_ahead)

    def discards_pass(self) -> bool:
        """Whether Lightning will use nothing of the pass that it now starts."""
        discards, self._discards_pass = self._discards_pass, False
        return discards


def _fit_loop(rows: object) -> Any:
    """The fit loop that is calling, if it trains on `rows`."""
    loop = calling_object(*_FIT_LOOPS)
    has_loaders = getattr(loop, "_combined_loader", None) is not None
    return loop if has_loaders and (_reads_directly(loop, rows) or _loaders_of(loop, rows)) else None


def _loaders_of(loop: Any, rows: object) -> list[Any]:
    return [loader for loader in loop._combined_loader.flattened if getattr(loader, "dataset", None) is rows]


def _loader_of(loop: Any, rows: object) -> Any:
    """What Lightning reads: a DataLoader over `rows`, or else `rows` itself."""
    return next(iter(_loaders_of(loop, rows)), rows)


def _read_other_data(earlier: Mapping[str, Any], reader: Mapping[str, Any]) -> bool:
    """A reloaded loader may bring other data. On other ranks, that may be the same data under other paths."""
    data = earlier["data"], reader["data"]
    return None not in data and data[0] != data[1] and earlier["ranks"] == reader["ranks"]


def _saved_with_readers(loop: Any) -> dict[str, Any]:
    """The readers go after the loaders' states, which are all that a resumed loop keeps until it meets a dataset."""
    saved: dict[str, Any] = type(loop).on_save_checkpoint(loop)
    if hasattr(loop._combined_loader, _TAKES_READERS):  # Otherwise no dataset would take them out on resuming.
        saved["combined_loader"] = [*saved.get("combined_loader", ()), {_READERS: deepcopy(vars(loop)[_READERS])}]
    return saved


def _take_saved_readers(loop: Any) -> None:
    states = loop._combined_loader_states_to_load
    if states and isinstance(states[-1], Mapping) and _READERS in states[-1]:
        vars(loop)[_READERS] = states.pop()[_READERS]


def _saved_state(loop: Any, rows: object) -> Mapping[str, Any] | None:
    """The dataset's state in the checkpoint. A loader that is made anew for later epochs could not keep it."""
    at = _state_index(loop, _loader_of(loop, rows))
    if at is None or loop.trainer.reload_dataloaders_every_n_epochs:
        return None
    return _dataset_state(loop._combined_loader_states_to_load[at])


def _state_index(loop: Any, loader: object) -> int | None:
    """The place of a loader's state among those that Lightning has read from its checkpoint and not yet loaded."""
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "load_state_dict")]
    if len(stateful) != len(loop._combined_loader_states_to_load):
        return None
    return next((at for at, each in enumerate(stateful) if each is loader), None)


def _dataset_state(state: Any) -> Mapping[str, Any] | None:
    """A dataset's state itself, or the first within that of a StatefulDataLoader."""
    if not isinstance(state, Mapping):
        return None
    if state.keys() >= {"pipeline", "mix"}:
        return state
    return next(filter(None, map(_dataset_state, state.values())), None)


def _first_epoch(loop: Any, rows: object) -> int:
    """The epoch of the first pass that Lightning starts. `trainer.current_epoch` still lags behind at this point."""
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    if not (loop.restarting and batches.is_last_batch and _is_done(batches)):
        return int(epochs.processed)
    # Unless it stopped at the batch itself, it first ends the old epoch, and drops a pass that workers have begun.
    has_workers = any(getattr(loader, "num_workers", 0) for loader in _loaders_of(loop, rows))
    drops = batches.current.processed == batches.current.completed and has_workers
    return int(epochs.started - drops)


def _is_done(batches: Any) -> bool:
    """Whether the batch that was read last has been trained on."""
    return bool(batches.current.ready == batches.current.processed)


def _reads_directly(loop: Any, rows: object) -> bool:
    return any(loader is rows for loader in loop._combined_loader.flattened)


def _reads_ahead(loop: Any) -> bool:
    """It does where neither a length nor `limit_train_batches` tells it which batch is the last."""
    limit = loop.trainer.limit_train_batches
    if isinstance(limit, int):
        return False
    return math.inf in (loop._combined_loader.limits or ())
