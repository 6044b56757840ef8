"""A run is one pass of a pipeline over its source. This is its life, and the one way in which it stops."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from flowline.engine.runtime.counts import RowCounts
from flowline.engine.runtime.error_handler import ErrorHandler
from flowline.engine.runtime.events import Origin
from flowline.engine.runtime.failure_log import Sink
from flowline.engine.runtime.resources import Resources
from flowline.engine.runtime.source import Source
from flowline.engine.runtime.threads import Threads
from flowline.engine.runtime.tracking import Tracking
from flowline.engine.runtime.waiting import Waiter
from flowline.engine.runtime.wakeup import Cancelled, Wakeup
from flowline.errors import IncompleteError
from flowline.model.preview import preview
from flowline.model.run_group import RunGroup, current_groups
from flowline.model.step import Step

if TYPE_CHECKING:
    from flowline.cache.step_cache import StepCache
    from flowline.engine.runtime.event_loop import EventLoop

T = TypeVar("T")
CLOSED = "This stream was closed before its end, so the rest of its rows will never come."

#: The runs that have threads, which exit and `fork` must know of.
_concurrent: set[Run] = set()
_calling: ContextVar[tuple[Run, Origin] | None] = ContextVar("calling", default=None)


class Settings(NamedTuple):
    """These are fixed when a run is made."""

    #: Whether all rows come from a single call, whose only job needs no thread.
    is_call: bool = False
    #: Whether a step of another pipeline makes that call.
    is_inner: bool = False
    #: Whether all calls of a pipeline use this one run, since they leave nothing in it. It is never opened.
    is_shared: bool = False
    #: Whether closing the pipeline must stop it, since it uses the pipeline's workers.
    has_workers: bool = False
    #: Whether its generators yield `IDLE` rather than block, so that it never holds up an event loop.
    suspends: bool = False
    tracking: Tracking = Tracking()
    #: What a profile puts around the functions of steps whose workers it shares with other runs.
    probes: Mapping[Step, Any] = {}


class Run:
    """Holds the parts that the stages of a run share. Generated code calls `open` first and `finish` last."""

    def __init__(
        self,
        resources: Resources,
        source: Source,
        sink: Sink,
        settings: Settings,
        counts: RowCounts | None = None,
        wakeup: Wakeup | None = None,
    ) -> None:
        self.resources, self.source, self.settings, self.counts = resources, source, settings, counts
        #: Workers, and threads that read ahead, set this when they have something for the run's reader.
        self.wakeup = wakeup or Wakeup()
        self.waiter = Waiter(self.wakeup, counts)
        self.threads = Threads()
        self.was_interrupted = False
        #: While this is not zero, a run that suspends keeps its thread: it has an open iterator, or threads of its own.
        self.pins = 0
        outer = _calling.get() if settings.is_inner else None
        self.errors: ErrorHandler = ErrorHandler(source, sink, resources.stats, outer and (outer[0].errors, outer[1]))
        #: The loop of the caller of `acall` or `astream`. Coroutines run on it, unless the pipeline has its own.
        self.callers_loop: EventLoop | None = None
        #: Those of the steps with `cache=` that have started.
        self.caches: dict[Step, StepCache] = {}
        self._outer = outer and outer[0]
        self._made: dict[object, Any] = {}
        self._groups: tuple[RunGroup, ...] = ()
        self._readers: tuple[Wakeup, ...] = ()
        self._has_resources = self._has_reached_end = False
        self._why_incomplete: str | None = None

    def open(self) -> None:
        self.source.start()
        self.resources.stats.calls += 1
        self._groups = current_groups()
        for group in self._groups:
            group.join(self._cancel)
        if self.resources.needed:
            self._take_resources()

    def _take_resources(self) -> None:
        self._has_resources = True
        self.resources.open_run(id(self), self.settings.is_inner, self.close if self.settings.has_workers else None)

    def finish(self, error: BaseException | None = None) -> None:
        """End the run, at the end of its rows or with `error`. Only its own thread may, as it closes the source."""
        if error is not None:
            self.cut_short(error)
            if isinstance(error, Exception) and not self._is_closing(error):
                self.resources.stats.failures += 1
        try:
            self.source.close()
        finally:
            self._made.clear()
            self.errors.pass_on(None)
            for group in self._groups:
                group.leave(self._cancel)
            if self._has_resources or self.has_threads:
                self.close(wait=not self.was_interrupted)
            for cache in self.caches.values():
                cache.close(was_abandoned=isinstance(error, GeneratorExit | IncompleteError))
        self._has_reached_end = error is None

    def close(self, reason: BaseException | None = None, wait: bool = True, release: bool = True) -> None:
        """Stop every thread. Any thread may call this, and then the run's reader raises `reason`.

        Without `release`, its operators stay set up until its own thread, which may be inside one, finishes it.
        """
        self.wakeup.close(reason or IncompleteError(CLOSED))
        self.threads.close(wait)
        _concurrent.discard(self)
        if self._has_resources and release:
            self._has_resources = False
            self.resources.close_run(id(self))

    def _cancel(self) -> None:
        self.was_interrupted = True
        self.close(IncompleteError("This run was cancelled before its end."), wait=False, release=False)

    def note_error(self, error: BaseException) -> None:
        """Called before an error unwinds the stages, so that Ctrl-C need not wait for calls in progress."""
        if isinstance(error, KeyboardInterrupt):
            self.was_interrupted = True
        elif type(error) is Cancelled and self.wakeup.closed:
            raise self.wakeup.closed from None
        elif type(error) is RuntimeError and isinstance(error.__context__, KeyboardInterrupt):
            # Ctrl-C inside one of `threading`'s waits can leave its lock released, of which it then complains.
            self.was_interrupted = True
            raise error.__context__ from None

    def cut_short(self, error: BaseException) -> None:
        """Record that the run's reader will not get all of its rows."""
        is_closed = self._is_closing(error)
        why = CLOSED if is_closed else f"This stream has no more rows, since it ended early with {preview(error)}."
        self._why_incomplete = self._why_incomplete or why

    def _is_closing(self, error: BaseException) -> bool:
        return isinstance(error, GeneratorExit) or (error is self.wakeup.closed and error.args == (CLOSED,))

    def check_complete(self) -> None:
        """Raise unless all rows were made. A generator that was closed or has failed would just look empty."""
        if self._why_incomplete or not self._has_reached_end:
            if isinstance(self.wakeup.closed, SystemExit):
                raise SystemExit
            raise IncompleteError(self._why_incomplete or CLOSED)

    @property
    def has_threads(self) -> bool:
        return self in _concurrent

    def on_close(self, closer: Callable[[], object]) -> None:
        """Have `closer` called when the run stops. It may be called twice, and from any thread."""
        _concurrent.add(self)
        self.threads.on_close(closer)
        if self.wakeup.closed:  # By another thread, just now.
            self.close(release=False)

    def add_reader(self, wakeup: Wakeup) -> None:
        """Note that a further thread waits for this run's rows, through `wakeup`."""
        self._readers += (wakeup,)

    def disown(self) -> None:
        """In a forked child, make every read of the run raise, since its threads have stayed in the parent."""
        self.threads.disown()
        for wakeup in (self.wakeup, *self._readers):
            wakeup.close(
                IncompleteError("This stream was open when its process forked, and only the parent can read it.")
            )

    def once(self, key: object, make: Callable[[], T]) -> T:
        """What `make` gave for `key` in this run. A branch of a fork starts, and asks, for each row of its scope."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]

    @contextmanager
    def calling(self, origin: Origin) -> Iterator[None]:
        """Within this, a pipeline that a step calls belongs to this input row of this run."""
        token = _calling.set((self, origin))
        try:
            yield
        finally:
            with suppress(ValueError):  # Garbage collection can end a coroutine in any context.
                _calling.reset(token)

    def loop(self) -> EventLoop:
        """The pipeline's own event loop if it has one, or else the outer pipeline's or the caller's, or a new one."""
        if not self.resources.has_loop and (loop := self._outer.loop() if self._outer else self.callers_loop):
            return loop
        if self.settings.is_shared:
            self.resources.hold_for_pipeline()
        elif not self._has_resources:  # Nothing had said that a function would return a coroutine.
            self._take_resources()
        loop = self.resources.loop()
        if loop.is_current() and not self.settings.suspends:
            raise RuntimeError(
                "A coroutine of this pipeline called it again, and would wait for itself. Use acall there."
            )
        return loop


@atexit.register
def _close_at_exit() -> None:
    """A daemon thread that is inside native code while the interpreter ends can crash it."""
    for run in _concurrent.copy():
        # A thread that reads it must not take this for the end of its rows. SystemExit ends such a thread quietly.
        run.close(SystemExit(), wait=False)


def _after_fork() -> None:
    while _concurrent:
        _concurrent.pop().disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
