"""The base of data sources whose path may be a pattern for several files."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from flowline import storage
from flowline.io.base import data_node, digest_of
from flowline.io.errors import DataError
from flowline.io.file import AtPath


@data_node
class AtPattern(AtPath):
    """A data source that is one file, or all the files that match a pattern. It can then only be read."""

    def _listing(self) -> tuple[storage.Location, list[str]] | None:
        """The folder and the names in it, or None for one file. It raises if nothing matches."""
        if not storage.is_pattern(self._location):
            return None
        folder, names = storage.find(self._location)
        if not names:
            raise FileNotFoundError(errno.ENOENT, "No file has this name, or matches it", self.place)
        return folder, names

    def _lists_files(self) -> bool:
        """Whether the path may stand for several files, as far as can be told before a job has made any."""
        return storage.has_wildcard(self.place)

    def is_missing(self) -> bool:
        if not storage.is_pattern(self._location):
            return super().is_missing()
        try:
            self._listing()
        except FileNotFoundError:
            return True
        return False

    def fingerprint(self) -> str | None:
        """A digest of the contents, and of the names if there are several."""
        try:
            if (listing := self._listing()) is None:
                return super().fingerprint()
            folder, names = listing
            return digest_of([(name, storage.digest(storage.child(folder, name))) for name in names])
        except FileNotFoundError:
            return None

    def source_files(self) -> list[str] | None:
        if type(self).fingerprint is not AtPattern.fingerprint:
            return None
        with suppress(FileNotFoundError):
            if listing := self._listing():
                return storage.paths_in(*listing)
        return [str(self._location)]

    def place_prefix(self) -> str | None:
        return self._folder_and_pattern[0] if self._lists_files() else None

    def includes_place(self, place: str) -> bool:
        if place == self.place or not self._lists_files():
            return False
        start, pattern = self._folder_and_pattern
        return place.startswith(start) and storage.matches(place[len(start) :].replace(os.sep, "/"), pattern)

    @property
    def _folder_and_pattern(self) -> tuple[str, str]:
        separator = "/" if "://" in self.place else os.sep
        parts = self.place.removesuffix(separator).split(separator)
        literal = len(parts)
        while storage.has_wildcard(folder := separator.join(parts[:literal])) and not os.path.isdir(folder):
            literal -= 1
        return folder + separator, "/".join(parts[literal:]) or "**/*"

    def _check_saving(self) -> None:
        """A file with a pattern for its name would hide the files that match. Brackets alone are common in names."""
        if storage.is_pattern(self._location) and (storage.has_wildcard(self.place, "*") or not self.is_missing()):
            raise DataError("This path is a pattern, so it can only be read. Save each file under its own name.")
        super()._check_saving()
