"""Reads the top of a CSV file: its separator, its header, and where its rows start."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, count, islice
from operator import attrgetter
from typing import Any, TypeVar

from flowline import storage
from flowline.extras import require
from flowline.io.csv.options import CSVOptions
from flowline.io.decoding import undecodable
from flowline.io.errors import DataError
from flowline.io.table.inference import MAY_BE_TYPED
from flowline.io.table.layout import HEAD_ROWS, Body, MarkedText, find_header, is_blank

T = TypeVar("T")
DELIMITERS = ",;\t|"
MAX_CELL = 1 << 27
# Spelled out, since Arrow's patterns and Python's disagree on what \s is.
_SPACE = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff]"
#: The cells that flowline quotes for their characters. It also quotes texts that may look typed.
NEEDS_QUOTES = f'[{DELIMITERS}"\r\n]|^{_SPACE}|{_SPACE}$|^$|^sep=|^#'
_MAY_BE_QUOTED = re.compile(f"{MAY_BE_TYPED}|{NEEDS_QUOTES}")


class BadRowError(Exception):
    """A row that cannot be read, `line` lines after the byte `offset`."""

    def __init__(self, line: int, problem: str, offset: int = 0) -> None:
        self.line, self.problem, self.offset = line, problem, offset


@dataclass(frozen=True)
class Record:
    cells: list[str]
    raw: str
    line: int
    dialect: Dialect

    @cached_property
    def quoted(self) -> list[bool]:
        """Which cells stood in quotes, which the csv module does not tell."""
        raw, spaced = self.raw, self.dialect.spaced
        if not self.dialect.quotes or '"' not in raw:
            return [False] * len(self.cells)
        flags, position = [], 0
        for cell in self.cells:
            while spaced and raw.startswith(" ", position):
                position += 1
            flags.append(flag := raw.startswith('"', position))
            position += len(cell) + 1 + (cell.count('"') + 2 if flag else 0)
        return flags


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool = True
    #: Whether a space follows each separator.
    spaced: bool = False

    def records(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
        taken: list[str] = []

        def noted() -> Iterator[str]:
            for text in lines:
                taken.append(text)
                yield text

        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        reader = csv.reader(
            noted(), delimiter=self.delimiter, quoting=quoting, skipinitialspace=self.spaced, strict=strict
        )
        try:
            for cells in reader:
                yield Record(cells, "".join(taken), reader.line_num - len(taken), self)
                taken.clear()
        except csv.Error as error:
            raise BadRowError(
                reader.line_num - len(taken),
                f"has a quotation mark that does not enclose a whole cell ({error}). "
                "Pass quotes=False if the file's quotation marks are ordinary characters",
            ) from None


@dataclass(frozen=True)
class Head:
    dialect: Dialect
    #: The header's cells, and the number of columns.
    header: list[str]
    width: int
    #: The number of bytes, as UTF-8, before the first row.
    offset: int
    #: Whether quotes appear only where they mean something, so that `"12"` is text and `""` is not missing.
    quotes_sparingly: bool
    newline: str
    body: Body


def default_delimiter(node: CSVOptions) -> str:
    return node.delimiter or ("\t" if storage.suffix(node._location) in (".tsv", ".tab") else ",")


def read_head(node: CSVOptions, lines: Iterator[str]) -> Head:
    top = list(islice(lines, node.skip_rows or 0))
    skipped = len(top)
    for line in lines:
        top.append(line)
        if line.strip().strip(DELIMITERS + (node.delimiter or "")):
            break
        skipped += 1
    top += _first_rows(lines, str)
    if not top and node.header:
        raise DataError("The file is empty, without even a header.")
    if top and node.encoding is None and top[0].count("\0") * 5 > len(top[0]) * 2 > 6:  # No name is half NULs.
        raise undecodable("It is not utf-8 text", top[0].encode())
    hint = re.fullmatch(r"sep=([^\r\n])[\r\n]*", top[0]) if top else None
    skipped = max(skipped, 1) if hint else skipped
    bare = _unquoted_lines(node, top[skipped:])
    delimiter = node.delimiter or (hint[1] if hint else _detect_delimiter(node, bare))
    dialect = Dialect(delimiter, bool(node.quotes), _is_spaced(bare, delimiter))

    records = list(_first_rows(dialect.records(chain(top[skipped:], lines), strict=False), attrgetter("raw")))
    start = next((index for index, record in enumerate(records) if _has_content(record)), len(records))
    if node.header and node.skip_rows is None and any(cell.strip() for record in records for cell in record.cells):
        rows = {
            skipped + record.line: _as_seen(record)
            for record in records
            if not all(map(is_blank, record.cells)) or not _has_content(record)
        }
        if not _quotes_sparingly(dialect, records):
            rows = {line: list(map(str.__str__, row)) for line, row in rows.items()}
        start = [skipped + record.line for record in records].index(find_header(rows, node.na))
    if start == len(records) == HEAD_ROWS:
        raise DataError(f"The first {HEAD_ROWS} rows are empty. Pass skip_rows= with the number above the table.")
    table = [record for record in records[start:] if _has_content(record)]
    above = [*top[:skipped], *(record.raw for record in records[: start + node.header])]
    sparingly = _quotes_sparingly(dialect, table)
    header = []
    if table and node.header:
        cells = zip(table[0].cells, table[0].quoted, strict=True)
        header = [cell if quoted and sparingly else cell.strip() for cell, quoted in cells]
    widths = [len(record.cells) for record in (table if node.pad_rows and not node.header else table[:1])]
    newline = re.search(r"(\r\n|\r|\n)\Z|\Z", table[0].raw if table else "")
    offset = sum(len(text.encode()) for text in above)
    seen = [_as_seen(record) if sparingly else record.cells for record in records[start + 1 :]]
    body = Body(table[0].cells if header else [], seen, node.na, node.later_headers)
    return Head(dialect, header, max(widths, default=0), offset, sparingly, (newline and newline[0]) or "\n", body)


def merges_rows(raw: str, delimiter: str, width: int) -> bool:
    """Whether one row's text has several lines, each of which would be a whole row if quotes meant nothing."""
    lines = re.findall(r"[^\r\n]+", raw)
    return len(lines) > 1 and width > 1 and all(line.count(delimiter) == width - 1 for line in lines)


def _first_rows(rows: Iterator[T], text_of: Callable[[T], str]) -> Iterator[T]:
    """Yield the rows that are searched for the header. A few very wide ones tell as much as many narrow ones."""
    wide = 0
    for row in islice(rows, HEAD_ROWS):
        yield row
        filled = text_of(row).strip(DELIMITERS + "\r\n")
        wide += len(filled) > 1000 and max(map(filled.count, DELIMITERS)) > 500
        if wide == 5:
            return


def _as_seen(record: Record) -> list[str]:
    """The cells with their spaces, since "Doe, Jane" under a lone "name" is more likely prose than a header."""
    space = " " if record.dialect.spaced else ""
    cells = [*record.cells[:1], *(space + cell for cell in record.cells[1:])]
    for index in compress(count(), record.quoted):
        cells[index] = MarkedText(cells[index])
    return cells


def _quotes_sparingly(dialect: Dialect, records: list[Record]) -> bool:
    quoted = (cell for record in records for cell in compress(record.cells, record.quoted))
    return all(dialect.delimiter in cell or _MAY_BE_QUOTED.search(cell) for cell in quoted)


def _has_content(record: Record) -> bool:
    return not all(map(is_blank, record.cells)) or any(record.quoted)


def _unquoted_lines(node: CSVOptions, lines: list[str]) -> list[str]:
    """Return the lines that are not blank, with a NUL for each quoted cell."""
    text = "".join(lines)
    if node.quotes and '"' in text:
        text = re.sub(rf'"(?<![^{DELIMITERS}\r\n ]")[^"]*+(?:"|\Z)(?:"[^"]*+(?:"|\Z))*+', "\0", text)
    return [line for line in text.replace("\r", "\n").split("\n") if line.strip(" ")]


def _detect_delimiter(node: CSVOptions, bare: list[str]) -> str:
    usual = default_delimiter(node)
    counts = {mark: sum(mark in line for line in bare) for mark in DELIMITERS}
    # A separator is in the table's first line, or under a title in most lines or in the last ones.
    candidates = [
        mark
        for mark, times in counts.items()
        if times and (mark in bare[0] or times * 2 > len(bare) or all(mark in line for line in bare[-2:]))
    ]
    candidates = [mark for mark in candidates if counts[mark] == len(bare)] or candidates
    if usual == "\t" and (usual in candidates or not candidates or counts[candidates[0]] < len(bare)):
        return usual
    # One that a space always follows is more likely punctuation.
    candidates = [mark for mark in candidates if re.search(f"[{mark}](?! )", "\n".join(bare))] or candidates
    if len(candidates) < 2:
        return candidates[0] if candidates else usual
    sample = "\n".join(line[:2000] for line in bare).replace("\0", "_")
    found = require("clevercsv", extra="data").Detector().detect(sample, delimiters=candidates)
    if found is None or not found.delimiter:
        raise DataError(
            f"It is not clear what separates the cells. Pass {' or '.join(f'delimiter={m!r}' for m in candidates)}."
        )
    return str(found.delimiter)


def _is_spaced(bare: list[str], delimiter: str) -> bool:
    separated = [line.rstrip(delimiter + " ") for line in bare if delimiter in line]
    mark = re.escape(delimiter)
    # Under a header with spaces, a quoted cell may go without, since other readers would miss its quotes.
    quoted = "\0" if separated and f"{delimiter} " in separated[0] else ""
    tight = any(re.search(f"{mark}[^ {mark}{quoted}]", line) for line in separated)
    return delimiter not in " \t" and not tight and any(f"{delimiter} " in line for line in separated)
