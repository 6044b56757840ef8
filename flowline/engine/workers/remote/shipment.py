"""Packs a task for a worker, with the code and settings that it has in the caller's process at this moment.

Functions and classes of the user's script travel by value. Those of a module travel by name, and the worker imports
the module afresh, where it would miss what the caller has assigned to it and get any edit made since. So each shipment
also holds the `Setting`s that the task can reach, and the worker makes its own modules match them.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from flowline.engine.runtime.reads import current_reads
from flowline.engine.workers.remote.module_state import Setting, apply_settings, pickled_with_settings
from flowline.engine.workers.remote.pickling import Codec, cannot_send
from flowline.engine.workers.task import Task
from flowline.errors import WorkerError

#: In a worker: the names of the environment variables that the last shipment had.
_inherited = set(os.environ)


class Shipment(NamedTuple):
    """Equal shipments give equal workers, so a worker is set up again only when something has changed."""

    what: str  # For errors.
    task: bytes
    settings: tuple[Setting, ...]
    class_keys: tuple[str, ...]  # Of the classes that travel in `task` by value.
    environment: Mapping[str, str] | None
    records_reads: bool

    def unpack(self, codec: Codec) -> Task:
        if self.environment is not None:
            for name in _inherited - self.environment.keys():
                os.environ.pop(name, None)
            os.environ.update(self.environment)
            _inherited.clear()
            _inherited.update(self.environment)
        try:
            apply_settings(self.settings, codec)
            return codec.loads(self.task)  # type: ignore[no-any-return]
        except Exception as error:
            raise cannot_send(self.what, "to", error) from error


def pack(
    task: Task, environment: Mapping[str, str] | None = None, initializer: object = None
) -> Shipment | WorkerError:
    """The shipment of `task`, or the error to fail its rows with. The workers have called `initializer`."""
    what = f"The function of {task.step}"
    try:
        data, settings = pickled_with_settings(task, codec := Codec(), initializer)
    except Exception as error:
        return cannot_send(what, "to", error)
    records_reads = bool(task.step.options.cache) or current_reads() is not None
    return Shipment(what, data, settings, codec.known_keys(), environment, records_reads)
