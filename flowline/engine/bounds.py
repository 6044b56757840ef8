"""How much a step with workers may have in flight."""

from __future__ import annotations

from flowline.model.cores import usable_cores
from flowline.model.step import Step

#: The most rows. It is far above the number of workers so that one slow row does not idle the rest.
MAX_ROWS = 4096
#: The most bytes of rows that wait for workers, and again of results that wait to be read.
BUDGET = 64 << 20
#: The most children that a flat_map's worker makes ahead of their reader.
MAX_CHILDREN = 256


def worker_count(step: Step) -> int:
    """For a step on Ray, "auto" connects to the cluster."""
    options = step.options
    if options.workers != "auto":
        return options.workers
    if options.executor != "ray":
        return usable_cores()
    from flowline.engine.workers.ray_cluster import how_many_fit, machines

    return max(how_many_fit(dict(options.resources), machines()), 1)


def most_in_flight(step: Step) -> int:
    return max(MAX_ROWS, 4 * (worker_count(step) + 1) * (step.options.batch_size or 1))
