"""Starts what the first rows of a pipeline would otherwise wait for."""

from __future__ import annotations

from collections.abc import Sequence

from flowline.engine.runtime.run import Run
from flowline.engine.workers.backends.registry import backend_of
from flowline.engine.workers.task import Task
from flowline.model.ops import Line, Queue
from flowline.model.step import Step, calling


def warm_up(steps: Sequence[Step], line: Line, run: Run) -> None:
    """Set up the operators that would wait for a cache's first miss, and start the workers of `line` within `run`."""
    try:
        for step in calling(steps):
            if step.options.cache:
                from flowline.engine.workers.caching import cache_of

                cache_of(step, run).find(None)
            if step.inner_steps and step.backend.is_local:
                step.operator.warm_up()
        for stage in line.all_stages():
            if isinstance(queue := stage.boundary, Queue):
                backend_of(queue.step, run).warm_up(Task.of(queue), run)
    finally:
        run.finish()
