"""What every decoder reads from, and the errors that name it."""

from __future__ import annotations

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

from flowline import storage

#: A path or a URL, a file's contents, or an open binary file.
Source: TypeAlias = str | os.PathLike[Any] | bytes | bytearray | memoryview | IO[bytes]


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
        name = os.fsdecode(source)
        return f"'{storage.redact(name) if '://' in name else name}'"
    if isinstance(given := getattr(source, "name", None), str):
        return f"'{given}'"
    if isinstance(source, bytes | bytearray | memoryview):
        return f"<{memoryview(source).nbytes:,} bytes>"
    return f"<{type(source).__name__}>"


def local_path(source: Source) -> str | None:
    """Return the path for a library that opens files itself, if the source is a plain local file."""
    return storage.local_path(source) if isinstance(source, str | os.PathLike) else None


def contents_if_small(source: Source, most_bytes: int) -> bytes | None:
    """Return the contents of bytes or of a small local file, and otherwise `None`: then use `open_source`."""
    if isinstance(source, str | os.PathLike):
        contents = storage.read_if_small(source, most_bytes)
    else:
        contents = source if isinstance(source, bytes) else None
    if contents:
        _refuse_pointer(source, contents)
    return contents


def _refuse_pointer(source: Source, start: bytes) -> None:
    if cause := storage.why_not_data(start, may_be_packed=True):
        raise DamagedFileError(f"Cannot read {source_name(source)}. {cause}")


@contextmanager
def open_source(source: Source, seekable: bool = True, decompress: bool = True) -> Iterator[IO[bytes]]:
    """Yield a binary file, at the start of the source. A file that the caller opened stays open.

    To be `seekable`, a pipe or a compressed file is copied first: to disk, if it is long.

    >>> with open_source(b"abc") as file:
    ...     file.read()
    b'abc'
    """
    with storage.OpenFiles() as opened:
        file: IO[bytes]
        try:
            if isinstance(source, str | os.PathLike):
                file = opened.enter_context(storage.reading(source, decompress=decompress, seekable=False))
                # Each step back in a compressed file would unpack it again from its start.
                can_seek = seekable and file.seekable() and not (decompress and storage.compression_of(source))
            else:
                can_seek = _rewind(file := _as_file(source))
            if seekable:
                file = file if can_seek else opened.enter_context(storage.seekable_copy(file))
                _refuse_pointer(source, file.read(1024))
                file.seek(0)
            yield file
        except GeneratorExit:  # At Python's exit, this module's names may be gone by now.
            raise
        except storage.DataError as error:
            raise DamagedFileError(f"Cannot read {source_name(source)}: {error}") from error


def _as_file(source: bytes | bytearray | memoryview | IO[bytes]) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if isinstance(source, io.TextIOBase):
        raise TypeError(f"{source_name(source)} is open as text. Open it with mode 'rb', or pass its path.")
    if not hasattr(source, "read"):
        raise TypeError(f"Expected a path, a URL, bytes or a binary file, not {type(source).__name__}.")
    return source


def _rewind(file: IO[bytes]) -> bool:
    try:
        file.seek(0)
    except (AttributeError, OSError):
        return False
    return True
