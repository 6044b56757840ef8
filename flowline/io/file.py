"""The base of data nodes that are one file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field
from functools import cached_property
from typing import Any, BinaryIO

from flowline.io import storage
from flowline.io.base import IO, data_node
from flowline.io.errors import located
from flowline.io.records import stop
from flowline.io.secrets import URL


@data_node
class AtPath(IO):
    """A node at a path or an fsspec URL. `.path` is absolute."""

    path: str | os.PathLike[str] | URL = field(compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        # The place is resolved once, so that the node's hash outlasts a change to a symbolic link.
        self._set(path=self._location, _place=storage.resolve(self._location))

    @cached_property
    def _location(self) -> storage.Location:
        return storage.locate(self.path)

    @property
    def place(self) -> str:
        return str(vars(self)["_place"])

    def fingerprint(self) -> str | None:
        try:
            return storage.digest(self._location)
        except FileNotFoundError:
            return None

    @contextmanager
    def _reading(self) -> Iterator[BinaryIO]:
        with located(self.place), storage.reading(self._location) as file:
            yield file


@data_node
class File(AtPath):
    """A format is a subclass with `read` and `write`. Compression, URLs and all-or-nothing saving come from here."""

    def read(self, file: BinaryIO) -> Any:
        """Return the data in an open file."""
        raise TypeError(f"{self!r} cannot be read.")

    def write(self, file: BinaryIO, data: Any) -> None:
        """Write `data` to an open, empty file."""
        raise TypeError(f"{self!r} is read-only.")

    def load(self) -> Any:
        with self._reading() as file:
            return self.read(file)

    def save(self, data: Any) -> None:
        with saving(self, data), storage.writing(self._location) as file:
            self.write(file, data)


@contextmanager
def saving(node: IO, data: Any) -> Iterator[None]:
    """Name the node in errors, and end a pipeline's run however the save ends."""
    try:
        with located(node.place):
            yield
    finally:
        stop(data)
