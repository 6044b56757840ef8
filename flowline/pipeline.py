"""A compiled chain, and the ways to run it."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import AsyncIterable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from flowline.engine.channel import read_ahead, read_live
from flowline.engine.events import Events
from flowline.engine.failures import Failure
from flowline.engine.line import Line
from flowline.engine.program import Program
from flowline.engine.resources import Resources
from flowline.engine.run import Run
from flowline.engine.step import Step
from flowline.errors import SchemaError
from flowline.operator import Operator
from flowline.options import whole_number
from flowline.plan.columns import Node
from flowline.plan.layout import Layout
from flowline.plan.lower import lower
from flowline.plan.stages import make_line
from flowline.results import Result, Stream
from flowline.sources import is_in_memory, open_rows

if TYPE_CHECKING:
    from flowline.async_stream import AsyncStream


class Pipeline:
    """What `.output(...)` gives. It holds no rows between runs, and may be used from many threads at once.

    Operators stay set up, and worker processes alive, until `close()`, the end of `with`, or the last reference.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        steps = [earlier.step for earlier in node.ancestry()]
        self._input, self._names, self._columns = steps[0], steps[0].outputs, node.step.inputs
        self._is_live = any(step.options.max_wait is not None for step in steps)
        self._has_workers = any(step.queued or step.is_async or step.options.timeout for step in steps)
        self._resources = Resources(steps)
        self._programs: dict[tuple[bool, bool], Program] = {}
        self._program = self._compiled()
        self._shared_run = self._new_run() if self._program.is_stateless else None
        if self._resources.needed:
            weakref.finalize(self, self._resources.abandon)

    @property
    def input_schema(self) -> dict[str, Any]:
        """The input columns, with their types."""
        return dict(zip(self._names, self._input.output_types, strict=True))

    @property
    def output_schema(self) -> dict[str, Any]:
        """The output columns, with their types."""
        return dict(zip(self._columns, self._node.step.output_types, strict=True))

    def __call__(self, /, *values: Any, **named: Any) -> Result:
        """Run over one input row."""
        if named or len(values) != len(self._names):
            values = self._row(values, named)
        source = values if len(values) == 1 else (values,)
        if run := self._shared_run:
            for link in self._program.links:
                source = link(source, run, None)  # type: ignore[assignment]
            return Result([*source], self._columns, None)
        run = self._new_run(is_call=True)
        return Result([*self._program.start(iter(source), run)], self._columns, (run.failures, run.skipped))

    def batch(self, rows: Iterable[Any]) -> list[Result]:
        """Make one run for each of `rows`. Steps with workers or `batch_size=` work across them."""
        run = self._new_run()
        run.per_row = True
        lists = list(self._start(self._compiled(run_per_row=True), rows, run, self._is_live))
        reports: dict[int, tuple[list[Failure], dict[Any, int]]] = defaultdict(lambda: ([], {}))
        for failure in run.failures:
            reports[failure.row][0].append(failure)
        for key, count in run.skipped.items():
            reports[key[2]][1][key] = count
        return [Result(found or [], self._columns, reports.get(number)) for number, found in enumerate(lists)]

    def stream(self, rows: Iterable[Any], *, prefetch: int = 0, live: bool = False) -> Stream:
        """Make one lazy run over all `rows`, which may never end.

        With one input column, each item is the value itself; with several, a sequence or a mapping. A
        table gives its columns by name. `live=True` reads `rows` on a thread of its own, so that finished
        rows never wait for a slow source. `prefetch=N` moves the whole run to one, N rows ahead.
        """
        run = self._new_run()
        prefetch = whole_number(prefetch, "prefetch", "stream", least=0) if prefetch else 0
        events = self._start(self._compiled(stoppable=prefetch > 0), rows, run, live or self._is_live)
        return Stream(read_ahead(events, run, prefetch) if prefetch else events, self._columns, run)

    async def acall(self, /, *values: Any, **named: Any) -> Result:
        """Run over one input row, without blocking the running event loop."""
        values = self._row(values, named)
        async with self._astream(values if len(values) == 1 else (values,), self._new_run(is_call=True)) as stream:
            return Result([row async for row in stream], self._columns, stream._report())

    def astream(
        self, rows: Iterable[Any] | AsyncIterable[Any], *, prefetch: int = 64, live: bool = False
    ) -> AsyncStream:
        """`stream` for `async for`. The run has a thread of its own, up to `prefetch` rows ahead."""
        return self._astream(rows, self._new_run(), whole_number(prefetch, "prefetch", "astream"), live)

    def _astream(self, rows: Any, run: Run, prefetch: int = 64, live: bool = False) -> AsyncStream:
        from flowline.async_stream import AsyncStream, read_async

        program = self._compiled(stoppable=True)
        if isinstance(rows, AsyncIterable):
            run.source_is_ready = True
            events = self._link(program, read_async(rows, run, program.takes_idle), run)
        else:
            events = self._start(program, rows, run, live or self._is_live)
        return AsyncStream(events, self._columns, run, prefetch)

    def explain(self) -> str:
        """The stages and queues, each column's level and type, and what can grow with the input."""
        from flowline.explain import explain

        return explain(self._node, self._line())

    def close(self) -> None:
        """Tear down the operators and end the worker processes. A later run starts them again."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = {node: number for number, node in enumerate(self._node.ancestry())}
        return _rebuild, ([(node.step, [nodes[parent] for parent in node.parents]) for node in nodes],)

    def __repr__(self) -> str:
        return f"<Pipeline ({', '.join(self._names)}) -> ({', '.join(self._columns)})>"

    def _line(self, run_per_row: bool = False) -> Line:
        layout = Layout(self._node, run_per_row)
        return make_line(layout.ops, layout.root)

    def _compiled(self, run_per_row: bool = False, stoppable: bool = False) -> Program:
        if (run_per_row, stoppable) not in self._programs:
            self._programs[run_per_row, stoppable] = Program(self._line(run_per_row), stoppable)
        return self._programs[run_per_row, stoppable]

    def _new_run(self, is_call: bool = False) -> Run:
        run = Run(self._resources, self._names)
        run.is_call = run.source_is_ready = is_call
        run.has_workers = self._has_workers
        return run

    def _start(self, program: Program, rows: Any, run: Run, live: bool) -> Events:
        source = open_rows(rows, self._names)
        run.source_is_ready = live or is_in_memory(rows)
        if live and not is_in_memory(rows):
            source = read_live(source, run, program.takes_idle)
        return self._link(program, source, run)

    def _link(self, program: Program, source: Iterator[Any], run: Run) -> Events:
        run.source = source
        return program.start(source if program.numbers_rows else run.counted(source), run)

    def _row(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._names[len(values) :]
        if len(values) > len(self._names) or named.keys() != set(rest):
            given = ", ".join([f"{len(values)} by position", *named])
            raise SchemaError(
                f"This pipeline takes one value for each of ({', '.join(self._names)}), but got {given}. "
                "For many rows, use stream or batch."
            )
        return (*values, *[named[name] for name in rest])


def _rebuild(steps: list[tuple[Step, list[int]]]) -> Pipeline:
    nodes: list[Node] = []
    for step, parents in steps:
        nodes.append(lower(step, [nodes[number] for number in parents]))
    return Pipeline(nodes[-1])


class InnerPipeline(Operator):
    """A pipeline as the function of another one's step. It stays set up for as long as the outer one does."""

    def __init__(self, pipeline: Pipeline, step: Step, inputs: int, outputs: int) -> None:
        takes, gives = pipeline.input_schema, pipeline.output_schema
        if inputs != len(takes):
            raise SchemaError(f"{step} passes {inputs} columns to a pipeline that takes ({', '.join(takes)}).")
        if outputs > 1 and len(gives) not in (1, outputs):
            raise SchemaError(f"{step} names {outputs} columns for a pipeline that gives ({', '.join(gives)}).")
        self._pipeline, self._who = pipeline, str(step)
        self._expands, self._is_discarded = step.verb == "flat_map", not outputs and step.verb != "filter"
        self.takes = [*takes.values()]
        self.gives = [*gives.values()] if len(gives) == outputs else [Any] * outputs

    def setup(self) -> None:
        self._pipeline._resources.hold(id(self))

    def teardown(self) -> None:
        self._pipeline._resources.release(id(self))

    def __call__(self, *values: Any) -> Any:
        pipeline = self._pipeline
        run = pipeline._shared_run
        if run is None:
            run = pipeline._new_run(is_call=True)
            run.is_nested = True
        rows = pipeline._program.start(iter(values if len(values) == 1 else (values,)), run)
        if self._expands:
            return rows
        found = [*rows]
        if len(found) != 1 and not (self._is_discarded and not pipeline._columns):
            raise SchemaError(
                f"The pipeline in {self._who} gave {len(found)} rows, not one. For any number, use flat_map."
            )
        return found[0] if found else None
