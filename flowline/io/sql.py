"""Tables and queries in SQL databases."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Mapping, Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flowline.io import storage
from flowline.io.base import FrozenDict, data_node, digest_of
from flowline.io.errors import located
from flowline.io.names import as_names
from flowline.io.secrets import URL, redact
from flowline.io.table import Pick, Table

if TYPE_CHECKING:
    import pyarrow as pa


@data_node
class SQL(Table):
    """A table, or the result of a query, in a SQLite file or at a SQLAlchemy URL.

    >>> stock = SQL("shop.db", table="stock")
    >>> stock.save([{"code": "0042", "count": 3}])
    >>> stock.upsert([{"code": "0042", "count": 9}, {"code": "0043", "count": 1}], key="code")
    >>> query = "SELECT code FROM stock WHERE count > :least"
    >>> SQL("shop.db", query=query, params={"least": 5}, exposed_type="values").load()
    ['0042']
    """

    db: str | os.PathLike[str] | URL = field(compare=False)
    table: str | None = None
    _: KW_ONLY
    query: str | None = None
    params: Mapping[str, Any] | Sequence[Any] | None = None
    schema: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(db=(location := _locate(self.db)), _location=location)
        if bool(self.table) == bool(self.query):
            raise TypeError("SQL needs either table= or query=.")
        if self.params is not None and (self.table or isinstance(self.params, str)):
            raise TypeError("params= is a dict or a list of values for the placeholders in query=.")
        if self.params is not None:
            self._set(params=FrozenDict(self.params) if isinstance(self.params, Mapping) else tuple(self.params))
        # Neither the driver nor the way a file is named changes which table this is.
        database = re.sub(r"^(\w+)\+\w+", r"\1", storage.resolve(location))
        table = ".".join(filter(None, (self.schema, self.table)))
        name = table.lower() if isinstance(location, Path) else table
        self._set(_place=f"{database}#{name or 'query-' + digest_of([self.query, self.params])[:12]}")

    @property
    def place(self) -> str:
        return str(vars(self)["_place"])

    @property
    def _database(self) -> storage.Location:
        location: storage.Location = vars(self)["_location"]
        return location

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        from flowline.io.tabular.sql_reading import scan

        return scan(self, pick)

    def fingerprint(self) -> str | None:
        """A digest of the rows, all of which are read for it."""
        from flowline.io.tabular.sql_reading import fingerprint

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

    def _write(self, data: Any, *, replace: bool = False, key: Sequence[str] = ()) -> None:
        from flowline.io.tabular.sql_writing import write

        if self.query:
            raise TypeError(f"{self!r} is read-only. To save, give table= in place of query=.")
        with self._spooled(data, adding=not replace) as spool:
            write(self, spool, replace=replace, key=key)


def _locate(db: Any) -> storage.Location:
    if hasattr(db, "render_as_string"):  # SQLAlchemy's own URL object.
        db = db.render_as_string(hide_password=False)
    if isinstance(db, str):
        if re.fullmatch(r":memory:|sqlite(\+\w+)?://(/:memory:)?", db):
            raise ValueError("A database in memory would be empty again at every load. Give a file's path.")
        if "://" not in db and redact(db) != db:
            raise ValueError("db is a path or a URL, such as postgresql://user:password@host/database.")
        db = re.sub(r"^sqlite(\+pysqlite)?:///(?=[^?]*$)", "", re.sub(r"^postgres://", "postgresql://", db))
    return storage.locate(db)
