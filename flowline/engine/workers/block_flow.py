"""Runs the flow of blocks: a generator for each op, on the reader's thread, which ends in a line's input rows."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain, groupby, islice, repeat
from operator import itemgetter
from time import perf_counter
from typing import Any

import numpy as np

from flowline.blocks.arguments import stackable
from flowline.blocks.block import Block, Blocks, Parts, filled, row_bytes, rows_that_fit
from flowline.blocks.calling import examples
from flowline.blocks.columns import Column, borrowed, first_value, is_nested, is_numeric
from flowline.engine.runtime.counts import Side
from flowline.engine.runtime.events import PENDING, Events, Origin
from flowline.engine.runtime.reads import current_reads, note_arguments
from flowline.engine.runtime.run import Run
from flowline.engine.runtime.weight import Machinery, weigh
from flowline.engine.workers.caller import complete
from flowline.engine.workers.queue import through_queue
from flowline.engine.workers.serial import caller_and_policy
from flowline.engine.workers.task import Task
from flowline.engine.workers.vectorized import in_pieces
from flowline.errors import SchemaError
from flowline.model.blocks import BlockFlow, CallOnBlocks, CallOnRows, as_given
from flowline.model.failures import Failed
from flowline.model.iterators import Chained
from flowline.model.step import Step
from flowline.model.verbs import FilterStep, WindowStep

#: Starts the compiled line of a `CallOnRows` over these rows.
Start = Callable[[Iterable[Any], Run], Events]
#: Python values of this many rows stay in the processor's cache while a line reads them.
_SLICE_ROWS = 4096
_SLOW_SECONDS = 0.05


def rows_from_blocks(table: Parts, run: Run, flow: BlockFlow, lines: Mapping[CallOnRows, Start]) -> Events:
    """The input of the line that follows `flow`."""
    blocks = _read(table, run, flow)
    for op in flow.ops:
        if isinstance(op, CallOnBlocks):
            blocks = _call_on_blocks(blocks, run, flow, op)
        else:
            blocks = _call_on_rows(blocks, run, flow, op, lines[op])
    if flow.rows.window:
        return Chained.of(_windows(blocks, run, flow, flow.rows.window))
    return Chained.of(_whole(blocks) if flow.gives_blocks else _rows(blocks, flow))


class _Size:
    """Picks the number of rows of a step's next block. It grows from a few while the results are light and quick."""

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def note(self, columns: Sequence[Column], seconds: float = 0) -> None:
        weight = row_bytes(columns) + sum(weigh(column[-1]) for column in columns if type(column) is list)
        self.rows = min(self.rows * (8 if seconds < _SLOW_SECONDS / 8 else 1), rows_that_fit(weight))


def _read(table: Parts, run: Run, flow: BlockFlow) -> Blocks:
    step, start = flow.read.step, 0
    run.source.rows_read, run.source.flow = lambda: start, flow
    run.source.is_in_memory = True  # Even from a file: no block is filled again, so its rows need no copy for workers.
    with closing(table):
        for columns, count in table:
            whole, start = Block(columns, range(start, start + count)), start + count
            whole = whole.written({as_given(name): column for name, column in columns.items()}, flow.read.keeps)
            good, error = _first_misfit(step, columns, count)
            for block in whole.take(slice(0, good)).slices(rows_that_fit(row_bytes(columns.values()))):
                if run.wakeup.closed:
                    raise run.wakeup.closed
                _count(run, step, "rows_out", len(block))
                yield block
            if error:
                raise run.errors.explain(error, step, whole.positions[good], "")


def _first_misfit(step: Step, columns: Mapping[str, Column], count: int) -> tuple[int, SchemaError | None]:
    """The number of rows before the first that lacks its declared type, and the error for that one."""
    found: tuple[int, SchemaError | None] = count, None
    for declared in step.outputs.checks.values() if count else ():
        for index, value in examples(columns[declared.column]):
            try:
                declared.check(value)
            except SchemaError as error:
                found = min(found, (index, error), key=itemgetter(0))
                break
    return found


def _call_on_blocks(blocks: Blocks, run: Run, flow: BlockFlow, op: CallOnBlocks) -> Blocks:
    step, task, size = op.step, Task([op.step], takes_blocks=True), _Size(1024)
    raised: list[Exception] = []

    def cut() -> Iterator[Block]:
        if step.has_batch_size:
            rows = step.options.batch_size or 1
            for block in chain.from_iterable(filled(blocks, rows, raised)):
                yield from block.slices(rows)
            return
        for block in blocks:
            at = 0
            while at < len(block):
                yield block.take(slice(at, at := min(at + size.rows, len(block))))

    def jobs() -> Events:
        """A job for each block, laid out as `events` describes, which carries the block along as its value."""
        for block in cut():
            args = [block.columns[name] for name in step.inputs]
            _count(run, step, "rows_in", len(block))
            if current_reads() is not None:  # A job must know of the files that text in them names.
                note_arguments([block.values(name) for name in step.inputs if not is_numeric(block.columns[name])])
            yield [PENDING, int(block.positions[0]), args[0] if task.takes_one else args, block]

    has_worked = False
    with closing(blocks), closing(_finished(jobs(), run, task)) as finished:
        for _, _, pieces, block in finished:
            for rows, outcome in pieces:
                part = block.take(rows)
                if type(outcome) is Failed:
                    run.errors.fail(outcome, task.steps, next(iter(_origins(part.take(slice(0, 1)), flow))))
                    continue
                if step.skips and not has_worked:
                    has_worked = True
                    run.errors.report("worked", step, int(part.positions[0]))
                size.note(outcome)  # A slow function is no reason for small blocks.
                if part := _with_results(part, op, outcome):
                    _count(run, step, "rows_out", len(part))
                    yield part
    if raised:
        raise raised.pop()


def _finished(jobs: Events, run: Run, task: Task) -> Events:
    """The jobs in their order, each with a list of `Piece` in the place of its arguments."""
    if task.step.has_workers:
        with closing(through_queue(jobs, run, task, tag=0, ordered=True, is_last=True)) as bursts:
            yield from chain.from_iterable(bursts)
        return
    caller, policy = caller_and_policy(task, run)
    for job in jobs:
        tag, origin, _, block = job
        yield tag, origin, complete(in_pieces(policy.rows, caller, task.args_of(job), origin)), block


def _with_results(block: Block, op: CallOnBlocks, results: list[Column]) -> Block:
    step = op.step
    if not isinstance(step, FilterStep):
        return block.written(dict(zip(step.outputs, results, strict=True)), op.keeps)
    renamed = {
        new: borrowed(block.columns[old])
        for old, new in zip(step.kept, step.kept_as, strict=True)
        if new in op.keeps and new != old
    }
    block, kept = block.written(renamed, op.keeps), np.flatnonzero(results[0])
    return block if len(kept) == len(block) else block.take(kept)


def _call_on_rows(blocks: Blocks, run: Run, flow: BlockFlow, op: CallOnRows, start: Start) -> Blocks:
    """Each row carries its block through the line, so no block has to be held here for rows that may never come."""

    def rows() -> Events:
        for block in (part for whole in blocks for part in whole.slices(_SLICE_ROWS)):
            columns = {name: block.values(name) for name in op.reads}
            # A function may change a list or a dict in place, and later steps must see that.
            nested = {name: columns[name] for name in op.reads if is_nested(block.columns[name])}
            block, positions = block.written(nested, block.columns), block.position_list()
            yield zip(_origins(block, flow), positions, repeat(block), range(len(block)), *columns.values())

    size = _Size(8)
    with closing(blocks), closing(start(Chained.of(rows()), run)) as results:
        for block, own in groupby(results, itemgetter(0)):
            yield from _rejoined(block, own, op, size)


def _rejoined(block: Block, rows: Iterator[Any], op: CallOnRows, size: _Size) -> Blocks:
    """Those rows of `block` that have come through the line, with the columns that it wrote."""
    block = block.written({}, [name for name in op.keeps if name not in op.writes])
    while True:
        taken, began = list[Any](), perf_counter()
        try:
            taken.extend(islice(rows, size.rows))
        finally:  # The rows before an error are delivered first.
            if taken:
                _, indexes, *columns = map(list, zip(*taken, strict=True))
                size.note(columns, perf_counter() - began)
                yield block.take(np.array(indexes)).written(dict(zip(op.writes, columns, strict=True)), op.keeps)
        if not taken:
            return


def _rows(blocks: Blocks, flow: BlockFlow) -> Events:
    with closing(blocks):
        for block in (part for whole in blocks for part in whole.slices(_SLICE_ROWS)):
            columns = map(block.values, flow.rows.outputs[1:])
            yield zip(_origins(block, flow), block.position_list(), *columns, strict=True)


def _whole(blocks: Blocks) -> Events:
    with closing(blocks):
        for block in blocks:
            yield [(position := int(block.positions[0]), position, block)]


def _windows(blocks: Blocks, run: Run, flow: BlockFlow, step: WindowStep) -> Events:
    """A row for each window, with a slice of each column."""
    names, size = flow.rows.outputs[1:], step.size
    raised: list[Exception] = []
    with closing(blocks):
        for group in filled(blocks, size, raised):
            count = sum(map(len, group))
            _count(run, step, "rows_in", count)
            if count < size and (raised or not step.partial):
                break
            parts = [[stackable(block.columns[name], name) for block in group] for name in names]
            columns = [each[0] if len(each) == 1 else [*chain.from_iterable(each)] for each in parts]
            firsts = group[0].take(slice(0, len(group[0]), size))
            windows = (_batches(column, size) for column in columns)
            yield zip(_origins(firsts, flow), firsts.position_list(), *windows, strict=True)
    if raised:
        raise raised.pop()


def _batches(column: Column, size: int) -> list[Column]:
    """Each has memory of its own, so that whoever keeps one does not keep its whole block."""
    if len(column) <= size and isinstance(column, np.ndarray) and column.flags.owndata and column.flags.carray:
        return [column]
    return [column[at : at + size].copy() for at in range(0, len(column), size)]


def _origins(block: Block, flow: BlockFlow) -> Iterable[Origin]:
    positions = block.position_list()
    return zip(positions, repeat(_InputValues(block, flow))) if flow.has_values else positions


class _InputValues(Machinery):
    """Finds the values of one of a block's input rows, which only a row that is skipped needs."""

    def __init__(self, block: Block, flow: BlockFlow) -> None:
        self._block = block.written({}, [*map(as_given, flow.read.names)])

    def __call__(self, position: int) -> tuple[Any, ...]:
        index = bisect_left(self._block.positions, position)
        return tuple(first_value(column[index : index + 1]) for column in self._block.columns.values())


def _count(run: Run, step: Step, side: Side, rows: int) -> None:
    if run.counts:
        run.counts.add(step, side, rows)
