"""JSON, as one value or one to a line."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import field, replace
from typing import Any, BinaryIO

from more_itertools import chunked

from flowline import storage
from flowline.io.base import data_node
from flowline.io.decoding import append_lines, as_text, write_text
from flowline.io.documents.json_reading import decoder, loads
from flowline.io.documents.json_writing import dumps
from flowline.io.errors import DataError, brief
from flowline.io.exposed import Documents
from flowline.io.file import File
from flowline.io.patterns import AtPattern
from flowline.io.records import is_a, is_frame, is_lazy, is_numbered, items_of, one_or_many


@data_node
class JSON(File):
    """One JSON value. NumPy values are saved as plain ones, and dates as ISO 8601 text.

    >>> from datetime import date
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
class JSONLines(Documents, AtPattern, File):
    """A list of JSON values, one to a line, in a file or in all that match a pattern.

    >>> log = JSONLines("log.jsonl")
    >>> log.save([{"step": 1}])
    >>> log.append({"step": 2, "loss": 0.5})
    >>> log.load()
    [{'step': 1}, {'step': 2, 'loss': 0.5}]
    """

    encoding: str | None = field(default=None, kw_only=True)
    #: False writes strict JSON: null for NaN, and 1e999 for infinity.
    allow_nan: bool = field(default=True, kw_only=True, metadata={"added": True})
    #: True writes bytes as Base64, durations as seconds and any key as text, where False refuses them.
    convert: bool = field(default=False, kw_only=True, metadata={"added": True})

    def _files(self) -> list[JSONLines] | None:
        """A data source for each file of a pattern."""
        listing = self._listing()
        return listing and [replace(self, path=storage.child(listing[0], name)) for name in listing[1]]

    def _pieces(self) -> list[Callable[[tuple[str, ...]], Iterator[tuple[Any, ...]]]] | None:
        return [file.__flowline_rows__ for file in files] if (files := self._files()) else None

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        if (pieces := self._pieces()) is None:
            return super().__flowline_rows__(names)
        return (row for piece in pieces for row in piece(names))

    def _documents(self) -> Generator[Any, None, None]:
        for file in self._files() or [self]:
            yield from file._parsed_lines()

    def _parsed_lines(self) -> Generator[Any, None, None]:
        parse = decoder.raw_decode
        with self._reading() as file, as_text(file, self.encoding) as text:
            for number, line in enumerate(text, 1):
                if not (line := line.strip()):
                    continue
                try:
                    value, end = parse(line)
                except DataError as error:
                    raise DataError(f"Line {number}: {error}") from None
                except (ValueError, ArithmeticError, RecursionError) as error:
                    raise _bad_line(number, line, getattr(error, "msg", str(error))) from None
                if end < len(line):
                    raise _bad_line(number, line, "Extra data")
                yield value

    def write(self, file: BinaryIO, data: Any) -> None:
        write_text(file, self._lines(data), self.encoding)

    def append(self, data: Any) -> None:
        append_lines(self._location, data, self._lines(one_or_many(data)), self.encoding)

    def _lines(self, data: Any) -> Iterator[str]:
        if is_a(data, "pandas", "Series") and not is_numbered(data):  # Its labels are part of the data.
            data = data.to_frame("value" if data.name is None else data.name)
        allow_nan, convert = self.allow_nan, self.convert
        for row in items_of(data):
            try:
                line = dumps(row, allow_nan, convert)
            except DataError:
                _blame_a_column(row, convert)
                raise
            yield line + "\n"


def _blame_a_column(row: Any, convert: bool) -> None:
    for name, value in row.items() if isinstance(row, dict) else ():
        try:
            dumps(value, convert=convert)
        except DataError as error:
            raise DataError(f"In the column {name!r}: {error}") from None


def _bad_line(number: int, line: str, reason: str) -> DataError:
    hint = " If the file is one value over many lines, read it with JSON." if number == 1 else ""
    return DataError(f"Line {number} is not one JSON value ({reason}): {brief(line)}.{hint}")
