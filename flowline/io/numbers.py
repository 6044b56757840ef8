"""Tells when a float keeps a written number."""

from __future__ import annotations

import math
from decimal import Decimal

#: Floats print with up to 17 digits, though different programs choose different last ones.
FLOAT_DIGITS = 17
#: Up to here, every whole number is a float.
FLOAT_INTEGERS = 2**53
#: Below here, the last of 17 digits is too fine to be a cent, so it may be one that printing a float made up.
FLOAT_ROUNDS = 1e13


def float_keeps(text: str) -> bool:
    """Whether `float(text)` loses nothing that the text says.

    >>> [float_keeps(text) for text in ("0.1", "1.000000000000000056e-01", "0.10000000000000000001", "1e999")]
    [True, True, False, False]
    """
    value = float(text)
    if not math.isfinite(value):
        return False
    written = Decimal(text)
    if written == Decimal(repr(value)):
        return True
    digits = len(written.as_tuple().digits)
    if digits <= FLOAT_DIGITS and 1e-300 < abs(value) < FLOAT_ROUNDS:
        return True
    return written == Decimal(f"{value:.{digits - 1}e}")


def float_or_decimal(text: str) -> float | Decimal:
    """Return a float if it keeps the number, and otherwise a Decimal."""
    if len(text) <= 15 and "e" not in text and "E" not in text:
        return float(text)
    value = float(text)
    if 1e-300 < abs(value) < FLOAT_ROUNDS and len(text.lstrip("-0.").replace(".", "")) <= FLOAT_DIGITS:
        return value
    return value if repr(value) == text or float_keeps(text) else Decimal(text)
