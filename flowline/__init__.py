"""Fast, typed dataflow pipelines for ML preprocessing.

>>> from flowline import pipe
>>> p = pipe.input("text").flat_map("text", "word", str.split).map("word", "length", len).output("word", "length")
>>> p("rows stay together").to_list()
[['rows', 4], ['stay', 4], ['together', 8]]
"""

from typing import TYPE_CHECKING

from flowline.api.chain import Chain, pipe
from flowline.api.pipeline import Pipeline
from flowline.errors import IncompleteError, LateRowError, SchemaError, UnpairedRowError, WorkerError
from flowline.extras import require
from flowline.markers import EMPTY, STREAM
from flowline.model.array import Array
from flowline.model.cache import Cache
from flowline.model.cores import usable_cores, worker_index
from flowline.model.failures import Failure
from flowline.model.operator import Operator
from flowline.running.results import Result, Stream

if TYPE_CHECKING:
    from flowline.jobs.diagram import draw
    from flowline.jobs.running import run
    from flowline.jobs.scenario import Scenario
    from flowline.jobs.wiring import node
    from flowline.observing.report import Profile, StepProfile
    from flowline.observing.trace import Call, Trace
    from flowline.running.async_stream import AsyncStream
    from flowline.training.dataset import Dataset
    from flowline.training.mixing import mix
else:
    # A program that only runs pipelines should not wait for these.
    _LAZY = {
        "AsyncStream": "running.async_stream",
        "Call": "observing.trace",
        "Dataset": "training.dataset",
        "draw": "jobs.diagram",
        "mix": "training.mixing",
        "node": "jobs.wiring",
        "Profile": "observing.report",
        "run": "jobs.running",
        "Scenario": "jobs.scenario",
        "StepProfile": "observing.report",
        "Trace": "observing.trace",
    }

    def __getattr__(name):
        if name in ("io", "ray", "storage", "torch"):
            return __import__(f"flowline.{name}", fromlist=[name])
        if name not in _LAZY:
            raise AttributeError(f"module 'flowline' has no attribute {name!r}")
        return getattr(__import__(f"flowline.{_LAZY[name]}", fromlist=[name]), name)

    def __dir__():
        return sorted({*globals(), *_LAZY})


__all__ = [
    "EMPTY",
    "STREAM",
    "Array",
    "AsyncStream",
    "Cache",
    "Call",
    "Chain",
    "Dataset",
    "Failure",
    "IncompleteError",
    "LateRowError",
    "Operator",
    "Pipeline",
    "Profile",
    "Result",
    "Scenario",
    "SchemaError",
    "StepProfile",
    "Stream",
    "Trace",
    "UnpairedRowError",
    "WorkerError",
    "draw",
    "mix",
    "node",
    "pipe",
    "require",
    "run",
    "usable_cores",
    "worker_index",
]
