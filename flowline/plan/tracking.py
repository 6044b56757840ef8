"""Adds the hidden columns of `engine.tracking` to the chains that need them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from flowline.engine import tracking
from flowline.model.ops import Choose, Guard, IsNot, Local, Slot, Value
from flowline.plan.columns import INPUT_ROW, Mask, Node
from flowline.plan.levels import Expansion, Level
from flowline.plan.lineage import siblings


def _local(make: Callable[..., Any], guard: Guard, *args: Slot) -> Slot:
    return Local(make=make, guard=guard, args=[*map(Value, args)], outs=[Slot()]).outs[0]


def where_not(node: Node, slot: Slot, marker: object, guard: Guard) -> Guard:
    """The part of `guard` in which `slot` is not `marker`."""
    flag = node.family.flag(guard.bits)
    IsNot(marker=marker, guard=guard, args=[Value(slot)], outs=[flag])
    return Guard.of(flag)


def _identity(level: Level) -> list[Slot]:
    """The identity of a level's rows. The whole run needs none."""
    paired = siblings(level[-1]) if level else []
    if len(paired) < 2:
        return [rows.identity for rows in paired]
    candidates = [Value(rows.identity, Guard.of(rows.exists)) for rows in paired]
    return Choose(args=candidates, rivals=[[] for _ in paired], outs=[Slot()]).outs


def top_mark(node: Node, level: Level, guard: Guard) -> Slot:
    """The mark of the top-level row that a level's rows belong to."""
    first, *others = siblings(level[0])
    if not others:
        return first.mark
    make = partial(tracking.paired_mark, step_number=node.family.number(first.step))
    sides = [Value(side.mark, Guard.of(side.exists)) for side in (first, *others)]
    return Local(make=make, guard=guard, args=sides, outs=[Slot()]).outs[0]


def track_input(rows: Expansion) -> None:
    rows.identity = _local(tracking.input_identity, Guard.of(rows.exists))
    rows.mark = _local(tracking.input_mark, Guard.of(rows.exists))


def gate_input(node: Node) -> None:
    """In a resumed run, the steps after `node` see no input row that was done before."""
    level = node.ancestry()[0].written[INPUT_ROW].level
    (rows,) = level[0]
    passed, flag = _gate(node, Guard.of(rows.exists)), node.family.flag(Guard.of(rows.exists).bits)
    IsNot(marker=None, guard=Guard.of(rows.exists), args=[Value(passed)], outs=[flag])
    node.masks.append(Mask(level, flag))
    node.written = {name: node.masks[-1].apply(column) for name, column in node.written.items()}
    node._found = dict(node.written)


def _gate(node: Node, guard: Guard) -> Slot:
    return _local(partial(tracking.gate, step_number=node.family.number(node.step)), guard)


def track_children(node: Node, rows: Expansion, parent: Level) -> None:
    if node.family.has_identities:
        rows.identity = _local(tracking.numbered, Guard.of(rows.exists), *_identity(parent))


def random_key(node: Node, level: Level, guard: Guard) -> Value:
    if not node.family.has_identities:
        return Value(Slot(constant=0))  # This chain will be lowered again before it runs.
    return Value(
        _local(partial(tracking.random_key, step_number=node.family.number(node.step)), guard, *_identity(level))
    )


class Gathering:
    """The hidden columns that go through a window or a shuffle: each row's identity, then its address."""

    def __init__(self, node: Node, rows: Level, guard: Guard) -> None:
        self._node = node
        self.guard = guard
        self.args: list[Value] = []
        self.has_identity = node.family.has_identities and bool(rows)
        self.has_address = node.step in node.family.marked and node.step is not node.family.gate
        if self.has_identity:
            self.args += map(Value, _identity(rows))
        if self.has_address:
            address = top_mark(node, rows, guard)
            if len(rows) > 1:
                address = _local(partial(tracking.numbered, step_number=node.family.number(node.step)), guard, address)
                self.guard = where_not(node, address, None, guard)
            self.args.append(Value(address))
        self.outs = [Slot() for _ in self.args]

    def track_windows(self, windows: Expansion) -> Guard:
        """Gives the guard of the windows that are to be emitted."""
        node, guard = self._node, Guard.of(windows.exists)
        position = [windows.position] if node.step.windowing.stamp else []
        if self.has_identity:
            windows.identity = _local(tracking.first_row, guard, self.outs[0], *position)
        elif node.family.has_identities:
            windows.identity = _local(tracking.numbered, guard)
        if node.step is node.family.gate and node.step.windowing.key:
            windows.mark = _gate(node, guard)
            return where_not(node, windows.mark, None, guard)
        if self.has_address and position:
            make = partial(tracking.time_window_mark, step_number=node.family.number(node.step), step=node.step)
            windows.mark = _local(make, guard, self.outs[-1], *position)
            return where_not(node, windows.mark, None, guard)
        if self.has_address:
            windows.mark = _local(tracking.first_row, guard, self.outs[-1])
        return guard

    def track_shuffled(self, shuffled: Expansion) -> None:
        shuffled.mark = shuffled.position
        shuffled.identity = self.outs[0] if self.has_identity else Slot(constant=0)
