"""Files on this machine's disks."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from flowline.storage.drafts import drafted
from flowline.storage.errors import DataError
from flowline.storage.locks import locked
from flowline.storage.store import Status, Store, overtaken

#: So much of a file's end tells whether it has only been added to.
_END_BYTES = 256


class Local(Store):
    """A local path, whose updates take turns through a hidden lock file beside it."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)

    def status(self) -> Status | None:
        try:
            found = os.stat(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            if getattr(error, "winerror", None) == 123:  # No file can have this name, such as one with a star.
                return None
            raise
        stamp = (found.st_size, found.st_ino, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None
        return Status(stat.S_ISDIR(found.st_mode), stamp)

    def entries(self) -> list[tuple[str, bool]]:
        with os.scandir(self._path) as entries:
            return [(entry.name, entry.is_dir()) for entry in entries]

    def open(self, sparse: bool = False) -> BinaryIO:
        return open_local(self._path)

    def replace(self) -> AbstractContextManager[BinaryIO]:
        return drafted(self._path)

    @contextmanager
    def update(self) -> Iterator[BinaryIO]:
        def check_unchanged() -> None:
            if self.status() != before:  # A plain save, or another program, takes no lock.
                raise overtaken()

        folder, name = os.path.split(os.path.realpath(self._path))
        with locked(os.path.join(folder, f".{name[:40]}.lock")):
            before = self.status()
            with drafted(self._path, check_unchanged) as file:
                yield file


def open_local(path: str) -> BinaryIO:
    return open(path, "rb", opener=_open_replaceable)


class CheckedReader(io.BufferedReader):
    """A file whose `with` block raises at its end if another program has rewritten it in place meanwhile.

    Its reader would have got a part of each version, or an early end. It may be added to, or replaced by a rename.
    """

    def __init__(self, path: str) -> None:
        self._raw = io.FileIO(path, opener=_open_replaceable)
        super().__init__(self._raw)
        self._before = os.fstat(self.fileno())
        self._end = self._old_end() if stat.S_ISREG(self._before.st_mode) and self._before.st_size else None

    def _old_end(self) -> bytes:
        length = min(self._before.st_size, _END_BYTES)
        self._raw.seek(self._before.st_size - length)
        end = self._raw.read(length)
        self._raw.seek(0)
        return end or b""

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        with closing(self):
            if kind or self.closed or self._end is None:
                return
            before, now = self._before, os.fstat(self.fileno())
            is_changed = (now.st_mtime_ns, now.st_size) != (before.st_mtime_ns, before.st_size)
            if is_changed and (now.st_size <= before.st_size or self._old_end() != self._end):
                raise DataError(f"{self.name} was rewritten while it was being read.")


if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _open_replaceable(path: str, flags: int) -> int:
        """Open a file as other systems do: so that a writer can replace it while it is being read."""
        share_read_write_and_delete = 7
        try:
            handle = _winapi.CreateFile(
                path, _winapi.GENERIC_READ, share_read_write_and_delete, 0, _winapi.OPEN_EXISTING, 0, 0
            )
        except OSError:
            return os.open(path, flags)  # Its error names the file.
        return msvcrt.open_osfhandle(handle, flags)

else:
    _open_replaceable = None
