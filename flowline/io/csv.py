"""Tables in text files."""

from __future__ import annotations

import codecs
from collections.abc import Generator
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any

from flowline.io import storage
from flowline.io.base import data_node
from flowline.io.sheet import Sheet
from flowline.io.table import Pick

if TYPE_CHECKING:
    import pyarrow as pa


@data_node
class CSV(Sheet):
    """A table whose separator, header and column types are found from the file, unless options give them.

    >>> _ = open("prices.csv", "w").write("code;price\\n0042;2,5\\n")
    >>> CSV("prices.csv", exposed_type="records").load()
    [{'code': '0042', 'price': 2.5}]
    """

    _extension = ".csv"

    header: bool = True
    _: KW_ONLY
    delimiter: str | None = None
    encoding: str | None = None
    #: False reads quotation marks as ordinary characters.
    quotes: bool = True
    #: True takes the absent last cells of a short row as missing, where False refuses the row.
    pad_rows: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n\0'):
            raise ValueError(f"delimiter is one character, and no quote or line end, not {self.delimiter!r}.")
        if self.encoding is not None:
            codecs.lookup(self.encoding)

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        from flowline.io.tabular.csv_reading import TypedCSV

        with self._reading() as file:
            yield from TypedCSV(self, file).scan(pick)

    def _read(self) -> pa.Table:
        from flowline.io.tabular.csv_reading import TypedCSV

        with self._reading() as file:
            return TypedCSV(self, file).read()

    def save(self, data: Any) -> None:
        from flowline.io.tabular.csv_writing import write

        with self._spooled(data) as spool, storage.writing(self._location) as file:
            write(self, spool, file)

    def append(self, data: Any) -> None:
        """Add rows under the columns of their names, in the file's own separator and spellings."""
        from flowline.io.tabular.csv_writing import extend

        with self._spooled(data, adding=True) as spool, storage.updating(self._location) as (old, new):
            extend(self, spool, old, new)
