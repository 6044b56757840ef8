"""The files in a folder, as rows."""

from __future__ import annotations

import os
from collections.abc import Generator
from dataclasses import field
from typing import Any

from flowline import storage
from flowline.io.base import data_node, digest_of
from flowline.io.exposed import Documents, ExposedType, require_arrow
from flowline.io.file import AtPath
from flowline.storage.listing import whole_pattern


@data_node
class Files(Documents, AtPath):
    """A row with a `path` column for each file under a folder, or matching a glob, sorted by path.

    >>> from flowline.io import Text
    >>> for name in ("b.txt", "a.txt", "c.md"):
    ...     Text(f"notes/{name}").save("")
    >>> [os.path.basename(row["path"]) for row in Files("notes/*.txt").rows()]
    ['a.txt', 'b.txt']
    """

    exposed_type: ExposedType = field(default="pandas", kw_only=True)

    def __post_init__(self) -> None:
        self._set(path=self.path and whole_pattern(self.path))
        super().__post_init__()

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

    def is_missing(self) -> bool:
        try:
            self._listing()
        except FileNotFoundError:
            return True
        return False

    def source_files(self) -> list[str] | None:
        return storage.glob(self._location) if type(self).fingerprint is Files.fingerprint else None

    def place_prefix(self) -> str:
        return self._split[0]

    def includes_place(self, place: str) -> bool:
        start, pattern = self._split
        return place.startswith(start) and storage.matches(place[len(start) :].replace(os.sep, "/"), pattern)

    @property
    def _split(self) -> tuple[str, str]:
        """The folder and the pattern, as far as they can be told before the job has made any of the files."""
        separator = "/" if "://" in self.place else os.sep
        parts = self.place.removesuffix(separator).split(separator)
        literal = len(parts)
        while storage.has_wildcard(folder := separator.join(parts[:literal])) and not os.path.isdir(folder):
            literal -= 1
        return folder + separator, "/".join(parts[literal:]) or "**/*"

    def fingerprint(self) -> str | None:
        """A digest of the files' names and contents."""
        try:
            folder, names = self._listing()
            digests = [(name, storage.digest(storage.child(folder, name))) for name in names]
        except FileNotFoundError:
            return None
        return digest_of(digests)
