"""What the laps of one pass have reported, in memory that does not grow with their number."""

from __future__ import annotations

from collections import Counter
from typing import Any

from flowline.engine.run import MAX_FAILURES, Run
from flowline.engine.tally import Tally
from flowline.model.failures import Failure


class _Total(Tally):
    def __init__(self, tallies: list[Tally]) -> None:
        super().__init__(tallies[0].labels)
        self._counts: Counter[Any] = Counter()
        for tally in tallies:
            self._counts.update(tally.counts())

    def counts(self) -> Counter[Any]:
        return self._counts


class Report:
    def __init__(self) -> None:
        self._tallies: list[Tally] = []
        self._failures: list[Failure] = []
        self._skipped: Counter[Any] = Counter()
        self._latest: Run | None = None

    def add(self, run: Run) -> None:
        """The lap before this one has ended."""
        if self._latest and self._latest.skipped:
            self._failures, self._skipped = self.so_far()
        self._latest = run
        ended: list[Tally] = self._tallies if len(self._tallies) < 100 else [_Total(self._tallies)]
        self._tallies = [*ended, run.tally] if run.tally else ended

    def tally(self) -> Tally | None:
        return _Total(self._tallies) if self._tallies else None

    def so_far(self) -> tuple[list[Failure], Counter[Any]]:
        if not (run := self._latest):
            return [], Counter()
        return [*self._failures, *run.failures][:MAX_FAILURES], self._skipped + Counter(run.skipped.copy())
