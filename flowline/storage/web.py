"""Files on web servers."""

from __future__ import annotations

import errno
import os
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from importlib import import_module
from typing import Any, BinaryIO

from flowline.storage.locations import compression_of
from flowline.storage.remote import SMALL_BYTES, Remote
from flowline.storage.store import seekable_copy


class Web(Remote):
    """A web server, which has no folders and is only read."""

    def _if_small(self) -> bytes | None:
        start = b""
        with closing(self._response()) as response:
            while len(start) <= SMALL_BYTES:
                if not (piece := response.read(SMALL_BYTES)):
                    return start
                start += piece
        return None

    def _open(self, opened: ExitStack, sparse: bool) -> BinaryIO:
        about = self._system.info(self._path)
        if about["size"] and about.get("partial", True):
            # The server is to refuse a range of any later version of the file.
            condition = {}
            if about.get("ETag", "").startswith('"'):
                condition["If-Match"] = about["ETag"]
            elif "Last-Modified" in about:
                condition["If-Unmodified-Since"] = about["Last-Modified"]
            options = self._as_stored(condition)
            file = opened.enter_context(
                self._system.open(self._path, "rb", size=about["size"], cache_type="none", **options)
            )
            with suppress(OSError):  # Not every server gives ranges, and few say so. The last byte tells.
                reader = self._in_ranges(file, sparse)
                reader.seek(-1, os.SEEK_END)
                reader.read()
                reader.seek(0)
                return reader
        with closing(self._response()) as response:
            return opened.enter_context(seekable_copy(response))

    def _response(self) -> Any:
        # Some servers call a .gz file gzip-encoded, and it would then be unpacked twice.
        options = self._as_stored({}) if compression_of(self._url) else {}
        if "timeout" not in self._system.kwargs | self._system.client_kwargs:
            # aiohttp would end any download after five minutes, also one that is going well.
            options["timeout"] = import_module("aiohttp").ClientTimeout(sock_connect=30, sock_read=300)
        # Given any size, fsspec makes no request of its own for it.
        return self._system.open(self._path, "rb", block_size=0, size=-1, **options)

    def _as_stored(self, headers: dict[str, str]) -> dict[str, Any]:
        configured = self._system.kwargs.get("headers", {})
        return {"headers": {**configured, **headers, "Accept-Encoding": "identity"}, "auto_decompress": False}

    def replace(self) -> AbstractContextManager[BinaryIO]:
        raise PermissionError(errno.EROFS, "A file on a web server can only be read", str(self._url))

    update = replace
