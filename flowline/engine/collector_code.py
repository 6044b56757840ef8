"""Writes the code of the ops that keep rows: inline for each row, and a flush for the end of their scope."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from flowline.engine import ops
from flowline.engine.line import Place
from flowline.engine.source import Site
from flowline.engine.windows import ByKey, CountWindows
from flowline.engine.writer import listed, packed

if TYPE_CHECKING:
    from flowline.engine.codegen import StageCode


def held_row(scope: Place) -> list[str]:
    """Rows that are held until the end of the run remember which input row they came from."""
    return ["row"] * (scope.flow.depth == 0)


class _Lists:
    """Keeps all rows of a scope."""

    def __init__(self, op: ops.Gather | ops.Pack, code: StageCode) -> None:
        self._op, self._code = op, code
        self._lists = op.outs[1:] if isinstance(op, ops.Gather) else op.outs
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
            code.add(f"{code.variable(self._op.outs[0])} = len({self._buffers[0]}) > 0")
        for buffer, slot in zip(self._buffers, self._lists, strict=True):
            code.add(f"{code.variable(slot)} = {buffer}; {buffer} = []")


class _Windows:
    """Cuts count windows, time windows, or one window for each key."""

    def __init__(self, op: ops.Cut, code: StageCode) -> None:
        self._op, self._code, self._how = op, code, op.step.windowing
        how, width = self._how, len(op.outs) - 4
        self._state = code.temporary("windows")
        self._states = code.temporary("by_key") if how.key else self._state
        self._buffers = [code.temporary("rows") for _ in range(width)]
        self._stride = self._catch_up = ""
        if how.stamp:
            from flowline.engine.time_windows import TimeWindows, Timing

            timing, self._low, self._high = code.temporary("timing"), code.temporary("low"), code.temporary("high")
            step = replace(op.step, inputs=(*op.step.inputs, *[""] * (width - len(op.step.inputs))))  # Hidden columns.
            code.prologue.append(f"{timing} = {code.name(Timing, 'Timing')}({code.name(step, 'step')}, run)")
            make = f"{code.name(partial, 'partial')}({code.name(TimeWindows, 'TimeWindows')}, {timing})"
            lane = listed([self._low, self._high, *self._buffers])
            self._load = f"{lane} = {self._state}.lane"
            if how.size == how.step and not (how.lateness or how.key or how.start):
                self._stride = code.temporary("stride")
                self._load += f"; {self._stride} = {self._state}.stride"
                self._catch_up = f"if {self._stride}: {self._state}.catch_up{lane}"
        else:
            make = code.name(
                partial(CountWindows, width, None if how.step is None else int(how.step), how.partial), "CountWindows"
            )
            self._load = f"{listed(self._buffers)} = {self._state}.columns"
        by_key = f"{self._states} = {code.name(ByKey, 'ByKey')}({make})"
        self._start = by_key if how.key else f"{self._state} = {make}(); {self._load}"
        code.prologue.append(self._start)

    def write_row(self) -> None:
        code, how, state, buffers = self._code, self._how, self._state, self._buffers
        values = code.args(self._op)
        step = self._op.step
        site, key = Site(step, values[: len(step.inputs)] + values[len(buffers) :], gathers=True), values[-1]
        appends = "; ".join(f"{buffer}.append({value})" for buffer, value in zip(buffers, values, strict=False))
        if how.key:
            code.add(f"{state} = {self._states}[{key}]; {self._load}", site)
        if how.stamp:
            stamp = values[len(buffers)]
            unlike = site._replace(clearer=f"{state}.refusal({stamp})", compares=True)
            # The short branch comes first, because CPython 3.11 speeds up a comparison only before a short jump.
            code.add(f"if {self._low} <= {stamp} and {stamp} < {self._high}: {appends}", unlike)
            with code.block("else:"):
                if self._stride:
                    self._tumble(stamp)
                with code.block("else:") if self._stride else nullcontext():
                    code.add(self._catch_up)
                    self._send_all(f"{state}.advance({stamp}, row)", key, site)
                    code.add(self._load)
                code.add(appends)
        elif how.size is None or how.step is None:
            code.add(appends)
        elif how.step > how.size:
            code.add(f"if {state}.skip: {state}.skip -= 1")
            with code.block("else:"):
                self._count(appends, key, f"; {state}.skip = {how.step - how.size}")
        else:
            self._count(appends, key, "")

    def _tumble(self, stamp: str) -> None:
        """The usual case, at a quarter of the cost of `advance`: a whole stamp that opens a later tumbling window."""
        code, stride, high = self._code, self._stride, self._high
        with code.block(f"if {stride} and type({stamp}) is int and {stamp} >= {high}:"):
            self._send("None", self._buffers, position=f"{high} // {stride} - 1")
            code.add("; ".join(f"{buffer} = []" for buffer in self._buffers))
            code.add(f"{self._low} = {stamp}; {high} = {stamp} - {stamp} % {stride} + {stride}")

    def _count(self, appends: str, key: str, then: str) -> None:
        code, how, buffers = self._code, self._how, self._buffers
        code.add(appends)
        with code.block(f"if len({buffers[0]}) == {how.size}:"):
            self._send(key, [f"{buffer}.copy()" for buffer in buffers])
            rows = "0" if how.step == 1 else f":{how.step}"
            code.add(f"del {', '.join(f'{buffer}[{rows}]' for buffer in buffers)}{then}")

    def write_end(self) -> None:
        if self._how.key:
            with self._code.block(f"for key, {self._state} in {self._states}.items():"):
                self._send_all(f"{self._state}.finish()", "key")
        else:
            self._code.add(self._catch_up)
            self._send_all(f"{self._state}.finish()", "None")
        self._code.add(self._start)

    def _send_all(self, windows: str, key: str, site: Site | None = None) -> None:
        with self._code.block(f"for position, start, window in {windows}:", site):
            self._send(key, [f"window[{index}]" for index in range(len(self._buffers))])
            self._code.add("window = None")

    def _send(self, key: str, lists: list[str], position: str = "position") -> None:
        texts = dict(zip(self._op.outs, ["True", position, "start", key, *lists], strict=True))
        self._code.add(self._code.event(self._op.flow.place(), texts.__getitem__))


class _Buffer:
    """Shuffles."""

    def __init__(self, op: ops.Shuffle, code: StageCode) -> None:
        from flowline.engine.shuffling import Shuffler

        self._op, self._code, self._state = op, code, code.temporary("buffer")
        make = partial(Shuffler, step_number=op.step_number, size=op.step.buffer_size, gives_marks=op.gives_marks)
        code.prologue.append(f"{self._state} = {code.name(make, 'Shuffler')}(run)")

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


Collector = _Lists | _Windows | _Buffer


def collector(op: ops.Cut | ops.Gather | ops.Pack, code: StageCode) -> Collector:
    if isinstance(op, ops.Shuffle):
        return _Buffer(op, code)
    return _Windows(op, code) if isinstance(op, ops.Cut) else _Lists(op, code)
