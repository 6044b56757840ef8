"""Finds the steps whose state a saved position must describe: those that the whole stream passes to the output.

>>> from flowline import pipe
>>> p = pipe.input("n").shuffle("n", "n", 100).window("n", "batch", 8, 8, list).output("batch")
>>> [point.step.verb for point in resume_points(p._runner.output)]
['window', 'shuffle']
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.model.step import Step
from flowline.model.verbs import ConcatStep, InputStep
from flowline.plan.columns import Node
from flowline.plan.levels import Expansion, Level


class ResumePoint(NamedTuple):
    """A resume point is a window or a shuffle across the run, or a gate."""

    step: Step
    reads_children: bool  # Whether its rows were expanded from those of the point before it.
    has_partner: bool = False  # Whether the next point is a time window that it pairs with, and shares a mark with.
    #: Windows by key and aggregates of the run depend on every earlier row. So a resumed run reads the source from
    #: its start, and a gate keeps the rows that were given before from all later steps. It is the last point.
    is_gate: bool = False


def resume_points(output: Node) -> list[ResumePoint] | None:
    """The points from the output back to the input or to a gate, or None where no step can start in the middle.

    That is taken to be so after paired time windows, unless they read the input and the output descends from them all.
    """
    nodes = output.ancestry()
    totals = [node for node in nodes[1:] if node.level == () and not isinstance(node.step, ConcatStep)]
    # A filter on paired windows can decide about the rows of one of them, so the others need not be on this path.
    pairs = [(node, level[0]) for node in nodes for level in node.axes if len(level[0]) > 1]
    points: list[ResumePoint] = []
    level: Level | None = output.level
    while level and len(level[0]) == 1:
        (top,) = level[0]
        if isinstance(top.step, InputStep):
            return None if pairs else _after_totals(nodes, totals[-1], points) if totals else points
        if top.key:
            gate = next(node for node in nodes if node.step is top.step)
            needs_all = any(node.history & gate.bit for node in (*totals, *(node for node, _ in pairs)))
            return None if needs_all else [*points, ResumePoint(top.step, False, is_gate=True)]
        if not top.source:
            return None
        level = top.source
        points.append(ResumePoint(top.step, len(level) > 1))
    paired = {top for _, axis in pairs for top in axis}
    if level and not totals and level[0] == paired and all(top.source and _is_input(top.source[0]) for top in paired):
        sides = siblings(level[0])
        return [*points, *(ResumePoint(side.step, False, side is not sides[-1]) for side in sides)]
    return None


def _after_totals(nodes: list[Node], last: Node, points: list[ResumePoint]) -> list[ResumePoint] | None:
    """The gate is the output's first dominator from `last` on: no branch goes round it. No point may come before it."""
    gate, earliest_parent, awaited = None, nodes[-1].bit, {point.step for point in points}
    for node in reversed(nodes[nodes.index(last) :]):
        if node.bit <= earliest_parent and not awaited and node is not nodes[-1]:
            gate = node
        earliest_parent = min(earliest_parent, *(parent.bit for parent in node.parents))
        awaited.discard(node.step)
    return [*points, ResumePoint(gate.step, False, is_gate=True)] if gate else None


def siblings(axis: frozenset[Expansion]) -> list[Expansion]:
    return sorted(axis, key=lambda rows: rows.exists.bit)


def _is_input(axis: frozenset[Expansion]) -> bool:
    return all(isinstance(rows.step, InputStep) for rows in axis)


def split_mark(points: Sequence[ResumePoint], mark: Any) -> tuple[int, dict[Step, Any], dict[Step, int]]:
    """The position in the source at which `mark` starts, and each point's part of it and rows to let pass."""
    marks: dict[Step, Any] = {}
    skips: dict[Step, int] = {}
    for step, reads_children, has_partner, is_gate in points:
        if is_gate:
            return 0, marks, skips | {step: mark or 0}
        if mark is not None:
            marks[step], mark = mark, mark if has_partner else mark[0]
        if mark is not None and reads_children:
            mark, skips[step] = mark
    return mark or 0, marks, skips
