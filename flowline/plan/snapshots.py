"""Finds the values that must be copied before they wait, in a queue or for a stream's reader.

A function or generator may fill one buffer again and again. In a plain loop each row is done before the next is made,
but a queue reads ahead, and so does `prefetch=`. Data is copied before any of them. Other objects, such as a client or
a model, are copied only for workers that nobody has asked to share them with: processes, and an operator's own threads.
"""

from __future__ import annotations

from flowline.model import ops
from flowline.model.ops import Line, Slot
from flowline.model.step import FunctionStep
from flowline.model.verbs import FlatMapStep


def fill_snapshots(line: Line, prefetches: bool) -> None:
    """Set each stage's `snapshots`. A slot is copied once, before the first place where it waits."""
    queues = {stage: op for stage in line.stages if isinstance(op := stage.boundary, ops.Queue) and op.step.is_queued}
    arguments = {arg.slot for queue in queues.values() if _copies_objects(queue.step) for arg in queue.args}
    seen = set(line.given)
    for stage in line.stages:
        waiting = [arg.slot for op in stage.ops if prefetches and isinstance(op, ops.Output) for arg in op.args]
        if queue := queues.get(stage):
            waiting = [*(arg.slot for arg in queue.args), *(slot for slots in stage.leaving.values() for slot in slots)]
        stage.snapshots = {slot: slot in arguments for slot in waiting if slot not in seen and _may_be_refilled(slot)}
        seen.update(waiting)


def _copies_objects(step: FunctionStep) -> bool:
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
