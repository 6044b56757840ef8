"""Puts a step's cache in the way of its rows: the look-up before any queue, and the storing around each attempt."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from flowline.cache.step_cache import MISSING, Kept, StepCache
from flowline.cache.values import Unstorable, copies
from flowline.engine.runtime.events import Event, Origin
from flowline.engine.runtime.resources import is_set_up
from flowline.engine.runtime.run import Run
from flowline.engine.workers.caller import NOT_RUN, Caller
from flowline.engine.workers.reorder_buffer import ReorderBuffer
from flowline.engine.workers.task import Args, Task
from flowline.fingerprint.reads import recording
from flowline.model.failures import Failed
from flowline.model.step import FunctionStep


def cache_of(step: FunctionStep, run: Run) -> StepCache:
    if step not in run.caches:
        is_here = step.operator is not None and not step.backend.is_remote
        set_up = partial(run.resources.set_up, step) if is_here else None
        kept = run.resources.keep(("cache", step), Kept)
        run.caches[step] = StepCache(step, kept, set_up, lambda: is_here and is_set_up(step.operator))
        if run.counts:
            run.counts.caches[step] = run.caches[step]
    return run.caches[step]


def looking_up(call: Callable[..., Any], step: FunctionStep, run: Run) -> Callable[..., Any]:
    """For a step without a queue: `call`, which is made only for the rows that the cache lacks."""
    cache = cache_of(step, run)

    def look_up(origin: Origin, *args: Any) -> Any:
        result = cache.find(cache.key_of(args))
        return call(origin, *args) if result is MISSING else result

    return look_up


async def storing(
    attempt: Callable[..., Awaitable[list[Any]]], caller: Caller, rows: Sequence[Args], origins: Sequence[Origin]
) -> list[Any]:
    """Make the attempt, and store its results. A cached step's rows go singly, so that each has its own reads."""
    task, (args,) = caller.task, rows
    cache = caller.cache or caller.run.caches[task.step]
    keys, seen = cache.begin([*zip(*args, strict=True)] if task.is_batch else rows)
    with recording(seen):
        (outcome,) = outcomes = await attempt(caller, rows, origins)
    if outcome is not NOT_RUN and type(outcome) is not Failed:
        cache.end(keys, seen, outcome if task.is_batch else outcomes)
    return outcomes


class CachingBuffer(ReorderBuffer):
    """Finishes a job at once if the cache has its result, and along with an equal job if one is in flight.

    Such a *follower* comes after its *leader* and is finished before it, so the reader never waits for one alone.
    If the result cannot be copied, as a generator cannot, the followers are handed back for calls of their own.
    """

    def __init__(self, tag: int, ordered: bool, task: Task, run: Run) -> None:
        super().__init__(tag, ordered)
        self._task, self._run, self._cache = task, run, cache_of(task.step, run)
        self._lock = threading.RLock()
        self._fault: Failed | None = None
        self._followers: dict[bytes, list[Event]] = {}  # By the key of each leader.
        self._keys: dict[int, bytes] = {}  # By the id of each leader.

    def submitter(self, submit: Callable[[Event], None], notify: Callable[[], None] | None) -> Callable[[Event], None]:
        return partial(self._look_up, super().submitter(submit, notify))

    def _look_up(self, submit: Callable[[Event], None], job: Event) -> None:
        args = self._task.args_of(job)
        try:
            key = self._cache.key_of(args)
            if self._follow(key, job):
                return
            result = self._fault or self._cache.find(key)
        except Exception as error:  # Such as from `setup`. The job is in the buffer, and so must get an outcome.
            result = self._fault = self._task.failed(error, args)._replace(is_fatal=True)
        if result is MISSING:
            if key is not None:
                self._followers[key], self._keys[id(job)] = [], key
            submit(job)
            return
        job[2] = result
        super().finish(job)
        if not self._run.source.is_ready:
            self._run.wakeup.set()  # It should leave before the source's next item, which may be long in coming.

    def _follow(self, key: bytes | None, job: Event) -> bool:
        with self._lock:
            if key not in self._followers:
                return False
            self._followers[key].append(job)
            self.followers += 1
            return True

    def finish(self, job: Event) -> None:
        with self._lock:
            key = self._keys.pop(id(job), None)
            if key and (followers := self._followers.pop(key)):
                self._share(job[2], followers)
                self.followers -= len(followers)
        super().finish(job)

    def _share(self, outcome: Any, followers: list[Event]) -> None:
        has_failed = type(outcome) is Failed
        try:
            outcomes = [outcome] * len(followers) if has_failed else copies(outcome, len(followers))
        except Unstorable:
            self.handed_back.extend(followers)
            self._run.wakeup.set()
            return
        for follower, own in zip(followers, outcomes, strict=True):
            follower[2] = own
            self._cache.shared_results += not has_failed
            super().finish(follower)
