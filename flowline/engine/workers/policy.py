"""What every back end does around an attempt: keep to the rate, try again, and split a batch where it must."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from flowline.engine.runtime.events import Origin
from flowline.engine.workers.caller import NOT_RUN, Caller
from flowline.engine.workers.limits import RateLimiter
from flowline.engine.workers.task import Args, WithFailures
from flowline.errors import SchemaError
from flowline.model.failures import Failed, was_cancelled
from flowline.model.step import FunctionStep

#: For each row of a shared batch, a function that tells whether its caller still waits for it.
Wanted = Sequence[Callable[[], bool]]

_LONGEST_BACKOFF_SECONDS = 60.0
#: A longer pause is a mistake, such as a time stamp in the place of a duration.
_LONGEST_PAUSE_SECONDS = 24 * 3600


class Policy:
    """Applies one step's options to the attempts of all its callers, in all runs."""

    def __init__(self, step: FunctionStep) -> None:
        self._step, self._options = step, step.options
        self._rate = RateLimiter(step.options.rate) if step.options.is_paced else None
        self._has_seen_columns = False
        self._call: Callable[..., Awaitable[list[Any]]] = self._call_in_run
        if step.options.cache:
            from flowline.engine.workers.caching import storing

            self._call = partial(storing, self._call_in_run)
        self._is_direct = not (step.options.cache or step.needs_outer_run)

    async def rows(
        self,
        caller: Caller,
        rows: Sequence[Args],
        origins: Sequence[Origin],
        wanted: Wanted = (),
        may_retry: bool = True,
    ) -> list[Any]:
        """Each row's outcome, or `NOT_RUN`."""
        outcomes = await self._attempt(caller, rows, origins, wanted)
        for index, outcome in enumerate(outcomes) if self._options.retries and may_retry else ():
            if type(outcome) is Failed:
                outcomes[index] = await self.retry(caller, rows[index], origins[index], outcome, wanted)
        return outcomes

    async def wait_for_turn(self, caller: Caller, refusals: int = 0) -> None:
        """Wait until the rate, and any pause, let the caller make its next attempt."""
        if self._rate and not caller.has_turn:
            caller.pauses_seen = await self._rate.acquire(caller.sleep, refusals)
            caller.has_turn = True

    async def _attempt(
        self, caller: Caller, rows: Sequence[Args], origins: Sequence[Origin], wanted: Wanted, refusals: int = 0
    ) -> list[Any]:
        if self._rate and _is_wanted(wanted):
            await self.wait_for_turn(caller, refusals)
        caller.has_turn = False
        if wanted and not _is_wanted(wanted):
            return [Failed(was_cancelled(self._step), "", is_fatal=True)]
        outcomes = await (caller.attempt(rows, origins) if self._is_direct else self._call(caller, rows, origins))
        if self._rate and type(outcomes[0]) is not Failed:
            self._rate.note_success()
        return outcomes

    async def _call_in_run(self, caller: Caller, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        if not self._step.needs_outer_run:
            return await caller.attempt(rows, origins)
        with caller.run.calling(origins[0]):
            return await caller.attempt(rows, origins)

    async def retry(self, caller: Caller, args: Args, origin: Origin, outcome: Any, wanted: Wanted = ()) -> Any:
        import random

        options, own_pause, refusals = self._options, self._options.backoff, 0
        for attempt in range(1, options.retries + 1):
            if not (type(outcome) is Failed and outcome.is_ordinary):
                break
            try:
                if not self._is_worth_retrying(outcome.error):
                    break
                asked = options.step_pause(outcome.error, attempt) if options.step_pause else None
                step_pause = None if asked is None else _seconds(asked, self._step)
            except BaseException as error:  # Skipping the row would hide a mistake in `retry_on=` or `backoff=`.
                error.__context__ = error.__context__ if error is outcome.error else outcome.error
                return outcome._replace(error=error, is_fatal=True)
            if self._rate and step_pause is not None:
                self._rate.pause(step_pause, caller.pauses_seen)
                refusals += 1
            else:
                # Workers that failed together should not all come back at once. The user's `random` is left alone.
                await caller.sleep(own_pause * random.SystemRandom().uniform(1, 1.25))
                own_pause = min(2 * own_pause, _LONGEST_BACKOFF_SECONDS)
            (outcome,) = await self._attempt(caller, [args], [origin], wanted, refusals)
        return outcome

    def _is_worth_retrying(self, error: BaseException) -> bool:
        retry_on = self._options.retry_on
        return isinstance(error, retry_on) if isinstance(retry_on, tuple) else bool(retry_on(error))

    async def batch(
        self, caller: Caller, columns: Sequence[Sequence[Any]], origins: Sequence[Origin], wanted: Wanted = ()
    ) -> list[Any]:
        """The outcome of each row of a batch. Only a batch that runs share has `wanted`."""
        if self._step.vectorized:
            return await self._vectorized(caller, columns, origins, wanted)
        count = len(origins)
        if count == len(self._step.outputs) > 1 and not self._has_seen_columns:
            # With as many rows as outputs, a tuple for each row looks just like a sequence for each column. A batch of
            # any other length is refused unless it has columns.
            parts = [slice(-1), slice(-1, None)]
        else:
            caller.run.resources.stats.note_batch(self._step, count)
            (outcome,) = await self.rows(caller, [columns], origins[:1], wanted)
            assert outcome is not NOT_RUN
            if type(outcome) is not Failed:
                self._has_seen_columns = True
                return outcome  # type: ignore[no-any-return]
            if count == 1 or not (wanted or (self._step.skips and outcome.is_ordinary)):
                return WithFailures([outcome] * count)
            parts = [slice(index, index + 1) for index in range(count)]
        outcomes = WithFailures()
        for part in parts:
            outcomes += await self.batch(caller, [column[part] for column in columns], origins[part], wanted[part])
        return outcomes

    async def _vectorized(
        self, caller: Caller, columns: Sequence[Sequence[Any]], origins: Sequence[Origin], wanted: Wanted
    ) -> list[Any]:
        from flowline.engine.workers.vectorized import row_outcomes

        caller.run.resources.stats.note_batch(self._step, len(origins))
        outcomes = await row_outcomes(partial(self.rows, wanted=wanted), caller, columns, origins)
        for index, outcome in enumerate(outcomes) if len(wanted) > 1 else ():
            if type(outcome) is Failed and not outcome.is_ordinary:  # It ended the batch, and may be another row's.
                row = slice(index, index + 1)
                outcomes[row] = await self._vectorized(
                    caller, [each[row] for each in columns], origins[row], wanted[row]
                )
        return outcomes


def _is_wanted(wanted: Wanted) -> bool:
    return not wanted or any(is_wanted() for is_wanted in wanted)


def _seconds(pause: Any, step: FunctionStep) -> float:
    """What a `backoff=` function has returned, in seconds. It may be the text of a Retry-After header.

    >>> _seconds("1.5", None), _seconds(timedelta(minutes=1), None), _seconds("Sun, 06 Nov 1994 08:49:37 GMT", None)
    (1.5, 60.0, 0.0)
    """
    from email.utils import mktime_tz, parsedate_tz

    try:
        if isinstance(pause, str) and (date := parsedate_tz(pause)):
            seconds = mktime_tz(date) - time.time()
        else:
            seconds = pause.total_seconds() if isinstance(pause, timedelta) else float(pause)
    except (TypeError, ValueError):
        seconds = math.nan
    if not seconds <= _LONGEST_PAUSE_SECONDS:
        raise SchemaError(
            f"The backoff= of {step} must give the seconds to pause, up to a day, or None, not {pause!r}."
        )
    return max(seconds, 0.0)
