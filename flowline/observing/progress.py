"""Progress bars: text on standard error, or a widget in a notebook that has ipywidgets."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
_REFRESH_SECONDS = 0.1


def bar(total: int | None, unit: str, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")  # The text bar works in a notebook too.
        from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # Its thread would outlive the run.

    return Bar(total=total, unit=unit, **options)


def shown(rows: Iterable[T], total: int | None, **options: Any) -> Generator[T, None, None]:
    """`rows`, counted on a bar as they pass. However it ends, it closes both."""
    try:
        with bar(total, " rows", iterable=rows, **options) as counted:
            yield from counted
    finally:
        getattr(rows, "close", lambda: None)()


def followed(
    rows: Generator[T, None, None], total: int | None, position: Callable[[], int]
) -> Generator[T, None, None]:
    """`rows`, while a thread shows `position()`. So the bar moves even while no row comes out."""
    ended = threading.Event()

    def follow() -> None:
        while not ended.wait(_REFRESH_SECONDS):
            counted.update(max(position() - counted.n, 0))

    with closing(rows), bar(total, " rows", mininterval=0, miniters=0) as counted:
        thread = threading.Thread(target=copy_context().run, args=(follow,), name="flowline progress", daemon=True)
        thread.start()
        try:
            yield from rows
            counted.n = position()
        finally:
            ended.set()
            if thread is not threading.current_thread():  # Garbage collection can close a stream on any thread.
                thread.join()
