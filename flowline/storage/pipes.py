"""Lets an open stream, such as standard input, stand where a path would."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, BinaryIO

from flowline.storage.secrets import URL
from flowline.storage.store import Status, Store, sent_when_whole


class Pipe(URL, Store):
    """A location that errors call `name`, and whose bytes come from or go to `stream`.

    What is saved reaches the stream once it is whole. What is read is first copied to a temporary file, so that
    it can be read again. A `live` one is instead read as its bytes come, without seeking, and only once.
    """

    def __init__(self, name: str, stream: Any, *, live: bool = False) -> None:
        super().__init__(name)
        self._stream, self._is_live, self._was_read = stream, live, False

    def status(self) -> Status:
        return Status(is_folder=False, stamp=None)

    def entries(self) -> list[tuple[str, bool]]:
        raise NotADirectoryError(str(self))

    def open(self, sparse: bool = False) -> AbstractContextManager[BinaryIO]:
        if not self._is_live:
            return open(os.path.join(self._folder_of_copy.name, "copy"), "rb")
        # A second reader, such as a search for a column, gets nothing: it would take rows from the first.
        was_read, self._was_read = self._was_read, True
        return nullcontext(io.BytesIO() if was_read else self._stream)

    @cached_property
    def _folder_of_copy(self) -> tempfile.TemporaryDirectory[str]:
        folder = tempfile.TemporaryDirectory(prefix="flowline-")
        try:
            with open(os.path.join(folder.name, "copy"), "wb") as copy:
                shutil.copyfileobj(self._stream, copy)
        except BaseException:
            folder.cleanup()
            raise
        return folder

    def close(self) -> None:
        """Remove the copy, if there is one. The stream stays open."""
        if "_folder_of_copy" in vars(self):
            self._folder_of_copy.cleanup()

    def replace(self) -> AbstractContextManager[BinaryIO]:
        return sent_when_whole(self._send)

    update = replace

    def _send(self, path: str) -> None:
        with open(path, "rb") as file:
            shutil.copyfileobj(file, self._stream)
