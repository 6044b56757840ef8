"""Writes the loops over the source, over the children of a flat_map, and over rows that were held."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flowline.engine.collector_code import held_row
from flowline.engine.events import IDLE
from flowline.engine.source import Site
from flowline.engine.writer import listed, packed
from flowline.model import ops

if TYPE_CHECKING:
    from flowline.engine.codegen import StageCode

_END = object()
_NO_ROWS = iter(())


def write_loop(code: StageCode, op: ops.Loop) -> None:
    if len(op.sources) == 1:
        _loop(code, op, op.sources[0])
    else:
        _loop_side_by_side(code, op)
    for source in op.sources:
        if source.args:
            code.add(f"{code.variable(source.args[0].slot)} = None")


def _loop(code: StageCode, loop: ops.Loop, source: ops.Rows) -> None:
    code.enter(source.guard)
    item, site = _item(code, source), _site(code, source)
    rows = "events" if isinstance(source, ops.Input) else _iterable(code, source) if source.args else "(None,)"
    targets = item
    if isinstance(source, ops.Input) and code.ticks:
        code.add("number = -1")
    elif isinstance(source, ops.Input) and code.conventions.row != "none":
        targets, rows = f"row, {item}", "enumerate(events)"
    with code.block(f"for {targets} in {rows}:", site):
        if isinstance(source, ops.Input) and code.ticks:
            code.add(f"if {item} is {code.name(IDLE, 'IDLE')}: yield {item}; continue")
            code.add("row = number = number + 1")
        since = code.position
        _bind(code, source, site)
        code.write_row(loop.flow.place(), lambda: _count(code, source, since))
        code.attend()


def _count(code: StageCode, source: ops.Rows, since: int) -> None:
    if isinstance(source, ops.Input) and not code.ticks:
        code.count_as_source(since)
    if isinstance(source, ops.Input | ops.Expand):
        code.count(source.step, "rows_out")


def _loop_side_by_side(code: StageCode, loop: ops.Loop) -> None:
    end, sites = code.name(_END, "END"), [_site(code, source) for source in loop.sources]
    items = [code.temporary("item") for _ in loop.sources]
    iterators = [_iterable(code, source) for source in loop.sources]
    for source, rows, site in zip(loop.sources, iterators, sites, strict=True):
        start = f"{code.name(source.step, 'step')}.children" if isinstance(source, ops.Expand) else "iter"
        code.add(f"{rows} = {start}({rows}) if {code.test(source.guard)} else {code.name(_NO_ROWS, 'NO_ROWS')}", site)
    with code.block("while True:"):
        for item, rows, site in zip(items, iterators, sites, strict=True):
            code.add(f"{item} = next({rows}, {end})", site)
        code.add(f"if {' and '.join(f'{item} is {end}' for item in items)}: break")
        for source, item, site in zip(loop.sources, items, sites, strict=True):
            with code.block(f"if {item} is {end}:"):
                for slot in source.outs:
                    code.add(f"{code.variable(slot)} = {slot.absent}")
            with code.block("else:"):
                if isinstance(source, ops.Expand):
                    code.add(f"{code.variable(source.outs[0])} = True")
                code.add(f"{_item(code, source)} = {item}")
                _bind(code, source, site)
            if isinstance(source, ops.Expand):
                code.count(source.step, "rows_out", code.variable(source.outs[0]))
        code.write_row(loop.flow.place())
        code.attend()


def _iterable(code: StageCode, source: ops.Rows) -> str:
    rows = code.target(source.args[0].slot, surely=False)
    if isinstance(source, ops.Expand):
        code.iterators.append(rows)
    return rows


def _site(code: StageCode, source: ops.Rows) -> Site | None:
    if not isinstance(source, ops.Expand):
        return None
    rows, *args = code.args(source)
    return Site(source.step, args, f"{code.name(source.step, 'step')}.children({rows})")


def _item(code: StageCode, source: ops.Rows) -> str:
    """What a source's next item is assigned to."""
    if isinstance(source, ops.Replay):
        return packed(held_row(source.place) + [code.variable(slot) for slot in source.outs])
    return code.variable(source.outs[1]) if len(source.outs) > 1 else "_"


def _bind(code: StageCode, source: ops.Rows, site: Site | None) -> None:
    """Check an item of the source or of a flat_map, and spread it over its columns."""
    if not isinstance(source, ops.Input | ops.Expand):
        return
    step, targets = source.step, [code.variable(slot) for slot in source.outs[1:]]
    if isinstance(source, ops.Input):
        site, row = Site(step), code.conventions.row
        code.accept(step, targets, site)
        if row == "values":
            code.add(f"row = (row, {listed(targets)})")
    elif site:
        code.accept(step, targets, site)
