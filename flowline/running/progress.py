"""Progress bars: text on standard error, or a widget in a notebook that has ipywidgets."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from flowline.engine.runtime.counts import RowCounts
from flowline.engine.runtime.threads import join, start_thread
from flowline.model.verbs import FlatMapStep

T = TypeVar("T")
_LOOK_SECONDS = 0.1
#: A bar that has not moved is drawn this seldom, so that its clock runs and yet a log file stays small.
_IDLE_SECONDS = 2.0


def _bar(total: int | None, unit: str, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # The text bar works in a notebook too.
        from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        """This bar has no monitor thread, which would outlive the run."""

        monitor_interval = 0

    return Bar(total=total, unit=unit, **options)


def shown(rows: Iterable[T], total: int | None, **options: Any) -> Generator[T, None, None]:
    """`rows`, counted on a bar as they pass. However it ends, it closes both."""
    try:
        with _bar(total, " rows", iterable=rows, **options) as bar:
            yield from bar
    finally:
        getattr(rows, "close", lambda: None)()


@contextmanager
def following(total: int | None, unit: str, state: Callable[[], tuple[int, str]]) -> Iterator[None]:
    """Within this, a thread shows `state()`: a count, and a remark. So the work itself need not draw."""
    ended = threading.Event()

    def follow() -> None:
        last, due, is_last = (0, ""), 0.0, False
        while not is_last:
            is_last, now = ended.wait(_LOOK_SECONDS), state()
            if now != last or time.monotonic() > due:
                last, due, bar.n = now, time.monotonic() + _IDLE_SECONDS, max(now[0], bar.n)
                bar.set_postfix_str(now[1])

    with _bar(total, unit) as bar:
        thread = start_thread(follow, "flowline progress")
        try:
            yield
        finally:
            ended.set()
            join(thread, None)


def of_stream(rows: Generator[T, None, None], total: int | None, counts: RowCounts) -> Generator[T, None, None]:
    """`rows`, with a bar of the input rows that are done. It also counts expanded rows, for an input that is long."""
    first, is_done = next(iter(counts.labels)), False
    expanding = [step for step in counts.labels if isinstance(step, FlatMapStep)][-1:]

    def state() -> tuple[int, str]:
        totals = counts.totals()
        read = totals[first, "rows_out"]
        # A row may be under way in the steps until the one after it has left every queue.
        done = read if is_done else counts.first_unfinished(read) - 1
        return done, "".join(f"{counts.labels[step]}: {totals[step, 'rows_out']:,}" for step in expanding)

    with closing(rows), following(total, " rows", state):
        yield from rows
        is_done = True
