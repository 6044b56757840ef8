"""The command's JSON Lines, which any JSON parser can read."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from json.encoder import encode_basestring
from math import isfinite
from typing import Any, BinaryIO

from flowline import Stream
from flowline.io import DataError, JSONLines
from flowline.io.decoding import write_text
from flowline.io.json_writing import dumps
from flowline.io.plain import simplifier

_TEXT_OR_CONSTANT = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|NaN|Infinity')
# JSON has no infinity, but parsers read a number too large for a float as one.
_STRICT = {"NaN": "null", "Infinity": "1e999"}


class StrictJSONLines(JSONLines):
    def write(self, file: BinaryIO, data: Stream) -> None:
        write_text(file, json_lines(data), self.encoding)


def json_lines(stream: Stream) -> Iterator[str]:
    """A line for each row, as soon as it is there.

    >>> from flowline import pipe
    >>> stream = pipe.input("a", "b", "c").output("a", "b", "c").stream([(float("nan"), "NaN", b"\\x00\\xff")])
    >>> print(*json_lines(stream), end="")
    {"a": null, "b": "NaN", "c": "AP8="}
    """
    form = "{" + ", ".join(f'"{name}": %s' for name in stream.columns) + "}\n"  # The names are identifiers.
    rows: Iterable[Any] = zip(stream) if len(stream.columns) == 1 else stream
    writer = _WRITERS.get
    for row in rows:
        try:
            line = form % tuple([writer(type(value), _json)(value) for value in row])
        except DataError:
            line = form % tuple(map(_leniently, stream.columns, row))
        # Half of a surrogate pair has no UTF-8 form, and Python escapes it as JSON does.
        yield line if line.isascii() else line.encode(errors="backslashreplace").decode()


def _json(value: Any) -> str:
    text = dumps(value)
    if "NaN" in text or "Infinity" in text:
        return _TEXT_OR_CONSTANT.sub(lambda found: _STRICT.get(found[0], found[0]), text)
    return text


#: Setting up an encoder takes longer than writing one of these.
_WRITERS: dict[type, Callable[[Any], str]] = {
    str: encode_basestring,
    int: repr,
    float: lambda number: repr(number) if isfinite(number) else _json(number),
    bool: {True: "true", False: "false"}.__getitem__,
    type(None): lambda _: "null",
    bytes: lambda data: f'"{_stand_in(data)}"',
}


def _leniently(column: str, value: Any) -> str:
    """Also what a data node refuses to save, since it would not load back as it is."""
    try:
        return _json(_with_text_keys(_plain(value)))
    except (DataError, RecursionError) as error:
        cause = str(error).partition(" Convert it")[0] if isinstance(error, DataError) else "It holds itself."
        raise DataError(f"In the column {column!r}: {cause} Convert it in a step, or leave it out.") from None


def _stand_in(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    return value.total_seconds() if isinstance(value, timedelta) else value


_plain = simplifier(_stand_in, any_keys=True)


def _with_text_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_text_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    keyed = {key if isinstance(key, str) else dumps(key).strip('"'): _with_text_keys(v) for key, v in value.items()}
    if len(keyed) < len(value):
        raise DataError("Two keys of a dict are the same as text.")
    return keyed
