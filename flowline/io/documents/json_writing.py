"""Python values to JSON text, for JSON files, the command's output and the JSON columns of tables."""

from __future__ import annotations

import json.encoder
import os
import re
from base64 import b64encode
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from flowline.io.errors import DataError
from flowline.io.plain import builtin_base, decimal_as_number, simplifier

# `json.dumps` sets this encoder up anew for each value, which takes longer than encoding a row.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ": ", ", ", False, False, True
)
# The encoder cannot write a Decimal, so its digits pass through as a text with a prefix that no other has.
_DIGITS = os.urandom(16).hex()
_TEXT_OR_CONSTANT = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|NaN|Infinity')
# JSON has no infinity, but parsers read a number too large for a float as one.
_STRICT = {"NaN": "null", "Infinity": "1e999"}


def dumps(value: Any, allow_nan: bool = True, convert: bool = False) -> str:
    """Return one line of JSON. With `convert`, what would not load back as it is gets a stand-in.

    >>> dumps({1: b"\\x00\\xff", "x": [float("nan"), "NaN"]}, allow_nan=False, convert=True)
    '{"1": "AP8=", "x": [null, "NaN"]}'
    """
    try:
        try:
            plain = (_converted if convert else _plain)(value)
        except DataError:
            if not convert:
                raise
            plain = _with_text_keys(_converted_with_any_keys(value))
        text = "".join(_encode(plain, 0))
    except RecursionError:
        raise DataError("The data is nested too deeply for JSON, or holds itself.") from None
    if not allow_nan and ("NaN" in text or "Infinity" in text):
        text = _TEXT_OR_CONSTANT.sub(lambda found: _STRICT.get(found[0], found[0]), text)
    if _DIGITS in text:
        text = re.sub(f'"{_DIGITS}([^"]*)"', r"\1", text)
    # Half of a surrogate pair has no UTF-8 form, and Python escapes it as JSON does.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _json_scalar(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return number if isinstance(number := decimal_as_number(value), float) else f"{_DIGITS}{number}"
    return str(value) if isinstance(value, UUID) else builtin_base(value, "JSON")


def _stand_in(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    return value.total_seconds() if isinstance(value, timedelta) else _json_scalar(value)


_plain, _converted = simplifier(_json_scalar), simplifier(_stand_in)
_converted_with_any_keys = simplifier(_stand_in, any_keys=True)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_text_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    keyed = {
        key.removeprefix(_DIGITS) if isinstance(key, str) else dumps(key): _with_text_keys(item)
        for key, item in value.items()
    }
    if len(keyed) < len(value):
        raise DataError("Two keys of a dict are the same as text.")
    return keyed
