"""Parquet files, and folders of them."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, ClassVar

from flowline import storage
from flowline.io.base import data_node, digest_of
from flowline.io.errors import DataError, located
from flowline.io.exposed import require_arrow
from flowline.io.file import AtPath
from flowline.io.parquet.folders import is_part, parts_of
from flowline.io.table.node import Pick, Table

if TYPE_CHECKING:
    import pyarrow as pa


@data_node
class Parquet(Table, AtPath):
    """A Parquet file, or a folder of them as one table, where a folder named `year=2024` adds a column.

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

    def place_prefix(self) -> str:
        return self.place.rstrip("/") + ("/" if "://" in self.place else os.sep)

    def includes_place(self, place: str) -> bool:
        name = place.removeprefix(self.place_prefix())
        return name != place and storage.matches(name := name.replace(os.sep, "/"), "**/*") and is_part(name)

    def source_files(self) -> list[str] | None:
        if type(self).fingerprint is not Parquet.fingerprint:
            return None
        is_folder = storage.is_folder(self._location)
        return storage.paths_in(self._location, parts_of(self._location)) if is_folder else [str(self._location)]

    def fingerprint(self) -> str | None:
        if not storage.is_folder(folder := self._location):
            return super().fingerprint()
        return digest_of((name, storage.digest(storage.child(folder, name))) for name in parts_of(folder))
