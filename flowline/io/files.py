"""The files in a folder, as rows."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flowline import storage
from flowline.io.base import data_node
from flowline.io.errors import DataError, brief
from flowline.io.exposed import Documents, ExposedType, require_arrow
from flowline.io.patterns import AtPattern
from flowline.model.iterators import stop
from flowline.storage.listing import whole_pattern


@data_node
class Files(Documents, AtPattern):
    """A row with a `path` column for each file under a folder, or matching a pattern, sorted by path.

    >>> import os
    >>> from flowline.io import Text
    >>> for name in ("b.txt", "a.txt", "c.md"):
    ...     Text(f"notes/{name}").save("")
    >>> [os.path.basename(row["path"]) for row in Files("notes/*.txt").rows()]
    ['a.txt', 'b.txt']
    """

    exposed_type: ExposedType = field(default="pandas", kw_only=True)

    def __post_init__(self) -> None:
        self._set(path=self.path and whole_pattern(self.path))
        super().__post_init__()

    def flat_map(self, read: Callable[[str], Iterable[Any]]) -> FileRows:
        """A pipeline's source of the rows that `read` gives for each path, such as `archive.samples(...)`.

        A shuffled dataset reads several of the files at once, where the verb `flat_map` reads one after another.
        """
        if not callable(read):
            raise TypeError(f"flat_map takes a function from a path to its rows, not {read!r}.")
        return FileRows(self, read)

    def _listing(self) -> tuple[storage.Location, list[str]]:
        return storage.find(self._location)

    def _lists_files(self) -> bool:
        return True

    def _documents(self) -> Generator[dict[str, str], None, None]:
        for path in storage.glob(self._location):
            yield {"path": path}

    def _row_count(self) -> int:
        return len(self._listing()[1])

    def load(self) -> Any:
        if self.exposed_type in ("records", "values"):
            return super().load()
        require_arrow()
        from flowline.io.table.exposing import expose_paths

        return expose_paths([row["path"] for row in self._documents()], self.exposed_type)


@dataclass(frozen=True)
class FileRows:
    """What `Files.flat_map` gives."""

    files: Files
    read: Callable[[str], Iterable[Any]]

    def __iter__(self) -> Iterator[Any]:
        for path in self._paths():
            yield from self.read(path)

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        for piece in self._pieces():
            yield from piece(names)

    def _paths(self) -> list[str]:
        if not (paths := storage.glob(self.files._location)):
            raise DataError(f"There are no files in {self.files.place}.")
        return paths

    def _pieces(self) -> list[Callable[[tuple[str, ...]], Iterator[tuple[Any, ...]]]]:
        return [partial(self._rows_of, path) for path in self._paths()]

    def _rows_of(self, path: str, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        rows = iter(self.read(path))
        try:
            for row in zip(rows) if len(names) == 1 else rows:
                if not isinstance(row, tuple | list) or len(row) != len(names):
                    raise DataError(f"The row {brief(row)} of {path} does not give the columns {', '.join(names)}.")
                yield tuple(row)
        finally:
            stop(rows)
