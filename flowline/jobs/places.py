"""How a job sees data sources: what they are called in stored texts, and which of their places overlap."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any

from flowline.io import IO, SQL, Rows, Value
from flowline.jobs.secrets import holds_secret, named_parts
from flowline.storage import URL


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
        if not isinstance(secret, URL):  # That shows stars by itself.
            text = text.replace(repr(dict(secret) if isinstance(secret, Mapping) else secret), "'***'")
    return text


def secrets_of(data: IO) -> list[Any]:
    """The options of a data source that are or hold secrets."""
    return [option for name, option in named_parts(data) if not callable(option) and holds_secret(option, name)]


class Overlaps:
    """Finds the outputs that may hold a data source's data under another place: a sheet, a table or a folder's file."""

    def __init__(self, outputs: Iterable[IO]) -> None:
        self._within: dict[str, dict[type | None, list[IO]]] = defaultdict(lambda: defaultdict(list))
        for output in outputs:
            self._within[output.container_place()][output.part_kind()].append(output)
        self._containers = sorted(self._within)

    def of(self, data: IO) -> list[IO]:
        return [*self.beside(data), *self._included(data), *self._under_view(data)]

    def beside(self, data: IO) -> Iterator[IO]:
        """Those of its container that pick their part by other means, as a sheet's name and its position do."""
        for kind, outputs in self._within.get(data.container_place(), {}).items():
            if kind is not data.part_kind():
                yield from outputs

    def _included(self, data: IO) -> Iterator[IO]:
        if (start := data.place_prefix()) is None:
            return
        later = map(self._containers.__getitem__, range(bisect_left(self._containers, start), len(self._containers)))
        for place in filter(data.includes_place, takewhile(lambda place: place.startswith(start), later)):
            for outputs in self._within[place].values():
                yield from outputs

    def _under_view(self, data: IO) -> Iterator[IO]:
        if isinstance(data, SQL) and data.table and (tables := self._within.get(data.container_place(), {}).get(str)):
            from flowline.io.sql.reading import is_view

            if all(table.place != data.place for table in tables) and not data.is_missing() and is_view(data):
                yield from tables


def is_likely(reader: IO, output: IO) -> bool:
    """Whether an overlap is more than possible. A query may reach a table that it does not name, through a view."""
    if isinstance(reader, SQL) and isinstance(output, SQL):
        return bool(re.search(rf"(?<!\w){re.escape(output.table or '')}(?!\w)", reader.query or "", re.IGNORECASE))
    return True
