"""JSON, as one value or one to a line."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Generator, Iterator
from dataclasses import field
from datetime import date, time
from decimal import Decimal
from typing import Any, BinaryIO
from uuid import UUID

from more_itertools import chunked

from flowline.io.base import data_node
from flowline.io.decoding import append_lines, as_text, decoding_errors, write_text
from flowline.io.errors import DataError, as_data_error, brief
from flowline.io.exposed import Documents
from flowline.io.file import File, saving
from flowline.io.numbers import float_or_decimal
from flowline.io.plain import builtin_base, decimal_as_number, simplifier
from flowline.io.records import is_a, is_frame, is_lazy, is_numbered, items_of, one_or_many

_decoder = json.JSONDecoder(parse_float=float_or_decimal)
_encoder = json.JSONEncoder(ensure_ascii=False, check_circular=False)
# The encoder cannot write a Decimal, so its digits pass through as a text with a prefix that no other has.
_DIGITS = os.urandom(16).hex()
_SURROGATE = re.compile("[\ud800-\udfff]")


def loads(text: str | bytes) -> Any:
    with as_data_error("Not valid JSON", ValueError, ArithmeticError), decoding_errors():
        try:
            return _decoder.decode(text) if isinstance(text, str) else json.loads(text, parse_float=float_or_decimal)
        except json.JSONDecodeError as error:
            written = error.doc
            near = repr(written[max(error.pos - 20, 0) : error.pos + 20]) if written.strip() else "nothing: it is empty"
            hint = " For one value to a line, use JSONLines." if error.msg == "Extra data" else ""
            raise DataError(f"Not valid JSON. {error.msg} on line {error.lineno}, near {near}.{hint}") from None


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


@data_node
class JSON(File):
    """One JSON value. NumPy values are saved as plain ones, and dates as ISO 8601 text.

    >>> import numpy as np
    >>> JSON("metrics.json").save({"errors": np.int64(3), "day": date(2024, 1, 31)})
    >>> JSON("metrics.json").load()
    {'errors': 3, 'day': '2024-01-31'}
    """

    encoding: str | None = field(default=None, kw_only=True)

    def read(self, file: BinaryIO) -> Any:
        if self.encoding is None:
            return loads(file.read())
        with as_text(file, self.encoding) as text:
            return loads(text.read())

    def write(self, file: BinaryIO, data: Any) -> None:
        write_text(file, _array(data) if is_lazy(data) or is_frame(data) else [dumps(data), "\n"], self.encoding)


def _array(rows: Any) -> Iterator[str]:
    yield "["
    for number, lines in enumerate(chunked(map(dumps, items_of(rows)), 32)):
        yield (",\n" if number else "\n") + ",\n".join(lines)
    yield "\n]\n"


@data_node
class JSONLines(Documents, File):
    """A list of JSON values, one to a line.

    >>> log = JSONLines("log.jsonl")
    >>> log.save([{"step": 1}])
    >>> log.append({"step": 2, "loss": 0.5})
    >>> log.load()
    [{'step': 1}, {'step': 2, 'loss': 0.5}]
    """

    encoding: str | None = field(default=None, kw_only=True)

    def _documents(self) -> Generator[Any, None, None]:
        parse = _decoder.raw_decode
        with self._reading() as file, as_text(file, self.encoding) as text:
            for number, line in enumerate(text, 1):
                if not (line := line.strip()):
                    continue
                try:
                    value, end = parse(line)
                except (ValueError, ArithmeticError, RecursionError) as error:
                    raise _bad_line(number, line, getattr(error, "msg", str(error))) from None
                if end < len(line):
                    raise _bad_line(number, line, "Extra data")
                yield value

    def write(self, file: BinaryIO, data: Any) -> None:
        write_text(file, _lines(data), self.encoding)

    def append(self, data: Any) -> None:
        with saving(self, data):
            append_lines(self._location, _lines(one_or_many(data)), self.encoding)


def _lines(data: Any) -> Iterator[str]:
    if is_a(data, "pandas", "Series") and not is_numbered(data):  # Its labels are part of the data.
        data = data.to_frame("value" if data.name is None else data.name)
    return (dumps(row) + "\n" for row in items_of(data))


def _bad_line(number: int, line: str, reason: str) -> DataError:
    hint = " If the file is one value over many lines, read it with JSON." if number == 1 else ""
    return DataError(f"Line {number} is not one JSON value ({reason}): {brief(line)}.{hint}")
