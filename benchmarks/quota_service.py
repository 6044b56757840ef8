"""A mock of a paid API, which refuses the calls that exceed its quota and says when to come back."""

from __future__ import annotations

import asyncio
import time


class TooManyRequests(Exception):
    """An answer with status 429."""

    def __init__(self, retry_after: float) -> None:
        self.retry_after = retry_after


class QuotaService:
    """Accepts `quota` calls a second: counted in fixed windows, or else from a bucket that refills evenly.

    A window lasts `period` seconds, and a full bucket holds as many calls as one window does.
    """

    def __init__(self, quota: float, period: float, latency: float, is_bucket: bool) -> None:
        self.quota, self.refused, self.accepted = quota, 0, 0
        self._period, self._latency, self._is_bucket = period, latency, is_bucket
        self._left, self._since = quota * period, 0.0

    async def call(self, row: int) -> int:
        await asyncio.sleep(self._latency / 2)
        wait = self._admit(time.monotonic())
        await asyncio.sleep(self._latency / 2)
        if wait:
            self.refused += 1
            raise TooManyRequests(wait)
        self.accepted += 1
        return row

    def _admit(self, now: float) -> float:
        """0 if the call is accepted, and otherwise the seconds until one will be."""
        most, passed = self.quota * self._period, now - (self._since or now)
        if self._is_bucket or not self._since:
            self._left, self._since = min(self._left + passed * self.quota, most), now
        elif passed >= self._period:
            self._left, self._since = most, now - passed % self._period
        if self._left >= 1:
            self._left -= 1
            return 0.0
        return (1 - self._left) / self.quota if self._is_bucket else self._since + self._period - now
