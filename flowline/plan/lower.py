"""Turns each step into ops, and refuses the steps that have no meaning.

A filter only writes a flag, which guards the ops after it:

>>> from flowline import pipe
>>> chain = pipe.input("n").filter("n", "n", "n", bool).map("n", "m", abs)
>>> _, (test,), (call,) = (node.ops for node in chain._node.ancestry())
>>> call.guard.flags == tuple(test.outs)
True
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flowline.errors import SchemaError
from flowline.markers import EMPTY, STREAM
from flowline.model import verbs
from flowline.model.blocks import FromBlocks
from flowline.model.column_types import clashes, type_name
from flowline.model.ops import (
    ALWAYS,
    Call,
    Check,
    CopyToScope,
    Expand,
    Gather,
    Guard,
    HandleFailure,
    Input,
    Output,
    Require,
    Shuffle,
    Slot,
    StreamingReduce,
    Unless,
    Value,
    Window,
)
from flowline.model.schema import Declared
from flowline.model.step import FunctionStep, Step, calling
from flowline.plan.columns import INPUT_ROW, Column, Mask, Node, Numbering, level_of_starts, merge
from flowline.plan.levels import Expansion, Level, bits_of, common_level, covers
from flowline.plan.tracking import (
    HiddenColumns,
    gate_input,
    random_key,
    top_mark,
    track_children,
    track_input,
    where_not,
)

MAX_DEPTH = 200


class Joined(NamedTuple):
    """These are the rows that a step reads, with its input columns side by side."""

    level: Level
    columns: dict[str, Column]
    guard: Guard  # Holds where one of the deepest columns is present.
    gathered: int

    def values(self, names: Sequence[str], guard: Guard) -> list[Value]:
        return [self.columns[name].value(guard) for name in names]


#: A chain as a flat list: each step, with the indexes of those that it follows.
Recipe = list[tuple[Step, list[int]]]


def lower(step: Step, parents: Sequence[Node], numbering: Numbering | None = None) -> Node:
    """The node of `step`, which follows `parents`."""
    node = Node(step, tuple(parents), parents[0].numbering if parents else numbering or Numbering())
    _VERBS[step.verb](node, step)
    if step is node.numbering.gate and not (isinstance(step, verbs.GatheringStep) and step.key):
        gate_input(node)
    return node


def recipe_of(last: Node) -> Recipe:
    nodes = {node: index for index, node in enumerate(last.ancestry())}
    return [(node.step, [nodes[parent] for parent in node.parents]) for node in nodes]


def lower_all(recipe: Recipe, numbering: Numbering | None = None) -> Node:
    nodes: list[Node] = []
    for step, parents in recipe:
        nodes.append(lower(step, [nodes[index] for index in parents], numbering))
    return nodes[-1]


def _input(node: Node, step: verbs.InputStep) -> None:
    rows = Expansion(step, node.numbering.flag())
    slots = [Slot() for _ in step.outputs]
    track_input(rows, slots[0])
    node.ops.append(Input(step=step, expansion=rows, outs=[rows.exists, *slots]))
    level, guard = (frozenset([rows]),), Guard.of(rows.exists)
    _write(node, level, slots, guard, 0)
    node.write(INPUT_ROW, Column(level, rows.exists, guard, node.provenance()))


def _concat(node: Node, step: Step) -> None:
    if any(parent.numbering is not node.numbering for parent in node.parents):
        raise SchemaError(f"{step} joins chains from different pipe.input calls. Grow every branch from one of them.")
    in_all = set(node.failed).intersection(*(parent.failed for parent in node.parents))
    node.masks += [mask for mask in node.failed if mask not in in_all]


def _output(node: Node, step: Step) -> None:
    if step.inputs:
        rows = _join(node, step.inputs)
        _check_rows(node, rows)
        node.types = tuple(
            rows.columns[name].type if kind is Any else kind
            for name, kind in zip(step.inputs, step.inputs.types, strict=True)
        )
        node.level = rows.level
        marks = [Value(top_mark(node, rows.level, rows.guard))] if node.numbering.has_marks else []
        node.ops.append(Output(guard=rows.guard, args=rows.values(step.inputs, rows.guard) + marks))


def _map(node: Node, step: FunctionStep) -> None:
    rows = _join(node, step.inputs or (INPUT_ROW,))
    guard = _usable(node, rows, step.inputs)
    slots, guard = _call(node, step, rows.level, guard, rows.values(step.inputs, guard), [Slot() for _ in step.outputs])
    _write(node, rows.level, slots, guard, rows.gathered)


def _flat_map(node: Node, step: verbs.FlatMapStep) -> None:
    rows = _join(node, step.inputs or (INPUT_ROW,))
    guard = _usable(node, rows, step.inputs)
    args = rows.values(step.inputs, guard)
    (iterable,), guard = _call(node, step, rows.level, guard, args, [Slot()])
    children = Expansion(step, node.numbering.flag(guard.bits), rows.gathered)
    track_children(node, children, rows.level)
    slots = [Slot() for _ in step.outputs]
    made_from = [] if step.is_queued else args
    outs = [children.exists, *slots]
    node.ops.append(Expand(step=step, expansion=children, guard=guard, args=[Value(iterable), *made_from], outs=outs))
    _write(node, _below(rows.level, children), slots, Guard.of(children.exists), rows.gathered)


def _filter(node: Node, step: verbs.FilterStep) -> None:
    rows = _join(node, (*step.inputs, *step.kept))
    guard = _usable(node, rows, step.inputs)
    keep = node.numbering.flag(guard.bits)
    _call(node, step, rows.level, guard, rows.values(step.inputs, guard), [keep])
    node.masks.append(Mask(rows.level, keep))
    only_ancestors = all(len(rows.columns[name].level) < len(rows.level) for name in step.kept)
    for old, new, *types in zip(step.kept, step.kept_as, step.kept.types, step.kept_as.types, strict=True):
        source = rows.columns[old]
        kind, survives = source.type, Guard.all_of([source.guard, Guard.of(keep)])
        for name, declared in zip((old, new), types, strict=True):
            if declared is not Any:
                _refuse_clash(step, old, kind, declared)
                check, kind = Declared(step, name, declared), declared
                node.ops.append(Check(step=step, guard=survives, args=[Value(source.slot)], declared=check))
        if old != new or only_ancestors:
            node.write(new, Column(rows.level, source.slot, survives, node.provenance(), kind, source.gathered))


def _gather(node: Node, step: verbs.GatheringStep) -> None:
    """Lowers all four verbs that gather rows."""
    if isinstance(before := node.parents[0].step, FromBlocks) and before.window is step:
        _map(node, step)  # Its windows come ready cut.
        return
    names = (*step.inputs, *step.grouping_columns)
    rows = _join(node, names)
    scope = _scope(node, step, rows)
    level = scope.level if scope else ()
    _need_order(node, rows.level[len(level) :], "gathers")
    guard = _usable(node, rows, names, always=step.grouping_columns)
    _check_rows(node, rows)
    rows = rows._replace(guard=guard, gathered=rows.gathered | bits_of(rows.level[len(level) :]))
    if step.key is None and not isinstance(step, verbs.WindowStep | verbs.TimeWindowStep):
        _gather_scopes(node, step, rows, level, scope.guard if scope else ALWAYS)
    else:
        _gather_windows(node, step, rows, level)


def _gather_windows(node: Node, step: verbs.GatheringStep, rows: Joined, scope: Level) -> None:
    """Each window is a new row under its scope."""
    timed = step if isinstance(step, verbs.TimeWindowStep) else None
    grid = timed.step if timed and timed.key is None else object()
    windows = Expansion(step, node.numbering.flag(), rows.gathered, grid, rows.level, step.key)
    hidden, lists = HiddenColumns(node, rows.level, rows.guard), [Slot() for _ in step.inputs]
    args = [*rows.values(step.inputs, rows.guard), *hidden.args, *rows.values(step.grouping_columns, rows.guard)]
    outs = [windows.exists, windows.position, Slot(), Slot(), *lists, *hidden.outs]
    op = Window(step=step, expansion=windows, depth=len(scope), guard=hidden.guard, args=args, outs=outs)
    node.ops.append(op)
    level, results = _below(scope, windows), [Slot() for _ in step.outputs]
    results, guard = _call(node, step, level, hidden.track_windows(windows), [*map(Value, lists)], results)
    if step.key is not None:
        node.write(
            step.key, Column(level, op.key, guard, node.provenance(), rows.columns[step.key].type, rows.gathered)
        )
    if timed and timed.start is not None:
        start = Column(level, op.start, guard, node.provenance(), Any, rows.gathered, is_start=True)
        _write_start(node, timed.start, start)
    _write(node, level, results, guard, rows.gathered)


def _gather_scopes(node: Node, step: verbs.GatheringStep, rows: Joined, scope: Level, exists: Guard) -> None:
    """The result lands on the scope's own row. `exists` holds on those rows."""
    had_rows, lists, results = node.numbering.flag(), [Slot() for _ in step.inputs], [Slot() for _ in step.outputs]
    called = Guard.of(had_rows)
    if isinstance(step, verbs.ReduceStep):  # It is called for a scope without rows too.
        called = node.numbering.any_of([called, exists])
    depth, args, outs = len(scope), rows.values(step.inputs, rows.guard), [had_rows, *lists]
    if _is_streaming(node, step):
        node.ops.append(
            StreamingReduce(
                step=step, depth=depth, guard=rows.guard, args=args, tests=[exists], outs=outs, after=node.last_calls
            )
        )
        found, _ = _call(node, step, scope, called, [*map(Value, lists)], [Slot() for _ in results])
        copied = node.numbering.flag()
        node.ops.append(CopyToScope(depth=depth, args=[*map(Value, found)], tests=[called], outs=[copied, *results]))
        guard = Guard.of(copied)
    else:
        node.ops.append(Gather(step=step, depth=depth, guard=rows.guard, args=args, outs=outs))
        results, guard = _call(node, step, scope, called, [*map(Value, lists)], results)
    _write(node, scope, results, guard, rows.gathered)


def _is_streaming(node: Node, step: FunctionStep) -> bool:
    """Whether the function reads its rows while they are made. Otherwise they wait in lists, to be sent or retried."""
    if not isinstance(step, verbs.ReduceStep) or step.is_queued or step.is_supervised:
        return False
    if not step.has_unsafe_operator:
        return True
    # It has its operator to itself while it reads, and so must not wait for workers that need the same one.
    earlier = calling(other.step for other in node.ancestry())
    return not any(other.operator is step.operator and other.has_workers for other in earlier)


def _shuffle(node: Node, step: verbs.ShuffleStep) -> None:
    rows, numbering = _join(node, step.inputs), node.numbering
    guard = _usable(node, rows, step.inputs)
    _check_rows(node, rows)
    gathered = rows.gathered | bits_of(rows.level)
    shuffled = Expansion(step, numbering.flag(), gathered, object(), rows.level)
    slots, hidden = [Slot() for _ in step.outputs], HiddenColumns(node, rows.level, guard)
    node.ops.append(
        Shuffle(
            step=step,
            step_number=numbering.number(step),
            gives_marks=hidden.has_address,
            expansion=shuffled,
            guard=hidden.guard,
            args=rows.values(step.inputs, guard) + hidden.args,
            outs=[shuffled.exists, shuffled.position, *slots, *hidden.outs],
        )
    )
    hidden.track_shuffled(shuffled)
    node.level, provenance = _below((), shuffled), node.provenance()
    for index, (old, new, slot) in enumerate(zip(step.inputs, step.outputs, slots, strict=True)):
        source, present = rows.columns[old], Guard.of(shuffled.exists)
        if not guard.implies(source.guard):
            present = where_not(node, slot, EMPTY, present)
        if declared := step.outputs.checks.get(index):
            node.ops.append(Check(step=step, guard=present, args=[Value(slot)], declared=declared))
        kind = declared.kind if declared else source.type
        node.write(new, Column(node.level, slot, present, provenance, kind, gathered))


_VERBS: dict[str, Callable[[Node, Any], None]] = {
    "input": _input,
    "concat": _concat,
    "output": _output,
    "map": _map,
    "flat_map": _flat_map,
    "filter": _filter,
    "shuffle": _shuffle,
    **dict.fromkeys(("window", "time_window", "window_all", "reduce"), _gather),
}


def _join(node: Node, names: Sequence[str]) -> Joined:
    step = node.step
    columns = {name: node.parents[0].column(name, step) for name in names}
    for name, wanted in zip(step.inputs, step.inputs.types, strict=True):
        _refuse_clash(step, name, columns[name].type, wanted)
    level = common_level({name: column.level for name, column in columns.items()}, step)
    if level and len(level[-1]) > 1:
        node.axes.append(level)
        _need_order(node, level[-1:], "pairs")
    gathered = 0
    for column in columns.values():
        gathered |= column.gathered
    guard = node.numbering.any_of(column.guard for column in columns.values() if len(column.level) == len(level))
    return Joined(level, columns, guard, gathered)


def _refuse_clash(step: Step, name: str, given: Any, wanted: Any) -> None:
    if wanted is not Any and clashes(given, wanted):
        raise SchemaError(f"{step} needs {type_name(wanted)}, but column {name!r} holds {type_name(given)}.")


def _need_order(node: Node, axes: Level, action: str) -> None:
    for step, level in node.unordered:
        if level and bits_of(axes) & bits_of(level[-1:]):
            raise SchemaError(
                f"{node.step} {action} rows by their order, which {step} gives up with ordered=False. "
                "Remove ordered=False there."
            )


def _usable(node: Node, rows: Joined, names: Sequence[str], always: Sequence[str] = ()) -> Guard:
    """Where the step runs. It needs the columns `names` as `on_empty=` says, and the columns `always` in any case."""
    step = node.step
    required = tuple(always if step.on_empty == "pass" else names)
    whole = Guard.all_of([rows.guard, *(rows.columns[name].guard for name in required)])
    if step.on_empty != "skip" and not rows.guard.implies(whole):
        shown = tuple(name for name in rows.columns if name != INPUT_ROW)
        args = rows.values(shown, rows.guard)
        node.ops.append(Require(step=step, names=shown, guard=rows.guard, args=args, tests=[whole]))
    return whole


def _check_rows(node: Node, rows: Joined) -> None:
    """Check declared input types row by row, for a step whose `func` does not see single rows."""
    for declared in node.step.inputs.checks.values():
        column = rows.columns[declared.column]
        node.ops.append(Check(step=node.step, guard=column.guard, args=[Value(column.slot)], declared=declared))


def _scope(node: Node, step: verbs.GatheringStep, rows: Joined) -> Column | None:
    """The column whose rows are the step's scopes, or None for the whole run."""
    parent, per = node.parents[0], step.per
    if per is STREAM:
        return None
    if isinstance(per, str):
        scope = parent.column(per, step)
        if len(scope.level) >= len(rows.level) or not covers(rows.level, scope.level):
            raise SchemaError(
                f"{step} has per={per!r}, which is not an ancestor of the rows that it gathers. "
                f"Name a column that they were expanded from, or group rows by their value with key={per!r}."
            )
        return scope
    scope = parent.find(INPUT_ROW)
    if len(rows.level) < 2 or not covers(rows.level, scope.level):
        return None
    if isinstance(step, verbs.TimeWindowStep) and len(rows.columns[stamp := step.stamp].level) <= 1:
        raise SchemaError(
            f"{step} gathers expanded rows, but its timestamp {stamp!r} belongs to the input row. "
            f"Say per=STREAM for windows across input rows, or per={stamp!r} to keep each input row apart."
        )
    return scope


def _call(
    node: Node, step: FunctionStep, level: Level, guard: Guard, args: list[Value], outs: list[Slot]
) -> tuple[list[Slot], Guard]:
    """Call the step's function. Gives its results, and the guard under which they exist."""
    numbering, node.level = node.numbering, level
    if step.is_random:
        args = [*args, random_key(node, level, guard, beside=args)]
    call = Call(step=step, guard=guard, args=args, outs=[Slot()] if step.skips else outs, after=node.last_calls)
    node.ops.append(call)
    node.last_calls = (call,)
    if not step.options.ordered:
        node.unordered += ((step, level),)
    if not step.skips:
        return outs, guard
    failed, spared = numbering.flag(guard.bits), numbering.flag(absent=True)
    succeeded = numbering.flag(guard.bits | spared.bit)
    node.ops.append(HandleFailure(step=step, guard=guard, args=[Value(call.outs[0])], outs=[failed, succeeded, *outs]))
    Unless(tests=[Guard.of(failed)], outs=[spared])
    node.masks.append(Mask(level, spared))
    node.failed += (Mask(level, spared),)
    return outs, Guard.of(succeeded)


def _below(level: Level, expansion: Expansion) -> Level:
    if len(level) > MAX_DEPTH:
        raise SchemaError(f"{expansion.step} nests rows more than {MAX_DEPTH} levels deep, which is the limit.")
    return (*level, frozenset([expansion]))


def _write(node: Node, level: Level, slots: list[Slot], guard: Guard, gathered: int) -> None:
    provenance = node.provenance()
    for name, slot, kind in zip(node.step.outputs, slots, node.step.outputs.types, strict=True):
        node.write(name, Column(level, slot, guard, provenance, kind, gathered))


def _write_start(node: Node, name: str, start: Column) -> None:
    """Time windows that pair share a `start=` of one name, rather than overwrite it."""
    parent = node.parents[0]
    if parent.has(name) and level_of_starts([parent.find(name), start]):
        start = merge([parent.find(name), start], node.numbering)
    node.write(name, start)
