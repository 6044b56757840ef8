"""What follows from the number of input rows alone, where no step decides from the values how many rows there are."""

from __future__ import annotations

from flowline.model.step import Step
from flowline.model.verbs import TimeWindowStep, WindowAllStep, WindowStep
from flowline.plan.columns import Node
from flowline.plan.resuming import resume_points


def regular_steps(output: Node) -> list[Step] | None:
    """The count windows and shuffles from the input to the output, or None if anything else changes the count."""
    points = resume_points(output)
    if points is None or output.level is None or len(output.level) > 1:
        return None
    # `window_all` gives nothing for a row without children.
    if any(node.masks or isinstance(node.step, WindowAllStep) for node in output.ancestry()):
        return None
    if any(point.is_gate or point.reads_children or isinstance(point.step, TimeWindowStep) for point in points):
        return None
    return [point.step for point in reversed(points)]


def output_count(steps: list[Step], rows: int) -> int:
    for step in steps:
        if isinstance(step, WindowStep):
            starts = rows if step.partial else max(rows - step.size + 1, 0)
            rows = -(-starts // step.step)
    return rows


def stride_of(steps: list[Step]) -> int | None:
    """The input rows from the start of one output row to that of the next. A shuffle has no such number."""
    stride = 1
    for step in steps:
        if not isinstance(step, WindowStep):
            return None
        stride *= step.step
    return stride
