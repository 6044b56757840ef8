"""The rows that a pipeline gives: finished, in a `Result`, or lazily, in a `Stream`."""

from __future__ import annotations

import atexit
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from inspect import GEN_CREATED, getgeneratorstate
from itertools import islice, repeat
from typing import Any, NamedTuple, NoReturn, Self, overload

from flowline.engine.runtime.counts import RowCounts
from flowline.engine.runtime.events import Events
from flowline.engine.runtime.failure_log import FailureLog, Report
from flowline.engine.runtime.run import Run
from flowline.extras import require
from flowline.model.failures import Failure
from flowline.model.iterators import Chained
from flowline.model.preview import counted, preview
from flowline.model.run_group import end_saved_rows, note_used_up, tick, used_up
from flowline.model.step import FunctionStep, Step
from flowline.model.verbs import InputStep

_END = object()
_open: weakref.WeakKeyDictionary[Events, weakref.ref[Run]] = weakref.WeakKeyDictionary()


class Streaming(NamedTuple):
    """These are the options of `Pipeline.stream`."""

    prefetch: int = 0
    live: bool = False
    stats: bool = False
    progress: bool = False
    length: int | None = None  # Of the source, for the bar.


class Outcome:
    """An outcome is what a run reports beside its rows."""

    __slots__ = ()
    #: The names of the output columns.
    columns: tuple[str, ...]

    def _report(self) -> Report:
        raise NotImplementedError

    def _counts(self) -> RowCounts | None:
        return None

    @property
    def failures(self) -> list[Failure]:
        """The rows that steps with `on_error=` have dropped so far: the first 1,000. `stats` counts them all."""
        return list(self._report().failures)

    def stats(self) -> dict[str, dict[str, int]]:
        """For each step, how many rows it has left out because they were `late` or had `failed`.

        A stream also gives the `rows_in` and `rows_out` of its input, and with `stats=True` of each step. For a step
        with `cache=`, it gives the rows that were `cached`. Any thread may ask while it runs.
        """
        stats: dict[str, dict[str, int]] = {}
        labels: Mapping[Step, str] = {}
        if counts := self._counts():
            labels, totals = counts.labels, counts.totals()
            for step, label in labels.items():
                is_input, given = isinstance(step, InputStep), totals[step, "rows_out"]
                flow = {"rows_in": given if is_input else totals[step, "rows_in"], "rows_out": given}
                stats[label] = (flow if counts.has_steps or is_input else {}) | {"late": 0, "failed": 0}
                if isinstance(step, FunctionStep) and step.options.cache:
                    cache = counts.caches.get(step)
                    stats[label]["cached"] = cache.hits + cache.shared_results if cache else 0
        for (step, kind, _), count in list(self._report().skipped.items()):
            label = labels.get(step) or (f"inner {step.name}" if step.name in labels.values() else step.name)
            stats.setdefault(label, {"late": 0, "failed": 0})[kind] += count
        return stats


class _Rows(Outcome):
    """Has the ways to read rows that a result and a stream share."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        """Bare values for one output column, tuples for several."""
        raise NotImplementedError

    def _take(self) -> Any:
        raise NotImplementedError

    def get(self) -> list[Any] | None:
        """Take the next row as a list, or `None` at the end."""
        row = self._take()
        return None if row is _END else [row] if len(self.columns) == 1 else list(row)

    def get_dict(self) -> dict[str, Any] | None:
        """Take the next row as a dict, or `None` at the end."""
        row = self.get()
        return None if row is None else dict(zip(self.columns, row, strict=True))

    def to_list(self) -> list[list[Any]]:
        """The remaining rows, as lists."""
        return [[value] for value in self] if len(self.columns) == 1 else list(map(list, self))

    def dicts(self) -> Iterator[dict[str, Any]]:
        """The remaining rows, as dicts."""
        if len(self.columns) > 1:
            return map(dict, map(zip, repeat(self.columns), self))
        names = self.columns  # Not in a generator, which would look finished after an error.
        return map(lambda value: {names[0]: value} if names else {}, self)  # noqa: C417

    def to_arrow(self) -> Any:
        """The remaining rows, as an Arrow table. Blocks that reach the output are never made into rows."""
        require("pyarrow", extra="data")
        from flowline.io.table.incoming import Incoming

        return Incoming(self).table()

    def to_pandas(self) -> Any:
        """The remaining rows, as a pandas DataFrame."""
        return self._exposed("pandas")

    def to_polars(self) -> Any:
        """The remaining rows, as a Polars DataFrame."""
        return self._exposed("polars")

    def _exposed(self, library: str) -> Any:
        require(library, extra="data")
        table = self.to_arrow()
        from flowline.io.table.exposing import expose

        return expose(table, library)

    def _blocks(self) -> Iterator[dict[str, Any]] | None:
        """All rows as the columns of one block after another, if they can be had so."""
        return None


class Result(_Rows):
    """A result holds the rows of a finished run. Only `get` and `get_dict` take rows out of it."""

    __slots__ = ("_failures", "_rows", "_taken", "columns")

    def __init__(self, rows: list[Any], columns: tuple[str, ...], report: Report | None) -> None:
        self._rows = rows
        self.columns = columns
        self._failures = report
        self._taken = 0

    @property
    def size(self) -> int:
        """The number of remaining rows."""
        return len(self)

    def __len__(self) -> int:
        return len(self._rows) - self._taken

    def __iter__(self) -> Iterator[Any]:
        return islice(self._rows, self._taken, None) if self._taken else iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        try:
            found = range(self._taken, len(self._rows))[index]
        except IndexError:
            raise IndexError(f"This result has {len(self)} rows, so there is no row {index}.") from None
        except TypeError:
            raise TypeError(f"A result is indexed by row number, not by {index!r}. For columns, use dicts().") from None
        return [self._rows[i] for i in found] if isinstance(found, range) else self._rows[found]

    def _take(self) -> Any:
        if self._taken == len(self._rows):
            return _END
        self._taken += 1
        return self._rows[self._taken - 1]

    def _report(self) -> Report:
        return Report(*self._failures or ())

    def _check_for_saving(self, was_read: bool) -> None:
        self._report().outages.check()

    def __repr__(self) -> str:
        return f"<Result of {counted(len(self), 'row')} ({', '.join(self.columns)}): {preview(self[:7])}>"

    def _repr_html_(self) -> str:
        from flowline.display.tables import rows_html

        return rows_html(self.columns, [(row,) if len(self.columns) == 1 else row for row in self[:50]], len(self))


class Ending:
    """Decides what a stream does once its generator has nothing more: end, or raise if that was not really the end."""

    __slots__ = ("_is_being_saved", "_log", "_run", "_was_reached", "rows")

    def __init__(self, run: Run, log: FailureLog) -> None:
        self._run, self._log = run, log
        self._was_reached = self._is_being_saved = False
        #: What the stream's readers iterate over.
        self.rows: Callable[[], Chained | None] = lambda: None

    def reach(self) -> None:
        self._run.check_complete()
        if self._is_being_saved:  # A writer of the user's own may commit as soon as the rows end.
            self._log.outages.check()
            end_saved_rows(has_rows=self._run.source.rows_read() > 0)
        self._was_reached = True
        if (rows := self.rows()) is not None:
            rows.__class__, vars(rows)["ended"] = _UsedUp, tick()

    def check_for_saving(self, was_read: bool) -> None:
        if self._was_reached and not was_read:
            raise used_up("This stream")
        self._is_being_saved = True
        if was_read:
            self._log.outages.check()


class _UsedUp(Chained):
    """A stream's iterator takes this class at its end, so that a save hears of it through any generator around it."""

    ended: int

    def __next__(self) -> NoReturn:
        note_used_up(self.ended)
        raise StopIteration


class Stream(_Rows):
    """A stream gives the rows of a lazy run. It stops when it ends, fails, is closed, or is no longer referred to.

    Reading one that was closed before its end, or has failed, raises `IncompleteError`.
    """

    __slots__ = ("__weakref__", "_ending", "_generator", "_in_blocks", "_log", "_rows", "_run", "columns")

    def __init__(
        self,
        rows: Events,
        columns: tuple[str, ...],
        run: Run,
        log: FailureLog,
        in_blocks: Callable[[], Events | None] | None = None,
    ) -> None:
        self._in_blocks = in_blocks
        self.columns, self._run, self._log, self._generator = columns, run, log, rows
        self._ending = Ending(run, log)
        _open[rows] = weakref.ref(run)
        self._rows = Chained.ending_with(rows, self._ending.reach)
        self._ending.rows = weakref.ref(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return self._rows  # Going through `__next__` would cost more than a cheap step.

    def __next__(self) -> Any:
        return next(self._rows)

    def _take(self) -> Any:
        return next(self._rows, _END)

    def _blocks(self) -> Iterator[dict[str, Any]] | None:
        has_begun = getgeneratorstate(self._generator) != GEN_CREATED
        if has_begun or not (blocks := self._in_blocks and self._in_blocks()):
            return None
        self._generator.close()
        self._generator, _open[blocks] = blocks, weakref.ref(self._run)
        whole = Chained.ending_with(blocks, self._ending.reach)
        return (block.owned(self.columns) for block in whole)

    def _report(self) -> Report:
        return self._log.report()

    def _counts(self) -> RowCounts | None:
        return self._run.counts

    def _check_for_saving(self, was_read: bool) -> None:
        self._ending.check_for_saving(was_read)

    def close(self) -> None:
        """Stop the run's threads and close its generators. With workers, `live` or `prefetch`, any thread may."""
        run = self._run
        if getattr(self._generator, "gi_running", False) and run.has_threads:
            run.close(release=False)
            return
        self._generator.close()
        if not run.wakeup.closed:
            run.source.close()  # In case the run never started.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._run.note_error(error)
        self.close()

    def __repr__(self) -> str:
        return f"<Stream of ({', '.join(self.columns)})>"


@atexit.register
def _close_streams() -> None:
    """Later, Python may have emptied the modules that closing a stream needs."""
    for reference in _open.keyrefs():
        if (rows := reference()) and getattr(rows, "gi_suspended", False) and (run := _open[rows]()):
            run.close(SystemExit(), wait=False, release=False)
            with suppress(ValueError):  # Another thread has just begun to read it.
                rows.close()
