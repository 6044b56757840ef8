"""Serves a task inside another process: one of flowline's own, or one of an executor."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flowline.engine.mail import with_mail
from flowline.engine.resources import Resources
from flowline.engine.tasks import Args, Task
from flowline.engine.weight import Gauge
from flowline.engine.workers.skips import Recorder, Skip, numbers_of
from flowline.engine.workers.transfer import Travelling
from flowline.model.failures import Failed
from flowline.model.iterators import stop

#: A chunk is meant to take this long: enough to hide a round trip, and too little to unbalance the workers.
CHUNK_SECONDS = 0.01
#: Past this, or twice that time, a worker hands back the rest of a chunk.
CHUNK_BYTES = 6 << 20
_MAX_CHUNK_ROWS = 1024
_END = object()
_UNCHANGING = frozenset([int, float, bool, str, bytes, type(None), type])
#: A longer tuple, list or dict is data, and not a row whose fields are worth a look each.
_MAX_FIELDS = 16


class LAST:
    """Follows a parent's last child. It is a class so that it pickles as itself."""


def next_chunk_size(size: int, done: int, seconds: float, was_cut: bool) -> int:
    """How many rows to send next, now that `done` took `seconds`."""
    fitting = done if was_cut and seconds < CHUNK_SECONDS else int(done * CHUNK_SECONDS / max(seconds, 1e-6))
    return max(1, min(fitting, 4 * size, _MAX_CHUNK_ROWS))


class Server:
    """A task, its operators set up, and the loop on which its coroutines run."""

    def __init__(self, task: Task) -> None:
        self.task, self._functions = task, [step.func for step in task.steps]
        self._runner: Any = None
        self._operators: dict[int, Any] = {}
        #: Stands for the outer run, for a function that is a pipeline.
        self._outer = Recorder(Resources([]), (), numbers_of(task.steps)) if task.nests else None
        if self._outer:
            self._outer.resources.hold(self)
        for step in task.steps:
            if step.operator and id(step.operator) not in self._operators:
                self._complete(step.operator.setup())
                self._operators[id(step.operator)] = step.operator

    def close(self) -> None:
        while self._operators:
            self._complete(self._operators.popitem()[1].teardown())
        if self._runner:
            self._runner.close()
        if self._outer:
            self._outer.resources.release(self)

    def wrap(self, wrappers: Sequence[Callable[[Any], Any]]) -> None:
        """Put one of `wrappers` around each step's function, or with none, go back to the functions themselves."""
        for index, (step, function) in enumerate(zip(self.task.steps, self._functions, strict=True)):
            step.func = wrappers[index](function) if wrappers else function

    def take_skips(self) -> list[Skip]:
        return self._outer.take() if self._outer else []

    def _complete(self, result: Any) -> Any:
        if not inspect.iscoroutine(result):
            return result
        import asyncio

        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(result)

    def attempt(self, args: Args, index: int = 0) -> Any:
        """`index` is the row's in its chunk."""
        if self._outer:
            with self._outer.calling(index):
                return self.task.attempt(*args)
        if not self.task.step.is_async:
            return self.task.attempt(*args)
        outcome = self._complete(self.task.attempt_async(*args))
        return self._each(outcome) if self.task.is_lazy and hasattr(outcome, "__anext__") else outcome

    def _each(self, rows: Any) -> Iterator[Any]:
        async def step() -> Any:
            return await anext(rows, _END)

        while (row := self._complete(step())) is not _END:
            yield row

    def outcomes(self, rows: Sequence[Args], progress: Any) -> Iterator[Any]:
        is_plain, attempt = not (self.task.step.is_async or self._outer), self.task.attempt
        for progress[0], args in enumerate(rows):
            yield attempt(*args) if is_plain else self.attempt(args, progress[0])

    def families(self, parents: list[Args], progress: Any) -> Iterator[Any]:
        """A lazy flat_map's rows, with `LAST` after those of each parent. Clearing `parents` makes that the end."""
        for progress[0], args in enumerate(parents):
            yield from self.children(args, progress[0])
            yield LAST

    def children(self, args: Args, index: int = 0) -> Iterator[Any]:
        """A lazy flat_map's rows, the last of which may be a `Failed`."""
        rows = self.attempt(args, index)
        try:
            yield from (rows,) if type(rows) is Failed else rows
        except GeneratorExit:
            raise
        except BaseException as error:
            yield self.task.failed(error, args)
        finally:
            stop(rows)


def unshared(items: Iterator[Any]) -> Iterator[Any]:
    """Results wait until their chunk is pickled, so a buffer that the function could fill again is copied."""
    for item in items:
        if type(item) in _UNCHANGING:
            yield item
        else:
            holder = [item]
            del item
            yield _own(holder, 0, depth=2)
            del holder


def _own(holder: Any, key: Any, depth: int) -> Any:
    is_shared, value = _references(holder, key) > _UNSHARED, holder[key]
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind in (tuple, list, dict) and depth and len(value) <= _MAX_FIELDS:
        value = value if not is_shared else dict(value) if kind is dict else [*value]  # Now its items are shared too.
        keys = value if kind is dict else range(len(value))
        parts = [_own(value, key, depth - 1) for key in keys]
        return dict(zip(keys, parts, strict=True)) if kind is dict else kind(parts)
    if numpy and kind is numpy.ndarray:
        return value.copy("K") if is_shared or value.base is not None else value
    return value.copy() if is_shared and kind in (list, dict, set, bytearray) else value


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(holder[key])


_UNSHARED = _references([object()], 0)


def take_chunk(items: Iterator[Any], count: int) -> tuple[list[Any], float]:
    """Up to `count` items, fewer if they are slow or heavy, and the seconds that they took."""
    taken: list[Any] = []
    start, gauge, weight, due = time.perf_counter(), Gauge(), 0, 1
    for item in items:
        taken.append(item)
        due -= 1
        if not due:
            due = gauge.measure(item)
            weight += gauge.last
        if len(taken) == count or time.perf_counter() - start > 2 * CHUNK_SECONDS or weight > CHUNK_BYTES:
            break
    return taken, time.perf_counter() - start


def until_failure(children: list[Any]) -> Iterator[Any]:
    for child in children:
        if type(child) is Failed:
            raise child.error
        yield child


def for_travel(outcome: Any, is_batch: bool) -> Any:
    return with_mail(_portable(outcome, is_batch))


def _portable(outcome: Any, is_batch: bool) -> Any:
    if type(outcome) is Failed:
        return Travelling(outcome)
    return [_portable(row, False) for row in outcome] if is_batch else outcome
