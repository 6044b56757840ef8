"""Carries the rows that a pipeline leaves out in another process to the run that reports them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from more_itertools import iter_except

from flowline.engine.resources import Resources
from flowline.engine.run import Run
from flowline.engine.tracking import TrackedRun
from flowline.engine.workers.transfer import Travelling
from flowline.model.failures import Failed, forget_locals
from flowline.model.step import Step


class Skip(NamedTuple):
    step: int  # Its index in `with_inner_steps`, which is the same in every process.
    row: Any
    failed: Any  # None for a late row. It leaves as a `Travelling`, and arrives as a `Failed`.


def with_inner_steps(steps: Iterable[Step]) -> Iterator[Step]:
    """Each step, followed by those of the pipeline that is its function."""
    for step in steps:
        yield step
        if step.inner:
            yield from with_inner_steps(node.step for node in step.inner.output.ancestry())


def numbers_of(steps: Iterable[Step]) -> dict[Step, int]:
    return {step: number for number, step in enumerate(with_inner_steps(steps))}


class Recorder(TrackedRun):
    """A run that only notes what is skipped, in it and in its inner pipelines."""

    def __init__(self, resources: Resources, columns: tuple[str, ...], numbers: Mapping[Step, int]) -> None:
        super().__init__(resources, columns)
        self._numbers, self._skips = numbers, deque[Skip]()

    def take(self) -> list[Skip]:
        return list(iter_except(self._skips.popleft, IndexError))

    def count_skipped(self, step: Step, kind: str, row: Any) -> int:
        self._skips.append(Skip(self._number_of(step), self.number(row), None))
        return 0

    def _skip(self, step: Step, row: Any, error: BaseException, view: str) -> None:
        forget_locals(error)
        row = (self.number(row), row[1] if type(row) is tuple else ())
        self._skips.append(Skip(self._number_of(step), row, Travelling(Failed(error, view))))

    def _number_of(self, step: Step) -> int:
        if step in self._numbers:
            return self._numbers[step]
        # Time windows work with a copy of their step.
        return next(number for known, number in self._numbers.items() if known.windowing is step.windowing)


def report(run: Run, step: Step, row: Any, failed: Failed | None) -> None:
    """Count a row that was left out elsewhere. If it failed, log it, list it and give it to `on_error`."""
    if failed is None:
        run.count_skipped(step, "late", row)
    else:
        run._skip(step, row, failed.error, failed.view)


def report_chunk(run: Run, steps: Sequence[Step], rows: Sequence[Any], skips: Sequence[Skip]) -> None:
    """Report what a worker's inner pipelines skipped while it did a chunk, which came from these input rows."""
    known = list(with_inner_steps(steps)) if skips else []
    for skip in skips:
        report(run, known[skip.step], rows[skip.row if skip.failed is None else skip.row[0]], skip.failed)
