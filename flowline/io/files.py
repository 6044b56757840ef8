"""The files in a folder, as rows."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import field
from typing import Any

from flowline import storage
from flowline.io.base import data_node, digest_of
from flowline.io.exposed import Documents, ExposedType, require_arrow
from flowline.io.file import AtPath


@data_node
class Files(Documents, AtPath):
    """A row with a `path` column for each file under a folder, or matching a glob, sorted by path.

    >>> from flowline.io import Text
    >>> for name in ("b.txt", "a.txt", "c.md"):
    ...     Text(f"notes/{name}").save("")
    >>> [row["path"][-5:] for row in Files("notes/*.txt").rows()]
    ['a.txt', 'b.txt']
    """

    exposed_type: ExposedType = field(default="pandas", kw_only=True)

    def _listing(self) -> tuple[storage.Location, list[str]]:
        return storage.find(self._location)

    def _documents(self) -> Generator[dict[str, str], None, None]:
        for path in storage.glob(self._location):
            yield {"path": path}

    def _row_count(self) -> int:
        return len(self._listing()[1])

    def load(self) -> Any:
        if self.exposed_type in ("records", "values"):
            return super().load()
        require_arrow()
        from flowline.io.table.exposing import expose_paths

        return expose_paths([row["path"] for row in self._documents()], self.exposed_type)

    def fingerprint(self) -> str | None:
        """A digest of the files' names and contents."""
        try:
            folder, names = self._listing()
            digests = [(name, storage.digest(storage.child(folder, name))) for name in names]
        except FileNotFoundError:
            return None
        return digest_of(digests)
