"""The steps through which the whole stream of rows passes on its way to the output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.engine.step import Step
from flowline.plan.columns import Node
from flowline.plan.levels import Expansion, Level


class Link(NamedTuple):
    """A window or a shuffle across the run."""

    step: Step
    reads_children: bool  # Whether its rows were expanded from those of the link before it.
    has_partner: bool = False  # Whether the next link is a time window that it pairs with, and shares a mark with.


def lineage(output: Node) -> list[Link] | None:
    """The links from the output back to the input, or None where rows depend on everything before them.

    That is so after an aggregate of the whole run and after windows by key. It is taken to be so after paired time
    windows, unless they read the input and the output descends from all of them.
    """
    if any(node.level == () for node in output.ancestry()[1:] if node.step.verb != "concat"):
        return None
    # A filter on paired windows can decide about the rows of one of them, so the others need not be on this path.
    paired = {top for node in output.ancestry() for level in node.axes if len(level[0]) > 1 for top in level[0]}
    links: list[Link] = []
    level: Level | None = output.level
    while level and len(level[0]) == 1:
        (top,) = level[0]
        if top.step.verb == "input":
            return None if paired else links
        if top.step.windowing.key or not top.source:
            return None
        level = top.source
        links.append(Link(top.step, len(level) > 1))
    if level and level[0] == paired and all(top.source and _is_input(top.source[0]) for top in level[0]):
        sides = siblings(level[0])
        return [*links, *(Link(side.step, False, side is not sides[-1]) for side in sides)]
    return None


def siblings(axis: frozenset[Expansion]) -> list[Expansion]:
    return sorted(axis, key=lambda rows: rows.exists.bit)


def _is_input(axis: frozenset[Expansion]) -> bool:
    return all(rows.step.verb == "input" for rows in axis)


def split_mark(links: Sequence[Link], mark: Any) -> tuple[int, dict[Step, Any], dict[Step, int]]:
    """The position in the source at which `mark` starts, and each link's part of it and rows to let pass."""
    marks, skips = {}, {}
    for step, reads_children, has_partner in links:
        if mark is not None:
            marks[step], mark = mark, mark if has_partner else mark[0]
        if mark is not None and reads_children:
            mark, skips[step] = mark
    return mark or 0, marks, skips
