"""Replaces a file all at once or not at all."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import BinaryIO

from flowline import storage

__all__ = ["atomic_write"]


def atomic_write(path: storage.Locatable) -> AbstractContextManager[BinaryIO]:
    """Give a seekable binary file whose bytes become those at a path or URL when the block ends without an error.

    Until then, and after an error or a crash, readers see the old file whole. Missing folders are
    made, a symbolic link is written through, and a file that is replaced keeps its permissions.
    The block may close the file, as wrappers such as `io.TextIOWrapper` do.

    >>> with atomic_write("out/greeting.txt") as file:
    ...     _ = file.write(b"hello")
    >>> storage.files_in("out")
    ['greeting.txt']
    """
    return storage.writing(path, compress=False)
