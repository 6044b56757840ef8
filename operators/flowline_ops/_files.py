"""What every decoder reads from, and the errors that name it."""

from __future__ import annotations

import errno
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TypeAlias

#: A path, a file's contents, or an open binary file.
Source: TypeAlias = str | os.PathLike[Any] | bytes | bytearray | memoryview | IO[bytes]

_MOST_SPOOLED_IN_MEMORY = 1 << 26


class DamagedFileError(ValueError):
    """A file is cut short, corrupt, or not of the kind that the operator reads. The message names it."""


class FileTooLargeError(ValueError):
    """A file is past an operator's size limit. The message names the file and the argument that raises the limit."""


def is_system_error(error: Exception) -> bool:
    """Whether the machine failed, and not the file's contents. A seek to a nonsensical place is the file's fault."""
    if isinstance(error, OSError):
        return error.errno not in (None, errno.EINVAL)
    return isinstance(error, MemoryError)


def source_name(source: Source) -> str:
    """Name a source for an error message.

    >>> print(source_name("cats/1.jpg"), source_name(b"GIF89a"), source_name(io.BytesIO()), sep=", ")
    'cats/1.jpg', <6 bytes>, <BytesIO>
    """
    if isinstance(source, str | os.PathLike):
        return f"'{os.fsdecode(source)}'"
    name = getattr(source, "name", None)
    if isinstance(name, str):
        return f"'{name}'"
    if isinstance(source, bytes | bytearray | memoryview):
        return f"<{memoryview(source).nbytes:,} bytes>"
    return f"<{type(source).__name__}>"


def contents_if_small(source: Source, most_bytes: int) -> bytes | None:
    """Return the contents of bytes or of a small regular file, and otherwise `None`: then use `open_source`.

    This takes four system calls where a file object takes a dozen, each of which hands the GIL to another thread.
    """
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, bytes) else None
    status = os.stat(source)
    if not stat.S_ISREG(status.st_mode) or status.st_size > most_bytes:
        return None
    descriptor = os.open(source, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        data = os.read(descriptor, status.st_size + 1)
    finally:
        os.close(descriptor)
    return data if len(data) == status.st_size else None


@contextmanager
def open_source(source: Source, seekable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a binary file, at the start of the source. A file that the caller opened stays open.

    To be `seekable`, a pipe or a network response is copied first: to disk, if it is long.

    >>> with open_source(b"abc") as file:
    ...     file.read()
    b'abc'
    """
    with ExitStack() as opened:
        file: IO[bytes]
        if isinstance(source, str | os.PathLike):
            file = opened.enter_context(open(source, "rb"))
        elif isinstance(source, bytes | bytearray | memoryview):
            file = io.BytesIO(source)
        elif isinstance(source, io.TextIOBase):
            raise TypeError(f"{source_name(source)} is open as text. Open it with mode 'rb', or pass its path.")
        elif hasattr(source, "read"):
            file = source
        else:
            raise TypeError(f"Expected a path, bytes or a binary file, not {type(source).__name__}.")
        try:
            file.seek(0)
        except (AttributeError, OSError):
            if seekable:
                stream, file = file, opened.enter_context(tempfile.SpooledTemporaryFile(_MOST_SPOOLED_IN_MEMORY))
                shutil.copyfileobj(stream, file)
                file.seek(0)
        yield file
