"""A compiled chain, and the ways to run it."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

from flowline.api.drawable import Drawable
from flowline.engine.runtime.failure_log import FailureLog
from flowline.engine.runtime.reads import current_reads
from flowline.errors import SchemaError
from flowline.model.options import whole_number
from flowline.running.results import Result, Stream

if TYPE_CHECKING:
    from flowline.display.diagram import Diagram
    from flowline.observing.report import Profile
    from flowline.observing.trace import Trace
    from flowline.running.async_stream import AsyncStream
    from flowline.running.runner import Runner
    from flowline.training.dataset import Dataset

_ASYNC_PREFETCH = 64


class Pipeline(Drawable):
    """A pipeline is what `.output(...)` gives. It holds no rows between runs, and many threads may use it at once.

    Operators stay set up, and worker processes alive, until `close()`, the end of `with`, or the last reference.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def input_schema(self) -> dict[str, Any]:
        """The input columns, with their types."""
        return self._runner.input.outputs.schema()

    @property
    def output_schema(self) -> dict[str, Any]:
        """The output columns, with their types."""
        return dict(zip(self._runner.columns, self._runner.output.types, strict=True))

    def __call__(self, /, *values: Any, **named: Any) -> Result:
        """Run over one input row."""
        runner = self._runner
        if named or len(values) != len(runner.names):
            values = self._row(values, named)
        if (run := runner.shared_run) and current_reads() is None:
            rows: Any = values if len(values) == 1 else (values,)
            for generator in runner.plain.generators:
                rows = generator(rows, run, None)
            run.resources.stats.calls += 1
            try:
                return Result([*rows], runner.columns, None)
            except Exception:
                run.resources.stats.failures += 1
                raise
        log = FailureLog(runner.names)
        return Result([*runner.call(values, log)], runner.columns, log.report())

    def batch(self, rows: Iterable[Any], *, seed: int | None = None, progress: bool = False) -> list[Result]:
        """Make one run for each of `rows`. Steps with workers or `batch_size=` work across them."""
        return self._runner.batch(rows, seed, progress)

    def stream(
        self,
        rows: Iterable[Any],
        *,
        prefetch: int = 0,
        live: bool = False,
        seed: int | None = None,
        stats: bool = False,
        progress: bool = False,
    ) -> Stream:
        """Make one lazy run over all `rows`, which may never end.

        With one input column, each item is the value itself; with several, a sequence or a mapping. A
        table gives its columns by name. `live=True` reads `rows` on a thread of its own, so that finished
        rows never wait for a slow source. `prefetch=N` moves the whole run to one, N rows ahead. `seed`
        fixes the draws of `shuffle` and of random steps; without it, each run differs. `stats=True` counts
        each step's rows for `Stream.stats`, and `progress=True` shows a bar of the input rows that are done.
        """
        prefetch = whole_number(prefetch, "prefetch", "stream", least=0) if prefetch else 0
        runner, tracking = self._runner, self._runner.tracking(seed)
        return runner.stream(runner.source(rows), runner.streaming(rows, prefetch, live, stats, progress), tracking)

    def dataset(
        self,
        source: Any,
        *,
        shuffle: bool = False,
        seed: int = 0,
        shard: tuple[int, int] | None = None,
        uneven: Literal["drop", "pad"] | None = None,
        steps_per_epoch: int | None = None,
        prefetch: int = 0,
        progress: bool = False,
    ) -> Dataset:
        """The rows of `stream(source)`, epoch after epoch, with a position that can be saved.

        `shuffle` permutes the source's rows or files in each epoch. `shard=(index, count)` reads one of
        `count` disjoint parts, which `uneven` makes equally long. `steps_per_epoch` gives exactly so
        many rows, reading the shard again if need be.

        >>> from flowline import pipe
        >>> batches = pipe.input("n").window("n", "batch", 2, 2, list).output("batch").dataset(range(5), shuffle=True)
        >>> len(batches), list(batches) == list(batches), batches.epoch
        (3, False, 2)
        """
        from flowline.training.dataset import Dataset

        return Dataset(self._runner, source, shuffle, seed, shard, uneven, steps_per_epoch, prefetch, progress)

    async def acall(self, /, *values: Any, **named: Any) -> Result:
        """Run over one input row, without blocking the running event loop."""
        if named or len(values) != len(self._runner.names):
            values = self._row(values, named)
        return await self._runner.acall(values)

    def astream(
        self,
        rows: Iterable[Any] | AsyncIterable[Any],
        *,
        prefetch: int = _ASYNC_PREFETCH,
        live: bool = False,
        seed: int | None = None,
        stats: bool = False,
        progress: bool = False,
    ) -> AsyncStream:
        """`stream` for `async for`. The run has a thread of its own, up to `prefetch` rows ahead."""
        prefetch = whole_number(prefetch, "prefetch", "astream")
        return self._runner.astream(rows, self._runner.streaming(rows, prefetch, live, stats, progress), seed)

    def profile(
        self,
        rows: Iterable[Any],
        *,
        consumer: Callable[[Any], object] | None = None,
        prefetch: int = 0,
        live: bool = False,
        seed: int | None = None,
    ) -> Profile:
        """Stream all `rows` with every call timed, and report the bottleneck and what would help.

        `consumer` is called with each output row, in place of the loop that would read the stream.
        """
        from flowline.observing.profiling import profile

        return profile(self._runner, rows, consumer, whole_number(prefetch, "prefetch", "profile", least=0), live, seed)

    def trace(self, /, *values: Any, **named: Any) -> Trace:
        """Run over one input row, and record each step's inputs and outputs. An error is recorded, and not raised.

        >>> from flowline import pipe
        >>> pipe.input("text").map("text", "n", int).output("n").trace("7")
        input text='7'
        map int(text='7')
          -> n=7
        output n=7
        """
        from flowline.observing.trace import trace

        return trace(self._runner, self._row(values, named))

    def explain(self) -> str:
        """The stages and queues, each column's level and type, and what can grow with the input."""
        return self._runner.explain()

    def setup(self) -> None:
        """Set up the operators and start the worker processes now, and not in the first call. Raise if that fails."""
        self._runner.set_up()

    async def asetup(self) -> None:
        """`setup`, without blocking the running event loop."""
        await self._runner.async_calls.set_up(self._runner.set_up)

    def stats(self) -> dict[str, Any]:
        """Counts over all runs so far, as plain data for a health page. Any thread may ask at any time.

        `calls` counts the calls, batches and streams that have started, and `failures` those that have raised. Each
        of the `steps` has the rows on which it failed, those that are `waiting` for it, and its `batch_sizes`.

        >>> from flowline import pipe
        >>> p = pipe.input("word").map("word", "same", list, batch_size=2).output("same")
        >>> list(p.stream(["a", "b", "c"])), p.stats()["calls"], p.stats()["steps"]
        (['a', 'b', 'c'], 1, {'list': {'failures': 0, 'waiting': 0, 'batch_sizes': {1: 1, 2: 1}}})
        """
        return self._runner.stats()

    def close(self) -> None:
        """Tear down the operators and end the worker processes. A later run starts them again."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Pipeline ({', '.join(self._runner.names)}) -> ({', '.join(self._runner.columns)})>"

    def _diagram(self) -> Diagram:
        from flowline.display.chains import chain_diagram

        return chain_diagram(self._runner.output)

    def _row(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = self._runner.names
        rest = names[len(values) :]
        if len(values) > len(names) or named.keys() != set(rest):
            given = ", ".join([f"{len(values)} by position", *named])
            raise SchemaError(
                f"This pipeline takes one value for each of ({', '.join(names)}), but got {given}. "
                "For many rows, use stream or batch."
            )
        return (*values, *[named[name] for name in rest])
