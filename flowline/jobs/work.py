"""One node's work, in this process or another: load the inputs, call the function, save the outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import CoroutineType
from typing import Any

from more_itertools import consume

from flowline.api.pipeline import Pipeline
from flowline.engine.run import bystanders, witness
from flowline.errors import SchemaError
from flowline.io import IO, Generic, Pickle, Value
from flowline.io.pickle import unpickled
from flowline.io.records import materialised, stop
from flowline.jobs.copies import own_copy
from flowline.jobs.machines import Sign, is_local_server, signs_of
from flowline.jobs.places import is_durable, is_value, source_of
from flowline.model.failures import Failed, Failure
from flowline.model.preview import preview
from flowline.model.step import as_sequence
from flowline.running.results import Outcome, Result, Stream

_IMMUTABLE = frozenset({int, float, complex, str, bytes, bool, type(None)})


class Work:
    __slots__ = ("failures", "func", "inputs", "kept", "met", "outputs", "signs")

    def __init__(self, func: Callable[..., Any], inputs: Sequence[IO], outputs: Sequence[IO]) -> None:
        self.func, self.inputs, self.outputs = func, inputs, outputs
        self.failures: list[Failure] = []
        #: The module and name of each class and function that came in with the data, and so is the node's code too.
        self.met: set[tuple[str, str]] = set()
        #: By place, the outputs that cannot be loaded later.
        self.kept: dict[str, Any] = {}
        #: By place, what a worker must see to be sure that it shares those files with the driver.
        self.signs: dict[str, Sign] = {}

    def do(self) -> None:
        token, noting = witness.set(self.failures), unpickled.set(self.met)
        bystanders[id(self.failures)] = self.failures
        try:
            self._save(self._call())
        finally:
            del bystanders[id(self.failures)]
            witness.reset(token)
            unpickled.reset(noting)
        if self.failures and (outer := witness.get()) is not None:
            outer += self.failures

    def _call(self) -> Sequence[Any]:
        result = self.func(*[self._load(data) for data in self.inputs])
        if type(result) is CoroutineType:
            result = _awaited(result)
        if len(self.outputs) == 1:
            return (result,)
        if not self.outputs:
            if isinstance(result, Iterator):  # Its work is yet to be done.
                consume(result)
            return ()
        values = None if isinstance(result, Outcome) else as_sequence(result)
        if values is None or len(values) != len(self.outputs):
            stop(result)
            got = f"a {type(result).__name__}" if values is None else f"{len(values)} values"
            raise SchemaError(
                f"A node with {len(self.outputs)} outputs returns a tuple with a value for each, "
                f"not {got}: {preview(result)}. Nothing was saved."
            )
        # One generator for two outputs would be empty for the second.
        repeated = {id(value): value for n, value in enumerate(values) if any(value is v for v in values[:n])}
        lists = {key: materialised(value) for key, value in repeated.items()}
        return [lists.get(id(value), value) for value in values]

    def _load(self, data: IO) -> Any:
        if is_value(data):
            value = data.load()
            return value if type(value) in _IMMUTABLE else own_copy(value, data)
        value = data.load()
        self.met.add((type(value).__module__, type(value).__qualname__))
        if isinstance(value, IO) and is_value(source := source_of(value)):
            return Value(own_copy(source.load(), source)).rows()
        return own_copy(value, data) if isinstance(data, Generic) else value

    def _save(self, values: Sequence[Any]) -> None:
        try:
            for output, value in zip(self.outputs, values, strict=True):
                output.save(value)
                if is_value(output):
                    self.kept[output.place] = output.load()
                elif isinstance(output, Generic) and output.read is None:
                    self.kept[output.place] = value
                if isinstance(value, Outcome) and not self.failures:
                    self.failures += value.failures
        except BaseException:
            consume(map(stop, values))
            raise

    def do_through(self, elsewhere: Pipeline) -> None:
        """Have a worker do it. What only this process can reach is loaded and saved here, and travels as values."""
        is_near = elsewhere._runner.output.parents[0].step.options.executor == "process"
        nodes = [*self.inputs, *self.outputs]
        here = {data.place for data in nodes if not _is_for_workers(data) or (not is_near and is_local_server(data))}
        while True:
            inputs = [self._packed(data) if data.place in here else data for data in self.inputs]
            work = Work(self.func, inputs, [_Parcel() if data.place in here else data for data in self.outputs])
            unsure = [[d for d in side if not (is_near or d.place in here)] for side in (self.inputs, self.outputs)]
            with signs_of(*unsure) as work.signs:
                reply = elsewhere(work)[0]
            if not isinstance(reply, set):
                break
            here |= reply
        values, met, failures = reply
        self.met |= met
        self.failures += [replace(failure, exception=failed.error) for failure, failed in failures]
        self.outputs = [data for data in self.outputs if data.place in here]
        self._save(values)

    def _packed(self, data: IO) -> IO:
        noting = unpickled.set(self.met)
        try:
            source = source_of(data)
            # A table's rows are not those of the DataFrame that it loads as, which has NaN for None.
            packed = Value(list(data._rows()) if source is not data and is_durable(data) else self._load(source))
        finally:
            unpickled.reset(noting)
        return packed if source is data else packed.rows()

    def __repr__(self) -> str:
        return f"<the work of {getattr(self.func, '__name__', type(self.func).__name__)}>"


class _Parcel(Value):
    """Stands for an output that the driver will save. A pipeline's rows keep the names of their columns."""

    def save(self, data: Any) -> None:
        if isinstance(data, Stream | Result):
            self._held[:] = [Result(list(data), data.columns, None)]
        else:
            super().save(data)


def do_in_worker(work: Work) -> tuple[Any, ...] | set[str]:
    """What came of it or, if it was not begun, the places that this machine does not share with the driver."""
    from flowline.engine.workers.transfer import Travelling

    if apart := {place for place, sign in work.signs.items() if not sign.is_here()}:
        return apart
    work.do()
    failures = [(replace(f, exception=Exception()), Travelling(Failed(f.exception, ""))) for f in work.failures]
    return list(work.kept.values()), work.met, failures


def _is_for_workers(data: IO) -> bool:
    """A pickle is not, since it may name the classes of a script or a notebook, which a worker cannot import."""
    return is_durable(data) and not isinstance(source_of(data), Pickle)


def _awaited(coroutine: Any) -> Any:
    """Run it on a thread of its own, since this one may have a running loop, as in a notebook."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, asyncio.run, coroutine).result()
