"""Chooses the kind of store for a URL."""

from __future__ import annotations

import errno
import io
import re
from contextlib import AbstractContextManager, ExitStack
from typing import BinaryIO

from flowline.storage.locations import OBJECT_STORES, is_chain
from flowline.storage.object_stores import S3, ObjectStore
from flowline.storage.remote import Remote
from flowline.storage.secrets import URL
from flowline.storage.web import Web


class Memory(Remote):
    """fsspec's files in memory, which no other process can reach."""

    def _open(self, opened: ExitStack, sparse: bool) -> BinaryIO:
        return io.BytesIO(self._system.cat_file(self._path))  # All who open one would share a position in it.

    def _upload(self, local: str) -> None:
        with open(local, "rb") as file:
            self._system.pipe_file(self._path, file.read())

    def update(self) -> AbstractContextManager[BinaryIO]:
        return self._updating(lambda local, _: self._upload(local))


class Chained(Remote):
    """A file in an archive or behind a cache, such as `zip://a.csv::s3://bucket/all.zip`."""

    _ties_ranges_to_a_version = True  # A cache reads its own copy, and an archive has checksums.

    def _open(self, opened: ExitStack, sparse: bool) -> BinaryIO:
        try:
            return super()._open(opened, sparse)
        except FileNotFoundError:
            self._system.info(self._path)  # A cache calls any failure a missing file. This raises the real one.
            raise

    def replace(self) -> AbstractContextManager[BinaryIO]:
        caches = re.match(r"(\w+cache::)+", self._url.reveal())
        if not caches:
            raise PermissionError(errno.EROFS, "A file in an archive can only be read", str(self._url))
        return remote(URL(self._url.reveal()[caches.end() :])).replace()


_STORES: dict[str, type[Remote]] = {
    **dict.fromkeys(OBJECT_STORES, ObjectStore),
    "s3": S3,
    "s3a": S3,
    "memory": Memory,
    "http": Web,
    "https": Web,
}


def remote(url: URL) -> Remote:
    return (Chained if is_chain(url) else _STORES.get(url.reveal().partition(":")[0], Remote))(url)
