"""Files at URLs, through fsspec, whose file systems differ in what they cache, create and report."""

from __future__ import annotations

import errno
import io
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from http import HTTPStatus
from typing import Any, BinaryIO, ClassVar

from flowline.extras import require
from flowline.storage.errors import DataError
from flowline.storage.locations import is_chain
from flowline.storage.ranges import RangeReader
from flowline.storage.secrets import URL
from flowline.storage.store import Status, Store, overtaken, seekable_copy, sent_when_whole

#: What the file systems of fsspec call a file's version and its time of writing.
_VERSIONS = "ETag", "etag", "generation", "md5Hash", "LastModified", "Last-Modified", "last_modified", "mtime", "modify"
_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_ERRNO_OF_CLASS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES, IsADirectoryError: errno.EISDIR}
#: A file of up to this size is fetched in one request, without asking for its size first.
SMALL_BYTES = 1 << 19
_CHANGED = "The file changed while it was being read"
_COLONS = "\ue000"  # A character for private use, which stands in for two colons.
#: A few locks serve all URLs. A forked process has its own, since it may inherit one that is held.
_turns: dict[tuple[int, int], threading.Lock] = {}


class Remote(Store):
    """A file system with real folders, such as SFTP's, where a draft is uploaded and then renamed."""

    _options: ClassVar[dict[str, Any]] = {}
    _ties_ranges_to_a_version = False

    def __init__(self, url: URL) -> None:
        self._url, self._path = url, ""
        fsspec = require("fsspec", extra="data")
        with self._asking():
            # fsspec would take any "::" for a link of a chain.
            text = url.reveal() if is_chain(url) else re.sub(r"::(?![\w:.%]*\])", _COLONS, url.reveal())
            self._system, path = fsspec.core.url_to_fs(text, **self._options)
            self._path = path.replace(_COLONS, "::")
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
        if isinstance(error, FileNotFoundError) and re.search(r"(^|::)https?://", self._url.reveal()):
            error = error.__cause__ or error  # fsspec calls any failure to reach a web server a missing file.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if (status := http_status(error)) is None:
            number = _ERRNO_OF_CLASS.get(type(error), errno.EIO)  # type: ignore[arg-type]
            return number, os.strerror(number) if reason in (self._path, self._url.reveal()) else reason
        if status == HTTPStatus.PRECONDITION_FAILED:
            return errno.EIO, _CHANGED
        said = getattr(error, "message", None) or (reason if reason not in (self._path, self._url.reveal()) else "")
        return _ERRNO_OF_STATUS.get(status, errno.EIO), f"HTTP {status} {said}".strip()

    def status(self) -> Status | None:
        try:
            with self._asking():
                about = self._system.info(self._path)  # fsspec's `exists` and `isdir` answer False to any error.
        except FileNotFoundError:
            return None
        return Status(True, None) if about["type"] == "directory" else Status(False, stamp_in(about))

    def entries(self) -> list[tuple[str, bool]]:
        with self._asking():
            listed = self._system.ls(self._path, detail=True)
        return [(name, about["type"] == "directory") for about in listed if (name := self._relative(about["name"]))]

    def _relative(self, name: str) -> str:
        return name.strip("/").removeprefix(self._path.strip("/")).strip("/")

    @contextmanager
    def open(self, sparse: bool = False) -> Iterator[BinaryIO]:
        with ExitStack() as opened:
            with self._asking():
                whole = None if sparse else self._if_small()
                file = self._open(opened, sparse) if whole is None else io.BytesIO(whole)
            yield file

    def _if_small(self) -> bytes | None:
        """Return the contents if one request shows that they are small. Most pictures and clips are."""
        return None

    def _open(self, opened: ExitStack, sparse: bool) -> BinaryIO:
        file = opened.enter_context(self._system.open(self._path, "rb", cache_type="none"))
        if getattr(file, "size", None) is None or not file.seekable():
            return opened.enter_context(seekable_copy(file))
        if (sparse or file.size > SMALL_BYTES) and not self._ties_ranges_to_a_version:
            opened.enter_context(self._unchanged())
        return self._in_ranges(file, sparse)

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """Raise after the block if the file has been written meanwhile, since its ranges may be of two versions."""
        before = self.status()
        yield
        self._system.invalidate_cache()
        if self.status() != before:
            raise OSError(errno.EIO, _CHANGED, str(self._url))

    def _in_ranges(self, file: Any, sparse: bool) -> io.BufferedReader[RangeReader]:
        def fetch(start: int, end: int) -> bytes:
            with self._asking():
                file.seek(start)
                if len(data := bytes(file.read(end - start))) != end - start:
                    raise OSError("The file changed, or the connection broke, while it was being read")
                return data

        return io.BufferedReader(RangeReader(fetch, file.size, sparse))

    def replace(self) -> AbstractContextManager[BinaryIO]:
        return self._drafted(self._upload)

    def _drafted(self, upload: Callable[[str], None]) -> AbstractContextManager[BinaryIO]:
        with suppress(PermissionError):  # Some credentials may write and not read.
            if self._names_a_folder() or ((found := self.status()) and found.is_folder):
                raise IsADirectoryError(errno.EISDIR, "Cannot save a file in place of a folder", str(self._url))
        return sent_when_whole(self._asking()(upload))

    def _names_a_folder(self) -> bool:
        return self._url.reveal().endswith("/")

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
            "change. Save each batch as a file of its own, or change a local file and copy it there with Bytes."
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


def stamp_in(about: dict[str, Any]) -> tuple[Any, ...]:
    """Return a file's stamp, from what fsspec tells about it."""
    return about["size"], *(about[key] for key in (*_VERSIONS, "created") if about.get(key))


def http_status(error: BaseException) -> int | None:
    """Return the status of the answer that caused an error, as aiohttp or botocore report it."""
    for cause in error, error.__cause__:
        answer = getattr(cause, "response", None)
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(answer, dict) else None
        if isinstance(status := status or getattr(cause, "status", None), int):
            return status
    return None
