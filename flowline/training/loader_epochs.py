"""Keeps a dataset and its copies in DataLoader workers in one epoch."""

from __future__ import annotations

import os
import pickle
import zlib
from collections import Counter
from dataclasses import replace
from threading import get_ident
from typing import Any
from weakref import WeakSet

from flowline.extras import require
from flowline.training.state import Position

# The entries: the epoch of the next pass, whether that pass starts at a restored position, how many workers
# made the latest one, and then a name and an epoch for each recent pass.
_NEXT, _IS_WITHIN, _BY_WORKERS, _PASSES = range(4)
_SLOTS = 256
_REFUSED = -1  # In place of a pass's epoch.
# After them, for each worker: a checksum, a length, and the pickled position at which its next epoch starts.
# All stays under 32 KiB, past which torch copies on threads, and so hangs in a forked process.
_NOTES, _NOTE_COUNT, _NOTE_SIZE = _PASSES + 2 * _SLOTS, 32, 64

_alive: WeakSet[LoaderEpochs] = WeakSet()


def _torch() -> Any:
    return require("torch", extra="torch")


def in_worker() -> bool:
    return _torch().utils.data.get_worker_info() is not None


class LoaderEpochs:
    """The count of epochs, in shared memory, since a worker may be a new copy of the dataset each time."""

    def __init__(self) -> None:
        self.__setstate__((_torch().zeros(_NOTES + _NOTE_COUNT * _NOTE_SIZE, dtype=_torch().int64), (0, 0)))

    def __getstate__(self) -> tuple[Any, tuple[int, int]]:
        self._prepare_copy()
        return self._tensor, self._latest_copy()

    def __setstate__(self, state: tuple[Any, tuple[int, int]]) -> None:
        self._tensor, self._copy = state  # The second: the thread that made this copy, and its count of copies.
        self._copies_made: Counter[int] = Counter()
        self._passes = 0
        self._owner: int | None = None
        _alive.add(self)

    def go_to(self, epoch: int, is_within: bool = False) -> None:
        """Set the next pass. Workers leave that to `join` and `follow`, since the others may be anywhere."""
        if not in_worker():
            self._entries()[:_PASSES] = epoch, is_within, False

    def moved_to(self) -> int | None:
        """For the main process: the next epoch, if workers made the latest pass."""
        entries = self._entries()
        return int(entries[_NEXT]) if entries[_BY_WORKERS] and not in_worker() else None

    def workers(self) -> int:
        """How many made the latest pass."""
        return int(self._entries()[_BY_WORKERS])

    def is_within(self) -> bool:
        return bool(self._entries()[_IS_WITHIN])

    def follow(self, epoch: int) -> None:
        """Workers are reading `epoch`."""
        self._entries()[:_PASSES] = epoch + 1, False, _torch().utils.data.get_worker_info().num_workers

    def join(self, same_workers: bool) -> int | None:
        """The epoch of this worker's pass. The first to arrive records it, so one that is late changes nothing.

        With `same_workers`, it is None if another number of workers made the latest pass.
        It needs no lock: the entries are read before the record and written after it, so rivals write the same.
        """
        entries, (thread, copy), worker = self._entries(), self._copy, _torch().utils.data.get_worker_info()
        self._passes += 1
        # A loader makes its workers one after another, so they all arrive at this name.
        name = hash((thread, copy - worker.id, self._passes))
        slot, epoch = _PASSES + name % _SLOTS * 2, int(entries[_NEXT])
        if same_workers and entries[_BY_WORKERS] not in (0, worker.num_workers):
            epoch = _REFUSED
        if entries[slot] != name:
            entries[slot + 1] = epoch
            entries[slot] = name
            if epoch != _REFUSED:
                self.follow(epoch)
        return None if entries[slot + 1] == _REFUSED else int(entries[slot + 1])

    def leave_for_worker(self, position: Position) -> None:
        """Spare the worker that takes this one's place from running the earlier epochs to find `position`."""
        note, data = self._note(), pickle.dumps(position)
        if len(data) > note[2:].nbytes and position.bookmark:  # Without a cursor, the source is read from its start.
            data = pickle.dumps(replace(position, bookmark=position.bookmark._replace(row=0, cursor=None)))
        if len(data) <= note[2:].nbytes:
            note[2:].view("u1")[: len(data)] = memoryview(data)
            note[:2] = zlib.crc32(data), len(data)

    def left_by_worker(self) -> Position | None:
        """None also while another worker is writing it."""
        note = self._note().copy()
        data = note[2:].tobytes()[: note[1]]
        return pickle.loads(data) if data and zlib.crc32(data) == note[0] else None

    def _note(self) -> Any:
        start = _NOTES + _torch().utils.data.get_worker_info().id % _NOTE_COUNT * _NOTE_SIZE
        return self._entries()[start : start + _NOTE_SIZE]

    def _entries(self) -> Any:
        if self._owner != os.getpid() and not in_worker():  # Any other copy, such as a rank's, counts for itself.
            own = self._tensor.clone().share_memory_()
            own.numpy()[_PASSES:] = 0
            self._tensor, self._owner = own, os.getpid()
        return self._tensor.numpy()

    def _prepare_copy(self) -> None:
        self._entries()
        self._copies_made[get_ident()] += 1

    def _latest_copy(self) -> tuple[int, int]:
        return get_ident(), self._copies_made[get_ident()]


def _before_fork() -> None:
    for epochs in list(_alive):
        epochs._prepare_copy()


def _after_fork() -> None:
    for epochs in _alive:
        epochs._copy = epochs._latest_copy()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
