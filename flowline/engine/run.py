"""The state of one run, and the one way in which it stops."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from itertools import compress, repeat
from operator import length_hint
from typing import TYPE_CHECKING, Any

from flowline.engine.bell import Bell, Stopped
from flowline.engine.weight import weigh
from flowline.model.failures import Failed, Failure, forget_locals, traceback_as_text, with_note
from flowline.model.iterators import stop
from flowline.model.run_group import current_groups
from flowline.model.step import Step

if TYPE_CHECKING:
    from flowline.engine.resources import Resources
    from flowline.engine.tally import Tally

#: `.failures` keeps the first so many, within so many bytes of their values. All are logged and counted.
MAX_FAILURES = 1000
MAX_FAILURE_BYTES = 64 << 20
_MAX_TRACEBACKS = 10
#: How long closing waits for calls in progress. A call that takes longer ends its thread when it returns.
_GRACE_SECONDS = 2.0

_KNOW_THEIR_LENGTH: tuple[type, ...] = (type(iter([])), type(iter(())), type(iter(range(0))))
_with_threads: set[Run] = set()
_calling: ContextVar[tuple[Run, Any] | None] = ContextVar("calling", default=None)
#: Whoever sets a list here is given the failures of every run in that context.
witness: ContextVar[list[Failure] | None] = ContextVar("witness", default=None)
#: These lists, each under its id, are given the failures that have no witness, as on a thread that a user has started.
bystanders: dict[int, list[Failure]] = {}
_records = threading.RLock()  # Inner pipelines report their skipped rows from worker threads.


class Run:
    """What the stages of one run share. Generated code calls `open` first and `finish` last."""

    # Most runs never change these, and a one-row call should not pay for them.
    source: object = None
    #: The user's own iterator, for a stream to close if its run never starts.
    unstarted: object = None
    #: Whether the source gives its next item at once, so that reading ahead cannot hold up a finished row.
    source_is_ready = False
    #: Whether all rows come from a single call, whose only job needs no thread.
    is_call = False
    is_nested = False  # Whether it is a call from a step of another pipeline.
    outer: tuple[Run, Any] | None = None  # That pipeline's run and row, if they are in this process.
    has_workers = False
    was_interrupted = False
    #: The loop of `acall` or `astream`.
    callers_loop: Any = None
    #: What the random numbers of its rows are derived from.
    seed: tuple[int, ...] = ()
    blamed: BaseException | None = None
    alarm: float | None = None
    #: How long the next wait may ignore the bell, since workers have that much to do.
    nap: float | None = None
    tally: Tally | None = None  # Only streams count their rows.
    #: What worker processes put around a step's function while they serve this run. A profile times calls so.
    wrappers: Mapping[Step, Callable[[Any], Any]] = {}
    _rows_read: Callable[[], int] | None = None
    _failure_bytes = 0
    _is_open = False

    def __init__(self, resources: Resources, columns: tuple[str, ...]) -> None:
        self.resources, self.columns = resources, columns
        self.bell = Bell()
        self.failures: list[Failure] = []
        self.skipped: dict[tuple[Step, str, int], int] = {}
        self.per_row = False  # Whether `skipped` is kept apart for each input row.
        self.serial_functions: dict[object, Callable[..., Any]] = {}
        self._errors: Counter[Step] | None = None
        self._closers: list[Callable[[], object]] = []
        self._threads: list[threading.Thread] = []

    def open(self) -> None:
        self.unstarted = None
        if self.resources.needed:
            self.resources.open_run(self)
            self._is_open = True

    def finish(self) -> None:
        """Close the run from its own thread, which alone may close the source."""
        try:
            stop(self.source)
        except BaseException:
            self.close()
            raise
        self.source = self.blamed = None
        self.serial_functions.clear()
        if self._closers or self._is_open or self._threads:
            self.close(wait=not self.was_interrupted)

    def note_error(self, error: BaseException) -> None:
        """Called before an error unwinds the stages, so that Ctrl-C need not wait for calls in progress."""
        if isinstance(error, KeyboardInterrupt):
            self.was_interrupted = True
        elif type(error) is Stopped and isinstance(self.bell.closed, Exception):
            raise self.bell.closed from None  # Nobody closed the stream, so it must not just end.

    @contextmanager
    def calling(self, row: Any) -> Iterator[None]:
        """Within this, a pipeline that a step calls belongs to `row` of this run."""
        token = _calling.set((self, row))
        try:
            yield
        finally:
            with suppress(ValueError):  # Garbage collection can end a coroutine in any context.
                _calling.reset(token)

    def nest(self) -> None:
        """Make this the run of an inner pipeline."""
        self.is_nested, self.outer = True, _calling.get()

    def close(self, reason: BaseException | None = None, wait: bool = True, release: bool = True) -> None:
        """Stop every thread. If the run is read again, or is being read, it raises `reason`.

        Without `release`, its operators stay set up until its own thread, which may be inside one, finishes it.
        """
        self.bell.close(reason or Stopped())
        closers, self._closers = self._closers, []
        for closer in reversed(closers):
            closer()
        deadline = time.monotonic() + (_GRACE_SECONDS if wait else _GRACE_SECONDS / 10)
        for thread in self._threads[:]:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))
        self._threads.clear()
        _with_threads.discard(self)
        if self._is_open and release:
            self._is_open = False
            self.resources.close_run(self)

    @property
    def has_threads(self) -> bool:
        return self in _with_threads

    def on_close(self, closer: Callable[[], object]) -> None:
        _with_threads.add(self)
        self._closers.append(closer)
        if self.bell.closed:  # By another thread, just now.
            self.close()

    def forget(self, closer: Callable[[], object]) -> None:
        """Drop a closer that has run, since a branch of a fork starts anew for each row of its scope."""
        with suppress(ValueError):
            self._closers.remove(closer)

    def start_thread(self, target: Callable[[], object], name: str, joined: bool = True) -> threading.Thread:
        """Start a daemon thread, so that one stuck in a user's code never holds up exit."""
        thread = threading.Thread(target=copy_context().run, args=(target,), name=name, daemon=True)
        thread.start()
        if joined:
            if len(self._threads) % 256 == 255:
                self._threads = [other for other in self._threads if other.is_alive()]
            self._threads.append(thread)
        return thread

    def wait(self) -> None:
        """Block until the bell rings, or until the time of the alarm."""
        alarm, nap, self.alarm, self.nap = self.alarm, self.nap, None, None
        if nap and alarm is None:
            time.sleep(nap)
        self.bell.wait(None if alarm is None else alarm - time.perf_counter())

    def counted(self, rows: Iterator[Any]) -> Iterator[Any]:
        """`rows`, counted for less than `enumerate` costs, since the count is seldom read."""
        unread, total = (rows, length_hint(rows)) if type(rows) in _KNOW_THEIR_LENGTH else (None, sys.maxsize)
        unread = unread or repeat(True, total)
        self._rows_read = lambda: total - length_hint(unread)
        if self.tally:
            self.tally.rows_read = self._rows_read
        return rows if unread is rows else compress(rows, unread)

    def number(self, row: Any) -> int:
        """The input row's number, from the `row` of generated code: None, the number, or the number and the item."""
        if row is None:
            return max(self._rows_read() - 1, 0) if self._rows_read else 0
        return row[0] if type(row) is tuple else row  # type: ignore[no-any-return]

    def count_skipped(self, step: Step, kind: str, row: Any) -> int:
        """Gives how many such rows there now are."""
        if self.outer:
            return self.outer[0].count_skipped(step, kind, self.outer[1])
        key = (step, kind, self.number(row) if self.per_row else 0)
        with _records:
            count = self.skipped[key] = self.skipped.get(key, 0) + 1
        return count

    def fail(self, failed: Failed, steps: tuple[Step, ...], row: Any) -> None:
        """Raise the error of a failed call, or skip its row if the step says so."""
        step = steps[failed.call]
        error = self.blamed = with_note(failed.error, step, self.number(row), failed.view)
        options = step.options
        if not (step.skips and failed.is_ordinary):
            raise error
        self._errors = self._errors or Counter()
        self._errors[step] += 1
        if options.max_errors is not None and self._errors[step] > options.max_errors:
            vars(error)["__notes__"].append(f"{step} has failed more than max_errors={options.max_errors} times.")
            raise error
        self.blamed = None
        self._skip(step, row, error, failed.view)

    def _skip(self, step: Step, row: Any, error: BaseException, view: str) -> None:
        if self.outer:
            return self.outer[0]._skip(step, self.outer[1], error, view)
        import logging

        count = self.count_skipped(step, "failed", row)
        number, values = self.number(row), row[1] if type(row) is tuple else ()
        failure = Failure(step.name, number, dict(zip(self.columns, values, strict=False)), error)
        facts = step, view, number, type(error).__name__, error
        logging.getLogger("flowline").warning("%s skipped a row (%s), at input row %d. %s: %s", *facts)
        if callable(step.options.on_error):
            step.options.on_error(failure)
        self._failure_bytes += weigh(failure.values)
        is_small = len(self.failures) < MAX_FAILURES and self._failure_bytes < MAX_FAILURE_BYTES
        if count <= MAX_FAILURES if self.per_row else is_small or not self.failures:
            forget_locals(error)
            if len(self.failures) >= _MAX_TRACEBACKS:
                traceback_as_text(error)
            self.failures.append(failure)
            for group in current_groups():
                group.add_failure(failure)
            for seen in list(bystanders.values()) if (own := witness.get()) is None else [own]:
                if len(seen) < MAX_FAILURES:
                    seen.append(failure)
        return None


@atexit.register
def _close_at_exit() -> None:
    """A daemon thread that is inside native code while the interpreter ends can crash it."""
    for run in list(_with_threads):
        run.close(wait=False)


def _after_fork() -> None:
    global _records
    _records = threading.RLock()
    _with_threads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
