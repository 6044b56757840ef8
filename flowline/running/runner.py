"""Compiles a chain for each way of running it, and starts its runs."""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncIterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flowline.engine.codegen.program import Program, Variant
from flowline.engine.runtime.counts import RowCounts, label_steps
from flowline.engine.runtime.events import Events
from flowline.engine.runtime.failure_log import FailureLog, Sink
from flowline.engine.runtime.read_ahead import prefetched, read_live
from flowline.engine.runtime.reads import current_reads
from flowline.engine.runtime.resources import Resources
from flowline.engine.runtime.run import Run, Settings
from flowline.engine.runtime.source import Source
from flowline.engine.runtime.tracking import Tracking
from flowline.model.ops import Line
from flowline.model.options import whole_number
from flowline.model.step import FunctionStep, Step, calling
from flowline.model.verbs import ShuffleStep
from flowline.plan.columns import Node, Numbering
from flowline.plan.layout import Layout
from flowline.plan.lower import lower_all, recipe_of
from flowline.plan.resuming import resume_points
from flowline.plan.stages import make_line
from flowline.running.results import Result, Stream, Streaming
from flowline.running.sources import is_in_memory, known_length, open_rows

if TYPE_CHECKING:
    from flowline.running.async_stream import AsyncStream

_UNTRACKED, _PLAIN = Tracking(), Variant()


class Runner:
    """Holds a pipeline's programs and resources. A copy that is only to watch another shares that one's `resources`."""

    def __init__(self, output: Node, resources: Resources | None = None) -> None:
        self.output = output
        self.steps = steps = tuple(node.step for node in output.ancestry())
        self.input = steps[0]
        self.names, self.columns = tuple(self.input.outputs), tuple(output.step.inputs)
        self.random_steps = [step for step in steps if _draws_numbers(step)]
        self.resources = resources or Resources(calling(steps))
        self.labels = label_steps(steps)
        self.is_live = any(step.options.max_wait is not None for step in calling(steps))
        self._has_workers = any(step.is_queued or not step.runs_on_any_thread for step in calling(steps))
        self._programs: dict[Variant, Program] = {}
        self.plain = self.program(Variant(for_calls=True))
        #: The run that all one-row calls share, if they leave nothing in it.
        self.shared_run = (
            self.new_run(Source(None), FailureLog(()), is_shared=True) if self.plain.is_stateless else None
        )
        if resources is None:
            weakref.finalize(self, self.resources.abandon)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_recipe, (recipe_of(self.output),)  # Flat, since a long chain would overflow pickle's recursion.

    def numbering(self, has_marks: bool) -> Numbering:
        if not (points := resume_points(self.output) if has_marks else None):
            return Numbering(self.random_steps, [] if has_marks else None)
        gate = points[-1].step if points[-1].is_gate else None
        return Numbering(self.random_steps, [point.step for point in points], gate)

    def line(self, variant: Variant = _PLAIN) -> Line:
        output = self.output
        if self.random_steps or variant.has_marks:  # Only the whole chain shows which hidden columns it needs.
            output = lower_all(recipe_of(output), self.numbering(variant.has_marks))
        layout = Layout(output, variant.run_per_row)
        return make_line(layout.ops, layout.root)

    def program(self, variant: Variant) -> Program:
        if variant not in self._programs:
            self._programs[variant] = Program(self.line(variant), variant)
        return self._programs[variant]

    def explain(self) -> str:
        from flowline.display.explain import explain

        return explain(self.output, self.line())

    def tracking(self, seed: int | None) -> Tracking:
        if seed is not None:
            seed = whole_number(seed, "seed", "A run", least=0)
        if not self.random_steps:
            return _UNTRACKED
        return Tracking((int.from_bytes(os.urandom(16)) if seed is None else seed, 0))

    def source(self, rows: Any) -> Source:
        return Source(open_rows(rows, self.names), is_in_memory(rows))

    def new_run(self, source: Source, sink: Sink, counts: RowCounts | None = None, **settings: Any) -> Run:
        return Run(self.resources, source, sink, Settings(has_workers=self._has_workers, **settings), counts)

    def start(self, run: Run, variant: Variant = _PLAIN, live: bool = False) -> Events:
        """The run's output rows. Nothing happens until the first is asked for."""
        program = self.program(variant if current_reads() is None else variant._replace(notes_arguments=True))
        rows = run.source.rows
        if isinstance(rows, AsyncIterable) and not hasattr(rows, "__next__"):
            from flowline.running.async_stream import read_async

            rows = read_async(rows, run, program.takes_idle)
        elif (live or self.is_live) and not run.source.is_ready:
            rows = read_live(rows, run, program.takes_idle)
        is_counted = not program.numbers_rows or bool(run.counts and not program.takes_idle)
        return program.start(run.source.feed(rows, is_counted), run)

    def call(self, values: Sequence[Any], log: FailureLog, seed: int | None = None, is_inner: bool = False) -> Events:
        """The output rows of a run of its own over one input row."""
        source = Source(iter(values if len(values) == 1 else (values,)), is_in_memory=True)
        run = self.new_run(source, log, is_call=True, is_inner=is_inner, tracking=self.tracking(seed))
        return self.start(run, Variant(for_calls=not self.plain.is_stateless))

    def batch(self, rows: Any, seed: int | None, progress: bool) -> list[Result]:
        log = FailureLog(self.names, per_row=True)
        tracking = self.tracking(seed)
        lists = self.start(self.new_run(self.source(rows), log, tracking=tracking), Variant(run_per_row=True))
        if progress:
            from flowline.running.progress import shown

            lists = shown(lists, known_length(rows, self.names))
        found, reports = list(lists), log.reports_by_row()
        return [Result(each or [], self.columns, reports.get(number)) for number, each in enumerate(found)]

    def stream(
        self,
        source: Source,
        how: Streaming,
        tracking: Tracking,
        has_marks: bool = False,
        probes: Mapping[Step, Any] = {},
    ) -> Stream:
        rows, run, log = self._streamed(source, how, has_marks, tracking=tracking, probes=probes)
        return Stream(prefetched(rows, run, how.prefetch) if how.prefetch else rows, self.columns, run, log)

    def astream(self, rows: Any, how: Streaming, seed: int | None, is_call: bool = False) -> AsyncStream:
        from flowline.running.async_stream import AsyncStream

        tracking = self.tracking(seed)
        source = Source(aiter(rows)) if isinstance(rows, AsyncIterable) else self.source(rows)
        events, run, log = self._streamed(source, how, False, tracking=tracking, is_call=is_call)
        return AsyncStream(events, self.columns, run, log, how.prefetch)

    def _streamed(
        self, source: Source, how: Streaming, has_marks: bool, **settings: Any
    ) -> tuple[Events, Run, FailureLog]:
        log, counts = FailureLog(self.names), RowCounts(self.labels, source, has_steps=how.stats or how.progress)
        run = self.new_run(source, log, counts, **settings)
        variant = Variant(False, how.prefetch > 0, has_marks, counting="steps" if counts.has_steps else "input")
        rows = self.start(run, variant, how.live)
        if how.progress:
            from flowline.running.progress import of_stream

            rows = of_stream(rows, how.length, counts)
        return rows, run, log

    def streaming(self, rows: Any, prefetch: int, live: bool, stats: bool, progress: bool) -> Streaming:
        return Streaming(
            prefetch, live, bool(stats), bool(progress), known_length(rows, self.names) if progress else None
        )


def _draws_numbers(step: Step) -> bool:
    return isinstance(step, ShuffleStep) or (isinstance(step, FunctionStep) and step.is_random)


def _from_recipe(recipe: Any) -> Runner:
    return Runner(lower_all(recipe))
