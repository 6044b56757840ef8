"""Writes the lines of each op, inside the block in which its guard holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowline.engine.codegen.code_buffer import LineInfo
from flowline.engine.codegen.loops import write_loop
from flowline.engine.codegen.stage_writer import StageWriter
from flowline.engine.codegen.writer import assign, listed, packed
from flowline.engine.runtime.reducing import takes_bare_rows
from flowline.engine.workers.exclusive import function_of
from flowline.engine.workers.serial import recoverer, supervisor
from flowline.engine.workers.task import Task
from flowline.model import ops
from flowline.model.failures import Failed, unpaired
from flowline.model.ops import Guard, Op
from flowline.model.verbs import FilterStep, FlatMapStep


def _call(code: StageWriter, op: ops.Call) -> None:
    step, args = op.step, code.args(op)
    dead = [slot for slot in dict.fromkeys(slot for slot, _ in op.args) if code.last_reader.get(slot) is op]
    if step.takes_rows:
        code.count(step, "rows_in")
    code.note_arguments(args)
    if step.is_supervised:
        _supervised_call(code, op, args)
    else:
        gives_one_value = len(step.outputs) == 1 and not (step.outputs.checks or isinstance(step, FlatMapStep))
        if is_reused := bool(gives_one_value and dead and code.reuse(op.outs[0], dead[-1])):
            dead.pop()
        _plain_call(code, op, args, is_reused)
    code.add(assign(map(code.variable, dead), "None"))
    if not (step.skips or isinstance(step, FlatMapStep)):  # Otherwise its `HandleFailure` or its loop counts them.
        code.count(step, "rows_out", code.read(op.outs[0]) if isinstance(step, FilterStep) else "True")


def _plain_call(code: StageWriter, op: ops.Call, args: list[str], is_reused: bool) -> None:
    """`is_reused` says that the result replaces an argument, which errors can then no longer show."""
    step, info = op.step, LineInfo(op.step, args)
    for index, declared in step.inputs.checks.items() if step.takes_rows else ():
        code.check(declared, args[index], info)
    targets = [] if isinstance(step, FilterStep) else [code.target(slot) for slot in op.outs]
    result = targets[0] if targets else "result"
    code.add(f"{result} = {code.name(function_of(step), step.verb)}({', '.join(args)})", info)
    code.resolve(step, result, LineInfo(step) if is_reused else info)
    if isinstance(step, FilterStep):
        code.define(op.outs[0], result, info)
    elif not isinstance(step, FlatMapStep):
        code.accept(step, targets, info, is_resolved=True)
    if not op.outs:
        code.add("result = None")


def _supervised_call(code: StageWriter, op: ops.Call, args: list[str]) -> None:
    step, task, helper = op.step, Task([op.step]), code.temporary("call")
    if isinstance(step, FilterStep) and not step.skips:
        code.reset(op.outs)
    outcome = code.target(op.outs[0]) if len(op.outs) == 1 else "outcome"
    needs_policy = step.options.is_paced or step.options.cache or step.needs_outer_run
    if task.bare_function and step.runs_on_any_thread and not needs_policy:
        make = code.name(recoverer, "recoverer")  # Only a call that raises needs the policy.
        with code.block("try:"):
            code.add(f"{outcome} = {code.name(task.bare_function, step.verb)}({', '.join(args)})")
            code.resolve(step, outcome, None)
        code.add(f"except Exception as error: {outcome} = {helper}({', '.join(['error', 'row', *args])})")
    else:
        make = code.name(supervisor, "supervisor")
        code.add(f"{outcome} = {helper}({', '.join(['row', *args])})")
    code.prologue.append(f"{helper} = {make}({code.name(task, 'task')}, run)")
    code.take_outcome(outcome, op.outs, (step,))


def _handle_failure(code: StageWriter, op: ops.HandleFailure) -> None:
    code.reset([slot for slot in op.outs if slot.bit])
    outcome, has_worked = code.value(op.outcome), code.temporary("has_worked")
    code.prologue.append(f"{has_worked} = False")
    with code.block(f"if type({outcome}) is {code.name(Failed, 'Failed')}:"):
        code.add(f"{code.variable(op.failed)} = True; {code.failure(outcome, (op.step,))}")
    with code.block("else:"):
        code.add(f"{code.variable(op.succeeded)} = True")
        if op.results:
            code.add(f"{packed([code.target(slot, surely=False) for slot in op.results])} = {outcome}")
        report = f"run.errors.report('worked', {code.name(op.step, 'step')}, row)"
        code.add(f"if not {has_worked}: {has_worked} = True; {report}")
    code.add(f"{outcome} = None")
    if not isinstance(op.step, FlatMapStep) and code.counting == "steps":
        code.enter(Guard.of(op.results[0] if isinstance(op.step, FilterStep) else op.succeeded))
        code.count(op.step, "rows_out")


def _require(code: StageWriter, op: ops.Require) -> None:
    facts = f"{code.name(op.step, 'step')}, {code.name(op.names, 'names')}, {listed(code.args(op))}"
    code.add(f"if not ({code.test(op.is_whole)}): raise {code.name(unpaired, 'unpaired')}({facts})", LineInfo(op.step))


def _check(code: StageWriter, op: ops.Check) -> None:
    code.check(op.declared, code.value(op.value), LineInfo(op.step))


def _track(code: StageWriter, op: ops.Track) -> None:
    function = code.temporary("track")
    code.prologue.append(f"{function} = {code.name(op.make, 'make')}(run.settings.tracking)")
    code.add(f"{code.target(op.result)} = {function}({', '.join(code.args(op))})")


def _is_not(code: StageWriter, op: ops.IsNot) -> None:
    code.define(op.flag, f"{code.value(op.value)} is not {code.name(op.marker, 'marker')}")


def _any_of(code: StageWriter, op: ops.AnyOf) -> None:
    code.define(op.flag, " or ".join(map(code.test, op.tests)))


def _unless(code: StageWriter, op: ops.Unless) -> None:
    code.define(op.flag, f"not ({code.test(op.negated)})")


def _choose(code: StageWriter, op: ops.Choose) -> None:
    target, args = code.target(op.result), op.args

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


def _output(code: StageWriter, op: ops.Output) -> None:
    code.add(f"yield {packed(code.args(op))}")


def _feed(code: StageWriter, op: ops.Feed) -> None:
    code.add(f"yield {listed([str(code.conventions.tag(op)), 'row', *code.args(op)])}")


def _streaming_reduce(code: StageWriter, op: ops.StreamingReduce) -> None:
    code.count(op.step, "rows_in")
    values, is_bare = packed(code.args(op)), code.conventions.row == "none" and takes_bare_rows(code.stage)
    code.add(f"yield {values}" if is_bare else f"yield ({code.conventions.tag(op)}, row, {values})")


def _copy_to_scope(code: StageWriter, op: ops.CopyToScope) -> None:
    for slot, value in zip(op.outs, [code.test(op.was_called), *code.args(op)], strict=True):
        code.add(f"{code.variable(slot)} = {value}")


def _collect(code: StageWriter, op: ops.Window | ops.Shuffle | ops.Gather | ops.Pack) -> None:
    if not isinstance(op, ops.Pack):
        code.count(op.step, "rows_in")
    code.collectors[op].write_row()


def _fork(code: StageWriter, op: ops.Fork) -> None:
    given = [code.read(slot) for line in op.lines for slot in line.given]
    code.add(f"yield from {code.name(code.conventions.fork(op), 'fork')}({', '.join(['run', 'row', *given])})")


_WRITERS: dict[type[Op], Callable[[StageWriter, Any], None]] = {
    ops.Call: _call,
    ops.HandleFailure: _handle_failure,
    ops.Require: _require,
    ops.Check: _check,
    ops.Track: _track,
    ops.IsNot: _is_not,
    ops.AnyOf: _any_of,
    ops.Unless: _unless,
    ops.Choose: _choose,
    ops.Output: _output,
    ops.Feed: _feed,
    ops.StreamingReduce: _streaming_reduce,
    ops.CopyToScope: _copy_to_scope,
    ops.Fork: _fork,
    ops.Loop: write_loop,
    **dict.fromkeys((ops.Window, ops.Shuffle, ops.Gather, ops.Pack), _collect),
}


def write_op(code: StageWriter, op: Op) -> None:
    # A `Queue` is written with its place's event, and a `Pair` runs after the stage.
    if not isinstance(op, ops.Queue | ops.Pair):
        code.enter(op.guard)
        _WRITERS[type(op)](code, op)
