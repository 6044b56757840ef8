"""What follows from the number of input rows alone, where no step decides from the values how many rows there are."""

from __future__ import annotations

from flowline.model.step import Step
from flowline.plan.columns import Node
from flowline.plan.lineage import lineage


def regular_steps(output: Node) -> list[Step] | None:
    """The count windows and shuffles from the input to the output, or None if anything else changes the count."""
    links = lineage(output)
    if links is None or output.level is None or len(output.level) > 1:
        return None
    # `window_all` gives nothing for a row without children.
    if any(node.masks or node.step.verb == "window_all" for node in output.ancestry()):
        return None
    if any(link.is_gate or link.reads_children or link.step.windowing.stamp for link in links):
        return None
    return [link.step for link in reversed(links)]


def output_count(steps: list[Step], rows: int) -> int:
    for how in (step.windowing for step in steps):
        if isinstance(how.size, int) and isinstance(how.step, int):
            starts = rows if how.partial else max(rows - how.size + 1, 0)
            rows = -(-starts // how.step)
    return rows


def stride_of(steps: list[Step]) -> int | None:
    """The input rows from the start of one output row to that of the next. A shuffle has no such number."""
    stride = 1
    for step in steps:
        if not isinstance(step.windowing.step, int):
            return None
        stride *= step.windowing.step
    return stride
