"""Connects to a SQL data source's database, for one transaction."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from flowline.extras import require
from flowline.io.documents.json_reading import loads
from flowline.io.errors import DataError, as_data_error
from flowline.io.sql import postgres
from flowline.io.sql.options import SQLOptions
from flowline.storage import URL

sa = require("sqlalchemy", extra="data")
_WAIT_SECONDS = 600


@contextmanager
def transaction(node: SQLOptions, *, write: bool) -> Iterator[Any]:
    """Yield a connection. One that writes waits for other writers and commits; any other cannot change anything."""
    node._check_dialect()
    with ExitStack() as stack:
        if isinstance(node._database, URL):
            stack.enter_context(node._database.discreet())
        elif write:
            node._database.parent.mkdir(parents=True, exist_ok=True)
        elif not node._database.exists():  # SQLite would create it.
            raise FileNotFoundError(errno.ENOENT, "No such database", str(node._database))
        with as_data_error("Cannot use the URL", sa.exc.ArgumentError, ValueError):
            engine = _engine(node._database)
        try:
            with engine.connect() as connection:
                if is_sqlite(connection):
                    # Python's driver begins no transaction for a change of columns by itself.
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "PRAGMA query_only = ON")
                else:
                    postgres.begin(connection, str(node.table), write=write)
                yield connection
                if write:
                    connection.commit()
        except sa.exc.DBAPIError as error:
            raise DataError(str(error.orig).strip()) from error.orig
        except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
            raise DataError(str(error).strip()) from error


@lru_cache(maxsize=16)
def _engine(where: Path | URL) -> Any:
    """An engine keeps its compiled statements and what it learnt about the server, but no connection."""
    url = sa.make_url(where.reveal()) if isinstance(where, URL) else sa.URL.create("sqlite", database=str(where))
    if url.get_backend_name() == "sqlite":
        options = {"timeout": _WAIT_SECONDS, "check_same_thread": False}
        return sa.create_engine(url.set(drivername="sqlite"), poolclass=sa.NullPool, connect_args=options)
    require("psycopg", extra="postgres")  # Whichever driver the URL names: only this one is proved to keep values.
    return sa.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sa.NullPool, json_deserializer=loads)


def is_sqlite(connection: Any) -> bool:
    """Whether the database is SQLite, and not PostgreSQL."""
    return bool(connection.dialect.name == "sqlite")


def quoted(connection: Any, *names: str | None) -> str:
    """Return a name, or a schema and a name, that a statement with parameters takes as nothing but a name."""
    for name in names:
        # PostgreSQL would cut a longer name short, silently.
        if name is not None and (not name or "\0" in name or (not is_sqlite(connection) and len(name.encode()) > 63)):
            raise DataError(f"The name {name!r} is empty, has a NUL, or is too long for this database.")
    return ".".join(connection.dialect.identifier_preparer.quote_identifier(name) for name in names if name)
