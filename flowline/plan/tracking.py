"""Adds the hidden columns of `engine.runtime.tracking` to the chains that need them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from flowline.engine.runtime import tracking
from flowline.model.blocks import FromBlocks
from flowline.model.ops import Choose, Guard, IsNot, Slot, Track, Value
from flowline.model.verbs import TimeWindowStep
from flowline.plan.columns import INPUT_ROW, Mask, Node
from flowline.plan.levels import Expansion, Level
from flowline.plan.resuming import siblings


def _tracked(make: Callable[..., Any], guard: Guard, *args: Slot) -> Slot:
    return Track(make=make, guard=guard, args=[*map(Value, args)], outs=[Slot()]).result


def where_not(node: Node, slot: Slot, marker: object, guard: Guard) -> Guard:
    """The part of `guard` in which `slot` is not `marker`."""
    flag = node.numbering.flag(guard.bits)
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
    make = partial(tracking.paired_mark, step_number=node.numbering.number(first.step))
    sides = [Value(side.mark, Guard.of(side.exists)) for side in (first, *others)]
    return Track(make=make, guard=guard, args=sides, outs=[Slot()]).result


def track_input(rows: Expansion, first_column: Slot) -> None:
    guard, step = Guard.of(rows.exists), rows.step
    if not isinstance(step, FromBlocks):
        rows.identity, rows.mark = _tracked(tracking.input_identity, guard), _tracked(tracking.input_mark, guard)
        return
    hidden = [_tracked(make, guard, first_column) for make in (tracking.identity_at, tracking.mark_at)]
    rows.identity, rows.mark = [_tracked(tracking.window_of, guard, slot) for slot in hidden] if step.window else hidden


def gate_input(node: Node) -> None:
    """In a resumed run, the steps after `node` see no input row that was done before."""
    level = node.ancestry()[0].written[INPUT_ROW].level
    (rows,) = level[0]
    gate = partial(tracking.input_gate, step_number=node.numbering.number(node.step))
    passed, flag = _tracked(gate, Guard.of(rows.exists), rows.mark), node.numbering.flag(Guard.of(rows.exists).bits)
    IsNot(marker=None, guard=Guard.of(rows.exists), args=[Value(passed)], outs=[flag])
    node.drop(Mask(level, flag))


def _gate(node: Node, guard: Guard) -> Slot:
    return _tracked(partial(tracking.gate, step_number=node.numbering.number(node.step)), guard)


def track_children(node: Node, rows: Expansion, parent: Level) -> None:
    if node.numbering.has_identities:
        rows.identity = _tracked(tracking.numbered, Guard.of(rows.exists), *_identity(parent))


def random_key(node: Node, level: Level, guard: Guard, beside: list[Value]) -> Value:
    """The key of a call's random numbers. The call's other arguments are `beside`."""
    if not node.numbering.has_identities:
        return Value(Slot(constant=0))  # This chain will be lowered again before it runs.
    make = partial(tracking.random_key, step_number=node.numbering.number(node.step), has_identity=bool(level))
    # The whole run has no identity to read, so an argument stands in for it, and makes the key where the call is.
    return Value(_tracked(make, guard, *(_identity(level) or [beside[0].slot])))


class HiddenColumns:
    """These are the hidden columns that go through a window or a shuffle: each row's identity, then its address."""

    def __init__(self, node: Node, rows: Level, guard: Guard) -> None:
        self._node = node
        self.guard = guard
        self.args: list[Value] = []
        self.has_identity = node.numbering.has_identities and bool(rows)
        self.has_address = node.step in node.numbering.marked and node.step is not node.numbering.gate
        if self.has_identity:
            self.args += map(Value, _identity(rows))
        if self.has_address:
            address = top_mark(node, rows, guard)
            if len(rows) > 1:
                address = _tracked(
                    partial(tracking.numbered, step_number=node.numbering.number(node.step)), guard, address
                )
                self.guard = where_not(node, address, None, guard)
            self.args.append(Value(address))
        self.outs = [Slot() for _ in self.args]

    def track_windows(self, windows: Expansion) -> Guard:
        """Gives the guard of the windows that are to be emitted."""
        node, step, guard = self._node, self._node.step, Guard.of(windows.exists)
        position = [windows.position] if isinstance(step, TimeWindowStep) else []
        if self.has_identity:
            windows.identity = _tracked(tracking.first_row, guard, self.outs[0], *position)
        elif node.numbering.has_identities:
            windows.identity = _tracked(tracking.numbered, guard)
        if step is node.numbering.gate and windows.key:
            windows.mark = _gate(node, guard)
            return where_not(node, windows.mark, None, guard)
        if self.has_address and isinstance(step, TimeWindowStep):
            make = partial(tracking.time_window_mark, step_number=node.numbering.number(step), step=step)
            windows.mark = _tracked(make, guard, self.outs[-1], *position)
            return where_not(node, windows.mark, None, guard)
        if self.has_address:
            windows.mark = _tracked(tracking.first_row, guard, self.outs[-1])
        return guard

    def track_shuffled(self, shuffled: Expansion) -> None:
        shuffled.mark = shuffled.position
        shuffled.identity = self.outs[0] if self.has_identity else Slot(constant=0)
