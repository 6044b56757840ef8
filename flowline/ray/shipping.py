"""Pickles what goes to Ray's tasks and comes back from them."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from flowline.engine.workers.remote.pickling import as_global_generator
from flowline.extras import require
from flowline.model.annotations import reduce_with_annotations
from flowline.model.step import FunctionStep, Options, Step, calling, with_inner_steps


def dumps(value: object, steps: Iterable[Step] = (), cpus: int = 0) -> bytes:
    """With Ray's own pickler, so that a class of the user's script is the same class when Ray hands it back.

    `steps`, and those of their inner pipelines, arrive with the options that they have in a task with so many `cpus`.
    """
    pickler = _pickler()(file := io.BytesIO(), protocol=5)
    pickler.options = {id(step.options): _in_a_task(step, cpus) for step in calling(with_inner_steps(steps))}
    pickler.dump(value)
    return file.getvalue()


def _in_a_task(step: FunctionStep, cpus: int) -> Options:
    options = step.options
    # A step for the cluster is on it already, and a single thread would only add a queue.
    if step.backend.is_cluster or (cpus == 1 and options.workers == "auto" and step.backend.is_local):
        options = replace(options, executor="thread", workers=1, has_workers_given=False, resources=())
    try:
        dumps(options.on_error)
    except Exception:  # It is the driver that calls it, so it may well hold a file or a lock.
        options = replace(options, on_error="skip")
    return options


@functools.cache
def _pickler() -> Any:
    class Pickler(require("ray.cloudpickle", extra="ray").CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in self.options:
                return self.options[id(value)].__reduce_ex__(5)
            return as_global_generator(value) or reduce_with_annotations(value, super().reducer_override)

    return Pickler
