"""Plain text, whole or by lines."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import KW_ONLY
from itertools import repeat
from typing import Any, BinaryIO

from more_itertools import chunked

from flowline.io.base import data_node
from flowline.io.decoding import append_lines, as_text, write_text
from flowline.io.errors import DataError, brief
from flowline.io.file import File
from flowline.io.records import items_of

_LINES_AT_ONCE = 256


@data_node
class Text(File):
    """A file's text, exactly, or with `lines=True` a list of its lines without their ends.

    >>> Text("names.txt", lines=True).save(["Alice", "Bob"])
    >>> Text("names.txt").load()
    'Alice\\nBob\\n'
    """

    lines: bool = False
    _: KW_ONLY
    encoding: str | None = None

    def read(self, file: BinaryIO) -> str | list[str]:
        with as_text(file, self.encoding, newline=None if self.lines else "") as text:
            whole = text.read()
        if not self.lines:
            return whole
        return whole.removesuffix("\n").split("\n") if whole else []

    def write(self, file: BinaryIO, data: Any) -> None:
        if not self.lines and not isinstance(data, str):
            raise DataError(f"Text saves a str, but got {type(data).__name__}. For a list of lines, pass lines=True.")
        write_text(file, self._lines(data, _LINES_AT_ONCE) if self.lines else [data], self.encoding)

    def append(self, data: Any) -> None:
        """Add a line, or several, to a data source with `lines=True`."""
        if not self.lines:
            raise TypeError(f"{self!r} cannot be appended to. Pass lines=True to add lines.")
        lines = self._lines([data] if isinstance(data, str) else data, _LINES_AT_ONCE)
        append_lines(self._location, data, lines, self.encoding)

    def _rows(self) -> Generator[str, None, None]:
        with self._reading() as file, as_text(file, self.encoding) as text:
            yield from map(str.removesuffix, text, repeat("\n"))

    def _lines(self, data: Any, at_once: int = 1) -> Iterator[str]:
        for lines in chunked(items_of(data, bare=True), at_once):
            for line in lines:
                if not isinstance(line, str) or "\n" in line or "\r" in line:
                    problem = f"A line is a str without a line break, but got {brief(line)}"
                    raise DataError(f"{problem}. JSON Lines can hold it.")
            yield "\n".join(lines) + "\n"
