"""`p.trace`: what went into and came out of each step, for one input row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from flowline.engine.runtime.failure_log import FailureLog
from flowline.engine.runtime.weight import weigh
from flowline.model.preview import preview, preview_row
from flowline.model.step import FunctionStep, as_sequence
from flowline.model.verbs import FilterStep, ReduceStep
from flowline.observing.watching import Watch, copy_of, watched
from flowline.running.runner import Runner

#: A trace keeps so many calls of each step, rows of each call and output rows. It keeps every call that raised.
MAX_KEPT = 100
#: Its text shows fewer, and it keeps only so many once its copies take `MAX_BYTES`.
_MAX_SHOWN = 5
MAX_BYTES = 128 << 20


@dataclass
class Call:
    """One call of a step's function, with copies of the values as they were then."""

    step: str
    verb: str
    inputs: dict[str, Any]
    #: One row for a map or a window, any number for a flat_map, and `{"kept": ...}` for a filter.
    outputs: list[dict[str, Any]] = field(default_factory=list)
    error: BaseException | None = None
    #: How many further rows a flat_map gave.
    omitted: int = 0


@dataclass(repr=False)
class Trace:
    """What `Pipeline.trace` gives: `calls` in the order in which they began, then the output `rows` or the `error`."""

    input: dict[str, Any]
    columns: tuple[str, ...]
    calls: list[Call] = field(default_factory=list)
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    error: BaseException | None = None
    #: For each step, how many further calls it got. Under "output", the number of further rows.
    omitted: Counter[str] = field(default_factory=Counter)

    def __getitem__(self, step: str) -> list[Call]:
        """The calls of one step."""
        if not (calls := [call for call in self.calls if call.step == step]):
            called = ", ".join(dict.fromkeys(call.step for call in self.calls)) or "none"
            raise KeyError(f"No step named {step!r} was called for this row. These were: {called}.")
        return calls

    def __repr__(self) -> str:
        lines, seen = [f"input {_row(self.input)}"], Counter[str]()
        unshown = self.omitted.copy()
        for call in self.calls:
            seen[call.step] += 1
            if seen[call.step] > _MAX_SHOWN and call.error is None:
                unshown[call.step] += 1
                continue
            lines.append(f"{call.verb} {call.step}({_row(call.inputs)})")
            lines += [f"  -> {_row(row)}" for row in call.outputs[:_MAX_SHOWN] if row]
            if more := len(call.outputs[_MAX_SHOWN:]) + call.omitted:
                lines.append(f"  -> and {more:,} more")
            if call.error is not None:
                lines.append(f"  raised {preview(call.error)}")
        more = len(self.rows[_MAX_SHOWN:]) + unshown.pop("output", 0)
        lines += [f"and {count:,} more calls of {step}" for step, count in unshown.items()]
        lines += [f"output {preview_row(self.columns, row)}" for row in self.rows[:_MAX_SHOWN]]
        if more:
            lines.append(f"and {more:,} more rows")
        if self.error is not None:
            lines.append(f"failed with {type(self.error).__name__}: {self.error}")
        return "\n".join(lines if self.rows or self.error is not None else [*lines, "no output"])

    def _repr_html_(self) -> str:
        from flowline.display.tables import trace_html

        return trace_html(self)


def trace(runner: Runner, values: Sequence[Any]) -> Trace:
    found = Trace(_copy(dict(zip(runner.names, values, strict=True))), runner.columns)
    keeper = _Keeper()

    def recorded(step: FunctionStep) -> FunctionStep:
        # One call at a time and in this process, so that calls keep their order and no value has to travel.
        options = replace(step.options, workers=1, has_workers_given=False, executor="thread", resources=())
        options = replace(options, cache=None)  # A hit would leave no call to show.
        return replace(watched(step, partial(_Recording, found, keeper, step, runner.labels[step])), options=options)

    copy = copy_of(runner, recorded)
    try:
        for row in copy.call(values, FailureLog(copy.names)):
            if len(found.rows) < keeper.most:
                found.rows.append(keeper.copy((row,) if len(runner.columns) == 1 else row))
            else:
                found.omitted["output"] += 1
    except Exception as error:
        found.error = error
    finally:
        copy.resources.close()
    return found


class _Keeper:
    """Counts a trace's calls and the bytes of its copies."""

    def __init__(self) -> None:
        self.calls, self._bytes = Counter[str](), 0

    @property
    def most(self) -> int:
        return MAX_KEPT if self._bytes < MAX_BYTES else _MAX_SHOWN

    def copy(self, value: Any) -> Any:
        self._bytes += weigh(value)
        return _copy(value)


class _Recording(Watch):
    def __init__(self, found: Trace, keeper: _Keeper, step: FunctionStep, label: str, args: Sequence[Any]) -> None:
        self._found, self._keeper, self._step, self._args = found, keeper, step, args
        self._call = Call(label, step.verb, {})
        keeper.calls[label] += 1
        self._is_kept = False
        found.omitted[label] += 1
        if keeper.calls[label] <= keeper.most:
            self._keep()

    def _keep(self) -> None:
        is_reduce = isinstance(self._step, ReduceStep)
        values = [self._keeper.copy([] if is_reduce and isinstance(arg, Iterator) else arg) for arg in self._args]
        self._call.inputs, self._is_kept = dict(zip(self._step.inputs, values, strict=False)), True
        self._found.calls.append(self._call)
        self._found.omitted -= Counter([self._call.step])

    def read(self, column: int, value: Any) -> None:
        if self._is_kept and len(values := self._call.inputs[self._step.inputs[column]]) < self._keeper.most:
            values.append(self._keeper.copy(value))

    def gave(self, value: Any) -> None:
        if self._is_kept and len(self._call.outputs) < self._keeper.most:
            self._call.outputs.append(self._keeper.copy(self._by_name(value)))
        else:
            self._call.omitted += 1

    def _by_name(self, value: Any) -> dict[str, Any]:
        names = ("kept",) if isinstance(self._step, FilterStep) else self._step.outputs
        if len(names) < 2:
            return dict.fromkeys(names, value)
        values = as_sequence(value)
        if values is None or len(values) != len(names):
            return {", ".join(names): value}  # The run is about to refuse it.
        return dict(zip(names, values, strict=True))

    def end(self, error: BaseException | None = None) -> None:
        # An error that passes through a reduce from its rows is that of an earlier step.
        if isinstance(error, Exception) and not any(call.error is error for call in self._found.calls):
            self._call.error = error
            if not self._is_kept:
                self._keep()


def _copy(value: Any, depth: int = 8) -> Any:
    """Containers and arrays are copied, since a later step may change them. Other objects could be whole models."""
    kind = type(value)
    if kind in (list, tuple) and depth:
        return kind(_copy(item, depth - 1) for item in value)
    if kind is dict and depth:
        return {key: _copy(item, depth - 1) for key, item in value.items()}
    if hasattr(kind, "detach") and hasattr(kind, "clone"):  # Tensors.
        return value.detach().clone()
    return deepcopy(value) if kind in (set, bytearray) or hasattr(kind, "__array_interface__") else value


def _row(values: dict[str, Any]) -> str:
    return preview_row(values, values.values())
