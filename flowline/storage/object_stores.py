"""Buckets of objects, such as S3's."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from http import HTTPStatus
from typing import Any, BinaryIO, ClassVar

from flowline.storage.errors import DataError
from flowline.storage.remote import SMALL_BYTES, Remote, http_status
from flowline.storage.store import Status, overtaken


class ObjectStore(Remote):
    """A store whose objects appear whole or not at all. It needs no draft, and making a folder would make a bucket."""

    _options: ClassVar[dict[str, Any]] = {"use_listings_cache": False}

    def all_files(self) -> list[str]:
        with self._asking():
            return [self._relative(name) for name in self._system.find(self._path) if not name.endswith("/")]

    def _names_a_folder(self) -> bool:
        return super()._names_a_folder() or "/" not in self._path  # That is a bucket.

    def _upload(self, local: str) -> None:
        self._system.put_file(local, self._path)


class S3(ObjectStore):
    """S3, which writes an object only if it is still the one that was read."""

    _MOST_BYTES_IN_ONE_REQUEST = 5 << 30

    def _if_small(self) -> bytes | None:
        try:
            start: bytes = self._system.cat_file(self._path, start=0, end=SMALL_BYTES + 1)
        except OSError as error:
            if http_status(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return b""
            raise
        return start if len(start) <= SMALL_BYTES else None

    def update(self) -> AbstractContextManager[BinaryIO]:
        return self._updating(self._upload_conditionally)

    def _upload_conditionally(self, local: str, before: Status | None) -> None:
        # s3fs would drop the condition from an upload in parts.
        if (size := os.path.getsize(local)) >= self._MOST_BYTES_IN_ONE_REQUEST:
            raise DataError("A file on S3 can be changed up to a size of 5 GiB. Save each batch as a file of its own.")
        condition = {"IfMatch": before.stamp[1]} if before and before.stamp else {"IfNoneMatch": "*"}
        try:
            self._system.put_file(local, self._path, chunksize=max(size, 1 << 26), **condition)
        except OSError as error:
            if http_status(error) in (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED):
                raise overtaken() from None
            raise
