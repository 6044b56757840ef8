"""Translates between Arrow's types and those of SQL columns."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowline.io.errors import DataError
from flowline.io.sql import postgres
from flowline.io.sql.connection import is_sqlite, quoted, sa
from flowline.io.sql.options import SQLOptions
from flowline.io.table.columns import json_column
from flowline.io.table.converting import lossless_cast
from flowline.io.table.kinds import is_json, is_text
from flowline.io.table.values import values_of

#: Stands for decimals of any length.
ANY_DECIMAL = pa.decimal256(76, 38)
#: Stands for a SQLite column of an unknown type, such as STRING, which makes a number of any text that it can.
NO_NUMERALS = pa.opaque(pa.null(), "anything but numerals as text", "SQLite")
# In the order of testing, as in SQLite's rules of affinity, which store as it is any text whose type says TEXT.
_SQLITE = {
    "JSON": pa.json_(),
    "DECIMAL_TEXT": ANY_DECIMAL,
    "UUID": pa.uuid(),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    "DATETIME|TIMESTAMP": pa.timestamp("us"),
    "^DATE$": pa.date32(),
    "^TIME$": pa.time64("us"),
    "BOOL": pa.bool_(),
    "INT": pa.int64(),
    "CHAR|CLOB|TEXT": pa.string(),
    "BLOB": pa.binary(),
    "REAL|FLOA|DOUB|NUMERIC|DECIMAL": pa.float64(),
    "^(?!ANY$).": NO_NUMERALS,
}
# The types of PostgreSQL whose limits flowline knows. Any other is tried out on the server.
_POSTGRES = {
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "numeric": ANY_DECIMAL,
    "boolean": pa.bool_(),
    "bytea": pa.binary(),
    "uuid": pa.uuid(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    **dict.fromkeys(("text", "character varying"), pa.string()),
    **dict.fromkeys(("json", "jsonb"), pa.json_()),
}


@dataclass(frozen=True)
class Column:
    #: What the column holds exactly, or None where only the database can tell.
    holds: pa.DataType | None
    #: Whether the database fills it when no value is given, and whether a rule or an index depends on it.
    automatic: bool = False
    bound: bool = False
    #: The most characters of a text. PostgreSQL would cut off any spaces beyond them.
    length: int | None = None
    #: The SQL type, if values must be tried out on the server to see whether it keeps them.
    doubtful: str | None = None
    #: Its place in the primary key, from 1.
    key: int = 0


def columns_of(connection: Any, node: SQLOptions, *, with_rules: bool = False) -> dict[str, Column] | None:
    """Return the table's columns, or None if there is no such table. Only `with_rules` is `bound` complete."""
    if not is_sqlite(connection):
        found = postgres.describe(connection, quoted(connection, node.schema, node.table))
        return {about.name: _postgres_column(about) for about in found} or None
    if (columns := _sqlite_columns(connection, node)) and with_rules:
        for name in _bound_in_sqlite(connection, node, list(columns)):
            columns[name] = replace(columns[name], bound=True)
    return columns


def _postgres_column(about: Any) -> Column:
    name, sizes = re.sub(r"\(.*\)", "", about.base), [int(size) for size in re.findall(r"(?<=[(,])-?\d+", about.base)]
    holds = _POSTGRES.get(name) or {"A": pa.list_(pa.null()), "S": pa.string(), "E": pa.string()}.get(about.category)
    if name == "numeric" and sizes and sizes[0] <= 76:
        holds = pa.decimal256(*sizes)
    is_known = name in _POSTGRES and about.base == about.declared and not (sizes and pa.types.is_temporal(holds))
    length = sizes[0] if sizes and name == "character varying" else None
    doubtful = None if is_known else about.declared
    return Column(holds, about.automatic, about.bound or about.automatic, length, doubtful, about.key or 0)


def _sqlite_columns(connection: Any, node: SQLOptions) -> dict[str, Column] | None:
    query = """SELECT name, upper(type), "notnull", dflt_value, pk, hidden
        FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1"""
    found = connection.exec_driver_sql(query, (node.table, node.schema or "main")).all()
    lone_key = sum(column.pk > 0 for column in found) == 1
    columns = {}
    for name, declared, required, default, key, generated in found:
        automatic = bool(default is not None or generated or (key and lone_key and declared == "INTEGER"))
        columns[name] = Column(_held_in_sqlite(declared), automatic, bool(automatic or key or required), key=key)
    return columns or None


@lru_cache(maxsize=256)
def _held_in_sqlite(declared: str) -> pa.DataType | None:
    return next((kind for pattern, kind in _SQLITE.items() if re.search(pattern, declared)), None)


def _bound_in_sqlite(connection: Any, node: SQLOptions, names: list[str]) -> list[str]:
    """Return the columns that an index, a constraint, a view or a trigger needs."""
    query = """SELECT member.name FROM pragma_index_list(?) AS rule, pragma_index_info(rule.name) AS member
        UNION SELECT "from" FROM pragma_foreign_key_list(?)"""
    listed, texts = set(connection.exec_driver_sql(query, (node.table, node.table)).scalars()), []
    for kind, owner, text in connection.exec_driver_sql("SELECT type, tbl_name, sql FROM sqlite_master").all():
        own = text and owner.lower() == str(node.table).lower()
        if kind == "index" and own:
            texts.append(text.partition("(")[2])
        elif kind == "table" and own and "check" in text.lower():
            texts += [check["sqltext"] for check in sa.inspect(connection).get_check_constraints(owner, node.schema)]
        elif kind in ("view", "trigger") and _mentions(text, str(node.table)):
            texts.append(text)
    return [name for name in names if name in listed or any(_mentions(text, name) for text in texts)]


def _mentions(statement: str, name: str) -> bool:
    return name in statement and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", statement))


def new_column(connection: Any, name: str, kind: pa.DataType) -> tuple[str, pa.DataType | None]:
    """Return the SQL type for a new column of this Arrow type, and what that holds."""
    sqlite, types = is_sqlite(connection), pa.types
    zoned = bool(getattr(kind, "tz", None))
    choices = [
        (types.is_null(kind), "TEXT", "", None if sqlite else pa.string()),
        (is_text(kind), "TEXT", "TEXT", pa.string()),
        (types.is_boolean(kind), "BOOLEAN", "BOOLEAN", pa.bool_()),
        (types.is_decimal(kind) or kind == pa.uint64(), "NUMERIC", "DECIMAL_TEXT", ANY_DECIMAL),
        (types.is_integer(kind), "BIGINT", "INTEGER", pa.int64()),
        (types.is_floating(kind), "DOUBLE PRECISION", "REAL", pa.float64()),
        (types.is_date(kind), "DATE", "DATE", pa.date32()),
        (types.is_timestamp(kind) and zoned, "TIMESTAMPTZ", "TIMESTAMPTZ", pa.timestamp("us", "UTC")),
        (types.is_timestamp(kind), "TIMESTAMP", "DATETIME", pa.timestamp("us")),
        (types.is_time(kind), "TIME", "TIME", pa.time64("us")),
        (types.is_duration(kind) and not sqlite, "INTERVAL", "", pa.duration("us")),
        (_is_bytes(kind), "BYTEA", "BLOB", pa.binary()),
        (isinstance(kind, pa.UuidType), "UUID", "UUID_TEXT", pa.uuid()),
        (is_json(kind), "JSON", "JSON_TEXT", pa.json_()),
    ]
    for applies, in_postgres, in_sqlite, holds in choices:
        if applies:
            return in_sqlite if sqlite else in_postgres, holds
    raise DataError(f"The column {name!r} holds {kind}, which this database has not. Pass types={{{name!r}: str}}.")


def _is_bytes(kind: pa.DataType) -> bool:
    return "binary" in str(kind) and not isinstance(kind, pa.BaseExtensionType)


def as_held_by(connection: Any, values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | pa.Array:
    """Return values for a SQL column, or raise `ValueError` if it would change them."""
    if column.length and is_text(values.type):
        longest = pc.max(pc.utf8_length(values.cast(pa.large_string()))).as_py()
        if (longest or 0) > column.length:
            raise ValueError(f"The column takes {column.length} characters")
    held = values if values.type == column.holds != ANY_DECIMAL else _as_held(values, column.holds)
    if column.doubtful and values.null_count < len(values):
        postgres.try_out(connection, held if is_json(held.type) else values, column.doubtful)
    return held


def _as_held(column: pa.ChunkedArray, holds: pa.DataType | None) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    if holds is None or column.null_count == len(column):
        return column
    if holds == NO_NUMERALS:
        numeral = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
        if pa.types.is_decimal(kind) or (is_text(kind) and pc.any(pc.match_substring_regex(column, numeral)).as_py()):
            raise ValueError("SQLite would make numbers of these")
        return column
    same_kind = any(test(kind) and test(holds) for test in (is_text, _is_bytes))
    if same_kind or (is_json(kind) and pa.types.is_list(holds)) or (is_text(kind) and holds == pa.uuid()):
        return column
    if holds == ANY_DECIMAL:
        if pa.types.is_decimal(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return column.cast(pa.string())
        raise ValueError(f"{kind} is no number")
    # Such a column gives back its shortest digits, as in 0.1.
    if (holds, kind) == (pa.float32(), pa.float64()) and column.cast(holds).cast(pa.string()).cast(kind).equals(column):
        return column
    if is_json(holds) and (is_text(kind) or kind in (pa.int64(), pa.float64(), pa.bool_())):
        return json_column(values_of(column))
    return lossless_cast(column, holds)
