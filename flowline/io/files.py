"""The files in a folder, as rows."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Generator
from dataclasses import field
from pathlib import Path
from typing import Any

from flowline.io import storage
from flowline.io.base import data_node, digest_of
from flowline.io.exposed import Documents, ExposedType
from flowline.io.file import AtPath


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

    def _listing(self) -> tuple[storage.Location, list[str]]:
        """Return the folder that the pattern starts in, and the matching names in it."""
        location = self._location
        parts = (location.as_posix() if isinstance(location, Path) else location.reveal()).split("/")
        folder, pattern = location, "**/*"
        # A folder that exists is taken literally, whatever brackets its name has.
        while not storage.is_folder(folder):
            literal = len(parts) - (0 if folder is location else pattern.count("/") + 1)
            if literal < 2 or (not re.search(r"[*?[]", "/".join(parts[:literal])) and not storage.exists(folder)):
                raise FileNotFoundError(errno.ENOENT, "No such folder", str(folder))
            parent = "/".join(parts[: literal - 1])
            folder, pattern = storage.locate(parent + "/"), "/".join(parts[literal - 1 :])
        return folder, storage.files_in(folder, pattern)

    def _documents(self) -> Generator[dict[str, str], None, None]:
        folder, names = self._listing()
        start = os.path.join(folder, "") if isinstance(folder, Path) else f"{str(folder).rstrip('/')}/"
        for name in names:
            yield {"path": start + name}

    def _row_count(self) -> int:
        return len(self._listing()[1])

    def load(self) -> Any:
        if self.exposed_type in ("records", "values"):
            return super().load()
        from flowline.io.tabular.exposing import expose_paths

        return expose_paths([row["path"] for row in self._documents()], self.exposed_type)

    def fingerprint(self) -> str | None:
        """A digest of the files' names and contents."""
        try:
            folder, names = self._listing()
            digests = [(name, storage.digest(storage.child(folder, name))) for name in names]
        except FileNotFoundError:
            return None
        return digest_of(digests)
