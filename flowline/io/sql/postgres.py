"""What PostgreSQL and its driver need in order to keep values and their order."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from flowline.extras import require
from flowline.io.documents.json_reading import loads
from flowline.io.documents.json_writing import dumps
from flowline.io.errors import DataError, brief
from flowline.io.table.values import values_of

sa = require("sqlalchemy", extra="data")

# Every index, constraint, view and default that needs a column is in pg_depend. A domain counts as its base type.
_COLUMNS = """
    SELECT attname AS name, format_type(atttypid, atttypmod) AS declared, typcategory AS category,
        COALESCE(format_type(NULLIF(typbasetype, 0), typtypmod), format_type(atttypid, atttypmod)) AS base,
        atthasdef OR attidentity <> '' OR typdefault IS NOT NULL AS automatic,
        attnotnull OR typnotnull
            OR EXISTS (SELECT FROM pg_depend WHERE refobjid = attrelid AND refobjsubid = attnum) AS bound,
        (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p') AS key
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_QUALIFIED = "SELECT CAST(CAST(oid AS regclass) AS text) FROM pg_class WHERE relname = :name"
_FOLLOWERS = """
    SELECT CAST(CAST(conrelid AS regclass) AS text) FROM pg_constraint
    WHERE confrelid = CAST(:table AS regclass) AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd')
"""


def begin(connection: Any, table: str, *, write: bool) -> None:
    # Without the second setting, a scan of a large table may start in its middle.
    settings = "scale(CAST(CAST(0 AS money) AS numeric)), set_config('synchronize_seqscans', 'off', true)"
    # The lock is on the name, since the table may not exist yet.
    access = "pg_advisory_xact_lock(hashtext(:name))" if write else "set_config('transaction_read_only', 'on', true)"
    money_digits = connection.scalar(sa.text(f"SELECT {settings}, {access}"), {"name": f"flowline {table}"})
    for name, loader in _loaders(money_digits).items():
        connection.connection.adapters.register_loader(name, loader)


@cache
def _loaders(money_digits: int) -> dict[str, type]:
    from psycopg.adapt import Loader
    from psycopg.types.datetime import IntervalLoader
    from psycopg.types.string import TextLoader

    class FixedInterval(IntervalLoader):
        def load(self, data: Any) -> Any:
            if re.search(b"mon|year", data):  # The driver would count 30 days to a month.
                raise DataError(f"{bytes(data).decode()!r} has no fixed length. Cast it to text in a query.")
            return super().load(data)

    class Unpadded(TextLoader):
        def load(self, data: Any) -> Any:
            return super().load(bytes(data).rstrip(b" "))

    class Money(Loader):
        def load(self, data: Any) -> Decimal:
            """The marks and signs depend on the server's locale, but the digits do not."""
            sign = "-" if re.search(rb"[-(]", data) else ""
            return Decimal(f"{sign}{re.sub(rb'[^0-9]', b'', data).decode()}e-{money_digits}")

    return {"interval": FixedInterval, "bpchar": Unpadded, "money": Money}


def _ask(connection: Any, query: str, table: str) -> Any:
    return connection.execute(sa.text(query), {"table": table.replace("%%", "%")})


def describe(connection: Any, table: str) -> list[Any]:
    """Return what the catalogue says of each of a table's columns."""
    return list(_ask(connection, _COLUMNS, table))


def following_tables(connection: Any, table: str) -> list[str]:
    """Return the tables whose rows would change if this one's were deleted."""
    return list(_ask(connection, _FOLLOWERS, table).scalars())


def renew_storage(connection: Any, table: str) -> None:
    """Move a table to a new file, where COPY adds rows in order, unless that is forbidden or somebody holds it.

    TRUNCATE would do that too, but transactions that began earlier would then see no rows at all.
    """
    index = f"flowline_{os.urandom(6).hex()}"
    with suppress(sa.exc.DBAPIError), connection.begin_nested():
        for statement in (
            "SET LOCAL lock_timeout = '500ms'",  # Less than it takes the server to end another side of a deadlock.
            f"CREATE INDEX {index} ON {table} ((0))",
            f"CLUSTER {table} USING {index}",
            "SET LOCAL lock_timeout TO DEFAULT",
        ):
            connection.exec_driver_sql(statement, ())
        qualified = connection.scalar(sa.text(_QUALIFIED), {"name": index})
        connection.exec_driver_sql(f"DROP INDEX {qualified.replace('%', '%%')}", ())


def try_out(connection: Any, column: pa.ChunkedArray, sql_type: str) -> None:
    """Raise `ValueError` unless the server gives back each of the values after making it one of this type."""
    from psycopg.adapt import PyFormat, Transformer

    driver = connection.connection.driver_connection
    given = values_of(column.drop_null())
    as_json = isinstance(column.type, pa.JsonType) and not sql_type.endswith("[]")
    sent = list(map(dumps, given)) if as_json else given
    dumped = Transformer(driver).dump_sequence(sent, [PyFormat.TEXT] * len(sent))
    texts = [None if text is None else bytes(text).decode(driver.info.encoding) for text in dumped]
    cast = f"CAST(v AS {sql_type.replace('%', '%%')})"
    query = f"SELECT {cast}, CAST({cast} AS text) FROM unnest(CAST(%s AS text[])) WITH ORDINALITY t (v, n) ORDER BY n"
    for value, (stored, written) in zip(given, driver.execute(query, [texts]), strict=True):
        # An extension such as pgvector gives a list back as text.
        is_list = as_json and isinstance(stored, str) and re.fullmatch(r"\[[-+\d.e,]*]", stored)
        if value != written and not _same(value, loads(stored) if is_list else stored):
            raise ValueError(f"{brief(value)} would become {brief(stored)}")


def _same(given: Any, stored: Any) -> bool:
    if isinstance(given, list) and isinstance(stored, list):
        return len(given) == len(stored) and all(map(_same, given, stored))
    if isinstance(given, str) and isinstance(stored, date | time):  # A list's dates arrive as JSON has them.
        with suppress(ValueError):
            return type(stored).fromisoformat(given) == stored
    if isinstance(given, str):  # Network addresses and ranges load as text.
        return not isinstance(stored, int | float | Decimal) and given == str(stored)
    if isinstance(given, float) and isinstance(stored, Decimal):
        return repr(Decimal(repr(given)).normalize()) == repr(stored.normalize())
    if isinstance(given, float) and isinstance(stored, float) and given != stored:
        # A `real` is written with its shortest digits, which are not those of the same number as a double.
        with np.errstate(over="ignore"):
            return given == float(np.float32(stored)) or (given != given and stored != stored)
    return bool(given == stored)
