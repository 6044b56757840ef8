"""Finds how far into a chain a table's blocks can stay whole, and which columns each step still needs.

>>> from flowline import pipe
>>> p = pipe.input("a", "b", "c").map("a", "x", abs, vectorized=True).flat_map("x", "y", range).output("b", "y")
>>> flow, rest = split_off_blocks(p._runner.output, for_table=False)
>>> flow.read.names, flow.rows.outputs[1:], [step.verb for step, _ in rest]
(('a', 'b'), ('b', 'x'), ['input', 'flat_map', 'output'])
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from flowline.model import verbs
from flowline.model.blocks import (
    BLOCK,
    INDEX,
    POSITION,
    BlockFlow,
    CallOnBlocks,
    CallOnRows,
    FromBlocks,
    Read,
    as_given,
)
from flowline.model.schema import Columns
from flowline.model.step import FunctionStep, Step, calling
from flowline.plan.columns import Node
from flowline.plan.layout import Layout
from flowline.plan.lower import Recipe, lower_all
from flowline.plan.stages import make_line


def split_off_blocks(output: Node, for_table: bool) -> tuple[BlockFlow, Recipe] | None:
    """The flow of blocks and the chain that follows it, or None where blocks would gain nothing.

    `for_table` asks for a flow that reaches the output, and gives None if there is none.
    """
    nodes = output.ancestry()
    head = _head(nodes)
    vectorized = [number for number, step in enumerate(head) if _takes_blocks(step)]
    if for_table and not (vectorized and len(head) == len(nodes) - 2 and output.step.inputs):
        return None
    head = head if for_table else head[: vectorized[-1] + 1 if vectorized else 0]
    rest = nodes[len(head) + 1 :]
    window = _window_of_arrays(rest)
    if not (head or window):
        return None

    first = nodes[0].step
    has_values = any(step.skips or step.needs_outer_run for step in calling(node.step for node in nodes))
    given = [as_given(name) for name in first.outputs if has_values]
    existing = _unique([*first.outputs, *(name for step in head for name in _writes(step))])
    needed = {name for node in (rest[:1] if window else rest) for name in _reads(node.step)}
    names = _unique(name for name in existing if name in needed)

    ops: list[CallOnBlocks | CallOnRows] = []
    live = (*names, *given)
    for takes_blocks, run in reversed([(key, list(run)) for key, run in groupby(head, _takes_blocks)]):
        for steps in [[step] for step in reversed(run)] if takes_blocks else [run]:
            ops.append(CallOnBlocks(step=steps[0], keeps=live) if takes_blocks else _on_rows(steps, live))
            live = _live_before(steps, live)
    checked = {declared.column for declared in first.outputs.checks.values()}
    read = tuple(name for name in first.outputs if has_values or name in live or name in checked)

    rows = FromBlocks(name="", site="", outputs=Columns([POSITION, *([BLOCK] if for_table else names)]), window=window)
    flow = BlockFlow(Read(step=first, names=read, keeps=live), tuple(reversed(ops)), rows, has_values)
    if for_table:
        return flow, [(rows, []), (_output([BLOCK]), [0])]
    places = {node: max(number - len(head), 0) for number, node in enumerate(nodes)}
    return flow, [(rows, []), *((node.step, [places[parent] for parent in node.parents]) for node in rest)]


def _head(nodes: list[Node]) -> list[FunctionStep]:
    """The maps and filters that follow the input in a straight line."""
    children = Counter(parent for node in nodes for parent in node.parents)
    head: list[FunctionStep] = []
    for node in nodes[1:]:
        step = node.step
        if children[node.parents[0]] > 1 or not isinstance(step, verbs.MapStep | verbs.FilterStep):
            break
        # These need each row's identity, the rows of other runs, or a clock, or they give rows out of order.
        if step.is_random or step.options.max_wait is not None or step.options.shared:
            break
        if not (step.options.ordered or _takes_blocks(step)):
            break
        head.append(step)
    return head


def _takes_blocks(step: FunctionStep) -> bool:
    declares_kept = isinstance(step, verbs.FilterStep) and (step.kept.checks or step.kept_as.checks)
    return bool(step.vectorized) and not declares_kept


def takes_arrays(step: Step) -> bool:
    """Whether it is a window that could take each of its lists as a slice of a block."""
    if not (isinstance(step, verbs.WindowStep) and getattr(step.func, "takes_arrays", False)):
        return False
    return step.size == step.step and not (step.key or step.inputs.checks)


def _window_of_arrays(rest: list[Node]) -> verbs.WindowStep | None:
    """The next step, if it can take its windows as slices of blocks, and all later steps run on those windows."""
    step = rest[0].step
    if not (isinstance(step, verbs.WindowStep) and takes_arrays(step)):
        return None
    for node in rest[1:]:
        is_on_windows = node.level == rest[0].level and not isinstance(node.step, verbs.GatheringStep)
        if not (node.history & rest[0].bit and (is_on_windows or isinstance(node.step, verbs.ConcatStep))):
            return None
        if rest[0].parents[0] in node.parents:
            return None
    return step


def _on_rows(steps: Sequence[FunctionStep], keeps: tuple[str, ...]) -> CallOnRows:
    written = {name for step in steps for name in _writes(step)}
    writes = tuple(name for name in keeps if name in written)
    reads = _live_before(steps, (), of_rows=True)
    rows = FromBlocks(name="", site="", outputs=Columns([POSITION, BLOCK, INDEX, *reads]))
    chain: list[Step] = [rows, *steps, _output([BLOCK, INDEX, *writes])]
    layout = Layout(lower_all([(step, [number - 1] if number else []) for number, step in enumerate(chain)]), False)
    return CallOnRows(line=make_line(layout.ops, layout.root), reads=reads, writes=writes, keeps=keeps)


def _live_before(steps: Sequence[FunctionStep], live: tuple[str, ...], of_rows: bool = False) -> tuple[str, ...]:
    """The columns that must exist before `steps`, so that they can run and `live` exists after them."""
    for step in reversed(steps):
        reads: Iterable[str] = _reads(step)
        if isinstance(step, verbs.FilterStep) and _takes_blocks(step) and not of_rows:
            reads = [*step.inputs, *(old for old, new in zip(step.kept, step.kept_as, strict=True) if new in live)]
        live = _unique([*(name for name in live if name not in _writes(step)), *reads])
    return live


def _reads(step: Step) -> tuple[str, ...]:
    if isinstance(step, verbs.GatheringStep):
        return (*step.inputs, *step.grouping_columns, *([step.per] if isinstance(step.per, str) else []))
    return (*step.inputs, *step.kept) if isinstance(step, verbs.FilterStep) else step.inputs


def _writes(step: Step) -> tuple[str, ...]:
    if isinstance(step, verbs.FilterStep):
        return tuple(new for old, new in zip(step.kept, step.kept_as, strict=True) if new != old)
    return step.outputs


def _output(names: Sequence[str]) -> Step:
    return verbs.OutputStep(name="", site="", inputs=Columns(names))


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
