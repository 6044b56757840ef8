"""Gives every op a place: a flow of rows, and a moment at which all that it reads is there."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import NamedTuple

from flowline.model.ops import (
    Call,
    Collects,
    Expand,
    Feed,
    Flow,
    Guard,
    Input,
    Loop,
    Makes,
    Once,
    Op,
    Output,
    Pack,
    Pair,
    Place,
    Regroups,
    Replay,
    Rows,
    Slot,
    StreamingReduce,
    Value,
    Window,
)
from flowline.model.verbs import TimeWindowStep
from flowline.plan.columns import Node


class Carrier(NamedTuple):
    """Brings values from the rows of `source` to the same rows of another flow."""

    source: Flow
    sender: Op
    received: list[Slot]
    receiver: Op


class Layout:
    """A layout holds copies of a pipeline's ops with their places, and the ops that move rows between flows.

    With `run_per_row`, each row of the source is a run of its own, and the output is one list for each.
    """

    def __init__(self, last: Node, run_per_row: bool) -> None:
        self.root = Flow(None).place()
        self.ops: list[Op] = []
        self._run = self.root  # Where the language's "whole run" lives.
        self._run_per_row = run_per_row
        self._placed: dict[Op, Op] = {}
        self._homes: dict[Slot, Slot] = {}
        self._copies: dict[tuple[Slot, Flow], Slot] = {}
        self._flows: dict[tuple[object, Place], Flow] = {}
        self._carriers: dict[Flow, list[Carrier]] = {}
        self._groups: dict[Flow, object] = {}  # Flows of one group have the same positions, without gaps.
        self._positions: dict[Flow, Slot] = {}  # Time windows have gaps, so their rows carry a position.
        self._busy: dict[Flow, int] = {}  # The first phase of a flow's row that has no rows under it.
        self._senders: list[tuple[Op, Flow]] = []

        nodes = last.ancestry()
        self._siblings = _sibling_groups(nodes)
        ops = _with_inputs(op for node in nodes for op in node.ops)
        self._needed_below = _needed_below(ops)
        for op in ops:
            self._place(op)
        if run_per_row:
            self._output_lists()
        for sender, flow in self._senders:
            sender.place = self._last(flow)
        self._note_known_flags()

    def _place(self, logical: Op) -> None:
        place = self._meet([self._homes[slot].place for slot in logical.reads()] or [self._run])
        if isinstance(logical, Call) and logical not in self._needed_below:
            place = self._last(place.flow, place.phase)  # As written: after the steps on the rows below.
        op = self._placed[logical] = copy.copy(logical)
        op.place = place
        op.after = tuple(self._placed[earlier] for earlier in logical.after)
        op.guard = self._guard(logical.guard, place)
        op.args = [Value(self._read(slot, place), self._guard(guard, place)) for slot, guard in logical.args]
        op.tests = [self._guard(guard, place) for guard in logical.tests]
        op.outs = []

        home, writer = place, op
        if isinstance(op, Rows):
            writer = self._loop(self._siblings.get(op.expansion, op.expansion), place)
            writer.sources.append(op)
            home = writer.flow.place()
        else:
            self.ops.append(op)
        if isinstance(op, Collects):
            scope = place.lineage()[::-1][op.depth + self._run.flow.depth]
            home = op.end = scope.following()
            self._note_busy(scope)
            if isinstance(op, Regroups | StreamingReduce):
                home = self._flow(op, scope).place()
        for slot in logical.outs:
            self._homes[slot] = _write(slot, home, writer, op.outs)

        if isinstance(op, Window) and isinstance(op.step, TimeWindowStep) and not op.step.key:
            self._positions[op.flow] = op.position
        elif isinstance(op, Regroups):
            self._groups[op.flow] = op.expansion
        elif isinstance(op, Output):
            self._senders.append((op, place.flow))
        elif isinstance(op, Input) and self._run_per_row:
            self._run = home
            loop, once = self._loop(op.expansion, home), Once()
            once.place = home
            loop.sources.append(once)
            self._homes[logical.outs[0]] = _write(logical.outs[0], loop.flow.place(), loop, once.outs)

    def _output_lists(self) -> None:
        """Collect each run's rows, and yield them as one list."""
        lists, runs = Output(), self._run.flow
        if isinstance(rows := self.ops[-1], Output):
            pack = self.ops[-1] = Pack(guard=rows.guard, args=rows.args)
            pack.place = self._last(rows.place.flow)
            pack.end = self._last(runs).following() if rows.place.flow is runs else self._last(runs)
            lists.args = [Value(_write(Slot(), pack.end, pack, pack.outs))]
        lists.place = runs.places[-1] if lists.args else self._last(runs)
        self.ops.append(lists)

    def _last(self, flow: Flow, phase: int = 0) -> Place:
        """The moment at which all rows so far under a row of `flow` have ended."""
        return flow.place(max(phase, self._busy.get(flow, 0)))

    def _flow(self, maker: Makes, parent: Place) -> Flow:
        maker.flow = Flow(parent)
        maker.flow.maker = maker
        self._note_busy(parent)
        return maker.flow

    def _note_busy(self, place: Place) -> None:
        self._busy[place.flow] = max(self._busy.get(place.flow, 0), place.phase + 1)

    def _loop(self, group: object, parent: Place) -> Loop:
        """The one loop under `parent` for all sources of `group`."""
        if (group, parent) not in self._flows:
            loop = Loop()
            loop.place = parent
            self.ops.append(loop)
            self._flows[group, parent] = self._flow(loop, parent)
            self._groups[loop.flow] = group
        maker = self._flows[group, parent].maker
        assert isinstance(maker, Loop)
        return maker

    def _meet(self, places: list[Place]) -> Place:
        """The earliest place that has the values of all `places`."""
        depth = max(place.flow.depth for place in places)
        deepest = [place for place in places if place.flow.depth == depth]
        flows = list(dict.fromkeys(place.flow for place in deepest))
        if len(flows) > 1 or len(deepest) < len(places):
            above = [place for place in places if place.flow.depth < depth]
            parent = self._meet(above + [flow.parent for flow in flows if flow.parent])
            flows = self._widest([self._move(flow, parent) for flow in self._widest(flows)])
            if len(flows) > 1:
                flows = [self._pair(flows, parent)]
        return flows[0].place(max((place.phase for place in deepest if place.flow is flows[0]), default=0))

    def _widest(self, flows: list[Flow]) -> list[Flow]:
        return [a for a in dict.fromkeys(flows) if not any(b is not a and self._sees(b, a) for b in flows)]

    def _sees(self, flow: Flow, other: Flow) -> bool:
        return flow is other or any(self._sees(carrier.source, other) for carrier in self._carriers.get(flow, ()))

    def _move(self, flow: Flow, parent: Place) -> Flow:
        """The rows of `flow` under `parent`. If they came earlier, they wait in a list and are replayed."""
        if flow.parent is parent or flow.parent is None:
            return flow
        loop = self._loop(flow if flow in self._positions else self._groups[flow], parent)
        if not self._sees(loop.flow, flow):
            pack = Pack()
            pack.end = flow.parent.following()
            self.ops.append(pack)
            self._senders.append((pack, flow))
            replay = Replay(
                pack=pack, args=[Value(self._carry(_write(Slot(absent=()), pack.end, pack, pack.outs), parent))]
            )
            replay.place = parent
            loop.sources.append(replay)
            self._carriers.setdefault(loop.flow, []).append(Carrier(flow, pack, replay.outs, loop))
            if flow in self._positions:
                self._positions[loop.flow] = self._carry(self._positions[flow], loop.flow.place())
        return loop.flow

    def _pair(self, flows: list[Flow], parent: Place) -> Flow:
        key = (frozenset(flows), parent)
        if key not in self._flows:
            pair = Pair(feeds=[Feed(args=[Value(self._positions[flow])]) for flow in flows])
            pair.place, pair.end, pair.carried = parent, parent.following(), [[] for _ in flows]
            paired = self._flows[key] = self._flow(pair, parent)
            self._positions[paired] = _write(Slot(), paired.place(), pair, pair.outs)
            self._carriers[paired] = [
                Carrier(*parts, pair) for parts in zip(flows, pair.feeds, pair.carried, strict=True)
            ]
            self._senders += zip(pair.feeds, flows, strict=True)
            self.ops += [*pair.feeds, pair]
        return self._flows[key]

    def _guard(self, guard: Guard, place: Place) -> Guard:
        return Guard(tuple(self._read(flag, place) for flag in guard.flags), guard.bits)

    def _read(self, slot: Slot, place: Place) -> Slot:
        return slot if slot.constant is not None else self._carry(self._homes[slot], place)

    def _carry(self, slot: Slot, place: Place) -> Slot:
        """`slot`, or the copy of it that can be read at `place`."""
        flow = place.flow
        while flow.parent and flow.depth > slot.place.flow.depth:
            flow = flow.parent.flow
        if flow is slot.place.flow:
            return slot
        if (slot, flow) not in self._copies:
            carrier = next(c for c in self._carriers[flow] if self._sees(c.source, slot.place.flow))
            carrier.sender.args.append(Value(self._carry(slot, carrier.source.place())))
            self._copies[slot, flow] = _write(slot, flow.place(), carrier.receiver, carrier.received)
        return self._copies[slot, flow]

    def _note_known_flags(self) -> None:
        """A flag that marks the rows of a flow's only source needs no variable and no test."""
        for op in self.ops:
            if isinstance(op, Makes) and op.flow.parent:
                op.flow.known = op.flow.parent.flow.known
                only = op.sources[0] if isinstance(op, Loop) and len(op.sources) == 1 else op
                if isinstance(only, Regroups | Expand | Input | Once):
                    op.flow.known |= only.outs[0].implies


def _write(like: Slot, place: Place, writer: Op, outs: list[Slot]) -> Slot:
    slot = Slot(like.bit, like.implies, like.absent)
    slot.place, slot.op = place, writer
    outs.append(slot)
    return slot


def _with_inputs(ops: Iterable[Op]) -> list[Op]:
    """`ops`, each after the ops that write what it reads. What concat offers and nothing reads is left out."""
    ordered: dict[Op, None] = {}
    for op in ops:
        stack = [op]
        while stack:
            if missing := [slot.op for slot in stack[-1].reads() if slot.op not in ordered]:
                stack += missing
            else:
                ordered[stack.pop()] = None
    return list(ordered)


def _sibling_groups(nodes: list[Node]) -> dict[object, object]:
    """For each expansion that is paired somewhere, the set of all that it is paired with, directly or not."""
    groups: dict[object, frozenset[object]] = {}
    for axis in dict.fromkeys(level[-1] for node in nodes for level in node.axes):
        merged = frozenset[object]().union(*(groups.get(expansion, {expansion}) for expansion in axis))
        groups.update(dict.fromkeys(merged, merged))
    return dict(groups)


def _needed_below(ops: list[Op]) -> set[Op]:
    """The ops whose results rows on a deeper level wait for."""
    depth: dict[Op, int] = {}  # Of the rows that an op runs on.
    written: dict[Op, int] = {}  # Of the slots that it writes.
    for op in ops:
        depth[op] = max((written[slot.op] for slot in op.reads()), default=0)
        written[op] = (op.depth if isinstance(op, Collects) else depth[op]) + isinstance(op, Rows | Makes)
    reach = {op: depth[op] + isinstance(op, Rows) for op in ops}
    for op in reversed(ops):
        for slot in op.reads():
            reach[slot.op] = max(reach[slot.op], depth[op] if isinstance(op, Collects) else reach[op])
    return {op for op in ops if reach[op] > depth[op]}
