"""Changes a table in one transaction."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from flowline.io.errors import DataError
from flowline.io.names import columns_to_fill, listed, match_names
from flowline.io.sql import postgres
from flowline.io.sql.connection import is_sqlite, quoted, transaction
from flowline.io.sql.options import SQLOptions
from flowline.io.sql.types import ANY_DECIMAL, NO_NUMERALS, Column, as_held_by, columns_of, new_column
from flowline.io.table.columns import text_column
from flowline.io.table.kinds import is_json, is_plain
from flowline.io.table.rows import in_slices
from flowline.io.table.spelling import iso_text
from flowline.io.table.spool import Spool
from flowline.io.table.values import values_of


def write(node: SQLOptions, spool: Spool, *, replace: bool, key: Sequence[str]) -> None:
    with transaction(node, write=True) as connection:
        change = _Change(connection, node, spool)
        if replace:
            change.clear()
        if not spool.schema.names:
            if replace and change.columns is None:
                raise DataError("A table needs columns, and there are no rows to name them. Save an empty DataFrame.")
            return
        if change.columns is None:
            change.create()
        elif replace and not (spool.unnamed and len(change.columns) == len(spool.schema.names)):
            change.reshape()
        if key:
            change.merge(key)
        else:
            change.insert(change.table, change.targets())


class _Change:
    def __init__(self, connection: Any, node: SQLOptions, spool: Spool) -> None:
        self._connection, self._spool, self._is_sqlite = connection, spool, is_sqlite(connection)
        self._given: list[str] = spool.schema.names
        self.table = quoted(connection, node.schema, node.table)
        self.columns = columns_of(connection, node, with_rules=True)

    def _run(self, statement: str) -> None:
        self._connection.exec_driver_sql(statement, ())

    def _name(self, name: str) -> str:
        return quoted(self._connection, name)

    def _define(self, name: str) -> str:
        """Note a new column for the given one, and return its definition."""
        sql_type, holds = new_column(self._connection, name, self._spool.schema.field(name).type)
        self.columns = self.columns or {}
        self.columns[name] = Column(holds)
        return f"{self._name(name)} {sql_type}"

    def create(self) -> None:
        self._run(f"CREATE TABLE {self.table} ({', '.join(map(self._define, self._given))})")

    def clear(self) -> None:
        if self.columns is None:
            return
        if not self._is_sqlite and (others := postgres.following_tables(self._connection, self.table)):
            raise DataError(f"Deleting its rows would change those of {listed(others)} too. Use upsert.")
        self._run(f"DELETE FROM {self.table}")
        if not (self._is_sqlite or any(column.key for column in self.columns.values())):
            postgres.renew_storage(self._connection, self.table)  # Without a key, rows load as they are stored.

    def _fits(self, given: str, column: Column, *, designed: bool) -> bool:
        """Whether the column keeps the values. In a table that nobody designed, it must keep their type too."""
        kind, holds = self._spool.schema.field(given).type, column.holds
        if kind == holds != ANY_DECIMAL and not (column.length or column.doubtful):
            return True
        if not designed and holds is not None and not pa.types.is_decimal(holds) and not is_json(holds):
            tests = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_date)
            if any(test(kind) != test(holds) for test in tests) and holds != NO_NUMERALS:
                return self._spool.is_blank(given)
        try:
            for part in self._spool.column(given):
                as_held_by(self._connection, part, column)
        except ValueError:
            return False
        return True

    def reshape(self) -> None:
        """Give the emptied table the data's columns, leaving alone any that an index or a rule depends on."""
        assert self.columns is not None
        bound = {name: column for name, column in self.columns.items() if column.bound}
        matches = match_names(self._given, bound)
        filled = set(matches.values())
        if lacking := [name for name, column in bound.items() if name not in filled and not column.automatic]:
            raise DataError(f"The data lacks {listed(lacking)}, which an index, a constraint or a view needs.")
        old = [name for name in self.columns if name not in bound]
        new = [name for name in self._given if name not in matches]
        if not bound or set(old) != set(new):
            kept = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
        else:
            kept, new = len(old), old  # A table that somebody designed keeps its order.
        fitting = (self._fits(name, self.columns[name], designed=bool(bound)) for name in old[:kept])
        kept = next((index for index, fits in enumerate(fitting) if not fits), kept)
        if kept == len(old) == len(new):
            return
        spare = self._name(f"flowline_{os.urandom(6).hex()}")  # A table cannot be without columns meanwhile.
        self._run(f"ALTER TABLE {self.table} ADD COLUMN {spare} INTEGER")
        for name in old[kept:]:
            self._run(f"ALTER TABLE {self.table} DROP COLUMN {self._name(name)}")
            del self.columns[name]
        for name in new[kept:]:
            self._run(f"ALTER TABLE {self.table} ADD COLUMN {self._define(name)}")
        self._run(f"ALTER TABLE {self.table} DROP COLUMN {spare}")

    def targets(self) -> list[str]:
        assert self.columns is not None
        return columns_to_fill(self._given, list(self.columns), by_position=self._spool.unnamed)

    def insert(self, table: str, targets: list[str]) -> None:
        names = ", ".join(map(self._name, targets))
        # A statement for each slice, since values may be tried out on the server in between.
        for batch in in_slices(self._spool.batches()):
            rows = list(zip(*map(self._parameters, batch.columns, targets), strict=True))
            if self._is_sqlite:
                marks = ", ".join("?" * len(targets))
                self._connection.exec_driver_sql(f"INSERT INTO {table} ({names}) VALUES ({marks})", rows)
                continue
            statement = f"COPY {table} ({names}) FROM STDIN".replace("%%", "%")
            with self._connection.connection.cursor() as cursor, cursor.copy(statement) as copy:
                for row in rows:
                    copy.write_row(row)

    def _parameters(self, column: Any, target: str) -> list[Any]:
        assert self.columns is not None
        holds, length = (described := self.columns[target]).holds, described.length
        try:
            column = as_held_by(self._connection, column, described)
        except ValueError as error:
            held = described.doubtful or (f"texts of up to {length} characters" if length else holds)
            raise DataError(
                f"The table's column {target!r} holds {held}, and would change these values of {column.type} "
                f"({error}). Convert them, or declare their type with types=."
            ) from error
        if is_plain(column.type):
            return values_of(column)
        if is_json(column.type) and not (holds is not None and pa.types.is_list(holds)):
            return values_of(column.cast(pa.string()))
        if self._is_sqlite and pa.types.is_temporal(column.type):
            values_of(column, target)  # A year of five digits would load back as text.
            return values_of(iso_text(column))
        if self._is_sqlite and (column.type == pa.uuid() or pa.types.is_decimal(column.type)):
            return values_of(text_column(values_of(column)))
        return values_of(column.cast(pa.float64()) if pa.types.is_floating(column.type) else column, target)

    def merge(self, key: Sequence[str]) -> None:
        """Upsert through a temporary table, which needs no unique index. Of rows with one key, the last wins."""
        targets = self.targets()
        given = match_names(key, self._given)
        if absent := [name for name in key if name not in given]:
            raise DataError(f"The data has no key column {listed(absent)}. Its columns are: {listed(self._given)}.")
        if self._spool.sparse:
            raise DataError("Some rows lack columns that others have, and would erase those values. Upsert them apart.")
        if any(part.null_count for name in given.values() for part in self._spool.column(name)):
            raise DataError(f"A row has no value for its key, {listed(key)}.")
        keys = [self._name(targets[self._given.index(name)]) for name in given.values()]
        names = list(map(self._name, targets))
        new, order, index = (self._name(f"flowline_{os.urandom(6).hex()}") for _ in range(3))
        typed = ", ".join(names)
        if self._is_sqlite:
            self._run(f"CREATE TEMPORARY TABLE {new} AS SELECT {typed} FROM {self.table} WHERE 0")
            order = "_rowid_"
        else:
            self._run(f"CREATE TEMPORARY TABLE {new} ON COMMIT DROP AS SELECT {typed} FROM {self.table} WHERE false")
            self._run(f"ALTER TABLE {new} ADD COLUMN {order} BIGSERIAL")
        self.insert(new, targets)
        self._run(f"CREATE INDEX {index} ON {new} ({', '.join(keys)})")
        self._run(f"ANALYZE {new}")

        same = " AND ".join(f"a.{name} = b.{name}" for name in keys)
        later = f"SELECT 1 FROM {new} b WHERE {same} AND b.{order} > a.{order}"
        self._run(f"DELETE FROM {new} AS a WHERE EXISTS ({later})")
        if changes := ", ".join(f"{name} = b.{name}" for name in names if name not in keys):
            self._run(f"UPDATE {self.table} AS a SET {changes} FROM {new} b WHERE {same}")
        self._run(f"DELETE FROM {new} WHERE {order} IN (SELECT b.{order} FROM {self.table} a JOIN {new} b ON {same})")
        self._run(f"INSERT INTO {self.table} ({typed}) SELECT {typed} FROM {new} ORDER BY {order}")
