"""Files at URLs, through fsspec, whose file systems differ in what they cache, create and report."""

from __future__ import annotations

import errno
import io
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, ClassVar

from flowline.extras import require
from flowline.storage.errors import DataError
from flowline.storage.ranges import RangeReader
from flowline.storage.secrets import URL
from flowline.storage.store import Status, Store, overtaken, seekable_copy, sent_when_whole

#: What the file systems of fsspec call a file's version and its time of writing.
_VERSIONS = "ETag", "etag", "generation", "md5Hash", "LastModified", "Last-Modified", "last_modified", "mtime", "modify"
_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_ERRNO_OF_CLASS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES, IsADirectoryError: errno.EISDIR}
#: A file of up to this size is fetched in one request.
_SMALL_BYTES = 1 << 18
#: A few locks serve all URLs. A forked process has its own, since it may inherit one that is held.
_turns: dict[tuple[int, int], threading.Lock] = {}


class Remote(Store):
    """A file system with real folders, such as SFTP's, where a draft is uploaded and then renamed."""

    _options: ClassVar[dict[str, Any]] = {}

    def __init__(self, url: URL) -> None:
        self._url, self._path = url, ""
        fsspec = require("fsspec", extra="data")
        with self._asking():
            self._system, self._path = fsspec.core.url_to_fs(url.reveal(), **self._options)
            self._system.invalidate_cache()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Report a failure as an `OSError` with a number, so that no decoder takes it for damage to the file."""
        with self._url.discreet():
            try:
                yield
            except (DataError, ImportError, MemoryError):
                raise
            except Exception as error:
                raise OSError(*self._explained(error), str(self._url)) from error

    def _explained(self, error: BaseException) -> tuple[int, str]:
        number = _ERRNO_OF_CLASS.get(type(error), errno.EIO)  # type: ignore[arg-type]
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return number, os.strerror(number) if reason in (self._path, self._url.reveal()) else reason

    def status(self) -> Status | None:
        try:
            with self._asking():
                about = self._system.info(self._path)  # fsspec's `exists` and `isdir` answer False to any error.
        except FileNotFoundError:
            return None
        if about["type"] == "directory":
            return Status(True, None)
        return Status(False, (about["size"], *(about[key] for key in (*_VERSIONS, "created") if about.get(key))))

    def entries(self) -> dict[str, bool]:
        with self._asking():
            listed = self._system.ls(self._path, detail=True)
        return {name: about["type"] == "directory" for about in listed if (name := self._relative(about["name"]))}

    def _relative(self, name: str) -> str:
        return name.strip("/").removeprefix(self._path.strip("/")).strip("/")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with ExitStack() as opened:
            with self._asking():
                file = self._open(opened)
            yield file

    def _open(self, opened: ExitStack) -> BinaryIO:
        file = opened.enter_context(self._system.open(self._path, "rb", cache_type="none"))
        if getattr(file, "size", None) is None or not file.seekable():
            return opened.enter_context(seekable_copy(file))
        return self._in_ranges(file)

    def _in_ranges(self, file: Any) -> BinaryIO:
        def fetch(start: int, end: int) -> bytes:
            with self._asking():
                file.seek(start)
                return bytes(file.read(end - start))

        reader = RangeReader(fetch, file.size)
        return io.BytesIO(reader.readall()) if file.size <= _SMALL_BYTES else io.BufferedReader(reader)

    def replace(self) -> AbstractContextManager[BinaryIO]:
        return self._drafted(self._upload)

    def _drafted(self, upload: Callable[[str], None]) -> AbstractContextManager[BinaryIO]:
        with suppress(PermissionError):  # Some credentials may write and not read.
            if self._url.reveal().endswith("/") or ((found := self.status()) and found.is_folder):
                raise IsADirectoryError(errno.EISDIR, "Cannot save a file in place of a folder", str(self._url))
        return sent_when_whole(self._asking()(upload))

    def _upload(self, local: str) -> None:
        parent, slash, _ = self._path.rpartition("/")
        self._system.makedirs(parent or slash, exist_ok=True)
        draft = f"{parent}{slash}.{os.urandom(8).hex()}.tmp"
        try:
            self._system.put_file(local, draft)
            self._system.mv(draft, self._path)
        except BaseException:
            with suppress(Exception):
                self._system.rm_file(draft)
            raise

    def update(self) -> AbstractContextManager[BinaryIO]:
        raise DataError(
            "This kind of URL has no lock and no conditional write, so changing the file could undo another writer's "
            "change. Save the whole file, or save each batch as a file of its own."
        )

    @contextmanager
    def _updating(self, upload: Callable[[str, Status | None], None]) -> Iterator[BinaryIO]:
        """Let this process's threads take turns, and give `upload` the status that the file must still have."""

        def upload_if_unchanged(local: str) -> None:
            if self.status() != before:
                raise overtaken()
            upload(local, before)

        with _turns.setdefault((os.getpid(), hash(self._path) % 64), threading.Lock()):
            before = self.status()
            with self._drafted(upload_if_unchanged) as file:
                yield file


class ObjectStore(Remote):
    """A store whose objects appear whole or not at all. It needs no draft, and making a folder would make a bucket."""

    _options: ClassVar[dict[str, Any]] = {"use_listings_cache": False}

    def all_files(self) -> list[str]:
        with self._asking():
            return [self._relative(name) for name in self._system.find(self._path) if not name.endswith("/")]

    def _upload(self, local: str) -> None:
        self._system.put_file(local, self._path)


class S3(ObjectStore):
    """S3, which writes an object only if it is still the one that was read."""

    _MOST_BYTES_IN_ONE_REQUEST = 5 << 30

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
            answer = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
            if answer.get("HTTPStatusCode") in (409, 412):
                raise overtaken() from None
            raise


class Memory(Remote):
    """fsspec's files in memory, which no other process can reach."""

    def _open(self, opened: ExitStack) -> BinaryIO:
        return io.BytesIO(self._system.cat_file(self._path))  # All who open one would share a position in it.

    def _upload(self, local: str) -> None:
        with open(local, "rb") as file:
            self._system.pipe_file(self._path, file.read())

    def update(self) -> AbstractContextManager[BinaryIO]:
        return self._updating(lambda local, _: self._upload(local))


class Web(Remote):
    """A web server, which has no folders and is only read."""

    def _explained(self, error: BaseException) -> tuple[int, str]:
        if isinstance(error, FileNotFoundError) and error.__cause__:  # fsspec calls any failure a missing file.
            error = error.__cause__
        if isinstance(status := getattr(error, "status", None), int):
            return _ERRNO_OF_STATUS.get(status, errno.EIO), f"HTTP {status} {getattr(error, 'message', '')}".strip()
        return super()._explained(error)

    def _open(self, opened: ExitStack) -> BinaryIO:
        about = self._system.info(self._path)
        connect = partial(self._system.open, self._path, "rb", size=about["size"])
        if (about["size"] or 0) > _SMALL_BYTES and about.get("partial", True):
            # The server is to refuse a range of any later version of the file.
            headers = {**self._system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
            if about.get("ETag", "").startswith('"'):
                headers["If-Match"] = about["ETag"]
            elif "Last-Modified" in about:
                headers["If-Unmodified-Since"] = about["Last-Modified"]
            file = opened.enter_context(connect(cache_type="none", headers=headers))
            with suppress(OSError):  # Not every server gives ranges.
                reader = self._in_ranges(file)
                reader.seek(-1, os.SEEK_END)
                reader.read()
                reader.seek(0)
                return reader
        with closing(connect(block_size=0)) as response:
            return opened.enter_context(seekable_copy(response))

    def replace(self) -> AbstractContextManager[BinaryIO]:
        raise PermissionError(errno.EROFS, "A file on a web server can only be read", str(self._url))

    update = replace


class Chained(Remote):
    """A file in an archive or behind a cache, such as `zip://a.csv::s3://bucket/all.zip`."""

    def replace(self) -> AbstractContextManager[BinaryIO]:
        caches = re.match(r"(\w+cache::)+", self._url.reveal())
        if not caches:
            raise PermissionError(errno.EROFS, "A file in an archive can only be read", str(self._url))
        return remote(URL(self._url.reveal()[caches.end() :])).replace()


_STORES: dict[str, type[Remote]] = {
    **dict.fromkeys(("gs", "gcs", "az", "abfs", "abfss", "oss", "oci", "lakefs", "hf"), ObjectStore),
    "s3": S3,
    "s3a": S3,
    "memory": Memory,
    "http": Web,
    "https": Web,
}


def remote(url: URL) -> Remote:
    text = url.reveal()
    return (Chained if re.search(r"::\w+://", text) else _STORES.get(text.partition(":")[0], Remote))(url)
