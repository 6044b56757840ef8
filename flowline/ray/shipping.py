"""Pickles what goes to Ray's tasks and comes back from them."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from flowline.engine.workers.skips import with_inner_steps
from flowline.engine.workers.transfer import as_global_generator
from flowline.extras import require
from flowline.model.step import Options, Step


def dumps(value: object, steps: Iterable[Step] = ()) -> bytes:
    """With Ray's own pickler, so that a class of the user's script is the same class when Ray hands it back.

    `steps`, and those of their inner pipelines, arrive with the options that they have in a task.
    """
    pickler = _pickler()(file := io.BytesIO(), protocol=5)
    pickler.options = {id(step.options): _in_a_task(step.options) for step in with_inner_steps(steps)}
    pickler.dump(value)
    return file.getvalue()


def _in_a_task(options: Options) -> Options:
    if options.executor == "ray":  # It is on Ray already.
        options = replace(options, executor="thread", workers=1, resources=())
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
            return as_global_generator(value) or super().reducer_override(value)

    return Pickler
