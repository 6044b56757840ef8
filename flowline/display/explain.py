"""Describes a pipeline's plan in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from flowline.engine.runtime.reducing import in_other_loops
from flowline.engine.workers.backends.registry import worker_count
from flowline.engine.workers.bounds import BUDGET, MAX_CHILDREN, MAX_ROWS, most_in_flight
from flowline.model import ops
from flowline.model.blocks import BlockFlow, CallOnBlocks
from flowline.model.column_types import type_name
from flowline.model.ops import Flow, Line, Stage
from flowline.model.step import Step, calling, with_inner_steps
from flowline.model.verbs import FlatMapStep, TimeWindowStep, WindowStep
from flowline.plan.columns import INPUT_ROW, Node
from flowline.plan.levels import describe

BlockPlan: TypeAlias = tuple[BlockFlow, Line] | None


def explain(last: Node, line: Line, to_rows: BlockPlan, to_table: BlockPlan) -> str:
    """`line` runs rows. A table runs in blocks as `to_rows` says, or as `to_table` does if it is to become a table."""
    growth = list(dict.fromkeys(_growth(line))) or ["nothing"]
    sections = {"Stages": _stages(line), "Columns": _columns(last), "Can grow with the input": growth}
    if to_rows:
        sections["From a table"] = _blocks(*to_rows)
    if to_table:
        sections["From a table to a table"] = _blocks(*to_table)
    if caches := list(_caches(last)):
        sections["Caches"] = caches
    return "\n".join(f"{title}\n" + "\n".join(f"  {text}" for text in lines) for title, lines in sections.items())


def _blocks(flow: BlockFlow, line: Line) -> Iterator[str]:
    yield f"blocks of {_names(flow.read.names)}"
    for op in flow.ops:
        if isinstance(op, CallOnBlocks):
            where = f" ({worker_count(op.step)} {op.step.backend.many})" if op.step.has_workers else ""
            yield f"{_label(op.step)}, on blocks{where}"
            continue
        yield f"blocks to rows of {_names(op.reads)}"
        yield from (f"  {text}" for text in _stages(op.line))
        yield f"rows to blocks of {_names(op.writes)}"
    if flow.gives_blocks:
        yield "output, in blocks"
        return
    made = f"slices of {flow.rows.window.size}" if flow.rows.window else "rows"
    yield f"blocks to {made} of {_names(flow.rows.outputs[1:])}"
    yield from _stages(line)


def _names(columns: Sequence[str]) -> str:
    return f"({', '.join(columns)})"


def _caches(last: Node) -> Iterator[str]:
    for step in calling(with_inner_steps(node.step for node in last.ancestry())):
        if cache := step.options.cache:
            limit = f"{cache.max_bytes:,} bytes" if cache.max_bytes else "half of the disk's room"
            code = "its code and settings" if cache.version is None else f"version {cache.version!r}"
            yield f"{_label(step)}: in {cache.path}, at most {limit}, by {code}"


def _label(step: Step) -> str:
    return f"{step.verb} {step.name}".strip()


def _stages(line: Line) -> Iterator[str]:
    for number, stage in enumerate(line.stages, 1):
        yield f"{number}. {', '.join(filter(None, map(_work, stage.ops))) or 'hands rows on'}"
        for fork in stage.forks:
            for branch in fork.lines:
                yield "   branch, pulled when it is behind:"
                yield from (f"     {text}" for text in _stages(branch))
        if isinstance(stage.boundary, ops.Queue):
            yield f"   {_queue(stage.boundary)}"


def _work(op: ops.Op) -> str | None:
    if isinstance(op, ops.Loop):
        return "input" if isinstance(op.sources[0], ops.Input) else f"rows of {_rows(op.flow)}"
    if isinstance(op, ops.Window | ops.Shuffle | ops.Gather | ops.StreamingReduce):
        return f"gather for {_label(op.step)}"
    if isinstance(op, ops.Call):
        return _label(op.step)
    if isinstance(op, ops.Pair | ops.Fork):
        return f"pair {_rows((op.pair if isinstance(op, ops.Fork) else op).flow)}"
    return "output" if isinstance(op, ops.Output) else None


def _queue(queue: ops.Queue) -> str:
    step, options, backend = queue.step, queue.step.options, queue.step.backend
    if backend.is_cluster and options.workers == "auto":  # Explaining it must not start one.
        where, rows = f"as many {backend.many} as fit the cluster", f"{MAX_ROWS:,} rows, more for many actors,"
    else:
        count = worker_count(step)
        where = f"{count} {backend.many}" if step.has_workers or step.is_async or options.shared else "this thread"
        rows = f"{most_in_flight(count, options.batch_size):,} rows"
    where += "".join(f", {amount:g} {name} each" for name, amount in options.resources)
    facts = [where, "in order" if queue.ordered else "as rows finish"]
    if options.batch_size:
        facts.append(f"batches of {options.batch_size}{' from all runs' if options.shared else ''}")
    if step.vectorized:
        facts.append("rows to arrays and back")
    facts.append(f"at most {rows} or about {BUDGET >> 20} MB")
    if isinstance(step, FlatMapStep) and step.is_lazy:
        facts.append(f"{MAX_CHILDREN} children for each")
    return f"queue: {', '.join(_label(call.step) for call in queue.calls)} ({', '.join(facts)})"


def _rows(flow: Flow) -> str:
    """The steps that made a flow's rows."""
    maker = flow.maker
    if isinstance(maker, ops.Pair):
        return " + ".join(_rows(feed.place.flow) for feed in maker.feeds)
    sources = maker.sources if isinstance(maker, ops.Loop) else [maker]
    return " + ".join(_label(s.step) if isinstance(s, ops.StepOp) else _held(s) for s in sources)


def _held(replay: ops.Op) -> str:
    assert isinstance(replay, ops.Replay)
    return _rows(replay.pack.place.flow)


def _columns(last: Node) -> Iterator[str]:
    written = [item for node in last.ancestry() for item in node.written.items() if item[0] != INPUT_ROW]
    rows = list(dict.fromkeys((name, type_name(column.type), describe(column.level)) for name, column in written))
    widths = [max(len(row[index]) for row in rows) for index in (0, 1)]
    return (f"{name:<{widths[0]}}  {kind:<{widths[1]}}  on {level}" for name, kind, level in rows)


def _growth(line: Line) -> Iterator[str]:
    for stage in line.stages:
        for op in stage.ops:
            if (reason := _why_it_grows(op, stage, line)) is not None:
                yield reason
            for branch in op.lines if isinstance(op, ops.Fork) else ():
                yield from _growth(branch)


def _why_it_grows(op: ops.Op, stage: Stage, line: Line) -> str | None:
    if isinstance(op, ops.Pair):
        return f"pairing {_rows(op.flow)} holds the windows by which one is ahead of the other"
    if isinstance(op, ops.Call | ops.Queue):
        is_eager = isinstance(op.step, FlatMapStep) and (op.step.backend.is_borrowed or not op.step.is_lazy)
        return f"{_label(op.step)} may hold all children of one parent" if is_eager else None
    if not isinstance(op, ops.Collects):
        return None
    scope = f"one row of {_rows(op.end.flow)}" if op.end.flow.parent else "the whole run"
    if isinstance(op, ops.Pack):
        return f"the rows of {_rows(op.place.flow)} wait for a value that is known only at the end of {scope}"
    if isinstance(op, ops.Gather | ops.Window) and not isinstance(op.step, WindowStep | TimeWindowStep):
        return f"{_label(op.step)} holds all rows of {scope}"
    if isinstance(op, ops.Window) and op.step.key:
        return f"{_label(op.step)} holds open windows for each key of {scope}"
    if isinstance(op, ops.Window) and isinstance(op.step, TimeWindowStep):
        return f"{_label(op.step)} holds as many rows as its open windows get"
    if isinstance(op, ops.StreamingReduce):
        passing = stage.leaving.keys() - in_other_loops(op, line)
        if any(place.flow is not op.flow and op.flow.parent in place.lineage()[1:] for place in passing):
            return f"rows that later steps need wait while {_label(op.step)} reads {scope}"
        if len(op.args) > 1:
            return f"{_label(op.step)} holds rows if it does not read its columns in step"
    return None
