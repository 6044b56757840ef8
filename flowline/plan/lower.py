"""Turns each verb into primitives, and refuses the steps that have no meaning."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.errors import SchemaError
from flowline.markers import EMPTY, STREAM
from flowline.model.column_types import clashes, type_name
from flowline.model.ops import (
    ALWAYS,
    Call,
    Check,
    Cut,
    Expand,
    Gather,
    Guard,
    Input,
    Lift,
    Output,
    Pull,
    Require,
    Settle,
    Shuffle,
    Slot,
    Unless,
    Value,
)
from flowline.model.step import Declared, Step
from flowline.plan.columns import INPUT_ROW, Column, Family, Mask, Node, level_of_starts, merge
from flowline.plan.levels import Expansion, Level, bits_of, common_level, covers
from flowline.plan.tracking import Gathering, gate_input, random_key, top_mark, track_children, track_input, where_not

MAX_DEPTH = 200


class Joined(NamedTuple):
    """The rows that a step reads."""

    level: Level
    columns: dict[str, Column]
    guard: Guard  # Holds where one of the deepest columns is present.
    gathered: int

    def values(self, names: Sequence[str], guard: Guard) -> list[Value]:
        return [self.columns[name].value(guard) for name in names]


#: A chain as a flat list: each step, with the indexes of those that it follows.
Recipe = list[tuple[Step, list[int]]]


def lower(step: Step, parents: Sequence[Node], family: Family | None = None) -> Node:
    """The node of `step`, which follows `parents`."""
    node = Node(step, tuple(parents), parents[0].family if parents else family or Family())
    _VERBS.get(step.verb, _window)(node, step)
    if step is node.family.gate and not step.windowing.key:
        gate_input(node)
    return node


def recipe_of(last: Node) -> Recipe:
    nodes = {node: index for index, node in enumerate(last.ancestry())}
    return [(node.step, [nodes[parent] for parent in node.parents]) for node in nodes]


def lower_all(recipe: Recipe, family: Family | None = None) -> Node:
    nodes: list[Node] = []
    for step, parents in recipe:
        nodes.append(lower(step, [nodes[index] for index in parents], family))
    return nodes[-1]


def _input(node: Node, step: Step) -> None:
    rows = Expansion(step, node.family.flag())
    track_input(rows)
    slots = [Slot() for _ in step.outputs]
    node.ops.append(Input(step=step, expansion=rows, outs=[rows.exists, *slots]))
    level, guard = (frozenset([rows]),), Guard.of(rows.exists)
    _write(node, level, slots, guard, 0)
    node.write(INPUT_ROW, Column(level, rows.exists, guard, node.writer()))


def _concat(node: Node, step: Step) -> None:
    if any(parent.family is not node.family for parent in node.parents):
        raise SchemaError(f"{step} joins chains from different pipe.input calls. Grow every branch from one of them.")
    in_all = set(node.failed).intersection(*(parent.failed for parent in node.parents))
    node.masks += [mask for mask in node.failed if mask not in in_all]


def _output(node: Node, step: Step) -> None:
    if step.inputs:
        rows = _join(node, step.inputs)
        _check_rows(node, rows)
        step.output_types = tuple(
            rows.columns[name].type if kind is Any else kind
            for name, kind in zip(step.inputs, step.input_types, strict=True)
        )
        node.level = rows.level
        marks = [Value(top_mark(node, rows.level, rows.guard))] if node.family.has_marks else []
        node.ops.append(Output(guard=rows.guard, args=rows.values(step.inputs, rows.guard) + marks))


def _map(node: Node, step: Step) -> None:
    rows = _join(node, step.inputs or (INPUT_ROW,))
    guard = _usable(node, rows, step.inputs)
    slots, guard = _call(node, rows.level, guard, rows.values(step.inputs, guard), [Slot() for _ in step.outputs])
    _write(node, rows.level, slots, guard, rows.gathered)


def _flat_map(node: Node, step: Step) -> None:
    rows = _join(node, step.inputs or (INPUT_ROW,))
    guard = _usable(node, rows, step.inputs)
    args = rows.values(step.inputs, guard)
    (iterable,), guard = _call(node, rows.level, guard, args, [Slot()])
    children = Expansion(step, node.family.flag(guard.bits), rows.gathered)
    track_children(node, children, rows.level)
    slots = [Slot() for _ in step.outputs]
    made_from = [] if step.queued else args
    outs = [children.exists, *slots]
    node.ops.append(Expand(step=step, expansion=children, guard=guard, args=[Value(iterable), *made_from], outs=outs))
    _write(node, _below(rows.level, children), slots, Guard.of(children.exists), rows.gathered)


def _filter(node: Node, step: Step) -> None:
    rows = _join(node, (*step.inputs, *step.kept))
    guard = _usable(node, rows, step.inputs)
    keep = node.family.flag(guard.bits)
    _call(node, rows.level, guard, rows.values(step.inputs, guard), [keep])
    node.masks.append(Mask(rows.level, keep))
    only_ancestors = all(len(rows.columns[name].level) < len(rows.level) for name in step.kept)
    for old, new in zip(step.kept, step.kept_as, strict=True):
        source = rows.columns[old]
        kind, survives = source.type, Guard.all_of([source.guard, Guard.of(keep)])
        for name, declared in ((old, step.kept[old]), (new, step.kept_as[new])):
            if declared is not Any:
                _refuse_clash(step, old, kind, declared)
                check, kind = Declared(str(step), name, declared), declared
                node.ops.append(Check(step=step, guard=survives, args=[Value(source.slot)], declared=check))
        if old != new or only_ancestors:
            node.write(new, Column(rows.level, source.slot, survives, node.writer(), kind, source.gathered))


def _window(node: Node, step: Step) -> None:
    """All four verbs that gather rows."""
    how, family = step.windowing, node.family
    needed = tuple(name for name in (how.stamp, how.key) if name is not None)
    rows = _join(node, (*step.inputs, *needed))
    scope = _scope(node, rows)
    level = scope.level if scope else ()
    _need_order(node, rows.level[len(level) :], "gathers")
    guard = _usable(node, rows, (*step.inputs, *needed), always=needed)
    _check_rows(node, rows)
    args = rows.values((*step.inputs, *needed), guard)
    gathered = rows.gathered | bits_of(rows.level[len(level) :])
    lists, found, slots = [Slot() for _ in step.inputs], family.flag(), [Slot() for _ in step.outputs]

    if how.size is not None or how.key is not None:
        pairs = how.stamp is not None and how.key is None
        windows = Expansion(step, found, gathered, how.step if pairs else object(), rows.level)
        start, key, hidden = Slot(), Slot(), Gathering(node, rows.level, guard)
        args[len(lists) : len(lists)] = hidden.args
        outs = [found, windows.position, start, key, *lists, *hidden.outs]
        node.ops.append(Cut(step=step, expansion=windows, depth=len(level), guard=hidden.guard, args=args, outs=outs))
        level = _below(level, windows)
        slots, guard = _call(node, level, hidden.track_windows(windows), [*map(Value, lists)], slots)
        if how.key is not None:
            node.write(how.key, Column(level, key, guard, node.writer(), rows.columns[how.key].type, gathered))
        if how.start is not None:
            _write_start(node, how.start, Column(level, start, guard, node.writer(), Any, gathered, is_start=True))
        _write(node, level, slots, guard, gathered)
        return

    scope_exists = scope.guard if scope else ALWAYS
    called = family.any_of([Guard.of(found), scope_exists]) if step.verb == "reduce" else Guard.of(found)
    if is_pulled(step):
        outs = [found, *lists]
        pull = Pull(step=step, depth=len(level), guard=guard, args=args, tests=[scope_exists], outs=outs)
        pull.after = node.last_calls
        node.ops.append(pull)
        results, _ = _call(node, level, called, [*map(Value, lists)], [Slot() for _ in slots])
        lifted = family.flag()
        node.ops.append(Lift(depth=len(level), args=[*map(Value, results)], tests=[called], outs=[lifted, *slots]))
        guard = Guard.of(lifted)
    else:
        node.ops.append(Gather(step=step, depth=len(level), guard=guard, args=args, outs=[found, *lists]))
        slots, guard = _call(node, level, called, [*map(Value, lists)], slots)
    _write(node, level, slots, guard, gathered)


def _shuffle(node: Node, step: Step) -> None:
    rows, family = _join(node, step.inputs), node.family
    guard = _usable(node, rows, step.inputs)
    _check_rows(node, rows)
    gathered = rows.gathered | bits_of(rows.level)
    shuffled = Expansion(step, family.flag(), gathered, object(), rows.level)
    slots, hidden = [Slot() for _ in step.outputs], Gathering(node, rows.level, guard)
    node.ops.append(
        Shuffle(
            step=step,
            step_number=family.number(step),
            gives_marks=hidden.has_address,
            expansion=shuffled,
            guard=hidden.guard,
            args=rows.values(step.inputs, guard) + hidden.args,
            outs=[shuffled.exists, shuffled.position, *slots, *hidden.outs],
        )
    )
    hidden.track_shuffled(shuffled)
    node.level, writer = _below((), shuffled), node.writer()
    for index, (old, new, slot) in enumerate(zip(step.inputs, step.outputs, slots, strict=True)):
        source, present = rows.columns[old], Guard.of(shuffled.exists)
        if not guard.implies(source.guard):
            present = where_not(node, slot, EMPTY, present)
        if declared := step.output_checks.get(index):
            node.ops.append(Check(step=step, guard=present, args=[Value(slot)], declared=declared))
        kind = declared.kind if declared else source.type
        node.write(new, Column(node.level, slot, present, writer, kind, gathered))


_VERBS = {
    "shuffle": _shuffle,
    "input": _input,
    "concat": _concat,
    "output": _output,
    "map": _map,
    "flat_map": _flat_map,
    "filter": _filter,
}


def is_pulled(step: Step) -> bool:
    """Whether `func` reads its rows while they are made. Otherwise they wait in lists, to be sent or tried again."""
    return step.verb == "reduce" and step.windowing.key is None and not (step.queued or step.supervised)


def _join(node: Node, names: Sequence[str]) -> Joined:
    step = node.step
    columns = {name: node.parents[0].column(name, step) for name in names}
    for name, wanted in zip(step.inputs, step.input_types, strict=True):
        _refuse_clash(step, name, columns[name].type, wanted)
    level = common_level({name: column.level for name, column in columns.items()}, step)
    if level and len(level[-1]) > 1:
        node.axes.append(level)
        _need_order(node, level[-1:], "pairs")
    gathered = 0
    for column in columns.values():
        gathered |= column.gathered
    guard = node.family.any_of(column.guard for column in columns.values() if len(column.level) == len(level))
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
    for declared in node.step.input_checks.values():
        column = rows.columns[declared.column]
        node.ops.append(Check(step=node.step, guard=column.guard, args=[Value(column.slot)], declared=declared))


def _scope(node: Node, rows: Joined) -> Column | None:
    """The column whose rows are the step's scopes, or None for the whole run."""
    step, parent = node.step, node.parents[0]
    per, stamp = step.windowing.per, step.windowing.stamp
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
    if stamp is not None and len(rows.columns[stamp].level) <= 1:
        raise SchemaError(
            f"{step} gathers expanded rows, but its stamp {stamp!r} belongs to the input row. "
            f"Say per=STREAM for windows across input rows, or per={stamp!r} to keep each input row apart."
        )
    return scope


def _call(node: Node, level: Level, guard: Guard, args: list[Value], outs: list[Slot]) -> tuple[list[Slot], Guard]:
    """Call the step's function. Gives its results, and the guard under which they exist."""
    step, family = node.step, node.family
    node.level = level
    if step.is_random:
        args = [*args, random_key(node, level, guard)]
    call = Call(step=step, guard=guard, args=args, outs=[Slot()] if step.skips else outs, after=node.last_calls)
    node.ops.append(call)
    node.last_calls = (call,)
    if not step.options.ordered:
        node.unordered += ((step, level),)
    if not step.skips:
        return outs, guard
    failed, spared = family.flag(guard.bits), family.flag(absent=True)
    succeeded = family.flag(guard.bits | spared.bit)
    node.ops.append(Settle(step=step, guard=guard, args=[Value(call.outs[0])], outs=[failed, succeeded, *outs]))
    Unless(tests=[Guard.of(failed)], outs=[spared])
    node.masks.append(Mask(level, spared))
    node.failed += (Mask(level, spared),)
    return outs, Guard.of(succeeded)


def _below(level: Level, expansion: Expansion) -> Level:
    if len(level) > MAX_DEPTH:
        raise SchemaError(f"{expansion.step} nests rows more than {MAX_DEPTH} levels deep, which is the limit.")
    return (*level, frozenset([expansion]))


def _write(node: Node, level: Level, slots: list[Slot], guard: Guard, gathered: int) -> None:
    writer = node.writer()
    for name, slot, kind in zip(node.step.outputs, slots, node.step.output_types, strict=True):
        node.write(name, Column(level, slot, guard, writer, kind, gathered))


def _write_start(node: Node, name: str, start: Column) -> None:
    """Time windows that pair share a `start=` of one name, rather than overwrite it."""
    parent = node.parents[0]
    if parent.has(name) and level_of_starts([parent.find(name), start]):
        start = merge([parent.find(name), start], node.family)
    node.write(name, start)
