"""Writes the code that cuts windows: inline for each row, and a flush for the end of their scope."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any

from flowline.engine.codegen.code_buffer import LineInfo
from flowline.engine.codegen.stage_writer import StageWriter
from flowline.engine.codegen.writer import listed, packed
from flowline.engine.runtime.windows import ByKey
from flowline.model import ops
from flowline.model.verbs import TimeWindowStep, WindowStep


class Windows:
    """Keeps a scope's open windows in variables. With `key=`, those are loaded from the key's state for each row."""

    def __init__(self, op: ops.Window, code: StageWriter) -> None:
        self._op, self._code, self._key = op, code, op.step.key
        self._lists = [code.temporary("rows") for _ in op.lists]
        self._state, self._by_key = code.temporary("state"), code.temporary("by_key")
        self._prepare()
        code.prologue.append(self._start_scope())

    def _prepare(self) -> None:
        """Name the variables."""

    def _new(self) -> str:
        """The statement that makes the variables those of an empty scope."""
        raise NotImplementedError

    def _maker(self) -> str:
        """A function that gives a key's state, from which `_load` sets the variables."""
        raise NotImplementedError

    def _load(self) -> str:
        raise NotImplementedError

    def _add(self, values: list[str], info: LineInfo) -> None:
        raise NotImplementedError

    def _flush(self, key: str) -> None:
        raise NotImplementedError

    def _start_scope(self) -> str:
        return f"{self._by_key} = {self._code.name(ByKey, 'ByKey')}({self._maker()})" if self._key else self._new()

    def write_row(self) -> None:
        step, values = self._op.step, self._code.args(self._op)
        info = LineInfo(
            step, values[: len(step.inputs)] + values[len(self._lists) :], names=(*step.inputs, *step.grouping_columns)
        )
        if self._key:
            self._code.add(f"{self._state} = {self._by_key}[{values[-1]}]; {self._load()}", info)
        self._add(values, info)

    def write_end(self) -> None:
        if self._key:
            with self._code.block(f"for key, {self._state} in {self._by_key}.items():"):
                self._code.add(self._load())
                self._flush("key")
        else:
            self._flush("None")
        self._code.add(self._start_scope())

    def _appends(self, values: list[str]) -> str:
        return "; ".join(f"{rows}.append({value})" for rows, value in zip(self._lists, values, strict=False))

    def _send(self, key: str, lists: list[str], position: str = "None", start: str = "None") -> None:
        texts = dict(zip(self._op.outs, ["True", position, start, key, *lists], strict=True))
        self._code.add(self._code.event(self._op.flow.place(), texts.__getitem__))


class _Counted(Windows):
    """Keeps the rows from the start of the oldest open window. Without a size, one window takes them all."""

    def _prepare(self) -> None:
        step = self._op.step
        self._size, self._step, self._partial = None, None, True
        self._gap, self._overlaps = 0, False
        if isinstance(step, WindowStep):
            self._size, self._step, self._partial = step.size, step.step, step.partial
            self._gap, self._overlaps = max(step.step - step.size, 0), step.step < step.size
        # Between two windows, a further list holds the number of rows that are still to be left out.
        self._all = [*self._lists, self._code.temporary("gap")] if self._gap else self._lists

    def _new(self) -> str:
        return "; ".join(f"{name} = []" for name in self._all)

    def _maker(self) -> str:
        return "list" if len(self._all) == 1 else f"lambda: {listed(['[]'] * len(self._all))}"

    def _load(self) -> str:
        return f"{packed(self._all)} = {self._state}"

    def _add(self, values: list[str], info: LineInfo) -> None:
        code, lists, gap = self._code, self._lists, self._all[-1]
        if self._gap:
            code.add(f"if {gap} and {gap}[0]: {gap}[0] -= 1")
        with code.block("else:") if self._gap else nullcontext():
            code.add(self._appends(values))
            if self._size is not None:
                with code.block(f"if len({lists[0]}) == {self._size}:"):
                    self._send_first(values[-1], needs_copy=bool(self._overlaps or self._key))
                    if self._gap:
                        code.add(f"{gap}[:] = [{self._gap}]")

    def _send_first(self, key: str, needs_copy: bool) -> None:
        """Send the oldest window, and drop the rows before the next."""
        self._send(key, [f"{rows}.copy()" if needs_copy else rows for rows in self._lists])
        before_next = "0" if self._step == 1 else f":{self._step}"
        self._code.add(
            "; ".join(f"del {rows}[{before_next}]" if needs_copy else f"{rows} = []" for rows in self._lists)
        )

    def _flush(self, key: str) -> None:
        if self._partial:
            with self._code.block(f"{'while' if self._overlaps else 'if'} {self._lists[0]}:"):
                if self._overlaps:
                    self._send_first(key, needs_copy=True)
                else:
                    self._send(key, self._lists)


class _Timed(Windows):
    """Appends a row if its stamp is within the lane of the row before."""

    def _prepare(self) -> None:
        from flowline.engine.runtime import time_windows  # Here, as exact stamps need modules that import slowly.

        assert isinstance(self._op.step, TimeWindowStep)
        code, self._runtime, self._step = self._code, time_windows, self._op.step
        self._timing, self._low, self._high = map(code.temporary, ("timing", "low", "high"))
        make = code.name(partial(time_windows.Timing, self._step), "Timing")
        code.prologue.append(f"{self._timing} = {make}(run.errors)")

    def _start_scope(self) -> str:
        return f"{self._timing}.scope_is_new = True; {super()._start_scope()}"

    def _add(self, values: list[str], info: LineInfo) -> None:
        stamp = values[len(self._lists)]
        unlike = info._replace(clearer=f"{self._timing}.refusal({stamp})", compares=True)
        # The short branch comes first, because CPython 3.11 speeds up a comparison only before a short jump.
        self._code.add(f"if {self._low} <= {stamp} and {stamp} < {self._high}: {self._appends(values)}", unlike)
        with self._code.block("else:"):
            self._change_lane(stamp, values, info)

    def _change_lane(self, stamp: str, values: list[str], info: LineInfo) -> None:
        raise NotImplementedError

    def _send_at(self, position: str, key: str, lists: list[str]) -> None:
        self._send(key, lists, position, f"{self._timing}.start({position})")


class _Tumbling(_Timed):
    """Writes time windows of which one is open at a time, and the next starts where it ends."""

    def _prepare(self) -> None:
        super()._prepare()
        self._position, self._int_step = map(self._code.temporary, ("position", "int_step"))
        self._code.prologue.append(f"{self._int_step} = 0")
        self._lane = [self._low, self._high, self._position, *self._lists]
        self._empty: list[Any] = [self._runtime.NEVER, None, self._runtime.BEFORE_ALL, *[None] * len(self._lists)]

    def _new(self) -> str:
        return f"{listed(self._lane)} = {self._code.name(self._empty, 'no_window')}"

    def _maker(self) -> str:
        return f"{self._code.name(self._empty, 'no_window')}.copy"

    def _load(self) -> str:
        return f"{listed(self._lane)} = {self._state}"

    def _change_lane(self, stamp: str, values: list[str], info: LineInfo) -> None:
        code, timing, int_step, position = self._code, self._timing, self._int_step, self._position
        # Without a unit, a scope's first stamp has to be looked at, unless it is surely milliseconds.
        is_clear = "" if self._step.unit else f" and ({self._lists[0]} or {stamp} < 1_000_000_000)"
        with code.block(f"if {int_step} and type({stamp}) is int{is_clear}:"):
            code.add(f"at = {stamp} // {int_step}; low = {stamp}; high = at * {int_step} + {int_step}")
            code.add(f"{timing}.scope_is_new = False")
        with code.block("else:"):
            code.add(
                f"at, low, high = {timing}.clock_for({stamp}).tumble({stamp}); {int_step} = {timing}.int_step", info
            )
        with code.block(f"if at > {position}:"):
            self._flush(values[-1])
            code.add("; ".join(f"{rows} = [{value}]" for rows, value in zip(self._lists, values, strict=False)))
            code.add(f"{position} = at; {self._low} = low; {self._high} = high")
            if self._key:
                code.add(f"{self._state}[:] = {listed(self._lane)}")
        code.add(f"elif at == {position}: {self._appends(values)}")
        code.add(f"else: {timing}.late({stamp}, row)", info)

    def _flush(self, key: str) -> None:
        with self._code.block(f"if {self._lists[0]}:"):
            self._send_at(self._position, key, self._lists)


class _Sliding(_Timed):
    """Writes any other time windows, which a `TimeWindows` keeps."""

    def _new(self) -> str:
        return f"{self._state} = {self._maker()}(); {self._load()}"

    def _maker(self) -> str:
        windows = self._code.name(self._runtime.TimeWindows, "TimeWindows")
        return f"{self._code.name(partial, 'partial')}({windows}, {self._timing}, {len(self._lists)})"

    def _load(self) -> str:
        return f"{listed([self._low, self._high, *self._lists])} = {self._state}.lane"

    def _change_lane(self, stamp: str, values: list[str], info: LineInfo) -> None:
        self._send_all(f"{self._state}.advance({stamp}, row)", values[-1], info)
        self._code.add(f"{self._load()}; {self._appends(values)}")

    def _flush(self, key: str) -> None:
        self._send_all(f"{self._state}.finish()", key)

    def _send_all(self, windows: str, key: str, info: LineInfo | None = None) -> None:
        with self._code.block(f"for at, window in {windows}:", info):
            self._send_at("at", key, [f"window[{index}]" for index in range(len(self._lists))])
            self._code.add("window = None")


def windows_of(op: ops.Window, code: StageWriter) -> Windows:
    if not isinstance(step := op.step, TimeWindowStep):
        return _Counted(op, code)
    return (_Tumbling if step.size == step.step and not step.lateness else _Sliding)(op, code)
