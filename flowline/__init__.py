"""Fast, typed dataflow pipelines for ML preprocessing."""

from flowline.array import Array
from flowline.extras import require
from flowline.operator import Operator

__all__ = ["Array", "Operator", "require"]
