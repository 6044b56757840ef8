"""Tables in text files."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from flowline import storage
from flowline.io.base import data_node
from flowline.io.csv.options import CSVOptions
from flowline.io.table.node import Pick

if TYPE_CHECKING:
    import pyarrow as pa


@data_node
class CSV(CSVOptions):
    """A table whose separator, header and column types are found from the file, unless options give them.

    >>> _ = open("prices.csv", "w").write("code;price\\n0042;2,5\\n")
    >>> CSV("prices.csv", exposed_type="records").load()
    [{'code': '0042', 'price': 2.5}]
    """

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        from flowline.io.csv.reading import TypedCSV

        with self._reading() as file:
            yield from TypedCSV(self, file).scan(pick)

    def _read(self) -> pa.Table:
        from flowline.io.csv.reading import TypedCSV

        with self._reading() as file:
            return TypedCSV(self, file).read()

    def save(self, data: Any) -> None:
        with self._spooled(data) as spool, storage.writing(self._location) as file:
            from flowline.io.csv.writing import write

            write(self, spool, file)

    def append(self, data: Any) -> None:
        """Add rows under the columns of their names, in the file's own separator and spellings."""
        with self._spooled(data, adding=True) as spool, storage.updating(self._location) as (old, new):
            from flowline.io.csv.writing import extend

            extend(self, spool, old, new)
