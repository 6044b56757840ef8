"""The options of an Excel node, which its reader and its writer both follow."""

from __future__ import annotations

from dataclasses import KW_ONLY

from flowline.io.base import data_node
from flowline.io.table.sheet import Sheet


@data_node
class ExcelOptions(Sheet):
    """Says which sheet of the workbook is meant, and whether it has a header."""

    sheet: str | int | None = None
    _: KW_ONLY
    header: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.sheet, str | int | None) or isinstance(self.sheet, bool):
            raise TypeError(f"sheet is a name or a position, not {self.sheet!r}.")
