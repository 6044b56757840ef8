"""Finds the values that must be copied before they wait in a queue.

A function or generator may fill one buffer again and again. In a plain loop each row is done before the next is made,
but a queue reads ahead. Whoever gives `workers=` to a step on threads has asked to share objects with them. Nobody
has asked for that with the threads that an operator starts by default, or with processes.
"""

from __future__ import annotations

from flowline.model import ops
from flowline.model.ops import Line, Slot
from flowline.model.step import FunctionStep
from flowline.model.verbs import FlatMapStep


def fill_snapshots(line: Line) -> None:
    """Set each stage's `snapshots`. A slot is copied once, before the first such queue."""
    queues = {
        stage: queue for stage in line.stages if isinstance(queue := stage.boundary, ops.Queue) and _copies(queue.step)
    }
    arguments = {arg.slot for queue in queues.values() for arg in queue.args}
    seen = set(line.given)
    for stage, queue in queues.items():
        waiting = [*(arg.slot for arg in queue.args), *(slot for slots in stage.leaving.values() for slot in slots)]
        stage.snapshots = {slot: slot in arguments for slot in waiting if slot not in seen and _may_be_refilled(slot)}
        seen.update(waiting)


def _copies(step: FunctionStep) -> bool:
    return step.backend.is_remote or (step.options.workers == "auto" and not step.options.has_workers_given)


def _may_be_refilled(slot: Slot) -> bool:
    """Whether the value comes from the user's code, one call after another."""
    stack, seen = [slot], set()
    while stack:  # Not recursion: a chain may be thousands of concats long.
        slot = stack.pop()
        if slot in seen or slot.bit or slot.constant is not None:
            continue
        seen.add(slot)
        op = slot.op
        if isinstance(op, ops.Loop):
            op = next(source for source in op.sources if slot in source.outs)
        if isinstance(op, ops.Choose | ops.CopyToScope | ops.HandleFailure):
            stack += [arg.slot for arg in op.args]
        elif _is_serial_user_code(op):
            return True
    return False


def _is_serial_user_code(op: ops.Op) -> bool:
    if isinstance(op, ops.Call) and isinstance(op.step, FlatMapStep):
        return False  # It only gives the iterable, whose children an `Expand` reads.
    return isinstance(op, ops.Input) or (isinstance(op, ops.Call | ops.Expand) and not op.step.has_workers)
