"""The options of a CSV node, which its reader and its writer both follow."""

from __future__ import annotations

import codecs
from dataclasses import KW_ONLY
from typing import Literal

from flowline.io.base import data_node
from flowline.io.table.sheet import Sheet


@data_node
class CSVOptions(Sheet):
    """Says how the file is laid out, wherever that is not to be found from the file itself."""

    header: bool = True
    _: KW_ONLY
    delimiter: str | None = None
    encoding: str | None = None
    #: False reads quotation marks as ordinary characters. "always" lets them merge lines that each look like a row.
    quotes: bool | Literal["always"] = True
    #: True takes the absent last cells of a short row as missing, where False refuses the row.
    pad_rows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise ValueError(f"delimiter is one character, and no quote or line end, not {self.delimiter!r}.")
        if self.quotes not in (True, False, "always"):
            raise ValueError(f'quotes is True, False or "always", not {self.quotes!r}.')
        if self.encoding is not None:
            codecs.lookup(self.encoding)
