"""Whole pipelines on Ray Data: `apply(p, read(Parquet("rows/")))`. It needs the extra `ray`."""

from flowline.ray.applying import apply, report
from flowline.ray.reading import read

__all__ = ["apply", "read", "report"]
