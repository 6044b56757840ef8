"""Where the rows that steps leave out are recorded."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from more_itertools import iter_except, map_reduce

from flowline.engine.runtime.weight import weigh
from flowline.model.failures import MAX_FAILURES, Failed, Failure, Outages, forget_locals, traceback_as_text
from flowline.model.run_group import current_groups
from flowline.model.step import FunctionStep, Step, with_inner_steps

#: `.failures` holds at most so many bytes of input values.
MAX_FAILURE_BYTES = 64 << 20
_MAX_TRACEBACKS = 10

#: A step that skips says "worked" once in a run, when a call first succeeds.
Kind = Literal["failed", "late", "worked"]
#: How many rows were left out, by step, kind and, in `batch`, input row.
Skipped = Mapping[tuple[Step, str, int], int]


class Notice(NamedTuple):
    """Tells what has become of one row in a step that may leave rows out."""

    kind: Kind
    step: Any  # Between processes, its number in `numbers_of`.
    row: int
    values: tuple[Any, ...] = ()
    failed: Any = None  # A `Failed`, if that is its kind.


class Report(NamedTuple):
    """Lists and counts the rows that a run has left out."""

    failures: Sequence[Failure] = ()
    skipped: Skipped = {}  # noqa: RUF012 (it is never changed)
    outages: Outages = Outages()


_NOTHING = Report()


class Sink(Protocol):
    """Receives the notices of a run."""

    def add(self, notice: Notice) -> None: ...


class FailureLog:
    """Counts, logs and lists the rows that a run leaves out, and tells `on_error=` and the run groups of them."""

    def __init__(self, columns: tuple[str, ...], per_row: bool = False) -> None:
        self.failures: list[Failure] = []
        self.skipped: dict[tuple[Step, str, int], int] = {}
        self.outages = Outages()
        self._columns, self._per_row = columns, per_row
        self._bytes = 0
        self._lock = threading.RLock()  # Inner pipelines report from worker threads.

    def add(self, notice: Notice) -> None:
        step, groups = notice.step, current_groups()
        if notice.kind == "worked":
            for outages in (self.outages, *(group.outages for group in groups)):
                outages.note_success(step)
            return
        key = (step, notice.kind, notice.row if self._per_row else 0)
        with self._lock:
            count = self.skipped[key] = self.skipped.get(key, 0) + 1
        if notice.kind == "late":
            return
        failure = self._announce(step, notice, notice.failed)
        self.outages.note_failure(step, failure.exception)
        is_kept = self._keep(failure, count)
        for group in groups:
            group.outages.take_over(self.outages, step)
            if is_kept:
                group.add_failure(failure)

    def report(self) -> Report:
        return Report(self.failures, self.skipped, self.outages) if self.skipped else _NOTHING

    def reports_by_row(self) -> dict[int, Report]:
        """For `batch`: the report of each input row that has lost rows."""
        failures = map_reduce(self.failures, lambda failure: failure.row)
        keys = map_reduce(self.skipped, lambda key: key[2])
        return {
            row: Report(failures.get(row, ()), {key: self.skipped[key] for key in own}, self.outages)
            for row, own in keys.items()
        }

    def _announce(self, step: FunctionStep, notice: Notice, failed: Failed) -> Failure:
        import logging

        error = failed.error
        failure = Failure(step.name, notice.row, dict(zip(self._columns, notice.values, strict=False)), error)
        facts = step, failed.view, notice.row, type(error).__name__, error
        logging.getLogger("flowline").warning("%s skipped a row (%s), at input row %d. %s: %s", *facts)
        if callable(step.options.on_error):
            step.options.on_error(failure)
        return failure

    def _keep(self, failure: Failure, count: int) -> bool:
        """List `failure` if there is room. It is the `count`th of its step and, in `batch`, of its input row."""
        self._bytes += weigh(failure.values)
        has_room = len(self.failures) < MAX_FAILURES and self._bytes < MAX_FAILURE_BYTES
        if not (count <= MAX_FAILURES if self._per_row else has_room or not self.failures):
            return False
        forget_locals(failure.exception)
        if len(self.failures) >= _MAX_TRACEBACKS:
            traceback_as_text(failure.exception)
        self.failures.append(failure)
        return True


class Outbox:
    """Collects the notices of a run in a worker, for the process that owns the pipeline."""

    def __init__(self, numbers: Mapping[Step, int]) -> None:
        self._numbers, self._notices = numbers, deque[Notice]()

    def add(self, notice: Notice) -> None:
        if notice.failed:
            forget_locals(notice.failed.error)
        self._notices.append(notice._replace(step=self._numbers[notice.step]))

    def take(self) -> list[Notice]:
        return list(iter_except(self._notices.popleft, IndexError))


def numbers_of(steps: Iterable[Step]) -> dict[Step, int]:
    """A number for each of `steps` and of the steps inside them, which is the same in every process."""
    return {step: number for number, step in enumerate(with_inner_steps(steps))}
