"""What a job must know of a data node's place: whether it holds data, and which other places it overlaps."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from flowline.io import IO, SQL, Excel, File, Files, Generic, Mongo, Parquet, Rows, Value, storage
from flowline.io.file import AtPath
from flowline.jobs.secrets import secrets_of


def source_of(data: IO) -> IO:
    return data.source if type(data) is Rows else data


def is_value(data: IO) -> bool:
    return Value in type(data).__mro__  # Several times faster than asking an abstract class.


def label(data: IO) -> str:
    """Its repr without secrets, and without a `Value`'s content, which may be one, for texts that are stored."""
    if isinstance(source := source_of(data), Value):
        return f"Value(name={source.name!r})" if source.name else "Value(...)"
    text = repr(data)
    for secret in secrets_of(source):
        text = text.replace(repr(secret), "'***'")
    return text


def is_writable(data: IO) -> bool:
    if isinstance(data, Generic):
        return data.write is not None
    if isinstance(data, File) and type(data).save is File.save:
        return type(data).write is not File.write
    return type(data).save is not IO.save and not (isinstance(data, SQL) and data.query)


def is_durable(data: IO) -> bool:
    """Whether another process would find the same data there."""
    return isinstance(source_of(data), AtPath | SQL | Mongo) and not data.place.startswith("memory:")


def is_missing(data: IO) -> bool:
    """Whether there is certainly nothing to load."""
    data = source_of(data)
    if isinstance(data, Value):
        return not data._held
    try:
        if isinstance(data, Files):
            data._listing()
        elif isinstance(data, SQL):
            return _lacks_table(data)
        elif isinstance(data, Excel) and data.sheet is not None:
            return _lacks_sheet(data)
        elif isinstance(data, AtPath):
            return not storage.exists(data._location)
    except FileNotFoundError:
        return True
    return False


def _lacks_file(data: SQL) -> bool:
    return isinstance(data._database, Path) and not data._database.exists()


def _lacks_table(data: SQL) -> bool:
    if data.query:
        return _lacks_file(data)
    from flowline.io.sql.reading import NoSuchTableError

    try:
        with closing(data._batches(lambda names: names[:1])) as batches:
            next(batches, None)
    except NoSuchTableError:
        return True
    return False


def _lacks_sheet(data: Excel) -> bool:
    from flowline.io.excel.reading import NoSuchSheetError, Workbook

    try:
        with data._reading() as file:
            Workbook(file.read()).name_of(data.sheet)
    except NoSuchSheetError:
        return True
    return False


def container(data: IO) -> str:
    """The place of the file or database that holds the data."""
    if isinstance(data, AtPath):
        return str(vars(data)["_place"])
    return data.place.rpartition("#")[0] if isinstance(data, SQL) else data.place


def _part(data: IO) -> type | None:
    """How the node picks a part of its container. Two that pick by the same means overlap only if they are equal."""
    if isinstance(data, Excel) and data.sheet is not None:
        return type(data.sheet)
    return str if isinstance(data, SQL) and data.table else None


class Overlaps:
    """Finds the outputs that may hold a data node's data under another place: a sheet, a table or a folder's file."""

    def __init__(self, outputs: Iterable[IO]) -> None:
        self._within: dict[str, dict[type | None, list[IO]]] = defaultdict(lambda: defaultdict(list))
        for output in outputs:
            self._within[container(output)][_part(output)].append(output)
        self._containers = sorted(self._within)

    def of(self, data: IO) -> list[IO]:
        return [*self.beside(data), *self._below(data), *self._under_view(data)]

    def beside(self, data: IO) -> Iterator[IO]:
        for part, outputs in self._within.get(container(data), {}).items():
            if part is not _part(data):
                yield from outputs

    def _under_view(self, data: IO) -> Iterator[IO]:
        if isinstance(data, SQL) and data.table and (tables := self._within.get(container(data), {}).get(str)):
            from flowline.io.sql.reading import is_view

            if all(table.place != data.place for table in tables) and not _lacks_file(data) and is_view(data):
                yield from tables

    def _below(self, data: IO) -> Iterator[IO]:
        if not isinstance(data, Files | Parquet):
            return
        place = data.place
        is_glob = isinstance(data, Files) and re.search(r"[*?[]", place) and not os.path.isdir(place)
        start = re.split(r"[*?[]", place)[0] if is_glob else place.rstrip("/") + ("/" if "://" in place else os.sep)
        later = map(self._containers.__getitem__, range(bisect_left(self._containers, start), len(self._containers)))
        for path in takewhile(lambda path: path.startswith(start), later):
            if isinstance(data, Parquet) or _matches(_segments(path), _segments(place if is_glob else start + "**/*")):
                for outputs in self._within[path].values():
                    yield from outputs


def _segments(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def _matches(names: list[str], pattern: list[str]) -> bool:
    """As `Files` lists them: a star stays within one name, and a hidden name matches only by its dot."""
    if not (names and pattern):
        return not names and not pattern
    is_hidden = names[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(names, pattern[1:] or ["*"]) or (not is_hidden and _matches(names[1:], pattern))
    fits = names[0] == pattern[0] or (not is_hidden and fnmatchcase(names[0], pattern[0]))
    return fits and _matches(names[1:], pattern[1:])


def is_likely(reader: IO, output: IO) -> bool:
    """Whether an overlap is more than possible. A query may reach a table that it does not name, through a view."""
    if isinstance(reader, SQL) and isinstance(output, SQL):
        return bool(re.search(rf"(?<!\w){re.escape(output.table or '')}(?!\w)", reader.query or "", re.IGNORECASE))
    return True
