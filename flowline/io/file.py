"""The base of data sources that are one file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from flowline import storage
from flowline.io.base import IO, data_node
from flowline.io.errors import located
from flowline.io.formats import check_name, check_start, format_of_node, stock_format
from flowline.model.run_group import saving
from flowline.storage import URL

#: In a path, it stands for the name of the scenario.
SCENARIO = "{scenario}"
_FILE_NAME = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))\w[\w .,+=@-]*(?<![ .])", re.IGNORECASE)


def file_name(name: object, whose: str) -> str:
    """Return `name` if it names one entry of a folder, on every system."""
    if not isinstance(name, str) or not _FILE_NAME.fullmatch(name) or len(name.encode()) > 200:
        raise ValueError(
            f"{whose} becomes a file's name, so it is up to 200 bytes of letters, digits, spaces and _.,+=@- that "
            f"start with a letter, digit or _, end in no dot or space, and name no Windows device. Got {name!r}."
        )
    return name


def with_scenario(path: object, scenario: str) -> str:
    """Return a path or a URL with the scenario's name filled in."""
    return (path.reveal() if isinstance(path, URL) else str(path)).replace(SCENARIO, scenario)


@data_node
class AtPath(IO):
    """Data at a path or an fsspec URL. `.path` is absolute. With only a `name`, each scenario gives it a path."""

    path: str | os.PathLike[str] | URL | None = field(default=None, compare=False)
    name: str | None = field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.path is not None:
            # The place is resolved once, so that the data source's hash outlasts a change to a symbolic link.
            self._set(path=(location := storage.locate(self.path)), _place=storage.resolve(location))
        elif self.name is None:
            raise TypeError(f"{type(self).__name__} needs a path, or name= for a file that each scenario manages.")
        else:
            self._set(_place=f"managed:{self._managed_name}")

    @property
    def _managed_name(self) -> str:
        name = file_name(self.name, "The name of a data source without a path")
        extension = known.extensions[0] if (known := format_of_node(type(self))) else ""
        is_complete = name.lower().endswith((extension, ".npz", ".tsv", ".gz", ".bz2", ".xz"))
        return name if is_complete else name + extension

    @cached_property
    def _location(self) -> storage.Location:
        if self.path is None or SCENARIO in str(self.path):
            raise LookupError(f"{self!r} has a path for each scenario. Use scenario[data], or a run's result[data].")
        return storage.locate(self.path)

    @property
    def place(self) -> str:
        return str(vars(self)["_place"])

    def fingerprint(self) -> str | None:
        try:
            return storage.digest(self._location)
        except FileNotFoundError:
            return None

    def is_missing(self) -> bool:
        return not storage.exists(self._location)

    def is_durable(self) -> bool:
        return not self.place.startswith("memory:")

    def container_place(self) -> str:
        return str(vars(self)["_place"])

    def source_files(self) -> list[str] | None:
        return [str(self._location)] if type(self).fingerprint is AtPath.fingerprint else None

    def in_scenario(self, name: str, folder: Path) -> IO:
        if self.path is None:
            return replace(self, path=folder / self._managed_name)
        return replace(self, path=with_scenario(self.path, name)) if SCENARIO in str(self.path) else self

    def moved_to(self, other: IO) -> IO:
        return replace(self, path=other.path) if isinstance(other, AtPath) and type(other) is type(self) else other

    def _check_saving(self) -> None:
        check_name(stock_format(type(self), "write"), self._location)

    @contextmanager
    def _reading(self) -> Iterator[BinaryIO]:
        with located(self.place), storage.reading(self._location) as file:
            check_start(stock_format(type(self), "read"), file)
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

    def is_writable(self) -> bool:
        return type(self).write is not File.write or type(self).save is not File.save

    def load(self) -> Any:
        with self._reading() as file:
            return self.read(file)

    def save(self, data: Any) -> None:
        with storage.writing(self._location) as file, saving(data):
            self.write(file, data)
