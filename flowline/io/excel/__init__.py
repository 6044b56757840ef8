"""Tables in workbooks."""

from __future__ import annotations

import re
from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flowline import storage
from flowline.io.base import IO, data_node, digest_of
from flowline.io.errors import DataError
from flowline.io.excel.options import ExcelOptions
from flowline.io.exposed import require_arrow
from flowline.io.table.node import Pick

if TYPE_CHECKING:
    import pyarrow as pa


@data_node
class Excel(ExcelOptions):
    """One sheet of a workbook, by name or by position from 0. xlsx, xls and ods are read, and xlsx is written.

    >>> Excel("shop.xlsx", sheet="Stock").save([{"code": "0042", "count": 3}])
    >>> Excel("shop.xlsx", sheet="Notes").save([{"text": "=not a formula"}])
    >>> Excel("shop.xlsx", sheet="Stock", exposed_type="records").load()
    [{'code': '0042', 'count': 3}]
    """

    @property
    def place(self) -> str:
        sheet = self.sheet.casefold() if isinstance(self.sheet, str) else self.sheet
        return super().place if sheet is None else f"{super().place}#{sheet}"

    def part_kind(self) -> type | None:
        return None if self.sheet is None else type(self.sheet)

    def moved_to(self, other: IO) -> IO:
        return replace(self, path=other.path, sheet=other.sheet) if isinstance(other, type(self)) else other

    def is_missing(self) -> bool:
        if (missing := super().is_missing()) or self.sheet is None:
            return missing
        require_arrow()
        from flowline.io.excel.reading import Workbook

        with self._reading() as file:
            return Workbook(file.read()).find(self.sheet, loosely=True) is None

    def source_files(self) -> list[str] | None:
        return [str(self._location)] if type(self).fingerprint is Excel.fingerprint else None

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        from flowline.io.excel.reading import Worksheet

        with self._reading() as file:
            table = Worksheet(self, file.read()).table(pick)
        yield table

    def save(self, data: Any) -> None:
        """Replace the sheet, or add it. The workbook's other sheets stay exactly as they are."""
        self._write(data, append=False)

    def append(self, data: Any) -> None:
        """Add rows below the sheet's own, which stay as they are, under the columns of their names."""
        self._write(data, append=True)

    def _check_saving(self) -> None:
        super()._check_saving()
        if (suffix := storage.suffix(self._location)) in (".xls", ".xlsb", ".ods"):
            raise DataError(f"{suffix} workbooks can only be read. Save to a .xlsx file.")
        if isinstance(self.sheet, str) and not re.fullmatch(r"(?!')[^][:*?/\\\0-\x1f]{1,31}(?<!')", self.sheet):
            raise DataError("A sheet's name has 1 to 31 characters, none of []:*?/\\, and no ' at either end.")

    def _write(self, data: Any, *, append: bool) -> None:
        with self._spooled(data, adding=append) as spool, storage.updating(self._location) as (old, new):
            from flowline.io.excel.writing import write

            write(self, spool, old.read() if old else b"", new, append=append)

    def fingerprint(self) -> str | None:
        """A digest of this sheet's cells, which a change to another sheet leaves as it is."""
        require_arrow()
        from flowline.io.excel.reading import NoSuchSheetError, Worksheet

        try:
            with self._reading() as file:
                sheet = Worksheet(self, file.read())
        except (FileNotFoundError, NoSuchSheetError):
            return None
        except DataError:
            return super().fingerprint()
        return digest_of([sheet.corner, *sheet.rows])
