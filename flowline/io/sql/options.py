"""The options of a SQL data source, which its reader and its writer both follow."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import Any

from flowline import storage
from flowline.io.base import FrozenDict, data_node, digest_of
from flowline.io.errors import DataError
from flowline.io.table.node import Table
from flowline.storage import URL, redact

_DIALECTS = ("sqlite", "postgresql")


@data_node
class SQLOptions(Table):
    """Says which database is meant, and which table or query in it."""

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

    def _check_dialect(self) -> None:
        if isinstance(url := self._database, URL) and (name := re.split(r"[+:]", str(url))[0]) not in _DIALECTS:
            raise DataError(
                f"{name} is not supported. flowline is proved to keep values and to save all or nothing only in "
                f"SQLite and PostgreSQL. For {name}, wrap your own driver's calls in a Generic node."
            )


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
