"""Compiles a chain for each way of running it, and starts its runs."""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncIterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from flowline.engine.ahead import read_ahead, read_live
from flowline.engine.events import Events
from flowline.engine.program import Program
from flowline.engine.resources import Resources
from flowline.engine.run import Run
from flowline.engine.tally import Counts, Tally, label_steps
from flowline.engine.tracking import TrackedRun
from flowline.model.line import Line
from flowline.model.options import whole_number
from flowline.plan.columns import Family, Node
from flowline.plan.layout import Layout
from flowline.plan.lineage import lineage
from flowline.plan.lower import lower_all, recipe_of
from flowline.plan.stages import make_line
from flowline.running.results import Stream, Streaming
from flowline.running.sources import is_in_memory, known_length, open_rows

if TYPE_CHECKING:
    from flowline.running.async_stream import AsyncStream


class Form(NamedTuple):
    """What sets one compiled form of a pipeline apart."""

    run_per_row: bool = False  # For `batch`.
    stoppable: bool = False  # It runs on a thread of its own.
    has_marks: bool = False  # Each output row ends with a mark to resume from.
    for_calls: bool = False  # Its source is one row in a tuple.
    counts: Counts = "nothing"


class Runner:
    def __init__(self, output: Node) -> None:
        self.output = output
        steps = [node.step for node in output.ancestry()]
        self.input = steps[0]
        self.names, self.columns = self.input.outputs, output.step.inputs
        self.random_steps = [step for step in steps if step.is_random or step.verb == "shuffle"]
        self.resources = Resources(steps)
        self.labels = label_steps(steps)
        self.is_live = any(step.options.max_wait is not None for step in steps)
        self._has_workers = any(step.queued or step.is_async or step.options.timeout for step in steps)
        self._programs: dict[Form, Program] = {}
        self.plain = self.program(Form(for_calls=True))
        #: What one-row calls share, if they leave nothing in it.
        self.shared_run = self.new_run() if self.plain.is_stateless else None
        if self.resources.needed:
            weakref.finalize(self, self.resources.abandon)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_recipe, (recipe_of(self.output),)  # Flat, since a long chain would overflow pickle's recursion.

    def family(self, has_marks: bool) -> Family:
        if not (links := lineage(self.output) if has_marks else None):
            return Family(self.random_steps, [] if has_marks else None)
        return Family(self.random_steps, [link.step for link in links], links[-1].step if links[-1].is_gate else None)

    def line(self, form: Form) -> Line:
        output = self.output
        if self.random_steps or form.has_marks:  # Only the whole chain shows which hidden columns it needs.
            output = lower_all(recipe_of(output), self.family(form.has_marks))
        layout = Layout(output, form.run_per_row)
        return make_line(layout.ops, layout.root)

    def program(self, form: Form) -> Program:
        if form not in self._programs:
            self._programs[form] = Program(self.line(form), form.stoppable, form.counts, form.for_calls)
        return self._programs[form]

    def new_run(self, seed: int | None = None, is_call: bool = False) -> Run:
        if seed is not None:
            seed = whole_number(seed, "seed", "A run", least=0)
        if self.random_steps:
            return self.tracked_run((int.from_bytes(os.urandom(16)) if seed is None else seed, 0), is_call)
        return self._prepared(Run(self.resources, self.names), is_call)

    def tracked_run(self, seed: tuple[int, ...], is_call: bool = False) -> TrackedRun:
        run = TrackedRun(self.resources, self.names)
        run.seed = seed
        self._prepared(run, is_call)
        return run

    def _prepared(self, run: Run, is_call: bool) -> Run:
        run.is_call = run.source_is_ready = is_call
        run.has_workers = self._has_workers
        return run

    def events(self, form: Form, rows: Any, run: Run, live: bool = False) -> Events:
        program, source = self.program(form), open_rows(rows, self.names)
        run.source_is_ready |= is_in_memory(rows)
        run.unstarted = source
        if (live or self.is_live) and not run.source_is_ready:
            source, run.source_is_ready = read_live(source, run, program.takes_idle), True
        return self._started(program, source, run)

    def run_per_row(self, rows: Any, run: Run, progress: bool = False) -> Events:
        """A list of output rows for each input row."""
        run.per_row = True
        if not progress:
            return self.events(Form(run_per_row=True), rows, run)
        from flowline.running.progress import shown

        return shown(self.run_per_row(rows, run), known_length(rows, self.names))

    def explain(self) -> str:
        from flowline.display.explain import explain

        return explain(self.output, self.line(Form()))

    def stream(self, rows: Any, run: Run, how: Streaming, has_marks: bool = False) -> Stream:
        events = self.events(self._form(run, how, has_marks), rows, run, how.live)
        events = self._with_bar(events, rows, run) if how.progress else events
        return Stream(read_ahead(events, run, how.prefetch) if how.prefetch else events, self.columns, run)

    def astream(self, rows: Any, run: Run, how: Streaming) -> AsyncStream:
        from flowline.running.async_stream import AsyncStream, read_async

        form = self._form(run, how)
        if isinstance(rows, AsyncIterable):
            program, run.source_is_ready, run.unstarted = self.program(form), True, rows
            events = self._started(program, read_async(rows, run, program.takes_idle), run)
        else:
            events = self.events(form, rows, run, how.live)
        events = self._with_bar(events, rows, run) if how.progress else events
        return AsyncStream(events, self.columns, run, how.prefetch)

    def _form(self, run: Run, how: Streaming, has_marks: bool = False) -> Form:
        run.tally = Tally(self.labels, has_steps=bool(how.stats or how.progress))
        return Form(stoppable=how.prefetch > 0, has_marks=has_marks, counts="steps" if run.tally.has_steps else "input")

    def _with_bar(self, events: Events, rows: Any, run: Run) -> Events:
        from flowline.running.progress import of_stream

        assert run.tally
        return of_stream(events, known_length(rows, self.names), run.tally)

    def _started(self, program: Program, source: Iterator[Any], run: Run) -> Events:
        run.source = source
        needs_count = not program.numbers_rows or (run.tally and not program.takes_idle)
        return program.start(run.counted(source) if needs_count else source, run)


def _from_recipe(recipe: Any) -> Runner:
    return Runner(lower_all(recipe))
