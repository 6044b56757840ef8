"""The rows that a pipeline gives: finished, in a `Result`, or lazily, in a `Stream`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice, repeat
from typing import Any, NamedTuple, Self, overload

from flowline.engine.events import Events
from flowline.engine.run import Run
from flowline.engine.tally import Tally
from flowline.model.failures import Failure
from flowline.model.iterators import stop
from flowline.model.preview import preview
from flowline.model.step import Step

_END = object()
Skipped = Mapping[tuple[Step, str, int], int]


class Streaming(NamedTuple):
    """The options of `Pipeline.stream`."""

    prefetch: int = 0
    live: bool = False
    stats: bool = False
    progress: bool = False


class Outcome:
    """What a run reports beside its rows."""

    __slots__ = ()
    #: The names of the output columns.
    columns: tuple[str, ...]

    def _report(self) -> tuple[list[Failure], Skipped]:
        raise NotImplementedError

    def _tally(self) -> Tally | None:
        return None

    @property
    def failures(self) -> list[Failure]:
        """The rows that steps with `on_error=` have dropped so far: the first 1,000. `stats` counts them all."""
        return list(self._report()[0])

    def stats(self) -> dict[str, dict[str, int]]:
        """For each step, how many rows it has left out because they were `late` or had `failed`.

        A stream also gives the `rows_in` and `rows_out` of its input, and with `stats=True` of each step. Any thread
        may ask while it runs.
        """
        stats: dict[str, dict[str, int]] = {}
        labels: Mapping[Step, str] = {}
        if tally := self._tally():
            labels, counts = tally.labels, tally.counts()
            for step, label in labels.items():
                taken = counts[step, "rows_out" if step.verb == "input" else "rows_in"]
                flow = {"rows_in": taken, "rows_out": counts[step, "rows_out"]}
                stats[label] = (flow if tally.has_steps or step.verb == "input" else {}) | {"late": 0, "failed": 0}
        for (step, kind, _), count in list(self._report()[1].items()):
            label = labels.get(step) or (f"inner {step.name}" if step.name in labels.values() else step.name)
            stats.setdefault(label, {"late": 0, "failed": 0})[kind] += count
        return stats


class _Rows(Outcome):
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
        return ({name: value} for name in self.columns for value in self) if self.columns else ({} for _ in self)


class Result(_Rows):
    """The rows of a finished run. Only `get` and `get_dict` take rows out of it."""

    __slots__ = ("_failures", "_rows", "_taken", "columns")

    def __init__(self, rows: list[Any], columns: tuple[str, ...], report: tuple[list[Failure], Skipped] | None) -> None:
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

    def _report(self) -> tuple[list[Failure], Skipped]:
        return self._failures or ([], {})

    def __repr__(self) -> str:
        return f"<Result of {len(self)} row{'s' * (len(self) != 1)} ({', '.join(self.columns)}): {preview(self[:7])}>"

    def _repr_html_(self) -> str:
        from flowline.display.tables import rows_html

        return rows_html(self.columns, [(row,) if len(self.columns) == 1 else row for row in self[:50]], len(self))


class Stream(_Rows):
    """The rows of a lazy run. It stops when it ends, fails, is closed, or is no longer referred to."""

    __slots__ = ("__weakref__", "_rows", "_run", "columns")

    def __init__(self, rows: Events, columns: tuple[str, ...], run: Run) -> None:
        self._rows, self.columns, self._run = rows, columns, run

    def __iter__(self) -> Iterator[Any]:
        return self._rows  # The generator itself: going through `__next__` would cost more than a cheap step.

    def __next__(self) -> Any:
        return next(self._rows)

    def _take(self) -> Any:
        return next(self._rows, _END)

    def _report(self) -> tuple[list[Failure], Skipped]:
        return self._run.failures, self._run.skipped

    def _tally(self) -> Tally | None:
        return self._run.tally

    def close(self) -> None:
        """Stop the run's threads and close its generators. With workers, `live` or `prefetch`, any thread may."""
        run, rows = self._run, self._rows
        if getattr(rows, "gi_running", False) and run.has_threads:
            run.close(release=False)
            return
        rows.close()
        if not run.bell.closed:
            stop(run.unstarted)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._run.note_error(error)
        self.close()

    def __repr__(self) -> str:
        return f"<Stream of ({', '.join(self.columns)})>"
