"""Writes a table as the cells of a worksheet. Text is always a text cell, never a formula."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Any, BinaryIO

import pyarrow as pa

from flowline.io.errors import DataError, brief
from flowline.io.excel.options import ExcelOptions
from flowline.io.excel.package import MAIN, Package
from flowline.io.excel.reading import TEXT_IS_TEXT, Workbook, Worksheet
from flowline.io.names import columns_to_fill
from flowline.io.numbers import FLOAT_INTEGERS
from flowline.io.table.declared import declared_types
from flowline.io.table.kinds import is_json
from flowline.io.table.layout import is_blank
from flowline.io.table.refusals import refuse_other_sort, refuse_unkept_types
from flowline.io.table.rows import in_slices
from flowline.io.table.spool import Spool
from flowline.io.table.values import values_of

MAX_ROWS, MAX_COLUMNS, MAX_TEXT = 1_048_576, 16_384, 32_767
_DAY = timedelta(days=1)
_FORMATS = {date: "yyyy\\-mm\\-dd", datetime: "yyyy\\-mm\\-dd\\ hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# XML has no control characters, so a workbook writes them as _x0001_, and escapes the "_" of a text that looks so.
_ESCAPED = re.compile("[&<>\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_ROW = re.compile(rb"<(?:\w+:)?row\b([^>]*)>")


def write(node: ExcelOptions, spool: Spool, old: bytes, file: BinaryIO, *, append: bool) -> None:
    book = Workbook(old) if old else None
    try:
        package = Package(old)
    except (zipfile.BadZipFile, KeyError, StopIteration):
        raise DataError("The file is not an xlsx workbook, so its other sheets could not be kept.") from None
    if not package.is_transitional:
        raise DataError('A "Strict Open XML" workbook can only be read. Save it as an ordinary xlsx workbook first.')
    # Rows under a new sheet of a similar name would hide those that the data source has loaded so far.
    name = book.find(node.sheet, loosely=append) if book else None
    if name and isinstance(node.sheet, str) and name != node.sheet:
        raise DataError(f"The workbook has a sheet {name!r}. To change it, give exactly that name, or else another.")
    if name is None and isinstance(node.sheet, int) and (book or node.sheet):
        raise DataError(f"There is no sheet at position {node.sheet}. To add a sheet, give its name.")
    part = package.sheet_part(name) if name else package.add_sheet(str(node.sheet or "Sheet1"))
    declared = declared_types(node.types, spool.schema.names, partial=True)
    refuse_unkept_types(spool, declared, "a workbook")
    cells = _Cells(package, spool, declared)
    if append and name and (sheet := Worksheet(node, old, book, name)).layout()[0]:
        package.outdate_readers_of(name, kept_rows=sheet.last_row)
        package.write(file, part, _extended(package.read(part), sheet, spool, cells, declared))
    else:
        if name:
            package.outdate_readers_of(name)
        package.clear_sheet(part)
        package.write(file, part, _whole(node, spool, cells))


def _whole(node: ExcelOptions, spool: Spool, cells: _Cells) -> Iterator[bytes]:
    names, top = spool.schema.names, (node.skip_rows or 0) + 1
    _check_size(top - 1 + node.header + spool.count, len(names))
    if node.header and (odd := [name for name in names if name != name.strip() or not name]):
        raise DataError(f"The column name {odd[0]!r} is empty or has spaces at an end, and would not load back so.")
    for name in [] if node.header or not spool.count else [names[0], names[-1]]:
        if spool.is_blank(name):
            raise DataError(f"The column {name!r} has no values, so without a header it would not load back.")
    # A date in a column of the usual width shows as #####.
    widths = f'<cols><col min="1" max="{len(names)}" width="19" customWidth="1"/></cols>' if names else ""
    yield b'<?xml version="1.0" encoding="UTF-8"?>\n' + TEXT_IS_TEXT
    yield f'<worksheet xmlns="{MAIN}">{widths}<sheetData>'.encode()
    if node.header and names:
        header = "".join(f'<c r="{_letters(index)}{top}"{_text(name)}' for index, name in enumerate(names))
        yield f'<row r="{top}">{header}</row>'.encode()
    yield from cells.rows(range(len(names)), top + node.header, 0)
    yield b"</sheetData></worksheet>"


def _extended(xml: bytes, sheet: Worksheet, spool: Spool, cells: _Cells, declared: dict[str, str]) -> Iterator[bytes]:
    names, _, old_rows = sheet.layout()
    targets = columns_to_fill(spool.schema.names, names, by_position=spool.unnamed)
    positions = list(map({name: index for index, name in enumerate(names)}.__getitem__, targets))
    for name, position in zip(spool.schema.names, positions, strict=True):
        held = [] if name in declared else [row[position] for row in old_rows.values() if not is_blank(row[position])]
        if (column := sheet.column(name, held, None)).null_count < len(column):
            refuse_other_sort(spool, name, column.type)
    left, last = sheet.corner[1], sheet.last_row
    closing = re.search(rb"</(\w+:)?sheetData>", xml)
    assert closing is not None
    end = cut = closing.start()
    number = 0
    for row in _ROW.finditer(xml, 0, end):
        stated = re.search(rb"""\br=["'](\d+)""", row[1])
        number = int(stated[1]) if stated else number + 1
        cut = min(cut, row.start()) if number > last else cut
    # Rows below the data give way if they hold only formatting.
    if re.search(rb"<(\w+:)?(f|v|is)\b", xml[cut:end]):
        last, cut = number, end
    _check_size(last + spool.count, 0)
    yield re.sub(rb"<(\w+:)?dimension\b[^>]*/>", b"", xml[:cut], count=1)
    for rows in cells.rows([left + position for position in positions], last + 1, left):
        yield rows.replace(b"<row ", f'<row xmlns="{MAIN}" '.encode()) if closing[1] else rows
    yield xml[end:]


def _check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise DataError(f"A sheet holds {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns at most. Use Parquet or CSV.")


def _letters(index: int) -> str:
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _text(text: str) -> str:
    if len(text) > MAX_TEXT // 2 and len(text.encode("utf-16-le")) > 2 * MAX_TEXT:
        raise DataError(
            f"A cell holds {MAX_TEXT:,} characters at most, but {brief(text)} has more. Use Parquet or CSV."
        )
    escaped = _ESCAPED.sub(lambda found: _ENTITIES.get(found[0]) or f"_x{ord(found[0]):04X}_", text)
    return f' t="inlineStr"><is><t xml:space="preserve">{escaped}</t></is></c>'


def _blank_rows(batch: pa.Table) -> set[int]:
    blank, spaces = set(range(len(batch))), set()
    for column in batch.columns:
        values = values_of(column)
        blank = {index for index in blank if is_blank(values[index]) or values[index] != values[index]}
        spaces |= {index for index in blank if isinstance(values[index], str) and values[index]}
        if not blank:
            break
    if blank & spaces:
        raise DataError("A row holds nothing but spaces, and would load as an empty row, which is left out.")
    return blank


class _Cells:
    """Renders each value as what follows the address in its cell's XML."""

    def __init__(self, package: Package, spool: Spool, declared: dict[str, str]) -> None:
        self._spool, self._declared = spool, declared
        self._styles = {kind: package.style(number_format) for kind, number_format in _FORMATS.items()}
        self._epoch = datetime(1904, 1, 1) if package.counts_from_1904 else datetime(1899, 12, 30)
        # Excel believes in 29 February 1900, and takes day 0 for a time of day.
        self._earliest = max(self._epoch + _DAY, datetime(1900, 3, 1))
        self._shown_as_times: set[str] = set()

    def rows(self, positions: Sequence[int], first: int, left: int) -> Iterator[bytes]:
        order = sorted(zip(positions, self._spool.schema.names, strict=True))
        letters = [_letters(position) for position, _ in order]
        numbers = map(str, count(first))
        for batch in in_slices(self._spool.batches()):
            lines, blank = [], _blank_rows(batch)
            for index, row in enumerate(zip(*(self._column(batch[name], name) for _, name in order), strict=True)):
                number = next(numbers)
                cells = "".join([f'<c r="{at}{number}"{cell}' for at, cell in zip(letters, row, strict=True) if cell])
                if index in blank:  # One empty text tells a row of missing values from an empty row.
                    cells = f'<c r="{_letters(left)}{number}"{_text("")}'
                lines.append(f'<row r="{number}">{cells}</row>')
            yield "".join(lines).encode()

    def _column(self, column: pa.ChunkedArray, name: str) -> list[str | None]:
        values = values_of(column.cast(pa.string()) if is_json(column.type) else column)
        sample = next((value for value in values if value is not None), "")
        renderers: dict[type, Callable[[Any], str | None]] = {
            str: _text,
            bool: lambda value: f' t="b"><v>{value:d}</v></c>',
            int: lambda value: f"><v>{value}</v></c>" if abs(value) <= FLOAT_INTEGERS else None,
            float: lambda value: f"><v>{value!r}</v></c>" if math.isfinite(value) else "" if value != value else None,
            Decimal: lambda value: f"><v>{value}</v></c>" if Decimal(repr(float(value))) == value else None,
            datetime: lambda value: self._moment(value, name),
            date: lambda value: self._serial(datetime.combine(value, time()), date),
            time: lambda value: (
                self._span(datetime.combine(date.min, value) - datetime.min, time) or self._iso(value, time)
            ),
            timedelta: lambda value: self._span(value, timedelta),
        }
        render = next(renderer for kind, renderer in renderers.items() if isinstance(sample, kind))
        cells = ["" if value is None else render(value) for value in values]
        if None in cells:
            for index, value in enumerate(values):
                if cells[index] is None:
                    cells[index] = self._as_declared_text(value, name)
        return cells

    def _as_declared_text(self, value: Any, name: str) -> str:
        if name not in self._declared:
            kind = "datetime" if isinstance(value, datetime) else type(value).__name__.lower()
            kind = "str" if kind == "timedelta" else kind
            raise DataError(
                f"The column {name!r} holds {value}, which a workbook would change. "
                f'Pass types={{{name!r}: "{kind}"}} to keep such values in text cells.'
            )
        return _text(str(value))

    def _moment(self, value: datetime, name: str) -> str | None:
        if getattr(value, "nanosecond", 0) > 0 or value.tzinfo or value < self._earliest:
            return None
        value = datetime.combine(value.date(), value.time())
        # A serial number keeps milliseconds, and at midnight reads as a date unless its column has a time elsewhere.
        first = name not in self._shown_as_times
        self._shown_as_times.add(name)
        if value.microsecond % 1000 or (first and value.time() == time()):
            return self._iso(value, datetime)
        return self._serial(value, datetime)

    def _serial(self, moment: datetime, kind: type) -> str | None:
        return self._span(moment - self._epoch, kind) if moment >= self._earliest else None

    def _span(self, span: timedelta, kind: type) -> str | None:
        exact = span.microseconds % 1000 == 0 and not getattr(span, "nanoseconds", 0) and abs(span.days) < 3_000_000
        return f' s="{self._styles[kind]}"><v>{span / _DAY!r}</v></c>' if exact else None

    def _iso(self, value: datetime | time, kind: type) -> str:
        return f' s="{self._styles[kind]}" t="d"><v>{value.isoformat()}</v></c>'
