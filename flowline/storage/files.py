"""Reads, replaces and updates one file, wherever it is and however it is compressed."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, cast

from flowline.storage.closing import OpenFiles
from flowline.storage.compression import compressed, compression_in, decompressed
from flowline.storage.errors import DataError
from flowline.storage.local import CheckedReader, Local, open_local
from flowline.storage.locations import Locatable, Location, compression_of, local_path, locate
from flowline.storage.pipes import Pipe
from flowline.storage.protocols import remote
from flowline.storage.signatures import START_BYTES, why_not_data
from flowline.storage.store import Store, seekable_copy


def store_of(location: Location) -> Store:
    if isinstance(location, Pipe):
        return location
    return Local(location) if isinstance(location, Path) else remote(location)


def _to_read(path: Locatable) -> Location:
    location = locate(path)
    sys.audit("flowline.open", str(location))
    return location


def exists(path: Locatable) -> bool:
    """Whether a file or a folder is there. A server that refuses or fails to say raises `OSError`."""
    return store_of(_to_read(path)).status() is not None


def is_folder(path: Locatable) -> bool:
    """Whether a folder is there. In an object store, that is the start of other objects' names."""
    found = store_of(locate(path)).status()
    return found is not None and found.is_folder


def stamp(path: Locatable) -> tuple[Any, ...] | None:
    """Return a file's size, and then whatever else changes when it is written. None for what is no regular file."""
    if (found := store_of(location := _to_read(path)).status()) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(location))
    return found.stamp


def digest(path: Locatable) -> str:
    """Return the SHA-256 of the bytes as they are stored."""
    with reading(path, decompress=False, seekable=False) as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


def reading(
    path: Locatable, *, decompress: bool = True, seekable: bool = True, sparse: bool = False
) -> AbstractContextManager[BinaryIO]:
    """Give a binary file of the contents, uncompressed. To be `seekable`, a named pipe is copied first.

    Pass `sparse` to read only some parts of a file: a URL is then fetched in small ranges rather than large ones.

    >>> with writing("notes/a.txt.zst") as file:
    ...     _ = file.write(b"hello")
    >>> with reading("notes/a.txt.zst") as file:
    ...     file.read()
    b'hello'
    """
    if (name := local_path(path)) is None:
        return _opened(_to_read(path), decompress, seekable, sparse)
    sys.audit("flowline.open", name)
    file = CheckedReader(name) if decompress else open_local(name)
    if not seekable or file.seekable():
        return file
    with file:
        return seekable_copy(file)


@contextmanager
def _opened(
    location: Location, decompress: bool = True, seekable: bool = True, sparse: bool = False
) -> Iterator[BinaryIO]:
    with OpenFiles() as opened:
        file = opened.enter_context(store_of(location).open(sparse))
        if seekable and not file.seekable() and not isinstance(location, Pipe):
            file = opened.enter_context(seekable_copy(file))
        if decompress and (extension := compression_of(location)) and _is_compressed(file, extension):
            file = opened.enter_context(decompressed(file, extension))
        yield file


def _is_compressed(file: BinaryIO, extension: str) -> bool:
    if not file.seekable():
        return True
    start = file.read(START_BYTES)
    file.seek(0)
    if compression_in(start) == extension:
        return True
    if cause := why_not_data(start):
        raise DataError(f"Not a {extension} file. {cause}")
    if not start:  # The gzip module would take it for a whole file of no contents.
        raise DataError(f"Not a whole {extension} file: it is empty.")
    # The first release saved plain bytes under a .zst name. A file that ends within the signature is cut.
    return extension != ".zst" or b"\x28\xb5\x2f".startswith(start)


def read_if_small(path: Locatable, most_bytes: int) -> bytes | None:
    """Return the contents of a small, plain, local file, and otherwise None: then use `reading`.

    This takes four system calls where a file object takes a dozen, each of which hands the GIL to another thread.
    """
    if (name := local_path(path)) is None:
        return None
    sys.audit("flowline.open", name)
    found = os.stat(name)
    if not stat.S_ISREG(found.st_mode) or found.st_size > most_bytes:
        return None
    descriptor = os.open(name, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        data = os.read(descriptor, found.st_size + 1)
    finally:
        os.close(descriptor)
    return data if len(data) == found.st_size else None


@contextmanager
def writing(path: Locatable, *, compress: bool = True) -> Iterator[BinaryIO]:
    """Yield a file whose contents replace those at `path`, compressed as its name says, if the block ends well.

    Until then, and after an error or a crash, readers see the old file whole. Missing folders are made.
    """
    location = locate(path)
    with store_of(location).replace() as file, _compressing(file, location if compress else None) as contents:
        yield contents


@contextmanager
def updating(path: Locatable) -> Iterator[tuple[BinaryIO | None, BinaryIO]]:
    """Yield the old contents, if any, and a file for the new ones. No other writer's change is undone.

    Other updates of the file wait, so the block must not start one. Where they cannot be made to wait,
    the one that is overtaken raises `DataError`.
    """
    store = store_of(location := locate(path))
    with (
        store.update() as file,
        _compressing(file, location) as new,
        _opened(location) if store.status() else nullcontext() as old,
    ):
        yield old, new


def _compressing(file: BinaryIO, location: Location | None) -> AbstractContextManager[BinaryIO]:
    return compressed(file, extension) if location and (extension := compression_of(location)) else nullcontext(file)
