"""One node's work, in this process or another: load the inputs, call the function, save the outputs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from more_itertools import consume

from flowline.api.pipeline import Pipeline
from flowline.errors import SchemaError
from flowline.fingerprint.reads import current, unrecorded
from flowline.io import IO, Generic, Pickle, Rows, Value
from flowline.io.records import materialised, stop
from flowline.jobs import watching
from flowline.jobs.annotations import fitted
from flowline.jobs.copies import IMMUTABLE, own_copy
from flowline.jobs.machines import Sign, is_local_server, signs_of
from flowline.jobs.places import is_value, source_of
from flowline.jobs.threads import awaited
from flowline.model.failures import Failed
from flowline.model.preview import preview
from flowline.model.run_group import RunGroup, current_groups
from flowline.model.step import as_sequence
from flowline.running.results import Outcome, Result, Stream


class Work:
    __slots__ = ("func", "inputs", "is_watched", "kept", "outputs", "signs", "takes")

    def __init__(
        self, func: Callable[..., Any], inputs: Sequence[IO], outputs: Sequence[IO], takes: Mapping[int, str]
    ) -> None:
        self.func, self.inputs, self.outputs, self.takes = func, inputs, outputs, takes
        #: By place, the outputs that cannot be loaded later.
        self.kept: dict[str, Any] = {}
        #: By place, what a worker must see to be sure that it shares those files with the driver.
        self.signs: dict[str, Sign] = {}
        #: Whether a worker is to record what it reads.
        self.is_watched = False

    def do(self, group: RunGroup) -> None:
        """`group` is open, and hears from the runs of the node's pipelines."""
        self._save(self._call(), group)

    def _call(self) -> Sequence[Any]:
        arguments = [*map(_load, self.inputs)]
        for at, wanted in self.takes.items():
            arguments[at] = fitted(arguments[at], wanted, self.inputs[at])
        result = self.func(*arguments)
        if type(result) in (CoroutineType, AsyncGeneratorType):
            result = awaited(result if type(result) is CoroutineType else _listed(result))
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

    def _save(self, values: Sequence[Any], group: RunGroup) -> None:
        try:
            for output, value in zip(self.outputs, values, strict=True):
                group.raise_if_incomplete()  # The node may have made a list of the rows, which hides their gaps.
                watching.save(output, value)
                if is_value(output):
                    self.kept[output.place] = output.load()
                elif isinstance(output, Generic) and output.read is None:
                    self.kept[output.place] = value
                if isinstance(value, Outcome) and not group.failures:  # Its run may be older than the group.
                    group.failures += value.failures
            group.raise_if_incomplete()
        except BaseException:
            consume(map(stop, values))
            raise

    def do_through(self, group: RunGroup, elsewhere: Pipeline, is_near: bool) -> None:
        """Have a worker do it. What only this process can reach is loaded and saved here, and travels as values."""
        nodes, reads = [*self.inputs, *self.outputs], current()
        here = {data.place for data in nodes if not _is_for_workers(data) or (not is_near and is_local_server(data))}
        while True:
            inputs = [_packed(data) if data.place in here else data for data in self.inputs]
            work = Work(self.func, inputs, [_Parcel() if d.place in here else d for d in self.outputs], self.takes)
            work.is_watched = reads is not None
            unsure = [[d for d in side if not (is_near or d.place in here)] for side in (self.inputs, self.outputs)]
            with unrecorded(), signs_of(*unsure) as work.signs:
                reply = elsewhere(work)[0]
            if not isinstance(reply, set):
                break
            here |= reply
        values, their_reads, failures = reply
        if reads is not None:
            reads.merge(their_reads)
        for (failure, failed), each in product(failures, current_groups()):
            each.add_failure(replace(failure, exception=failed.error))
        self.outputs = [data for data in self.outputs if data.place in here]
        self._save(values, group)

    def __repr__(self) -> str:
        return f"<the work of {getattr(self.func, '__name__', type(self.func).__name__)}>"


def _load(data: IO) -> Any:
    value = watching.load(data)
    if is_value(data) or isinstance(data, Generic):
        return value if type(value) in IMMUTABLE else own_copy(value, data)
    if isinstance(value, Rows) and is_value(value.source):
        return replace(value, source=Value(own_copy(value.source.load(), value.source)))
    return value


def _packed(data: IO) -> IO:
    if (source := source_of(data)) is data:
        return Value(_load(data))
    # A table's rows are not those of the DataFrame that it loads as, which has NaN for None.
    return Value(list(_load(data)) if data.is_durable() else _load(source)).rows()


async def _listed(rows: AsyncIterator[Any]) -> list[Any]:
    return [row async for row in rows]


class _Parcel(Value):
    """Stands for an output that the driver will save. A pipeline's rows keep the names of their columns."""

    def save(self, data: Any) -> None:
        if isinstance(data, Stream | Result):
            self._held[:] = [Result(list(data), data.columns, None)]
        else:
            super().save(data)


def do_in_worker(work: Work, nodes: object = ()) -> tuple[Any, ...] | set[str]:
    """What came of it or, if it was not begun, the places that this machine does not share with the driver.

    `nodes` are not used. As a part of the step's function, they have workers sent the module settings that they reach.
    """
    from flowline.engine.workers.remote.pickling import PicklableFailure

    if apart := {place for place, sign in work.signs.items() if not sign.is_here()}:
        return apart
    watch = watching.watching([*work.inputs, *work.outputs]) if work.is_watched else nullcontext()
    with watch as reads, RunGroup() as group:
        work.do(group)
    failures = [(replace(f, exception=Exception()), PicklableFailure(Failed(f.exception, ""))) for f in group.failures]
    return list(work.kept.values()), reads, failures


def can_be_sent(func: object) -> bool:
    from flowline.engine.workers.remote.pickling import Codec

    try:
        Codec().dumps(func)
    except Exception:
        return False  # Its own node will fail with the reason.
    return True


def _is_for_workers(data: IO) -> bool:
    """A pickle is not, since it may name the classes of a script or a notebook, which a worker cannot import."""
    return data.is_durable() and not isinstance(source_of(data), Pickle)
