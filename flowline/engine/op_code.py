"""Writes the lines of each op, inside the block in which its guard holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from flowline.engine.loop_code import write_loop
from flowline.engine.pulling import takes_bare_rows
from flowline.engine.source import Site
from flowline.engine.tasks import Task
from flowline.engine.workers.policy import serial_function
from flowline.engine.writer import assign, listed, packed
from flowline.model import ops
from flowline.model.failures import Failed, unpaired
from flowline.model.ops import Guard, Op

if TYPE_CHECKING:
    from flowline.engine.codegen import StageCode


def _call(code: StageCode, op: ops.Call) -> None:
    step = op.step
    args = code.args(op)
    site = Site(step, args)
    dead = [slot for slot in dict.fromkeys(slot for slot, _ in op.args) if code.last_reader.get(slot) is op]
    if step.checks_args:
        code.count(step, "rows_in")
    if step.supervised:
        caller, task = code.temporary("call"), Task([step])
        code.prologue.append(f"{caller} = {code.name(serial_function, 'supervise')}({code.name(task, 'task')}, run)")
        if step.verb == "filter" and not step.skips:
            code.reset(op.outs)
        outcome = code.target(op.outs[0]) if len(op.outs) == 1 else "outcome"
        if task.is_called_directly:  # Only a call that raises needs the policy.
            code.add(f"try: {outcome} = {code.name(step.func, step.verb)}({', '.join(args)})")
            code.add(f"except Exception as error: {outcome} = {caller}({', '.join(['error', *args])})")
        else:
            code.add(f"{outcome} = {caller}({', '.join(['row'] * step.nests + args)})")
        code.take_outcome(outcome, op.outs, (step,))
    else:
        for index, declared in step.input_checks.items() if step.checks_args else ():
            code.check(declared, args[index], site)
        call = f"{code.name(step.func, step.verb)}({', '.join(args)})"
        if step.verb == "filter":
            code.define(op.outs[0], call, site)
        elif step.verb == "flat_map":
            code.add(f"{code.target(op.outs[0])} = {call}", site)
        else:
            is_plain = len(op.outs) == 1 and not (step.output_checks or step.may_return_empty)
            if dead and is_plain and code.reuse(op.outs[0], dead[-1]):
                dead.pop()
            targets = [code.target(slot) for slot in op.outs]
            code.add(f"{targets[0]} = {call}" if targets else call, site)
            code.accept(step, targets, site)
    code.add(assign(map(code.variable, dead), "None"))
    if not (step.skips or step.verb == "flat_map"):  # Otherwise its `Settle` or its loop counts them.
        code.count(step, "rows_out", code.read(op.outs[0]) if step.verb == "filter" else "True")


def _settle(code: StageCode, op: ops.Settle) -> None:
    failed, succeeded, *outs = op.outs
    code.reset([slot for slot in op.outs if slot.bit])
    (outcome,) = code.args(op)
    with code.block(f"if type({outcome}) is {code.name(Failed, 'Failed')}:"):
        code.add(f"{code.variable(failed)} = True; {code.failure(outcome, (op.step,))}")
    results = f"; {packed([code.target(slot, surely=False) for slot in outs])} = {outcome}" if outs else ""
    code.add(f"else: {code.variable(succeeded)} = True{results}")
    code.add(f"{outcome} = None")
    if op.step.verb != "flat_map" and code.counts == "steps":
        code.enter(Guard.of(outs[0] if op.step.verb == "filter" else succeeded))
        code.count(op.step, "rows_out")


def _require(code: StageCode, op: ops.Require) -> None:
    facts = f"{code.name(op.step, 'step')}, {code.name(op.names, 'names')}, {listed(code.args(op))}"
    code.add(f"if not ({code.test(op.tests[0])}): raise {code.name(unpaired, 'unpaired')}({facts})", Site(op.step))


def _check(code: StageCode, op: ops.Check) -> None:
    code.check(op.declared, code.args(op)[0], Site(op.step))


def _local(code: StageCode, op: ops.Local) -> None:
    function = code.temporary("local")
    code.prologue.append(f"{function} = {code.name(op.make, 'make')}(run)")
    code.add(f"{code.target(op.outs[0])} = {function}({', '.join(code.args(op))})")


def _is_not(code: StageCode, op: ops.IsNot) -> None:
    code.define(op.outs[0], f"{code.args(op)[0]} is not {code.name(op.marker, 'marker')}")


def _any_of(code: StageCode, op: ops.AnyOf) -> None:
    code.define(op.outs[0], " or ".join(map(code.test, op.tests)))


def _unless(code: StageCode, op: ops.Unless) -> None:
    code.define(op.outs[0], f"not ({code.test(op.tests[0])})")


def _choose(code: StageCode, op: ops.Choose) -> None:
    target, args = code.target(op.outs[0]), op.args

    def replaced(rival: int, histories: tuple[int, int] | None) -> str:
        if histories is None:
            return code.test(args[rival].guard)
        # A step's history includes that of each step before it.
        new, old = (code.read(args[index].slot) for index in histories)
        return f"{code.test(args[rival].guard)} and {new} != {old} == {new} & {old}"

    # Many branches would nest too deeply as one expression, so each one overwrites those before it.
    code.add(f"{target} = {code.read(args[0].slot)}")
    for (slot, guard), rivals in zip(args[1:], op.rivals[1:], strict=False):
        wins = [code.test(guard), *(f"not ({replaced(*rival)})" for rival in rivals)]
        code.add(f"if {' and '.join(wins)}: {target} = {code.read(slot)}")


def _output(code: StageCode, op: ops.Output) -> None:
    code.add(f"yield {packed(code.args(op))}")


def _feed(code: StageCode, op: ops.Feed) -> None:
    code.add(f"yield {listed([str(code.conventions.tag(op)), 'row', *code.args(op)])}")


def _pull(code: StageCode, op: ops.Pull) -> None:
    code.count(op.step, "rows_in")
    values, is_bare = packed(code.args(op)), code.conventions.row == "none" and takes_bare_rows(code.stage)
    code.add(f"yield {values}" if is_bare else f"yield ({code.conventions.tag(op)}, row, {values})")


def _lift(code: StageCode, op: ops.Lift) -> None:
    for slot, value in zip(op.outs, [code.test(op.tests[0]), *code.args(op)], strict=True):
        code.add(f"{code.variable(slot)} = {value}")


def _collect(code: StageCode, op: ops.Cut | ops.Gather | ops.Pack) -> None:
    if not isinstance(op, ops.Pack):
        code.count(op.step, "rows_in")
    code.collectors[op].write_row()


def _fork(code: StageCode, op: ops.Fork) -> None:
    given = [code.read(slot) for line in op.lines for slot in line.given]
    code.add(f"yield from {code.name(code.conventions.fork(op), 'fork')}({', '.join(['run', 'row', *given])})")


_WRITERS: dict[type[Op], Callable[[StageCode, Any], None]] = {
    ops.Call: _call,
    ops.Settle: _settle,
    ops.Require: _require,
    ops.Check: _check,
    ops.Local: _local,
    ops.IsNot: _is_not,
    ops.AnyOf: _any_of,
    ops.Unless: _unless,
    ops.Choose: _choose,
    ops.Output: _output,
    ops.Feed: _feed,
    ops.Pull: _pull,
    ops.Lift: _lift,
    ops.Fork: _fork,
    ops.Loop: write_loop,
    **dict.fromkeys((ops.Cut, ops.Shuffle, ops.Gather, ops.Pack), _collect),
}


def write_op(code: StageCode, op: Op) -> None:
    # A `Queue` is written with its place's event, and a `Pair` runs after the stage.
    if not isinstance(op, ops.Queue | ops.Pair):
        code.enter(op.guard)
        _WRITERS[type(op)](code, op)
