"""Python values to JSON text, for JSON files and for the JSON columns of tables."""

from __future__ import annotations

import json
import os
import re
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from flowline.io.errors import DataError
from flowline.io.plain import builtin_base, decimal_as_number, simplifier

_encoder = json.JSONEncoder(ensure_ascii=False, check_circular=False)
# The encoder cannot write a Decimal, so its digits pass through as a text with a prefix that no other has.
_DIGITS = os.urandom(16).hex()
_SURROGATE = re.compile("[\ud800-\udfff]")


def dumps(value: Any) -> str:
    try:
        text = _encoder.encode(_plain(value))
    except RecursionError:
        raise DataError("The data is nested too deeply for JSON, or holds itself.") from None
    if _DIGITS in text:
        text = re.sub(f'"{_DIGITS}([^"]*)"', r"\1", text)
    # Half of a surrogate pair has no UTF-8 form, but JSON can escape it.
    return text if text.isascii() else _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", text)


def _json_scalar(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return number if isinstance(number := decimal_as_number(value), float) else f"{_DIGITS}{number}"
    return str(value) if isinstance(value, UUID) else builtin_base(value, "JSON")


_plain = simplifier(_json_scalar)
