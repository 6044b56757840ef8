"""Fast, typed dataflow pipelines for ML preprocessing.

>>> from flowline import pipe
>>> p = pipe.input("text").flat_map("text", "word", str.split).map("word", "length", len).output("word", "length")
>>> p("rows stay together").to_list()
[['rows', 4], ['stay', 4], ['together', 8]]
"""

from flowline.array import Array
from flowline.chain import Chain, pipe
from flowline.engine.cores import worker_index
from flowline.engine.failures import Failure
from flowline.errors import LateRowError, SchemaError, UnpairedRowError, WorkerError
from flowline.extras import require
from flowline.markers import EMPTY, STREAM
from flowline.operator import Operator
from flowline.pipeline import Pipeline
from flowline.results import Result, Stream
from flowline.training.dataset import Dataset
from flowline.training.mixing import mix

__all__ = [
    "EMPTY",
    "STREAM",
    "Array",
    "Chain",
    "Dataset",
    "Failure",
    "LateRowError",
    "Operator",
    "Pipeline",
    "Result",
    "SchemaError",
    "Stream",
    "UnpairedRowError",
    "WorkerError",
    "mix",
    "pipe",
    "require",
    "worker_index",
]
