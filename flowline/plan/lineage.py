"""The steps through which the whole stream of rows passes on its way to the output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.model.step import Step
from flowline.plan.columns import Node
from flowline.plan.levels import Expansion, Level


class Link(NamedTuple):
    """A window or a shuffle across the run, or a gate."""

    step: Step
    reads_children: bool  # Whether its rows were expanded from those of the link before it.
    has_partner: bool = False  # Whether the next link is a time window that it pairs with, and shares a mark with.
    #: Windows by key and aggregates of the run depend on every earlier row. So a resumed run reads the source from
    #: its start, and a gate keeps the rows that were given before from all later steps. It is the last link.
    is_gate: bool = False


def lineage(output: Node) -> list[Link] | None:
    """The links from the output back to the input or to a gate, or None where no step can start in the middle.

    That is taken to be so after paired time windows, unless they read the input and the output descends from them all.
    """
    nodes = output.ancestry()
    totals = [node for node in nodes[1:] if node.level == () and node.step.verb != "concat"]
    # A filter on paired windows can decide about the rows of one of them, so the others need not be on this path.
    pairs = [(node, level[0]) for node in nodes for level in node.axes if len(level[0]) > 1]
    links: list[Link] = []
    level: Level | None = output.level
    while level and len(level[0]) == 1:
        (top,) = level[0]
        if top.step.verb == "input":
            return None if pairs else _after_totals(nodes, totals[-1], links) if totals else links
        if top.step.windowing.key:
            gate = next(node for node in nodes if node.step is top.step)
            needs_all = any(node.history & gate.bit for node in (*totals, *(node for node, _ in pairs)))
            return None if needs_all else [*links, Link(top.step, False, is_gate=True)]
        if not top.source:
            return None
        level = top.source
        links.append(Link(top.step, len(level) > 1))
    paired = {top for _, axis in pairs for top in axis}
    if level and not totals and level[0] == paired and all(top.source and _is_input(top.source[0]) for top in paired):
        sides = siblings(level[0])
        return [*links, *(Link(side.step, False, side is not sides[-1]) for side in sides)]
    return None


def _after_totals(nodes: list[Node], last: Node, links: list[Link]) -> list[Link] | None:
    """The gate is the first step from `last` on that no branch goes round. No link may come before it."""
    gate, earliest_parent, linked = None, nodes[-1].bit, {link.step for link in links}
    for node in reversed(nodes[nodes.index(last) :]):
        if node.bit <= earliest_parent and not linked and node is not nodes[-1]:
            gate = node
        earliest_parent = min(earliest_parent, *(parent.bit for parent in node.parents))
        linked.discard(node.step)
    return [*links, Link(gate.step, False, is_gate=True)] if gate else None


def siblings(axis: frozenset[Expansion]) -> list[Expansion]:
    return sorted(axis, key=lambda rows: rows.exists.bit)


def _is_input(axis: frozenset[Expansion]) -> bool:
    return all(rows.step.verb == "input" for rows in axis)


def split_mark(links: Sequence[Link], mark: Any) -> tuple[int, dict[Step, Any], dict[Step, int]]:
    """The position in the source at which `mark` starts, and each link's part of it and rows to let pass."""
    marks: dict[Step, Any] = {}
    skips: dict[Step, int] = {}
    for step, reads_children, has_partner, is_gate in links:
        if is_gate:
            return 0, marks, skips | {step: mark or 0}
        if mark is not None:
            marks[step], mark = mark, mark if has_partner else mark[0]
        if mark is not None and reads_children:
            mark, skips[step] = mark
    return mark or 0, marks, skips
