"""Fingerprints data sources: their options, their data, and the state in which a node left its output."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any, NamedTuple

from flowline import storage
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.files import FileDigests
from flowline.io import IO, Generic, Rows, Value
from flowline.io.base import digest_of
from flowline.io.file import AtPath
from flowline.io.patterns import AtPattern
from flowline.jobs.places import label, source_of
from flowline.storage.versions import is_versioned

#: A larger file is not read back. Its stamp must do, so that even the same data, written again, counts as other data.
_HASHED_BYTES = 1 << 20
_DERIVED = ("_place", "_location")


def options_of(data: IO) -> Any:
    """A data source's class, place and options, without passwords or anything that only this process knows."""
    if isinstance(data, Rows):
        return "rows", options_of(data.source)
    if isinstance(data, Value):
        return "value"
    declared = {option.name: option for option in fields(data)}
    options = {name: getattr(data, name) for name, option in declared.items() if option.compare}
    if "__dataclass_fields__" not in vars(type(data)):
        # A subclass without `@data_node` keeps its options as plain attributes.
        options |= {name: value for name, value in vars(data).items() if name not in declared and name not in _DERIVED}
    return type(data), None if isinstance(data, Generic) else data.place, options


def parts_of_node(data: IO, contents: Callable[[IO], str | None]) -> Iterator[Any]:
    """What counts of a data source that code names by itself. It may well be loaded there, so its data counts."""
    if isinstance(data, Rows | Value):
        yield data.source if isinstance(data, Rows) else data._held
        return
    yield options_of(data)
    with suppress(LookupError):  # It has no path outside a scenario, and so cannot be loaded by hand.
        found = contents(data)
        if found is None and not data.is_missing():
            raise Opaque(label(data))
        yield found


def is_whole_files(data: IO) -> bool:
    """Whether every byte of its `source_files` counts, and not only a part such as a sheet."""
    is_whole = type(source_of(data)).fingerprint in (AtPath.fingerprint, AtPattern.fingerprint)
    return is_whole or data.place_prefix() is not None


def contents_of(data: IO, digests: FileDigests) -> str | None:
    """A text that changes whenever the data does, or None if there is no data or no way to tell."""
    try:
        files = data.source_files()
        found: Sequence[str | None]
        if files and all(map(is_versioned, files)) and is_whole_files(data):
            found = digests.of_objects(files)
        elif files is None or any("://" in file for file in files):
            return data.fingerprint()
        elif len(files) == 1 and not is_whole_files(data):
            whose = f"{data.place}\0{data.part_kind()} {type(source_of(data)).__qualname__}"
            return digests.derived(whose, files[0], data.fingerprint)
        else:
            found = [digest if isinstance(stamp, tuple) else None for stamp, digest in digests.of(files)]
        if files == [str(getattr(source_of(data), "path", None))]:  # It is that file, and not a folder that holds it.
            return found[0]
        return None if None in found else digest_of(zip(files, found, strict=True))
    except FileNotFoundError:
        return None


class Left(NamedTuple):
    """How a node left an output, so that what is written there later cannot pass for its result."""

    stamp: str | None
    digest: str | None

    def is_in(self, data: IO) -> bool:
        """The data is as it was left if either its stamp or its digest is."""
        if self.stamp and self.stamp == ascii(_stamp(data)):
            return True
        return bool(self.digest) and self.digest == contents_of(data, FileDigests())


def as_left(data: IO, digest: str | None) -> Left | None:
    """None if there is no way to tell. `digest` is that of its contents, where that is known already."""
    # The node has succeeded, also where it may write but not read. Then `load` will say so.
    with suppress(Exception):
        stamp = _stamp(data)
        if stamp and "://" in data.place and (stamp[0] <= _HASHED_BYTES or len(stamp) == 1):
            stamp = None  # A server's clock may be too coarse to tell two quick writes apart.
        # A file's stamp changes with its other parts too.
        if not stamp or stamp[0] <= _HASHED_BYTES or data.part_kind():
            digest = digest or contents_of(data, FileDigests())
        return Left(ascii(stamp) if stamp else None, digest) if stamp or digest else None
    return None


def _stamp(data: IO) -> tuple[Any, ...] | None:
    return storage.stamp(data._location) if isinstance(data, AtPath) else None
