"""Opens a sound or video file for checking and then decoding."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from flowline import storage
from flowline_ops._damage import read_at
from flowline_ops._files import Source, local_path, open_source

# These formats are checked from their headers. The checks of the others walk through the whole file.
_CHECKED_IN_PLACES = (b"RIFF", b"RF64", b"FORM", b"fLaC")


@contextmanager
def open_media(source: Source) -> Iterator[IO[bytes]]:
    """Yield a seekable file. One at a URL is copied first, if it would otherwise be fetched twice."""
    with open_source(source) as file:
        is_fetched = isinstance(source, str | os.PathLike) and isinstance(file, io.BufferedReader)
        if is_fetched and local_path(source) is None:
            head = read_at(file, 0, 8)
            if not (head.startswith(_CHECKED_IN_PLACES) or head.endswith(b"ftyp")):
                file.seek(0)
                with storage.seekable_copy(file) as copy:
                    yield copy
                return
        yield file
