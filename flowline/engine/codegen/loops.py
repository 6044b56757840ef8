"""Writes the loops over the source, over the children of a flat_map, and over rows that were held."""

from __future__ import annotations

from flowline.engine.codegen.code_buffer import LineInfo
from flowline.engine.codegen.collectors import held_row
from flowline.engine.codegen.stage_writer import StageWriter
from flowline.engine.codegen.writer import listed, packed
from flowline.engine.runtime.events import IDLE
from flowline.model import ops
from flowline.model.blocks import FromBlocks

_END = object()
_NO_ROWS = iter(())
#: Any thread can go on reading these.
_SEQUENCES = frozenset([list, tuple, range, str, type(None), type(iter([])), type(iter(())), type(iter(range(0)))])


def write_loop(code: StageWriter, op: ops.Loop) -> None:
    pins = _pin(code, op)
    if len(op.sources) == 1:
        _loop(code, op, op.sources[0])
    else:
        _loop_side_by_side(code, op)
    if pins:
        code.add(f"run.pins -= {pins}")
    for source in op.sources:
        if isinstance(source, ops.Expand | ops.Replay):
            code.add(f"{code.variable(source.iterable.slot)} = None")


def _pin(code: StageWriter, loop: ops.Loop) -> str | None:
    """Keep a call on its thread while a plain function's iterator is open, since that may work on no other."""
    plain = [source for source in loop.sources if isinstance(source, ops.Expand) and not source.step.is_async]
    if not (plain and code.line.suspends):
        return None
    if len(loop.sources) == 1:
        code.enter(plain[0].guard)
    name, kinds = code.temporary("pins"), code.name(_SEQUENCES, "SEQUENCES")
    tests = [f"type({code.target(source.iterable.slot, surely=False)}) not in {kinds}" for source in plain]
    code.add(f"{name} = {' or '.join(tests)}; run.pins += {name}")
    return name


def _may_idle(code: StageWriter, source: ops.Rows) -> bool:
    """Whether `IDLE` can come in the place of the source's next item."""
    return (
        code.is_read_ahead if isinstance(source, ops.Input) else code.line.suspends and isinstance(source, ops.Expand)
    )


def _loop(code: StageWriter, loop: ops.Loop, source: ops.Rows) -> None:
    code.enter(source.guard)
    if isinstance(source, ops.Input) and isinstance(source.step, FromBlocks):  # These rows need no check.
        with code.block(f"for {listed(['row', *map(code.variable, source.columns)])} in events:"):
            code.write_row(loop.flow.place())
            code.write_checkpoint()
        return
    item, info = _item(code, source), _info(code, source)
    rows = "events" if isinstance(source, ops.Input) else _iterable(code, source)
    targets = item
    if isinstance(source, ops.Input) and code.is_read_ahead:
        code.add("number = -1")
    elif isinstance(source, ops.Input) and code.conventions.row != "none":
        targets, rows = f"row, {item}", "enumerate(events)"
    with code.block(f"for {targets} in {rows}:", info):
        if _may_idle(code, source):
            code.add(f"if {item} is {code.name(IDLE, 'IDLE')}: yield {item}; continue")
        if isinstance(source, ops.Input) and code.is_read_ahead:
            code.add("row = number = number + 1")
        since = code.position
        _bind(code, source, info)
        code.write_row(loop.flow.place(), lambda: _count(code, source, since))
        code.write_checkpoint()


def _count(code: StageWriter, source: ops.Rows, since: int) -> None:
    if isinstance(source, ops.Input) and not code.is_read_ahead:
        code.count_as_source(since)
    if isinstance(source, ops.Input | ops.Expand):
        code.count(source.step, "rows_out")


def _loop_side_by_side(code: StageWriter, loop: ops.Loop) -> None:
    end, infos = code.name(_END, "END"), [_info(code, source) for source in loop.sources]
    items = [code.temporary("item") for _ in loop.sources]
    iterators = [_iterable(code, source) for source in loop.sources]
    for source, rows, info in zip(loop.sources, iterators, infos, strict=True):
        start = f"{code.name(source.step, 'step')}.children" if isinstance(source, ops.Expand) else "iter"
        code.add(f"{rows} = {start}({rows}) if {code.test(source.guard)} else {code.name(_NO_ROWS, 'NO_ROWS')}", info)
    with code.block("while True:"):
        for source, item, rows, info in zip(loop.sources, items, iterators, infos, strict=True):
            if _may_idle(code, source):
                code.add(f"while ({item} := next({rows}, {end})) is {code.name(IDLE, 'IDLE')}: yield {item}", info)
            else:
                code.add(f"{item} = next({rows}, {end})", info)
        code.add(f"if {' and '.join(f'{item} is {end}' for item in items)}: break")
        for source, item, info in zip(loop.sources, items, infos, strict=True):
            with code.block(f"if {item} is {end}:"):
                for slot in source.outs:
                    code.add(f"{code.variable(slot)} = {slot.absent}")
            with code.block("else:"):
                if isinstance(source, ops.Expand):
                    code.add(f"{code.variable(source.exists)} = True")
                code.add(f"{_item(code, source)} = {item}")
                _bind(code, source, info)
            if isinstance(source, ops.Expand):
                code.count(source.step, "rows_out", code.variable(source.exists))
        code.write_row(loop.flow.place())
        code.write_checkpoint()


def _iterable(code: StageWriter, source: ops.Rows) -> str:
    if not isinstance(source, ops.Expand | ops.Replay):
        return "(None,)"
    rows = code.target(source.iterable.slot, surely=False)
    if isinstance(source, ops.Expand):
        code.iterators.append(rows)
    return rows


def _info(code: StageWriter, source: ops.Rows) -> LineInfo | None:
    if not isinstance(source, ops.Expand):
        return None
    rows, *args = code.args(source)
    return LineInfo(source.step, args, f"{code.name(source.step, 'step')}.children({rows})")


def _item(code: StageWriter, source: ops.Rows) -> str:
    """What a source's next item is assigned to."""
    if isinstance(source, ops.Replay):
        return packed(held_row(source.place) + [code.variable(slot) for slot in source.outs])
    return code.variable(source.columns[0]) if isinstance(source, ops.UserRows) and source.columns else "_"


def _bind(code: StageWriter, source: ops.Rows, info: LineInfo | None) -> None:
    """Check an item of the source or of a flat_map, and spread it over its columns."""
    if not isinstance(source, ops.Input | ops.Expand):
        return
    step, targets = source.step, [code.variable(slot) for slot in source.columns]
    if isinstance(source, ops.Input):
        info, row = LineInfo(step), code.conventions.row
        code.accept(step, targets, info)
        if row == "values":
            code.add(f"row = (row, {listed(targets)})")
    elif info:
        code.accept(step, targets, info)
