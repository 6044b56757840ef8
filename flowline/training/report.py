"""What the laps of one pass have reported, in memory that does not grow with their number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from flowline.engine.runtime.counts import RowCounts
from flowline.engine.runtime.failure_log import Report
from flowline.engine.runtime.source import Source
from flowline.model.failures import MAX_FAILURES
from flowline.running.results import Stream


class _Sum(RowCounts):
    """Adds up the counts of several laps."""

    def __init__(self, laps: list[RowCounts]) -> None:
        super().__init__(laps[0].labels, Source(None), has_steps=True)
        self._totals: Counter[Any] = Counter()
        for lap in laps:
            self._totals.update(lap.totals())

    def totals(self) -> Counter[Any]:
        return self._totals


class PassReport:
    """Gathers the counts and the failures of each lap."""

    def __init__(self) -> None:
        self._counts: list[RowCounts] = []
        self._earlier = Report()
        self._latest: Callable[[], Report] = Report

    def add(self, lap: Stream) -> None:
        """The lap before this one has ended."""
        self._earlier, self._latest = self.so_far(), lap._log.report
        ended: list[RowCounts] = self._counts if len(self._counts) < 100 else [_Sum(self._counts)]
        self._counts = [*ended, *filter(None, [lap._counts()])]

    def counts(self) -> RowCounts | None:
        return _Sum(self._counts) if self._counts else None

    def so_far(self) -> Report:
        earlier, latest = self._earlier, self._latest()
        if not latest.skipped:
            return earlier
        skipped = Counter(earlier.skipped) + Counter(dict(latest.skipped))
        return Report([*earlier.failures, *latest.failures][:MAX_FAILURES], skipped)
