"""The steps through which the whole stream of rows passes on its way to the output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flowline.engine.step import Step
from flowline.plan.columns import Node
from flowline.plan.levels import Level


class Link(NamedTuple):
    """A window or a shuffle across the run."""

    step: Step
    reads_children: bool  # Whether its rows were expanded from those of the link before it.


def lineage(output: Node) -> list[Link] | None:
    """The links from the output back to the input, or None where rows depend on everything before them.

    That is so after an aggregate of the whole run, after windows by key, and after paired time windows.
    """
    if any(node.level == () for node in output.ancestry()[1:] if node.step.verb != "concat"):
        return None
    links: list[Link] = []
    level: Level | None = output.level
    while level and len(level[0]) == 1:
        (top,) = level[0]
        if top.step.verb == "input":
            return links
        if top.step.windowing.key or not top.source:
            break
        level = top.source
        links.append(Link(top.step, len(level) > 1))
    return None


def split_mark(links: Sequence[Link], mark: Any) -> tuple[int, dict[Step, Any], dict[Step, int]]:
    """The position in the source at which `mark` starts, and each link's part of it and rows to let pass."""
    marks, skips = {}, {}
    for step, reads_children in links:
        if mark is not None:
            marks[step], mark = mark, mark[0]
        if mark is not None and reads_children:
            mark, skips[step] = mark
    return mark or 0, marks, skips


def output_count(output: Node, rows: int) -> int | None:
    """How many rows come out for so many in, where that does not depend on their values."""
    links = lineage(output)
    if links is None or output.level is None or len(output.level) > 1 or any(node.masks for node in output.ancestry()):
        return None
    for step, reads_children in reversed(links):
        how = step.windowing
        if reads_children or how.stamp:
            return None
        if isinstance(how.size, int) and isinstance(how.step, int):
            starts = rows if how.partial else max(rows - how.size + 1, 0)
            rows = -(-starts // how.step)
    return rows
