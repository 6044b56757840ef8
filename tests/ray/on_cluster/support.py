import os
import time
from pathlib import Path

import pyarrow as pa
import ray
from ray.data.extensions import ArrowPythonObjectArray

from flowline import STREAM, pipe
from tests.language.programs import functions
from tests.workers.support import eventually

PATIENCE = 90


def node_name(*_):
    return os.environ["NODE"]


def blocks_of(rows, names, sizes):
    """Tables of so many rows each, and one for the rest, which hold the very values."""
    starts = [sum(sizes[:index]) for index in range(len(sizes) + 1)]
    parts = [rows[start:end] for start, end in zip(starts, [*starts[1:], len(rows)], strict=True)]
    return [
        pa.table(
            {name: ArrowPythonObjectArray.from_objects([row[at] for row in part]) for at, name in enumerate(names)}
        )
        for part in parts
    ]


def rows_of(dataset):
    """As a stream gives them."""
    return [tuple(row.values()) if len(row) > 1 else next(iter(row.values())) for row in dataset.take_all()]


def build(program, options):
    """A random pipeline whose functions also depend on their `rng`, where `options` gives them one."""

    def drawing(name, factory):
        def make(*settings):
            func = factory(*settings)

            def call(*args, rng=None):
                draw = [] if rng is None else [int(rng.integers(1000))]
                return func(*args, *([draw] if name == "fold" else draw))

            return call

        return make

    scope = {name: drawing(name, factory) for name, factory in functions(program.clock, {}).items()}
    exec(program.source(options), scope := {"pipe": pipe, "STREAM": STREAM, **scope})
    return scope["p"]


def all_is_free():
    total = ray.cluster_resources
    return eventually(lambda: all(ray.available_resources().get(n) == total()[n] for n in ("CPU", "GPU")), PATIENCE)


def stall_on_b(folder):
    """On node b, say so with a file and never return. Elsewhere, wait until that has happened."""
    sign = Path(folder, "b is at work")
    if node_name() == "b":
        sign.touch()
        time.sleep(1000)
    assert eventually(sign.exists, PATIENCE)
