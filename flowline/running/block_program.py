"""The compiled form of a pipeline for a source that is a table."""

from __future__ import annotations

from flowline.engine.codegen.program import Program, Variant
from flowline.engine.runtime.events import Events
from flowline.engine.runtime.read_ahead import read_live
from flowline.engine.runtime.run import Run
from flowline.engine.workers.block_flow import rows_from_blocks
from flowline.model.blocks import BlockFlow, CallOnRows
from flowline.model.ops import Line


class BlockProgram:
    """Joins a flow of blocks to the program of the `line` that follows it. Both belong to one run."""

    def __init__(self, flow: BlockFlow, line: Line, variant: Variant) -> None:
        self._flow, self._program = flow, Program(line, variant)
        inner = variant._replace(has_marks=False)
        self._lines = {op: Program(op.line, inner, is_part=True).start for op in flow.ops if isinstance(op, CallOnRows)}

    def start(self, run: Run) -> Events | None:
        """The run's output, or None if its source turns out to be no table."""
        flow, source = self._flow, run.source
        if not (table := source.open_table and source.open_table(flow.read.names, not flow.ops)):
            return None
        if not source.is_in_memory:  # Files are decoded without the GIL, and so beside the steps.
            table = read_live(table, run, may_idle=False, may_refill=False)
        return self._program.start(source.feed(rows_from_blocks(table, run, flow, self._lines), counted=False), run)
