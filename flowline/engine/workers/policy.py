"""What every back end does around an attempt: keep to the rate, try again, and split a batch where it must."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from flowline.engine.runtime.events import Origin
from flowline.engine.workers.caller import NOT_RUN, Caller
from flowline.engine.workers.limits import RateLimiter
from flowline.engine.workers.task import Args, WithFailures
from flowline.model.failures import Failed
from flowline.model.step import FunctionStep

_LONGEST_BACKOFF_SECONDS = 60.0


class Policy:
    """Applies one step's options to the attempts of all its callers, in all runs."""

    def __init__(self, step: FunctionStep) -> None:
        self._step, self._options = step, step.options
        self._rate = RateLimiter(step.options.rate) if step.options.rate else None
        self._has_seen_columns = False
        self._call: Callable[..., Awaitable[list[Any]]] = self._call_in_run
        if step.options.cache:
            from flowline.engine.workers.caching import storing

            self._call = partial(storing, self._call_in_run)
        self._is_direct = not (step.options.cache or step.needs_outer_run)

    async def rows(self, caller: Caller, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        """Each row's outcome, or `NOT_RUN`."""
        outcomes = await self._attempt(caller, rows, origins)
        for index, outcome in enumerate(outcomes) if self._options.retries else ():
            if type(outcome) is Failed:
                outcomes[index] = await self.retry(caller, rows[index], origins[index], outcome)
        return outcomes

    async def _attempt(self, caller: Caller, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        if self._rate:
            await self._rate.acquire(caller.sleep)
        return await (caller.attempt(rows, origins) if self._is_direct else self._call(caller, rows, origins))

    async def _call_in_run(self, caller: Caller, rows: Sequence[Args], origins: Sequence[Origin]) -> list[Any]:
        if not self._step.needs_outer_run:
            return await caller.attempt(rows, origins)
        with caller.run.calling(origins[0]):
            return await caller.attempt(rows, origins)

    async def retry(self, caller: Caller, args: Args, origin: Origin, outcome: Any) -> Any:
        import random

        pause = self._options.backoff
        for _ in range(self._options.retries):
            if not (type(outcome) is Failed and outcome.is_ordinary):
                break
            # Workers that failed together should not all come back at once. The user's `random` is left alone.
            await caller.sleep(pause * random.SystemRandom().uniform(1, 1.25))
            pause = min(2 * pause, _LONGEST_BACKOFF_SECONDS)
            (outcome,) = await self._attempt(caller, [args], [origin])
        return outcome

    async def batch(self, caller: Caller, columns: Sequence[Sequence[Any]], origins: Sequence[Origin]) -> list[Any]:
        """The outcome of each row of a batch."""
        if self._step.vectorized:
            from flowline.engine.workers.vectorized import row_outcomes

            return await row_outcomes(self.rows, caller, columns, origins)
        count = len(origins)
        if count == len(self._step.outputs) > 1 and not self._has_seen_columns:
            # With as many rows as outputs, a tuple for each row looks just like a sequence for each column. A batch of
            # any other length is refused unless it has columns.
            return await self._in_parts(caller, columns, origins, [slice(-1), slice(-1, None)])
        (outcome,) = await self.rows(caller, [columns], origins[:1])
        assert outcome is not NOT_RUN
        if type(outcome) is not Failed:
            self._has_seen_columns = True
            return outcome  # type: ignore[no-any-return]
        if not (self._step.skips and outcome.is_ordinary and count > 1):
            return WithFailures([outcome] * count)
        return await self._in_parts(caller, columns, origins, [slice(index, index + 1) for index in range(count)])

    async def _in_parts(
        self, caller: Caller, columns: Sequence[Sequence[Any]], origins: Sequence[Origin], parts: list[slice]
    ) -> list[Any]:
        outcomes = WithFailures()
        for part in parts:
            outcomes += await self.batch(caller, [column[part] for column in columns], origins[part])
        return outcomes
