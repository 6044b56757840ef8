"""Finds the back end of a step. The module of each kind is imported when it is first needed."""

from __future__ import annotations

from importlib import import_module
from operator import methodcaller

from flowline.engine.runtime.run import Run
from flowline.engine.workers.backends.base import Backend
from flowline.model.step import FunctionStep


def _class_of(step: FunctionStep) -> type[Backend]:
    return import_module(f"{__package__}.{step.backend.module}").BACKEND  # type: ignore[no-any-return]


def backend_of(step: FunctionStep, run: Run) -> Backend:
    close = None if step.backend.is_local else methodcaller("close")  # A profile forgets the local ones of its copies.
    backend: Backend = run.resources.keep(step, lambda: _class_of(step)(step), close)
    return backend


def is_inside_a_call_of(step: FunctionStep, run: Run) -> bool:
    backend: Backend | None = run.resources.kept(step)
    return backend is not None and backend.limiter.current() is not backend.limiter


def worker_count(step: FunctionStep) -> int:
    """The number that `workers=` stands for. For a step on Ray, "auto" connects to the cluster."""
    return _class_of(step).worker_count(step) if step.options.workers == "auto" else step.options.workers
