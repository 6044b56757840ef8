"""Whether a worker, which may be on another machine, finds the same data at a data source's place."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from flowline.io import IO
from flowline.jobs.places import source_of

_THIS_MACHINE = re.compile(r"://(?:[^/]*@)?(?:localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[::1])?(?::\d+)?(?:[/?#,]|$)", re.I)


class Sign(NamedTuple):
    """A file or a folder as the driver sees it."""

    path: str
    facts: tuple[int, ...] | None

    def is_here(self) -> bool:
        return self.facts is not None and self.facts == _facts(self.path)


def _facts(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_local_server(data: IO) -> bool:
    """On another machine, "localhost" is another server."""
    return bool(_THIS_MACHINE.search(data.place))


@contextmanager
def signs_of(inputs: Iterable[IO], outputs: Iterable[IO]) -> Iterator[dict[str, Sign]]:
    """By place, a sign for each local path. An output's is a new file beside it, since it may not exist yet."""
    with ExitStack() as stack:
        signs = {}
        for data, path in _local_paths(outputs):
            signs[data.place] = Sign("", None)
            with suppress(OSError):
                folder = next(folder for folder in path.parents if folder.is_dir())
                descriptor, name = tempfile.mkstemp(prefix=".flowline-", dir=folder)
                stack.callback(Path(name).unlink, missing_ok=True)
                os.close(descriptor)
                signs[data.place] = Sign(name, _facts(name))
        for data, path in _local_paths(inputs):
            found = str(next(place for place in (path, *path.parents) if place.exists()))  # It may be a pattern.
            signs.setdefault(data.place, Sign(found, _facts(found)))
        yield signs


def _local_paths(nodes: Iterable[IO]) -> Iterator[tuple[IO, Path]]:
    for data in nodes:
        if "://" not in data.place:
            source = source_of(data)
            # The path as the worker will open it, before any link is followed.
            location = getattr(source, "_location", None)
            path = location if isinstance(location, Path) else Path(source.container_place())
            yield data, path.resolve() if path.is_symlink() else path
