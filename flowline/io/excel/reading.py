"""Reads one sheet of a workbook as typed columns."""

from __future__ import annotations

import io
import re
import zipfile
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from typing import Any
from xml.parsers.expat import ExpatError

import pyarrow as pa
import pyarrow.compute as pc

from flowline.extras import require
from flowline.io.errors import DataError, as_data_error
from flowline.io.excel.options import ExcelOptions
from flowline.io.excel.package import Package
from flowline.io.formats import FORMATS, check_start
from flowline.io.names import listed, match_names
from flowline.io.numbers import FLOAT_INTEGERS
from flowline.io.table import inference, spelling
from flowline.io.table.columns import column_of, column_or_text, text_column
from flowline.io.table.converting import convert
from flowline.io.table.declared import declared_types
from flowline.io.table.layout import HEAD_ROWS, Body, LaterHeaderError, column_names, find_header, is_blank
from flowline.io.table.node import Pick
from flowline.io.table.values import values_of

calamine = require("python_calamine", extra="data")
#: Heads a sheet that flowline saved.
TEXT_IS_TEXT = b"<!-- Text cells hold text, whatever it spells. -->"
_FORMULA = rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'
_UNREADABLE = "Cannot read it as a workbook"
_RECALCULATE = "Open the workbook in a spreadsheet program, recalculate it and save it."


class NoSuchSheetError(DataError):
    """The workbook lacks the sheet."""


class Workbook:
    def __init__(self, contents: bytes) -> None:
        check_start(FORMATS["xlsx"], io.BytesIO(contents))
        problem = "It is a zip archive, but not a whole workbook" if contents.startswith(b"PK") else _UNREADABLE
        with as_data_error(problem, calamine.CalamineError):
            self._book = calamine.load_workbook(io.BytesIO(contents))
        self._sheets: dict[str, Any] = {}

    def sheet(self, name: str) -> Any:
        if name not in self._sheets:
            with as_data_error(_UNREADABLE, calamine.CalamineError):
                self._sheets[name] = self._book.get_sheet_by_name(name, load_merged_cells=False)
        return self._sheets[name]

    def find(self, sheet: str | int | None, *, loosely: bool = False) -> str | None:
        """Return the name of the sheet that is meant, if it exists. None means the first that shows anything."""
        names: list[str] = self._book.sheet_names
        if sheet is None:
            return self._first_table() or names[0]
        if isinstance(sheet, int):
            return names[sheet] if -len(names) <= sheet < len(names) else None
        # A workbook cannot have two sheets whose names differ only in letter case.
        same = next((name for name in names if name.lower() == sheet.lower()), None)
        return same or (match_names([sheet], names).get(sheet) if loosely else None)

    def name_of(self, sheet: str | int | None) -> str:
        if (name := self.find(sheet, loosely=True)) is None:
            raise NoSuchSheetError(f"There is no sheet {sheet!r}. The sheets are: {listed(self._book.sheet_names)}.")
        return name

    def _first_table(self) -> str | None:
        shown = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
        visible = (about.name for about in self._book.sheets_metadata if (about.typ, about.visible) == shown)
        filled = (name for name in visible if self.sheet(name).width)
        first = next(filled, None)
        is_narrow = first and self.sheet(first).width == 1
        if is_narrow and (table := next((name for name in filled if self.sheet(name).width > 1), None)):
            raise DataError(f"The first sheet may be just notes. Pass sheet={table!r} or sheet={first!r}.")
        return first


class Worksheet:
    def __init__(
        self, node: ExcelOptions, contents: bytes, book: Workbook | None = None, name: str | None = None
    ) -> None:
        self._node, self._contents = node, contents
        book = book or Workbook(contents)
        self.name = name or book.name_of(node.sheet)
        sheet = book.sheet(self.name)
        #: The cells from the first row and column in use, and how many rows and columns come before those.
        self.rows: list[list[Any]] = sheet.to_python(preserve_errors=True, empty_as_none=True)
        self.corner: tuple[int, int] = sheet.start or (0, 0)

    @property
    def last_row(self) -> int:
        return self.corner[0] + max(number for number, row in enumerate(self.rows, 1) if _is_filled(row))

    def layout(self) -> tuple[list[str], set[str], dict[int, list[Any]]]:
        """Return the columns' names, those that are made up, and the rows of data by their numbers."""
        node, top = self._node, self.corner[0]
        start, header = max((node.skip_rows or 0) - top, 0), []
        if node.header:
            start = next((i for i in range(start, len(self.rows)) if not all(map(is_blank, self.rows[i]))), -1)
            if start < 0:
                return [], set(), {}
            if node.skip_rows is None and not self._is_ours:
                head = enumerate(self.rows[start : start + HEAD_ROWS], top + start)
                start = find_header({line: row for line, row in head if not _is_marked(row)}, node.na) - top
            header = [(text or "").strip() for text in text_column(self._plain(self.rows[start], ())).to_pylist()]
            start += 1
        below = self.rows[start:]
        rows = {number: row for number, row in enumerate(below, top + start + 1) if _is_filled(row)}
        if header and not self._is_ours:
            body = Body(self.rows[start - 1], below[:HEAD_ROWS], node.na, node.later_headers)
            for number, row in list(rows.items()):
                after_gap = number > top + start + 2 and not (number - 1 in rows and number - 2 in rows)
                try:
                    if (after_gap or body.shows_in(row)) and not body.is_data(row, after_gap):
                        rows[number] = []
                except LaterHeaderError as error:
                    raise DataError(f"Row {number} {str(error).format(above=number - 1)}.") from None
        names = column_names(header, len(self.rows[0]) if self.rows else 0)
        return *names, {number: row for number, row in rows.items() if row}

    def table(self, pick: Pick) -> pa.Table:
        if self._part and self._part[0].outdated_notes(self._part[1]):
            raise DataError(f"Its formulas may read cells that were saved since they were calculated. {_RECALCULATE}")
        names, made_up, numbered = self.layout()
        rows = list(numbered.values())
        cells = dict(zip(names, map(list, zip(*rows, strict=True)) if rows else ([] for _ in names), strict=True))
        self._refuse_uncalculated(len(rows) + 1 != len(self.rows) or any(None in column for column in cells.values()))
        for index, row in enumerate(rows):
            if row[0] == "" and _is_marked(row):
                cells[names[0]][index] = None
        present = [n for n in names if not (self._node.header and n in made_up and all(map(is_blank, cells[n])))]
        declared = declared_types(self._node.types, present)
        try:
            return pa.table({name: self.column(name, cells[name], declared.get(name)) for name in pick(present)})
        except inference.AmbiguousValueError as error:
            texts = zip(numbered, cells[error.column], strict=True)
            number = next(number for number, cell in texts if type(cell) is str and error.is_about(cell))
            raise DataError(f"Row {number} is ambiguous. {error}") from None

    def _plain(self, cells: list[Any], missing: Any) -> list[Any]:
        """Return errors as their text, whole numbers as integers, and what stands for a missing value as None."""

        def plain(cell: Any) -> Any:
            if isinstance(cell, float) and cell.is_integer() and abs(cell) <= FLOAT_INTEGERS:
                cell = int(cell)
            elif isinstance(cell, calamine.CellError):
                cell = cell.value
            return None if missing and str(cell).strip() in missing else cell

        return list(map(plain, cells))

    def column(self, name: str, cells: list[Any], declared: str | None) -> pa.Array:
        kinds = set(map(type, cells)) - {type(None)}
        if kinds == {float} and not self._node.na:
            column = pa.array(cells, pa.float64())
            with suppress(pa.ArrowInvalid):  # Some number has a fraction, or is too large to be exact.
                column = column.cast(pa.int64()).cast(pa.float64()).cast(pa.int64())
        elif len(kinds) == 1 and calamine.CellError not in kinds and not self._node.na:
            column = column_of(self._read_texts(name, cells, declared) if kinds == {str} else cells)
        else:
            values = self._read_texts(name, self._plain(cells, self._node.na), declared)
            if set(map(type, values)) - {type(None)} == {date, datetime}:
                values = [datetime(v.year, v.month, v.day) if type(v) is date else v for v in values]
            column = column_or_text(values)
        return convert(column, declared, name, decimal=self._node.decimal) if declared else column

    def _read_texts(self, name: str, values: list[Any], declared: str | None) -> list[Any]:
        """Read text cells as what they spell, where they are text only because the spreadsheet missed that.

        That is so beside real numbers or dates, and for another country's dates and numbers. Plain digits in
        a column of nothing but text were put there as text.
        """
        if declared in ("str", "json"):
            return values
        texts = pa.array([value if type(value) is str else None for value in values], pa.string())
        beside = {type(value) for value in values} - {str, type(None)} if texts.null_count else set()
        evidence = inference.survey(texts)[0]
        if evidence.fits is None:
            return [None if type(value) is str else value for value in values] if beside else values
        if declared and "%" in declared:
            convert(texts, declared, name)
            spelled: str | None = declared
        elif not evidence.fits or (not beside and not declared and self._meant_as_text(texts, evidence)):
            return values
        else:
            spelled = inference.choose(name, evidence, self._node.decimal)
        if spelled is None or declared == "decimal":
            return values
        read = values_of(spelling.read(texts, spelled))
        kinds = beside | set(map(type, read)) - {type(None)}
        if len(kinds) > 1 and kinds not in ({int, float}, {date, datetime}):
            return values
        return [new if type(old) is str else old for old, new in zip(values, read, strict=True)]

    def _meant_as_text(self, texts: pa.Array, evidence: inference.Evidence) -> bool:
        if evidence.marks:
            foreign = self._node.decimal == "," or pc.any(pc.match_substring(texts, ",")).as_py()
        else:
            foreign = not {spelling.BOOLEAN, spelling.TIME, spelling.UNSIGNED} & set(evidence.fits or ())
        return not foreign or self._is_ours

    @cached_property
    def _part(self) -> tuple[Package, str] | None:
        """An xlsx workbook and the sheet's part of it, and nothing for the other formats."""
        try:
            package = Package(self._contents)
            return package, package.sheet_part(self.name)
        except (zipfile.BadZipFile, KeyError, ValueError, StopIteration, ExpatError):
            return None

    def _xml(self, size: int = -1) -> bytes:
        with suppress(zipfile.BadZipFile, KeyError):
            return self._part[0].read(self._part[1], size) if self._part else b""
        return b""

    @cached_property
    def _is_ours(self) -> bool:
        """Whether flowline saved the sheet, so that its header comes first and its text cells hold text."""
        return TEXT_IS_TEXT in self._xml(200)

    def _refuse_uncalculated(self, has_gaps: bool) -> None:
        """A formula that a library wrote has no value yet, and would read as an empty cell or as 0."""
        zeros = self._part and self._part[0].was_never_calculated
        xml = self._xml() if has_gaps or zeros or len(self.rows) < 2 else b""
        if re.search(b"<f[ >/]", xml) and (found := re.search(_FORMULA % (b"0?" if zeros else b""), xml)):
            raise DataError(f"The formula in cell {found[1].decode()} has never been calculated. {_RECALCULATE}")


def _is_filled(row: list[Any]) -> bool:
    return type(row[0]) is float or not all(map(is_blank, row)) or _is_marked(row)


def _is_marked(row: list[Any]) -> bool:
    """Whether this is a row of missing values as flowline saves one, rather than an empty row."""
    return bool(row[0] == "" and row.count(None) == len(row) - 1)
