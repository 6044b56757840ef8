"""Compiles a chain for each way of running it, and starts its runs."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import AsyncIterable, Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Final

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
from flowline.model.blocks import BlockFlow
from flowline.model.ops import Line
from flowline.model.options import whole_number
from flowline.model.step import FunctionStep, Step, calling
from flowline.model.verbs import ShuffleStep
from flowline.plan.blocks import split_off_blocks, takes_arrays
from flowline.plan.columns import Node, Numbering
from flowline.plan.layout import Layout
from flowline.plan.lower import Recipe, lower_all, recipe_of
from flowline.plan.resuming import resume_points
from flowline.plan.stages import make_line
from flowline.running.results import Result, Stream, Streaming
from flowline.running.sources import Indexes, is_in_memory, known_length, open_rows
from flowline.running.warming import warm_up

if TYPE_CHECKING:
    from flowline.running.async_call import AsyncCalls
    from flowline.running.async_stream import AsyncStream
    from flowline.running.block_program import BlockProgram

_UNTRACKED, _PLAIN = Tracking(), Variant()
_BLOCK_ENDS: Final = "to rows", "to output"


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
        self._block_programs: dict[Variant, BlockProgram | None] = {}
        self._may_take_blocks = any(step.vectorized or takes_arrays(step) for step in calling(steps))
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

    def line(self, variant: Variant = _PLAIN, recipe: Recipe | None = None) -> Line:
        """That of the whole chain, or of the `recipe` that follows a flow of blocks."""
        output = self.output
        if recipe or self.random_steps or variant.has_marks:  # Only a whole chain shows which hidden columns it needs.
            output = lower_all(recipe or recipe_of(output), self.numbering(variant.has_marks))
        layout = Layout(output, variant.run_per_row)
        return make_line(layout.ops, layout.root, suspends=variant.suspends, prefetches=variant.prefetches)

    def block_plan(self, variant: Variant) -> tuple[BlockFlow, Line] | None:
        """How a table would run in blocks, if it can."""
        if not self._may_take_blocks or variant.run_per_row:
            return None
        found = split_off_blocks(self.output, for_table=variant.blocks == "to output")
        return found and (found[0], self.line(variant, found[1]))

    def program(self, variant: Variant) -> Program:
        if variant not in self._programs:
            self._programs[variant] = Program(self.line(variant), variant)
        return self._programs[variant]

    def explain(self) -> str:
        from flowline.display.explain import explain

        return explain(self.output, self.line(), *(self.block_plan(Variant(blocks=end)) for end in _BLOCK_ENDS))

    def tracking(self, seed: int | None) -> Tracking:
        if seed is not None:
            seed = whole_number(seed, "seed", "A run", least=0)
        if not self.random_steps:
            return _UNTRACKED
        return Tracking((int.from_bytes(os.urandom(16)) if seed is None else seed, 0))

    def source(self, rows: Any) -> Source:
        return Source(open_rows(rows, self.names), is_in_memory(rows), None, self.table_opener(rows))

    def table_opener(self, rows: Any, indexes: Indexes = lambda: [range(sys.maxsize)]) -> Callable[..., Any] | None:
        """What a `Source` needs to read `rows` by columns, if this chain can use that."""
        if not self._may_take_blocks:
            return None
        from flowline.running.tables import open_table

        return lambda wanted, as_rows: (at := indexes()) and open_table(rows, self.names, wanted, as_rows, at)

    def new_run(self, source: Source, sink: Sink, counts: RowCounts | None = None, **settings: Any) -> Run:
        return Run(self.resources, source, sink, Settings(has_workers=self._has_workers, **settings), counts)

    def start(self, run: Run, variant: Variant = _PLAIN, live: bool = False) -> Events:
        """The run's output rows. Nothing happens until the first is asked for."""
        if self._may_take_blocks and (blocks := self._start_in_blocks(run, variant._replace(blocks="to rows"), live)):
            return blocks
        program = self.program(_as_recorded(variant))
        rows = run.source.rows
        if not run.source.is_ready and isinstance(rows, AsyncIterable) and not hasattr(rows, "__next__"):
            from flowline.running.async_stream import read_async

            rows = read_async(rows, run, program.takes_idle)
        elif (live or self.is_live) and not run.source.is_ready:
            rows = read_live(rows, run, program.takes_idle)
        is_counted = not program.numbers_rows or bool(run.counts and not program.takes_idle)
        return program.start(run.source.feed(rows, is_counted), run)

    def _start_in_blocks(self, run: Run, variant: Variant, live: bool) -> Events | None:
        """The run's output, if its source is a table whose blocks the chain can take."""
        source, variant = run.source, _as_recorded(variant)
        # A row of a live source must not wait for others to fill its block.
        if not source.open_table or ((live or self.is_live) and not source.is_ready):
            return None
        if variant not in self._block_programs:
            from flowline.running.block_program import BlockProgram

            plan = self.block_plan(variant)
            self._block_programs[variant] = plan and BlockProgram(*plan, variant)
        program = self._block_programs[variant]
        return program.start(run) if program else None

    def call(self, values: Sequence[Any], log: FailureLog, seed: int | None = None, is_inner: bool = False) -> Events:
        """The output rows of a run of its own over one input row."""
        run = self.new_run(_one_row(values), log, is_call=True, is_inner=is_inner, tracking=self.tracking(seed))
        return self.start(run, Variant(for_calls=not self.plain.is_stateless))

    @cached_property
    def async_calls(self) -> AsyncCalls:
        from flowline.running.async_call import AsyncCalls

        return AsyncCalls(calling(self.steps))

    @cached_property
    def _acall_variant(self) -> Variant:
        return Variant(stoppable=True, for_calls=not self.plain.is_stateless, suspends=self.async_calls.suspends)

    @cached_property
    def _acall_settings(self) -> Settings:
        return Settings(is_call=True, has_workers=self._has_workers, suspends=self.async_calls.suspends)

    async def acall(self, values: Sequence[Any]) -> Result:
        calls, log, settings = self.async_calls, FailureLog(self.names), self._acall_settings
        if self.random_steps:
            settings = settings._replace(tracking=self.tracking(None))
        run = Run(self.resources, _one_row(values), log, settings, None, calls.wakeup())
        rows = await calls.rows(self.start(run, self._acall_variant), run, self.set_up)
        return Result(rows, self.columns, log.report())

    def set_up(self) -> None:
        """Do now what the first calls would wait for: set up the operators, start the workers, and compile."""
        with self.resources.setup_lock:
            if not self.resources.is_set_up:
                self.program(self._acall_variant)
                self.resources.hold_for_pipeline()
                self.warm_up()
                self.resources.is_set_up = True

    def warm_up(self) -> None:
        warm_up(self.steps, self.line(), self.new_run(Source(None), FailureLog(self.names), is_shared=True))

    def stats(self) -> dict[str, Any]:
        report = self.resources.stats.report(self.labels)
        if "async_calls" in vars(self):
            report["waiting"] += self.async_calls.count_waiting()
        return report

    def close(self) -> None:
        self.resources.close()
        if "async_calls" in vars(self):
            self.async_calls.close()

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
        in_blocks = partial(self._stream_of_blocks, run, how) if self._may_take_blocks and not has_marks else None
        return Stream(prefetched(rows, run, how.prefetch) if how.prefetch else rows, self.columns, run, log, in_blocks)

    def _stream_of_blocks(self, run: Run, how: Streaming) -> Events | None:
        """The output of a stream that has not begun, as blocks, if they can reach it."""
        blocks = self._start_in_blocks(run, _variant(how)._replace(blocks="to output"), how.live)
        return blocks and _with_progress(blocks, run, how)

    def astream(self, rows: Any, how: Streaming, seed: int | None) -> AsyncStream:
        from flowline.running.async_stream import AsyncStream

        tracking = self.tracking(seed)
        source = Source(aiter(rows)) if isinstance(rows, AsyncIterable) else self.source(rows)
        events, run, log = self._streamed(source, how, False, tracking=tracking)
        return AsyncStream(events, self.columns, run, log, how.prefetch)

    def _streamed(
        self, source: Source, how: Streaming, has_marks: bool, **settings: Any
    ) -> tuple[Events, Run, FailureLog]:
        log, counts = FailureLog(self.names), RowCounts(self.labels, source, has_steps=how.stats or how.progress)
        run = self.new_run(source, log, counts, **settings)
        rows = self.start(run, _variant(how)._replace(has_marks=has_marks), how.live)
        return _with_progress(rows, run, how), run, log

    def streaming(self, rows: Any, prefetch: int, live: bool, stats: bool, progress: bool) -> Streaming:
        return Streaming(
            prefetch, live, bool(stats), bool(progress), known_length(rows, self.names) if progress else None
        )


def _variant(how: Streaming) -> Variant:
    prefetches, has_steps = how.prefetch > 0, how.stats or how.progress
    return Variant(stoppable=prefetches, prefetches=prefetches, counting="steps" if has_steps else "input")


def _as_recorded(variant: Variant) -> Variant:
    return variant if current_reads() is None else variant._replace(notes_arguments=True)


def _with_progress(rows: Events, run: Run, how: Streaming) -> Events:
    if not (how.progress and run.counts):
        return rows
    from flowline.running.progress import of_stream

    return of_stream(rows, how.length, run.counts)


def _one_row(values: Sequence[Any]) -> Source:
    return Source(iter(values if len(values) == 1 else (values,)), is_in_memory=True)


def _draws_numbers(step: Step) -> bool:
    return isinstance(step, ShuffleStep) or (isinstance(step, FunctionStep) and step.is_random)


def _from_recipe(recipe: Any) -> Runner:
    return Runner(lower_all(recipe))
