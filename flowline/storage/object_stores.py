"""Buckets of objects, such as S3's."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from http import HTTPStatus
from typing import Any, BinaryIO, ClassVar
from urllib.parse import quote, urlencode

from flowline.storage.errors import DataError
from flowline.storage.remote import SMALL_BYTES, Remote, http_status, stamp_in
from flowline.storage.store import Status, overtaken


class ObjectStore(Remote):
    """A store whose objects appear whole or not at all. It needs no draft, and making a folder would make a bucket."""

    _options: ClassVar[dict[str, Any]] = {"use_listings_cache": False}

    def status(self) -> Status | None:
        found = super().status()
        # An object's name may also start those of others. A slash at the end of the URL asks for them.
        if found and not found.is_folder and self._url.reveal().endswith("/"):
            return Status(True, None) if self.entries() else None
        return found

    def entries(self) -> list[tuple[str, bool]]:
        if self._prefix.endswith("//"):  # fsspec cannot list such a folder by itself.
            return [*{(name.partition("/")[0], "/" in name) for name in self.all_files()}]
        with self._asking():
            listed = self._system.ls(self._path, detail=True)
        inside = ((about["name"], about["type"] == "directory") for about in listed)
        named = ((name[len(self._prefix) :], is_folder) for name, is_folder in inside if name.startswith(self._prefix))
        return [(name.rstrip("/"), is_folder) for name, is_folder in named if name or is_folder]

    def all_files(self) -> list[str]:
        with self._asking():
            names = self._system.find(self._path)
        return [name[len(self._prefix) :] for name in names if name.startswith(self._prefix) and not name.endswith("/")]

    def stamps(self) -> dict[str, tuple[Any, ...]]:
        """Return the stamp of each object directly in this folder, by its name."""
        with self._asking():
            listed = self._system.ls(self._path, detail=True)
        files = (about for about in listed if about["type"] == "file" and about["name"].startswith(self._prefix))
        return {about["name"][len(self._prefix) :]: stamp_in(about) for about in files}

    @cached_property
    def _prefix(self) -> str:
        """What the names of the objects in this folder start with. fsspec drops the slashes at the end of a path."""
        text = self._url.reveal()
        return self._path.rstrip("/") + (text[len(text.rstrip("/")) :] or "/")

    def _names_a_folder(self) -> bool:
        return super()._names_a_folder() or "/" not in self._path  # That is a bucket.

    def _upload(self, local: str) -> None:
        self._system.put_file(local, self._path)


class S3(ObjectStore):
    """S3, which writes an object only if it is still the one that was read."""

    _ties_ranges_to_a_version = True
    _MOST_BYTES_IN_ONE_REQUEST = 5 << 30
    #: What an object is stored with besides its bytes. An update writes a new object, so it must pass them on.
    _PROPERTIES = (
        *("ContentType", "ContentEncoding", "ContentLanguage", "ContentDisposition", "CacheControl", "Expires"),
        *("Metadata", "WebsiteRedirectLocation", "StorageClass"),
        *("ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled"),
    )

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
        properties = self._properties() if before else {}
        try:
            self._system.put_file(local, self._path, chunksize=max(size, 1 << 26), **condition, **properties)
        except OSError as error:
            if http_status(error) in (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED):
                raise overtaken() from None
            raise

    def _properties(self) -> dict[str, Any]:
        bucket, key, _ = self._system.split_path(self._path)
        head = self._system.call_s3("head_object", Bucket=bucket, Key=key, **self._system.req_kw)
        properties = {name: head[name] for name in self._PROPERTIES if head.get(name)}
        with suppress(OSError):  # Reading tags takes a permission of its own, and some stores have none.
            if tags := self._system.get_tags(self._path):
                properties["Tagging"] = urlencode(tags, quote_via=quote)
        return properties
