"""Writes the code of the ops that keep rows: inline for each row, and a flush for the end of their scope."""

from __future__ import annotations

from functools import partial

from flowline.engine.codegen.stage_writer import Collector, StageWriter
from flowline.engine.codegen.windows import windows_of
from flowline.engine.codegen.writer import listed, packed
from flowline.model import ops
from flowline.model.ops import Place


def held_row(scope: Place) -> list[str]:
    """Rows that are held until the end of the run remember which input row they came from."""
    return ["row"] if scope.flow.depth == 0 else []


class _Lists:
    """Writes the code that keeps all rows of a scope in lists."""

    def __init__(self, op: ops.Gather | ops.Pack, code: StageWriter) -> None:
        self._op, self._code = op, code
        self._lists = op.lists if isinstance(op, ops.Gather) else op.outs
        self._buffers = [code.temporary("rows") for _ in self._lists]
        code.prologue += [f"{buffer} = []" for buffer in self._buffers]

    def write_row(self) -> None:
        values = self._code.args(self._op)
        if isinstance(self._op, ops.Pack):
            values = [packed(held_row(self._op.end) + values)]
        for buffer, value in zip(self._buffers, values, strict=True):
            self._code.add(f"{buffer}.append({value})")

    def write_end(self) -> None:
        code = self._code
        if isinstance(self._op, ops.Gather):
            code.add(f"{code.variable(self._op.had_rows)} = len({self._buffers[0]}) > 0")
        for buffer, slot in zip(self._buffers, self._lists, strict=True):
            code.add(f"{code.variable(slot)} = {buffer}; {buffer} = []")


class _Buffer:
    """Writes the code that passes rows through a `Shuffler`."""

    def __init__(self, op: ops.Shuffle, code: StageWriter) -> None:
        from flowline.engine.runtime.shuffling import Shuffler

        self._op, self._code, self._state = op, code, code.temporary("buffer")
        make = partial(Shuffler, step_number=op.step_number, size=op.step.size, gives_marks=op.gives_marks)
        code.prologue.append(f"{self._state} = {code.name(make, 'Shuffler')}(run.settings.tracking)")

    def write_row(self) -> None:
        with self._code.block(f"if leaving := {self._state}.add({listed(self._code.args(self._op))}):"):
            self._send()

    def write_end(self) -> None:
        with self._code.block(f"for leaving in {self._state}.finish():"):
            self._send()

    def _send(self) -> None:
        texts = ["True", "leaving[0]", *(f"leaving[1][{index}]" for index in range(len(self._op.args)))]
        self._code.add(
            self._code.event(self._op.flow.place(), dict(zip(self._op.outs, texts, strict=True)).__getitem__)
        )


def collector(op: ops.Regroups | ops.Gather | ops.Pack, code: StageWriter) -> Collector:
    if isinstance(op, ops.Gather | ops.Pack):
        return _Lists(op, code)
    if isinstance(op, ops.Shuffle):
        return _Buffer(op, code)
    assert isinstance(op, ops.Window)
    return windows_of(op, code)
