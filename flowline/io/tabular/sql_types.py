"""Translates between Arrow's types and those of SQL columns."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import collapse

from flowline.io.errors import DataError
from flowline.io.tabular.columns import column_of, json_column
from flowline.io.tabular.converting import lossless_cast
from flowline.io.tabular.kinds import is_json, is_text
from flowline.io.tabular.sql_connection import is_postgres, is_sqlite, quoted, sa
from flowline.io.tabular.values import values_of

if TYPE_CHECKING:
    from flowline.io.sql import SQL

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
_IN_POSTGRES_VIEWS = """
    SELECT attname FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE refobjid = CAST(:table AS regclass) AND classid = CAST('pg_rewrite' AS regclass)
"""


@dataclass(frozen=True)
class Column:
    #: What the column holds exactly, or None where only the database can tell.
    holds: pa.DataType | None
    #: Whether the database fills it when no value is given, and whether a rule or an index depends on it.
    automatic: bool = False
    bound: bool = False
    #: The most characters of a text. PostgreSQL would cut off any spaces beyond them.
    length: int | None = None


def columns_of(connection: Any, node: SQL, *, with_rules: bool = False) -> dict[str, Column] | None:
    """Return the table's columns, or None if there is no such table."""
    inspector = sa.inspect(connection)
    if not inspector.has_table(node.table, node.schema):
        return None
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # About types it does not know.
        found = inspector.get_columns(node.table, node.schema)
        bound = _bound_columns(inspector, node, [column["name"] for column in found]) if with_rules else set()
    primary = inspector.get_pk_constraint(node.table, node.schema)["constrained_columns"]
    if is_sqlite(connection):
        declared = dict(
            connection.exec_driver_sql("SELECT name, upper(type) FROM pragma_table_xinfo(?)", (node.table,)).all()
        )
    columns = {}
    for column in found:
        name = column["name"]
        automatic = any(column.get(key) is not None for key in ("default", "identity", "computed"))
        length = None
        if is_sqlite(connection):
            holds = next((kind for pattern, kind in _SQLITE.items() if re.search(pattern, declared[name])), None)
            automatic |= primary == [name] and declared[name] == "INTEGER"
        else:
            kind = _underlying(connection, column["type"])
            holds, length = _held_by(kind), getattr(kind, "length", None)
        needed = automatic or name in bound or name in primary or not column["nullable"]
        columns[name] = Column(holds, automatic, needed, length)
    return columns


def _bound_columns(inspector: Any, node: SQL, names: list[str]) -> set[str]:
    where = (node.table, node.schema)
    indexes = inspector.get_indexes(*where)
    rules = [*indexes, *inspector.get_unique_constraints(*where), *inspector.get_foreign_keys(*where)]
    listed = {name for rule in rules for key in ("column_names", "constrained_columns") for name in rule.get(key, ())}
    texts = [check["sqltext"] for check in inspector.get_check_constraints(*where)]
    texts += [
        str(part)
        for index in indexes
        for part in (*index.get("expressions", ()), *index.get("dialect_options", {}).values())
    ]
    connection = inspector.bind
    if is_postgres(connection):
        table = quoted(connection, node.schema, node.table).replace("%%", "%")
        listed.update(connection.scalars(sa.text(_IN_POSTGRES_VIEWS), {"table": table}))
    elif is_sqlite(connection):  # SQLAlchemy skips its indexes on expressions.
        for kind, owner, text in connection.exec_driver_sql("SELECT type, tbl_name, sql FROM sqlite_master"):
            if kind == "index" and text and owner.lower() == str(node.table).lower():
                texts.append(text.partition("(")[2])
            elif kind in ("view", "trigger") and _mentions(text, str(node.table)):
                texts.append(text)
    return listed | {name for name in names if any(_mentions(text, name) for text in texts)}


def _mentions(statement: str, name: str) -> bool:
    return name in statement and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", statement))


def _underlying(connection: Any, kind: Any) -> Any:
    """Return the type that a PostgreSQL domain stands for, with the digits that SQLAlchemy leaves out."""
    if type(kind).__name__ != "DOMAIN":
        return kind
    query = sa.text("SELECT format_type(typbasetype, typtypmod) FROM pg_type WHERE oid = CAST(:name AS regtype)")
    written = connection.scalar(query, {"name": quoted(connection, kind.schema, kind.name).replace("%%", "%")})
    sizes, base = list(map(int, re.findall(r"-?\d+", written))), kind.data_type
    if sizes and type(base).__name__ in ("NUMERIC", "VARCHAR", "CHAR"):
        return type(base)(*sizes)
    return _underlying(connection, base)


def _held_by(kind: Any) -> pa.DataType | None:
    if isinstance(kind, sa.Float):
        return pa.float32() if isinstance(kind, sa.REAL) else pa.float64()
    if isinstance(kind, sa.Numeric):
        return pa.decimal256(kind.precision, kind.scale or 0) if 0 < (kind.precision or 0) <= 76 else ANY_DECIMAL
    digits = getattr(kind, "precision", None)
    unit = "us" if digits is None or digits >= 6 else "ms" if digits >= 3 else "s"
    if isinstance(kind, sa.DateTime):
        return pa.timestamp(unit, "UTC" if kind.timezone else None)
    if isinstance(kind, sa.Time):
        return pa.time64(unit) if unit == "us" else pa.time32(unit)
    if type(kind).__name__ == "INTERVAL" and unit != "us":
        return pa.duration(unit)
    if isinstance(kind, sa.ARRAY):
        rounds = isinstance(kind.item_type, sa.Float | sa.Numeric)
        return pa.list_(_held_by(kind.item_type) if rounds else pa.null())
    simple = {
        sa.SmallInteger: pa.int16(),
        sa.BigInteger: pa.int64(),
        sa.Integer: pa.int32(),
        sa.Boolean: pa.bool_(),
        sa.Date: pa.date32(),
        sa.String: pa.string(),
        sa.LargeBinary: pa.binary(),
        sa.JSON: pa.json_(),
    }
    return next((held for base, held in simple.items() if isinstance(kind, base)), None)


def new_column(connection: Any, name: str, kind: pa.DataType) -> tuple[str, pa.DataType | None]:
    """Return the SQL type for a new column of this Arrow type, and what that holds."""
    sqlite, types = is_sqlite(connection), pa.types
    zoned = bool(getattr(kind, "tz", None))
    choices = [
        (types.is_null(kind), sa.Text(), "", None if sqlite else pa.string()),
        (is_text(kind), sa.Text(), "TEXT", pa.string()),
        (types.is_boolean(kind), sa.Boolean(), "BOOLEAN", pa.bool_()),
        (types.is_decimal(kind) or kind == pa.uint64(), sa.Numeric(), "DECIMAL_TEXT", ANY_DECIMAL),
        (types.is_integer(kind), sa.BigInteger(), "INTEGER", pa.int64()),
        (types.is_floating(kind), sa.Double(), "REAL", pa.float64()),
        (types.is_date(kind), sa.Date(), "DATE", pa.date32()),
        (types.is_timestamp(kind) and zoned, sa.DateTime(True), "TIMESTAMPTZ", pa.timestamp("us", "UTC")),
        (types.is_timestamp(kind), sa.DateTime(), "DATETIME", pa.timestamp("us")),
        (types.is_time(kind), sa.Time(), "TIME", pa.time64("us")),
        (types.is_duration(kind) and is_postgres(connection), sa.Interval(), "", pa.duration("us")),
        (_is_bytes(kind), sa.LargeBinary(), "BLOB", pa.binary()),
        (isinstance(kind, pa.UuidType), sa.Uuid(), "UUID_TEXT", pa.uuid()),
        (is_json(kind), sa.JSON(), "JSON_TEXT", pa.json_()),
    ]
    for applies, general, in_sqlite, holds in choices:
        if applies:
            return in_sqlite if sqlite else general.compile(connection.dialect), holds
    raise DataError(f"The column {name!r} holds {kind}, which this database has not. Pass types={{{name!r}: str}}.")


def _is_bytes(kind: pa.DataType) -> bool:
    return "binary" in str(kind) and not isinstance(kind, pa.BaseExtensionType)


def as_held_by(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | pa.Array:
    """Return values for a SQL column, or raise `ValueError` if it would change them."""
    if column.length and is_text(values.type):
        longest = pc.max(pc.utf8_length(values.cast(pa.large_string()))).as_py()
        if (longest or 0) > column.length:
            raise ValueError(f"The column takes {column.length} characters")
    return _as_held(values, column.holds)


def _as_held(column: pa.ChunkedArray, holds: pa.DataType | None) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    if holds is None or column.null_count == len(column):
        return column
    if holds == NO_NUMERALS:
        numeral = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
        if pa.types.is_decimal(kind) or (is_text(kind) and pc.any(pc.match_substring_regex(column, numeral)).as_py()):
            raise ValueError("SQLite would make numbers of these")
        return column
    if is_json(kind) and pa.types.is_list(holds) and not pa.types.is_null(holds.value_type):
        _as_held(pa.chunked_array([column_of(list(collapse(values_of(column))))]), holds.value_type)
    same_kind = any(test(kind) and test(holds) for test in (is_text, _is_bytes))
    if same_kind or (is_json(kind) and pa.types.is_list(holds)) or (is_text(kind) and holds == pa.uuid()):
        return column
    if holds == ANY_DECIMAL:
        if pa.types.is_decimal(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return column.cast(pa.string())
        raise ValueError(f"{kind} is no number")
    if holds == pa.float32() and kind == pa.float64():  # Such a column gives back its shortest digits, as in 0.1.
        return (
            column if column.cast(holds).cast(pa.string()).cast(kind).equals(column) else lossless_cast(column, holds)
        )
    if is_json(holds) and (is_text(kind) or kind in (pa.int64(), pa.float64(), pa.bool_())):
        return json_column(values_of(column))
    return lossless_cast(column, holds)
