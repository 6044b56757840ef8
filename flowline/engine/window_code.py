"""Writes the code that cuts windows: inline for each row, and a flush for the end of their scope."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from flowline.engine.source import Site
from flowline.engine.windows import ByKey
from flowline.engine.writer import listed, packed
from flowline.model import ops

if TYPE_CHECKING:
    from flowline.engine.codegen import StageCode


class Windows:
    """The open windows of a scope are in variables. With `key=`, those are loaded from the key's state for each row."""

    def __init__(self, op: ops.Cut, code: StageCode) -> None:
        self._op, self._code, self._how = op, code, op.step.windowing
        self._lists = [code.temporary("rows") for _ in op.outs[4:]]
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

    def _add(self, values: list[str], site: Site) -> None:
        raise NotImplementedError

    def _flush(self, key: str) -> None:
        raise NotImplementedError

    def _start_scope(self) -> str:
        return f"{self._by_key} = {self._code.name(ByKey, 'ByKey')}({self._maker()})" if self._how.key else self._new()

    def write_row(self) -> None:
        step, values = self._op.step, self._code.args(self._op)
        site = Site(step, values[: len(step.inputs)] + values[len(self._lists) :], gathers=True)
        if self._how.key:
            self._code.add(f"{self._state} = {self._by_key}[{values[-1]}]; {self._load()}", site)
        self._add(values, site)

    def write_end(self) -> None:
        if self._how.key:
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
        how = self._how
        self._gap = max(how.step - how.size, 0) if how.size and how.step else 0
        self._overlaps = bool(how.size and how.step and how.step < how.size)
        # Between two windows, a further list holds the number of rows that are still to be left out.
        self._all = [*self._lists, *[self._code.temporary("gap")] * bool(self._gap)]

    def _new(self) -> str:
        return "; ".join(f"{name} = []" for name in self._all)

    def _maker(self) -> str:
        return "list" if len(self._all) == 1 else f"lambda: {listed(['[]'] * len(self._all))}"

    def _load(self) -> str:
        return f"{packed(self._all)} = {self._state}"

    def _add(self, values: list[str], site: Site) -> None:
        code, how, lists, gap = self._code, self._how, self._lists, self._all[-1]
        if self._gap:
            code.add(f"if {gap} and {gap}[0]: {gap}[0] -= 1")
        with code.block("else:") if self._gap else nullcontext():
            code.add(self._appends(values))
            if how.size is not None:
                with code.block(f"if len({lists[0]}) == {how.size}:"):
                    self._send_first(values[-1], needs_copy=bool(self._overlaps or how.key))
                    code.add(f"{gap}[:] = [{self._gap}]" * bool(self._gap))

    def _send_first(self, key: str, needs_copy: bool) -> None:
        """Send the oldest window, and drop the rows before the next."""
        self._send(key, [f"{rows}.copy()" if needs_copy else rows for rows in self._lists])
        before_next = "0" if self._how.step == 1 else f":{self._how.step}"
        self._code.add(
            "; ".join(f"del {rows}[{before_next}]" if needs_copy else f"{rows} = []" for rows in self._lists)
        )

    def _flush(self, key: str) -> None:
        if self._how.partial:
            with self._code.block(f"{'while' if self._overlaps else 'if'} {self._lists[0]}:"):
                if self._overlaps:
                    self._send_first(key, needs_copy=True)
                else:
                    self._send(key, self._lists)


class _Timed(Windows):
    """Appends a row if its stamp is within the lane of the row before."""

    def _prepare(self) -> None:
        from flowline.engine import time_windows  # Here, as exact stamps need modules that are slow to import.

        code, self._runtime = self._code, time_windows
        self._timing, self._low, self._high = map(code.temporary, ("timing", "low", "high"))
        make = code.name(partial(time_windows.Timing, self._op.step), "Timing")
        code.prologue.append(f"{self._timing} = {make}(run)")

    def _start_scope(self) -> str:
        return f"{self._timing}.scope_is_new = True; {super()._start_scope()}"

    def _add(self, values: list[str], site: Site) -> None:
        stamp = values[len(self._lists)]
        unlike = site._replace(clearer=f"{self._timing}.refusal({stamp})", compares=True)
        # The short branch comes first, because CPython 3.11 speeds up a comparison only before a short jump.
        self._code.add(f"if {self._low} <= {stamp} and {stamp} < {self._high}: {self._appends(values)}", unlike)
        with self._code.block("else:"):
            self._change_lane(stamp, values, site)

    def _change_lane(self, stamp: str, values: list[str], site: Site) -> None:
        raise NotImplementedError

    def _send_at(self, position: str, key: str, lists: list[str]) -> None:
        self._send(key, lists, position, f"{self._timing}.start({position})")


class _Tumbling(_Timed):
    """Time windows of which one is open at a time, and the next starts where it ends."""

    def _prepare(self) -> None:
        super()._prepare()
        self._position, self._stride = map(self._code.temporary, ("position", "stride"))
        self._code.prologue.append(f"{self._stride} = 0")
        self._lane = [self._low, self._high, self._position, *self._lists]
        self._empty: list[Any] = [self._runtime.NEVER, None, self._runtime.BEFORE_ALL, *[None] * len(self._lists)]

    def _new(self) -> str:
        return f"{listed(self._lane)} = {self._code.name(self._empty, 'no_window')}"

    def _maker(self) -> str:
        return f"{self._code.name(self._empty, 'no_window')}.copy"

    def _load(self) -> str:
        return f"{listed(self._lane)} = {self._state}"

    def _change_lane(self, stamp: str, values: list[str], site: Site) -> None:
        code, timing, stride, position = self._code, self._timing, self._stride, self._position
        # Without a unit, a scope's first stamp has to be looked at, unless it is surely milliseconds.
        is_clear = "" if self._how.unit else f" and ({self._lists[0]} or {stamp} < 1_000_000_000)"
        with code.block(f"if {stride} and type({stamp}) is int{is_clear}:"):
            code.add(f"at = {stamp} // {stride}; low = {stamp}; high = at * {stride} + {stride}")
            code.add(f"{timing}.scope_is_new = False")
        with code.block("else:"):
            code.add(f"at, low, high = {timing}.clock_for({stamp}).tumble({stamp}); {stride} = {timing}.stride", site)
        with code.block(f"if at > {position}:"):
            self._flush(values[-1])
            code.add("; ".join(f"{rows} = [{value}]" for rows, value in zip(self._lists, values, strict=False)))
            code.add(f"{position} = at; {self._low} = low; {self._high} = high")
            code.add(f"{self._state}[:] = {listed(self._lane)}" * bool(self._how.key))
        code.add(f"elif at == {position}: {self._appends(values)}")
        code.add(f"else: {timing}.late({stamp}, row)", site)

    def _flush(self, key: str) -> None:
        with self._code.block(f"if {self._lists[0]}:"):
            self._send_at(self._position, key, self._lists)


class _Sliding(_Timed):
    """Any other time windows."""

    def _new(self) -> str:
        return f"{self._state} = {self._maker()}(); {self._load()}"

    def _maker(self) -> str:
        windows = self._code.name(self._runtime.TimeWindows, "TimeWindows")
        return f"{self._code.name(partial, 'partial')}({windows}, {self._timing}, {len(self._lists)})"

    def _load(self) -> str:
        return f"{listed([self._low, self._high, *self._lists])} = {self._state}.lane"

    def _change_lane(self, stamp: str, values: list[str], site: Site) -> None:
        self._send_all(f"{self._state}.advance({stamp}, row)", values[-1], site)
        self._code.add(f"{self._load()}; {self._appends(values)}")

    def _flush(self, key: str) -> None:
        self._send_all(f"{self._state}.finish()", key)

    def _send_all(self, windows: str, key: str, site: Site | None = None) -> None:
        with self._code.block(f"for at, window in {windows}:", site):
            self._send_at("at", key, [f"window[{index}]" for index in range(len(self._lists))])
            self._code.add("window = None")


def windows_of(op: ops.Cut, code: StageCode) -> Windows:
    how = op.step.windowing
    kind = _Counted if not how.stamp else _Tumbling if how.size == how.step and not how.lateness else _Sliding
    return kind(op, code)
