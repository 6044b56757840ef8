"""JSON text to Python values, for JSON files and for the JSON columns of tables."""

from __future__ import annotations

import json
from typing import Any

from more_itertools import duplicates_everseen

from flowline.io.decoding import decoding_errors
from flowline.io.errors import DataError, as_data_error, brief
from flowline.io.numbers import float_or_decimal


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        repeated = next(duplicates_everseen(key for key, _ in pairs))
        raise DataError(f"An object repeats the key {brief(repeated)}, so one of its values would be lost.")
    return mapping


_HOOKS: dict[str, Any] = {"parse_float": float_or_decimal, "object_pairs_hook": _without_repeats}
decoder = json.JSONDecoder(**_HOOKS)


def loads(text: str | bytes) -> Any:
    with as_data_error("Not valid JSON", ValueError, ArithmeticError), decoding_errors():
        try:
            return decoder.decode(text) if isinstance(text, str) else json.loads(text, **_HOOKS)
        except json.JSONDecodeError as error:
            written = error.doc
            near = repr(written[max(error.pos - 20, 0) : error.pos + 20]) if written.strip() else "nothing: it is empty"
            hint = " For one value to a line, use JSONLines." if error.msg == "Extra data" else ""
            raise DataError(f"Not valid JSON. {error.msg} on line {error.lineno}, near {near}.{hint}") from None
