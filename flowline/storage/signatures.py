"""Tells from a file's bytes that it is not the data that its name promises."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import IO

from flowline.storage.compression import compression_in

#: How much of a file's start the functions here look at.
START_BYTES = 1024
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ZIP, _COMPOUND_FILE, _ENCRYPTED_PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PARE"
#: The directory entry of an encrypted .xlsx file's contents, or the FILEPASS record that follows an .xls file's first.
_ENCRYPTED_WORKBOOK = re.compile(
    re.escape("EncryptedPackage".encode("utf-16-le").ljust(64, b"\0"))
    + rb"|\x09\x08\x10\0\0\x06\x05\0.{12}(?:\x86\0\0\0)?\x2f\0",
    re.DOTALL,
)


def why_not_data(start: bytes, *, may_be_packed: bool = False) -> str | None:
    """Return the cause and the fix if a file's start shows a Git LFS pointer, or else a zip or a compression.

    >>> why_not_data(b"\\x1f\\x8b\\x08")
    'It is compressed. End its name in .gz.'
    """
    if start.startswith(_LFS_POINTER) and b"\noid sha256:" in start and len(start) < START_BYTES:
        return "It is a Git LFS pointer, and not the data. Fetch the data with `git lfs pull`."
    if may_be_packed:
        return None
    if start.startswith(_ZIP):
        return "It is a zip archive. Unpack it, or name the file in it, as in 'zip://inner.csv::file://outer.zip'."
    return f"It is compressed. End its name in {extension}." if (extension := compression_in(start)) else None


def is_encrypted(start: bytes, file: IO[bytes]) -> bool:
    """Whether a workbook or a Parquet file needs a password or a key. This moves the position in the file."""
    if start.startswith(_COMPOUND_FILE):
        file.seek(0)
        return bool(_ENCRYPTED_WORKBOOK.search(file.read()))
    if start.startswith(_ZIP) and b"opendocument" in start:
        import zipfile

        with suppress(Exception), zipfile.ZipFile(file) as book, book.open("META-INF/manifest.xml") as manifest:
            return b":encryption-data" in manifest.read(1 << 20)  # Other damage is for the format's reader to name.
    return start.startswith(_ENCRYPTED_PARQUET)
