"""JSON text to Python values, for JSON files and for the JSON columns of tables."""

from __future__ import annotations

import json
from typing import Any

from flowline.io.decoding import decoding_errors
from flowline.io.errors import DataError, as_data_error
from flowline.io.numbers import float_or_decimal

decoder = json.JSONDecoder(parse_float=float_or_decimal)


def loads(text: str | bytes) -> Any:
    with as_data_error("Not valid JSON", ValueError, ArithmeticError), decoding_errors():
        try:
            return decoder.decode(text) if isinstance(text, str) else json.loads(text, parse_float=float_or_decimal)
        except json.JSONDecodeError as error:
            written = error.doc
            near = repr(written[max(error.pos - 20, 0) : error.pos + 20]) if written.strip() else "nothing: it is empty"
            hint = " For one value to a line, use JSONLines." if error.msg == "Extra data" else ""
            raise DataError(f"Not valid JSON. {error.msg} on line {error.lineno}, near {near}.{hint}") from None
