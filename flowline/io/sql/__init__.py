"""Tables and queries in SQL databases."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowline.io.base import IO, data_node
from flowline.io.errors import located
from flowline.io.exposed import require_arrow
from flowline.io.file import SCENARIO, with_scenario
from flowline.io.names import as_names
from flowline.io.sql.options import SQLOptions
from flowline.io.table.node import Pick

if TYPE_CHECKING:
    import pyarrow as pa


@data_node
class SQL(SQLOptions):
    """A table, or the result of a query, in a SQLite file or at a PostgreSQL URL.

    >>> stock = SQL("shop.db", table="stock")
    >>> stock.save([{"code": "0042", "count": 3}])
    >>> stock.upsert([{"code": "0042", "count": 9}, {"code": "0043", "count": 1}], key="code")
    >>> query = "SELECT code FROM stock WHERE count > :least"
    >>> SQL("shop.db", query=query, params={"least": 5}, exposed_type="values").load()
    ['0042']
    """

    def is_writable(self) -> bool:
        return not self.query

    def is_durable(self) -> bool:
        return True

    def container_place(self) -> str:
        return self.place.rpartition("#")[0]

    def part_kind(self) -> type | None:
        return str if self.table else None

    def in_scenario(self, name: str, folder: Path) -> IO:
        return replace(self, db=with_scenario(self.db, name)) if SCENARIO in str(self.db) else self

    def moved_to(self, other: IO) -> IO:
        return replace(other, exposed_type=self.exposed_type, types=self.types) if isinstance(other, SQL) else other

    def is_missing(self) -> bool:
        require_arrow()
        from flowline.io.sql.reading import is_missing

        with located(self.place):
            return is_missing(self)

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        from flowline.io.sql.reading import scan

        return scan(self, pick)

    def fingerprint(self) -> str | None:
        """A digest of the rows, all of which are read for it."""
        require_arrow()
        from flowline.io.sql.reading import fingerprint

        with located(self.place):
            return fingerprint(self)

    def save(self, data: Any) -> None:
        """Replace the rows in one transaction. The table keeps its indexes and constraints."""
        self._write(data, replace=True)

    def append(self, data: Any) -> None:
        self._write(data)

    def upsert(self, data: Any, key: str | Sequence[str]) -> None:
        """Update the given columns of the rows that have these keys, and add the other rows, in one transaction."""
        self._write(data, key=as_names(key))

    def _check_saving(self) -> None:
        self._check_dialect()

    def _write(self, data: Any, *, replace: bool = False, key: Sequence[str] = ()) -> None:
        require_arrow()
        from flowline.io.sql.writing import write

        if self.query:
            raise TypeError(f"{self!r} is read-only. To save, give table= in place of query=.")
        with self._spooled(data, adding=not replace) as spool:
            write(self, spool, replace=replace, key=key)
