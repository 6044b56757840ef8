"""Turns time stamps into whole ticks and back, so that the edges of windows are exact."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from flowline.errors import SchemaError
from flowline.model.preview import preview
from flowline.model.verbs import TimeWindowStep

UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MICROSECOND = timedelta(microseconds=1)


def exact(number: Any) -> tuple[int, int]:
    """A number as a ratio. A float counts as the decimal that it prints as: 0.3 is three tenths.

    >>> exact(0.3)
    (3, 10)
    """
    if type(number) is int:
        return number, 1
    if type(number) is not float and isinstance(number, numbers.Rational):
        return int(number.numerator), int(number.denominator)
    return Decimal(str(number)).as_integer_ratio()


class Clock:
    """Reads stamps of the same kind as `first`. `size`, `step` and `lateness` are in its ticks."""

    def __init__(self, step: TimeWindowStep, first: Any) -> None:
        self._step, self._first = step, first
        numpy = sys.modules.get("numpy")
        unit = step.unit or "ms"
        self._origin: Any = None  # Stamps that are not numbers count `_grain`s from here.
        self._grain: Any = _MICROSECOND
        if isinstance(first, datetime) and first == first:  # pandas' NaT is a datetime, too.
            unit, self._origin = "us", datetime(1970, 1, 1, tzinfo=None if first.utcoffset() is None else UTC)
        elif isinstance(first, timedelta):
            unit, self._origin = "us", timedelta(0)
        elif numpy and isinstance(first, numpy.datetime64 | numpy.timedelta64):
            unit = "ns" if numpy.datetime_data(first.dtype)[0] in ("ns", "ps", "fs", "as") else "us"
            self._origin, self._grain = type(first)(0, unit), numpy.timedelta64(1, unit)
        spans = [span * UNITS_PER_SECOND[unit] for span in (step.size, step.step, step.lateness)]
        self.scale = math.lcm(*(span.denominator for span in spans))  # Ticks in one unit.
        self.size, self.step, self.lateness = (int(span * self.scale) for span in spans)
        self.is_numeric = self._origin is None
        #: Whether a stamp that is an `int` is its own number of ticks.
        self.counts_ints = self.is_numeric and self.scale == 1
        # Below this, each tick is a float that prints as itself, so floats can be compared without `exact`.
        digits = next((digits for digits in range(13) if 10**digits % self.scale == 0), None)
        self._float_limit = 10.0 ** (14 - digits) if self.is_numeric and digits is not None else 0.0
        # The length of a window that starts on a whole microsecond, for the stamps of the standard library.
        is_plain = type(first) in (datetime, timedelta) and self.scale == 1 and self.step < 10**18
        self._length = self.step * _MICROSECOND if is_plain else None
        self._start: Callable[[int], Any] = self._number if self.is_numeric else self._moment
        self.check_first(first)

    def check_first(self, stamp: Any) -> None:
        """Refuse the first stamp of a scope if it is a number whose unit would be a guess."""
        if self.is_numeric and self._step.unit is None:
            self.ticks(stamp)
            if not (
                isinstance(stamp, int | numbers.Integral) and (int(stamp) < 10**9 or 10**11 <= int(stamp) <= 10**14)
            ):
                raise SchemaError(
                    f"{self._step} cannot tell the unit of the timestamp {stamp!r}. "
                    'Pass unit="s", "ms", "us" or "ns", or use datetime timestamps.'
                )

    def reads(self, stamp: Any) -> bool:
        """Whether this clock serves another scope, whose first stamp is `stamp`."""
        first = self._first
        return type(stamp) is type(first) and (
            self.is_numeric
            or all(getattr(stamp, name, None) == getattr(first, name, None) for name in ("tzinfo", "dtype"))
        )

    def tumble(self, stamp: Any) -> tuple[int, Any, Any]:
        """The position of the one window that a stamp lies in, and its `bounds` up to the end of that."""
        if isinstance(stamp, float) and -self._float_limit < stamp < self._float_limit:
            position = (self.ticks(stamp) if self.scale > 1 else math.floor(stamp)) // self.step
            end = (position + 1) * self.step
            return (position, stamp, float(end)) if self.scale == 1 else (position, *self.bounds(stamp, end))
        if (length := self._length) and type(stamp) is type(self._first):
            try:
                since = stamp - self._origin
            except TypeError:  # Only one of them has a time zone.
                raise self.refusal(stamp) from None
            position, into = divmod(since, length)
            start = self._origin + (since - into)
            return position, start, start + length
        position = self.ticks(stamp) // self.step
        return position, *self.bounds(stamp, (position + 1) * self.step)

    def ticks(self, stamp: Any) -> int:
        if type(stamp) is int and self.is_numeric:
            return stamp * self.scale
        if isinstance(stamp, float) and -self._float_limit < stamp < self._float_limit:
            ticks = round(stamp * self.scale)
            return ticks - 1 if stamp < ticks / self.scale else ticks
        try:
            if stamp == stamp:
                if not self.is_numeric and not _is_number(stamp):
                    since = stamp - self._origin
                    finer = getattr(since, "nanoseconds", 0)  # Those of pandas, past the last microsecond.
                    return int(since // self._grain) * self.scale + finer * self.scale // 1000
                if self.is_numeric and _is_number(stamp):
                    numerator, denominator = exact(stamp)
                    return numerator * self.scale // denominator
        except (TypeError, ValueError, ArithmeticError):
            pass
        raise self.refusal(stamp)

    def refusal(self, stamp: Any) -> SchemaError:
        like = "" if stamp is self._first else f", like the first one, {preview(self._first)}"
        return SchemaError(
            f"{self._step} got {preview(stamp)} as the timestamp in column {self._step.stamp!r}. "
            f"A timestamp is a finite number, a datetime, an np.datetime64 or a timedelta{like}."
        )

    def bounds(self, stamp: Any, end: int) -> tuple[Any, Any]:
        """Two values between which stamps compare, if they lie from `stamp` up to the tick `end`."""
        if self.is_numeric:
            if not (isinstance(stamp, float) or end % self.scale) or abs(end) >= 2**1000:
                return stamp, end // self.scale
            # Just under the edge, which 0.3 and Decimal("0.3") are both on, though they compare as different.
            return stamp, math.nextafter(end / self.scale, -math.inf)
        # From the origin, in UTC: within one time zone, datetimes compare by the wall clock, which can go back.
        return self._origin + (stamp - self._origin), self._origin + end // self.scale * self._grain

    def start(self, ticks: int) -> Any:
        """A window's start, in the stamps' own type and unit."""
        return self._start(ticks)

    def _number(self, ticks: int) -> Any:
        kind = type(self._first)
        if isinstance(self._first, numbers.Integral):
            if self.step % self.scale:
                return ticks / self.scale
            return kind(ticks // self.scale)
        return kind(ticks) / self.scale if kind in (Decimal, Fraction) else kind(ticks / self.scale)

    def _moment(self, ticks: int) -> Any:
        first, moment = self._first, self._origin + ticks // self.scale * self._grain
        kind = type(first)
        if isinstance(first, datetime | timedelta):
            if isinstance(first, datetime) and first.tzinfo:
                moment = moment.astimezone(first.tzinfo)
            return kind(moment) if kind.__module__.startswith("pandas") else moment
        coarse = moment.astype(first.dtype)
        return coarse if coarse == moment else moment


def _is_number(stamp: object) -> bool:
    # NumPy registers timedelta64 as an integer.
    return isinstance(stamp, numbers.Real | Decimal) and type(stamp).__name__ not in ("bool", "timedelta64")
