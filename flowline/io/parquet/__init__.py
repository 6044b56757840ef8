"""Parquet files, and folders of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar

from flowline import storage
from flowline.io.base import data_node
from flowline.io.errors import DataError, located
from flowline.io.exposed import require_arrow
from flowline.io.file import AtPath
from flowline.io.parquet.folders import is_part, parts_at
from flowline.io.patterns import AtPattern
from flowline.io.table.node import Pick, Table

if TYPE_CHECKING:
    import pyarrow as pa

#: Each piece parses its file's footer, which grows with the row groups. Saved positions rely on this number.
_MOST_PIECES_OF_A_FILE = 64


@data_node
class Parquet(Table, AtPattern):
    """A Parquet file, or those of a folder or a pattern as one table, where a folder named `year=2024` adds a column.

    >>> Parquet("scores.parquet").save([{"id": 1, "tags": ["a"]}, {"id": 2, "score": 0.5}])
    >>> Parquet("scores.parquet", exposed_type="records").load()
    [{'id': 1, 'tags': ['a'], 'score': None}, {'id': 2, 'tags': None, 'score': 0.5}]
    """

    _flat: ClassVar[bool] = False

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        from flowline.io.parquet.files import scan

        return scan(self._location, pick, self.types)

    def _read(self) -> pa.Table:
        from flowline.io.parquet.files import scan
        from flowline.io.table.widening import concatenate

        return concatenate(list(scan(self._location, list, self.types, whole_files=True)))

    def _row_count(self) -> int:
        require_arrow()
        from flowline.io.parquet.files import row_count

        with located(self.place):
            return row_count(self._location)

    def save(self, data: Any) -> None:
        if storage.is_folder(self._location):
            raise DataError("A folder cannot be replaced all at once. Append to it, or save to a file.")
        with self._spooled(data) as spool, storage.writing(self._location) as file:
            from flowline.io.parquet.files import write

            write(file, spool.schema, spool.batches())

    def append(self, data: Any) -> None:
        """Add rows, and any new columns. A file is written anew, and a folder gets one more file."""
        with self._spooled(data, adding=True) as spool:
            from flowline.io.parquet import files

            if storage.is_folder(self._location):
                files.add_part(self._location, spool)
                return
            with storage.updating(self._location) as (old, new):
                files.extend(old, new, spool)

    def _listing(self) -> tuple[storage.Location, list[str]] | None:
        return parts_at(self._location)

    def _lists_files(self) -> bool:
        return True

    def includes_place(self, place: str) -> bool:
        name = place.removeprefix(self._folder_and_pattern[0]).replace(os.sep, "/")
        return super().includes_place(place) and is_part(name)

    def _pieces(self) -> list[Callable[[tuple[str, ...]], Iterator[tuple[Any, ...]]]] | None:
        if type(self).__flowline_rows__ is not Table.__flowline_rows__ or type(self)._scan is not Parquet._scan:
            return None
        require_arrow()
        from flowline.io.parquet.files import pieces

        with located(self.place):
            found = pieces(self._location, self.types, _MOST_PIECES_OF_A_FILE)
        return [
            _Piece(self.path, types=self.types, exposed_type=self.exposed_type, scan=scan).__flowline_rows__
            for scan in found
        ]


@data_node
class _Piece(Table, AtPath):
    """Some row groups of a Parquet table."""

    scan: Callable[[Pick], Generator[pa.Table, None, None]] = field(kw_only=True)

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        return self.scan(pick)
