"""Opens a sound or video file for checking and then decoding."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from flowline import storage
from flowline_ops._damage import Damage, read_at
from flowline_ops._files import Source, local_path, open_source

_HEAD_BYTES = 1 << 16


@contextmanager
def open_media(source: Source) -> Iterator[IO[bytes]]:
    """Yield a seekable file. One at a URL is copied first, if it would otherwise be fetched twice."""
    with open_source(source) as file:
        is_fetched = isinstance(source, str | os.PathLike) and isinstance(file, io.BufferedReader)
        if is_fetched and local_path(source) is None and not _is_checked_in_places(read_at(file, 0, _HEAD_BYTES)):
            file.seek(0)
            with storage.seekable_copy(file) as copy:
                yield copy
        else:
            yield file


def _is_checked_in_places(head: bytes) -> bool:
    """Whether a few headers show that the file is whole. The checks of other formats walk through all of it."""
    if head[4:8] == b"ftyp":
        return b"mvex" not in head  # This box announces fragments, each with a header of its own.
    return head.startswith((b"RIFF", b"RF64", b"FORM", b"fLaC"))


def check_is_media(file: IO[bytes]) -> None:
    """Name what often stands in a file's place: a Git LFS pointer, a zip, or a compression that its name hides."""
    if reason := storage.why_not_data(read_at(file, 0, 1024)):
        raise Damage(reason[0].lower() + reason[1:].removesuffix("."))
