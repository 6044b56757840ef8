"""Decides whether a failed call ends its run or only loses its row."""

from __future__ import annotations

from collections.abc import Sequence

from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.failure_log import Kind, Notice, Sink
from flowline.engine.runtime.pipeline_stats import PipelineStats
from flowline.engine.runtime.source import Source
from flowline.model.failures import Failed, with_note
from flowline.model.step import FunctionStep, Step


class ErrorHandler:
    """Applies `on_error=` and `max_errors=` for one run. An inner pipeline's run reports under its `outer` row."""

    __slots__ = ("_counts", "_explained", "_outer", "_sink", "_source", "_stats")

    def __init__(
        self, source: Source, sink: Sink, stats: PipelineStats, outer: tuple[ErrorHandler, Origin] | None = None
    ) -> None:
        self._source, self._sink, self._stats, self._outer = source, sink, stats, outer
        self._counts: dict[Step, int] = {}
        self._explained: BaseException | None = None

    def fail(self, failed: Failed, steps: Sequence[FunctionStep], origin: Origin) -> None:
        """Raise the error of a failed call, or skip its row if the step says so."""
        step = steps[failed.call]
        error = self._explained = self.explain(failed.error, step, origin, failed.view)
        if not (step.skips and failed.is_ordinary):
            raise error
        count = self._counts[step] = self._counts.get(step, 0) + 1
        refuse_too_many(step, count, error)
        self._explained = None
        self.report("failed", step, origin, Failed(error, failed.view))

    def report(self, kind: Kind, step: Step, origin: Origin, failed: Failed | None = None) -> None:
        if self._outer:
            self._outer[0].report(kind, step, self._outer[1], failed)
        else:
            self._sink.add(Notice(kind, step, *self._source.identify(origin), failed))

    def explain(self, error: BaseException, step: Step, origin: Origin, view: str) -> BaseException:
        """The exception to raise for `error`, with a note that names the step and the row."""
        self._stats.note_failed_row(step)
        return with_note(error, step, self._source.identify(origin)[0], view)

    def pass_on(self, error: BaseException | None) -> None:
        """Keep the steps that `error` passes through from adding notes of their own. None forgets it."""
        self._explained = error

    def is_explained(self, error: BaseException) -> bool:
        return error is self._explained


def refuse_too_many(step: FunctionStep, count: int, error: BaseException) -> None:
    """Raise `error`, the step's `count`th, if that is more than it may skip."""
    most = step.options.max_errors
    if most is not None and count > most:
        vars(error)["__notes__"].append(f"{step} has failed more than max_errors={most} times.")
        raise error
