"""Jobs: functions wired to data sources, which flowline orders, runs and skips."""

from flowline.jobs.errors import JobError
from flowline.jobs.result import JobResult

__all__ = ["JobError", "JobResult"]
