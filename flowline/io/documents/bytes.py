"""A file as it is."""

from __future__ import annotations

from typing import Any, BinaryIO

from flowline.io.base import data_node
from flowline.io.errors import DataError
from flowline.io.file import File


@data_node
class Bytes(File):
    """A file's bytes.

    >>> Bytes("blob.bin").save(b"\\x00\\x01")
    >>> Bytes("blob.bin").load()
    b'\\x00\\x01'
    """

    def read(self, file: BinaryIO) -> bytes:
        return file.read()

    def write(self, file: BinaryIO, data: Any) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise DataError(f"Bytes saves bytes, but got {type(data).__name__}.")
        file.write(data)
