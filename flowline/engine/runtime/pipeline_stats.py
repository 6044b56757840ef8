"""The counts that `Pipeline.stats` gives, which all runs of a pipeline add to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from flowline.model.step import FunctionStep, Step


class Waiting(Protocol):
    """This holds rows that no worker has taken yet."""

    def count_rows(self, are_batches: bool) -> int: ...


class PipelineStats:
    """Counts without a lock, since a call of a small pipeline takes less time than a lock would.

    The steps of a profile's copy of the pipeline are not its own, and are not counted.
    """

    def __init__(self, steps: Sequence[FunctionStep]) -> None:
        self.calls = self.failures = 0
        self._failed_rows: dict[Step, int] = dict.fromkeys(steps, 0)
        self._batch_sizes: dict[Step, dict[int, int]] = {step: defaultdict(int) for step in steps}
        self._backlogs: dict[Step, set[Waiting]] = {step: set() for step in steps}

    def note_failed_row(self, step: Step) -> None:
        if step in self._failed_rows:
            self._failed_rows[step] += 1

    def note_batch(self, step: Step, size: int) -> None:
        if step in self._batch_sizes:
            self._batch_sizes[step][size] += 1

    def add_backlog(self, step: Step, backlog: Waiting) -> None:
        self._backlogs.get(step, set()).add(backlog)

    def remove_backlog(self, step: Step, backlog: Waiting) -> None:
        self._backlogs.get(step, set()).discard(backlog)

    def report(self, labels: Mapping[Step, str]) -> dict[str, Any]:
        steps: dict[str, dict[str, Any]] = {}
        for step, label in labels.items():
            if isinstance(step, FunctionStep):
                is_batched = step.options.batch_size is not None
                waiting = sum(backlog.count_rows(is_batched) for backlog in self._backlogs[step].copy())
                steps[label] = {"failures": self._failed_rows[step], "waiting": waiting}
                if is_batched:
                    steps[label]["batch_sizes"] = dict(sorted(self._batch_sizes[step].copy().items()))
        waiting = sum(step["waiting"] for step in steps.values())
        return {"calls": self.calls, "failures": self.failures, "waiting": waiting, "steps": steps}
