"""Compresses and decompresses an open file, by the extension of its name."""

from __future__ import annotations

import importlib
import io
import re
import sys
from collections.abc import Callable
from typing import IO, Any, BinaryIO, cast

from flowline.storage.errors import DataError

_MODULES = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "lzma",
    ".zst": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
_SIGNATURES = {
    ".gz": rb"\x1f\x8b\x08",
    ".bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    ".xz": rb"\xfd7zXZ\0",
    ".zst": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # A frame of data, or one of notes.
}
#: The extensions of compressed files.
COMPRESSIONS = tuple(_MODULES)
_BUFFER_BYTES = 1 << 16


def compression_in(start: bytes) -> str | None:
    """Return the extension for the compression that a file's first ten bytes show, or None."""
    return next((extension for extension, signature in _SIGNATURES.items() if re.match(signature, start)), None)


def compressed(file: BinaryIO, extension: str) -> BinaryIO:
    """Return a file that compresses into `file`, which stays open when it is closed."""
    codec = importlib.import_module(_MODULES[extension])
    if extension == ".gz":
        # Without a name and a time in the header, the same data always gives the same bytes.
        return cast(BinaryIO, codec.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))
    options = {"options": {codec.CompressionParameter.checksum_flag: 1}} if extension == ".zst" else {}
    return cast(BinaryIO, codec.open(file, "wb", **options))


def decompressed(file: IO[bytes], extension: str) -> BinaryIO:
    """Return the contents of `file`, which stays open when they are closed. Damage raises `DataError`."""
    codec = importlib.import_module(_MODULES[extension])
    # Some large corpora are packed with `zstd --long=31`, a wider window than the library allows unasked.
    options = {"options": {codec.DecompressionParameter.window_log_max: 31}} if extension == ".zst" else {}
    contents = codec.open(file, "rb", **options)
    # Tools such as pbzip2 join many streams. Python would take a damaged one for junk after the end, and stop silently.
    contents._buffer.raw._trailing_error = ()
    return io.BufferedReader(_Contents(contents, extension, file.seekable()), _BUFFER_BYTES)


class _Contents(io.RawIOBase):
    """Reports damage where it is met, so that no parser above takes a library's `EOFError` for the end."""

    name = None  # No path leads to these bytes.

    def __init__(self, file: Any, extension: str, can_seek: bool) -> None:
        self._file, self._extension, self._can_seek = file, extension, can_seek

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._can_seek

    def readinto(self, buffer: Any) -> int:
        return self._checked(self._file.readinto1, buffer)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._checked(self._file.seek, offset, whence)

    def tell(self) -> int:
        return int(self._file.tell())

    def _checked(self, method: Callable[..., int], *arguments: Any) -> int:
        try:
            return method(*arguments)
        except Exception as error:
            # Each library has errors of its own for damage. The system's errors have a number.
            if isinstance(error, MemoryError | ValueError) or getattr(error, "errno", None):
                raise
            raise DataError(f"Not a whole {self._extension} file: {error}") from error
