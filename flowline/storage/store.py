"""What storage needs of each kind of place: a local disk, an object store, a web server."""

from __future__ import annotations

import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any, BinaryIO, NamedTuple, cast

from flowline.storage.errors import DataError

_MOST_BYTES_IN_MEMORY = 1 << 26


class Status(NamedTuple):
    """What is at a location now."""

    is_folder: bool
    #: A regular file's size, and then whatever else changes when it is written.
    stamp: tuple[Any, ...] | None


class Store(ABC):
    """The operations on one location. Only what is certainly absent is reported as missing."""

    @abstractmethod
    def status(self) -> Status | None:
        """Return what is there, or None if nothing is."""

    @abstractmethod
    def entries(self) -> list[tuple[str, bool]]:
        """Return each name in the folder, and whether it is a folder.

        In an object store a name may be both, and two slashes in a row enclose a folder whose name is empty.
        """

    def all_files(self) -> list[str] | None:
        """Return every file under the folder if that is faster than listing each subfolder, and otherwise None."""
        return None

    @abstractmethod
    def open(self, sparse: bool = False) -> AbstractContextManager[BinaryIO]:
        """Open the stored bytes for reading. `sparse` says that most of them will be skipped."""

    @abstractmethod
    def replace(self) -> AbstractContextManager[BinaryIO]:
        """Give a seekable file that replaces the stored one if the block ends without an error."""

    @abstractmethod
    def update(self) -> AbstractContextManager[BinaryIO]:
        """As `replace`, but raise rather than undo what another writer has saved since the block began."""


def overtaken() -> DataError:
    return DataError("Another writer changed the file meanwhile, so nothing was written. Try again.")


@contextmanager
def sent_when_whole(send: Callable[[str], None]) -> Iterator[BinaryIO]:
    """Yield a temporary file, and give its path to `send` if the block ends without an error."""
    with tempfile.TemporaryDirectory(prefix="flowline-") as folder:
        with open(draft := os.path.join(folder, "draft"), "w+b") as file:
            yield file
        send(draft)


def seekable_copy(stream: IO[bytes]) -> BinaryIO:
    """Return what is left of a pipe or a response as a temporary file, which is on disk if it is long."""
    copy = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115 (The caller closes it.)
    try:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
    except BaseException:
        copy.close()
        raise
    return cast(BinaryIO, copy)
