"""Reads a table or a query, a chunk of rows at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from functools import reduce
from itertools import chain, count
from operator import and_
from pathlib import Path
from typing import Any
from uuid import UUID

import pyarrow as pa

from flowline.io.base import digest_of
from flowline.io.errors import DataError
from flowline.io.names import listed
from flowline.io.sql.connection import is_sqlite, quoted, sa, transaction
from flowline.io.sql.options import SQLOptions
from flowline.io.sql.types import ANY_DECIMAL, NO_NUMERALS, Column, columns_of
from flowline.io.table import inference, spelling
from flowline.io.table.columns import NoCommonTypeError, column_of, column_or_text, json_column, text_column
from flowline.io.table.converting import convert, lossless_cast, with_declared_types
from flowline.io.table.incoming import next_size
from flowline.io.table.kinds import is_json, is_text
from flowline.io.table.layout import column_names
from flowline.io.table.node import Pick
from flowline.io.table.spool import Spool
from flowline.io.table.widening import in_column

_POSTGRES_JSON = (114, 3802)
_NUMBERS = {spelling.INTEGER: pa.int64(), spelling.NUMBERS["."][1]: pa.float64()}


class NoSuchTableError(DataError):
    """The database lacks the table."""


class _Selection:
    """An open result: its picked columns, what they are declared to hold, and all the columns' names."""

    def __init__(self, connection: Any, node: SQLOptions, pick: Pick) -> None:
        self.holds: dict[str, pa.DataType | None] = {}
        #: The columns of SQLite in which some value has been a number.
        self.with_numbers: set[str] = set()
        self.is_sqlite, streaming = is_sqlite(connection), {"stream_results": True}
        if node.query is None:
            if (columns := columns_of(connection, node)) is None:
                tables = listed(sa.inspect(connection).get_table_names(node.schema))
                raise NoSuchTableError(f"There is no table {node.table!r}. The tables are: {tables}.")
            self.all_names = list(columns)
            self.names = pick(self.all_names)
            self.holds = {name: columns[name].holds for name in self.names if columns[name].holds != NO_NUMERALS}
            self._positions: Sequence[int] = range(len(self.names))
            self.result = connection.exec_driver_sql(_select(connection, node, self.names, columns), (), streaming)
            return
        if isinstance(node.params, Mapping):
            lists = (name for name, value in node.params.items() if isinstance(value, tuple))
            query = sa.text(node.query).bindparams(*(sa.bindparam(name, expanding=True) for name in lists))
            self.result = connection.execute(query, dict(node.params), execution_options=streaming)
        else:
            options = streaming | {"no_parameters": not node.params}
            self.result = connection.exec_driver_sql(node.query, node.params or (), options)
        if not self.result.returns_rows:
            raise DataError("The query returns no rows. query= is for reading.")
        self.all_names = column_names(list(self.result.keys()), 0)[0]
        self.names = pick(self.all_names)
        self._positions = list(map(dict(zip(self.all_names, count())).__getitem__, self.names))
        if not is_sqlite(connection) and self.result.cursor is not None:
            codes = zip(self.all_names, self.result.cursor.description, strict=True)
            self.holds = {name: pa.json_() for name, about in codes if about[1] in _POSTGRES_JSON}

    def batches(self) -> Iterator[pa.Table]:
        size, sqlite = 16, self.is_sqlite
        # SQLAlchemy's own rows cost half as much again. From a server's cursor it has read some ahead.
        while rows := (self.result.cursor if sqlite else self.result).fetchmany(size):
            cells = list(chain.from_iterable(rows))
            width = len(rows[0])
            columns = {}
            for name, position in zip(self.names, self._positions, strict=True):
                holds = self.holds.get(name)
                with in_column(name):
                    values = cells[position::width]
                    columns[name] = column_or_text(values) if sqlite else _typed_column(values, holds, name)
                if sqlite and not {int, float}.isdisjoint(map(type, values)):
                    self.with_numbers.add(name)
            yield (batch := pa.table(columns))
            size = next_size(size, batch)

    def no_rows(self) -> pa.Table:
        kinds = {name: self.holds.get(name) for name in self.names}
        return pa.table({name: pa.nulls(0, None if kind == ANY_DECIMAL else kind) for name, kind in kinds.items()})


def _typed_column(values: list[Any], holds: pa.DataType | None, name: str) -> pa.Array:
    if holds is not None and is_json(holds):
        return json_column(values)
    try:
        return column_of(values)
    except NoCommonTypeError as error:
        if any(isinstance(value, Decimal) for value in values):
            raise DataError(f"The column {name!r} {error}. Cast it to another type in a query.") from error
        return text_column(values)  # Such as network addresses and ranges.


def _select(connection: Any, node: SQLOptions, names: list[str], columns: dict[str, Column]) -> str:
    keys = sorted((name for name in columns if columns[name].key), key=lambda name: columns[name].key)
    order = ", ".join(quoted(connection, key) for key in keys)
    table = quoted(connection, node.schema, node.table)
    if is_sqlite(connection) and not keys:
        # Otherwise an index that covers the picked columns would decide the order of the rows.
        table += " NOT INDEXED"
    return f"SELECT {', '.join(quoted(connection, n) for n in names)} FROM {table}" + (
        f" ORDER BY {order}" if keys else ""
    )


@contextmanager
def _selected(node: SQLOptions, pick: Pick) -> Iterator[_Selection]:
    with transaction(node, write=False) as connection:
        selection = _Selection(connection, node, pick)
        with closing(selection.result):
            yield selection


def scan(node: SQLOptions, pick: Pick) -> Generator[pa.Table, None, None]:
    with closing(Spool(or_text=True)) as spool:
        with _selected(node, pick) as selection:
            batch = None
            for batch in selection.batches():
                # Any SQLite column can hold anything, so its type is known only at the end. This frees its lock, too.
                if selection.is_sqlite:
                    spool.add(batch)
                else:
                    yield with_declared_types(batch, node.types, selection.all_names)
        if batch is None:
            yield with_declared_types(selection.no_rows(), node.types, selection.all_names)
        holds = {name: _among_marks(spool, name) for name in selection.with_numbers}
        holds = selection.holds | {name: kind for name, kind in holds.items() if kind}
        restorable = {name: kind for name, kind in holds.items() if _restores(spool, name, kind)}
        for batch in spool.batches():
            if restorable:
                columns = zip(selection.names, batch.columns, strict=True)
                batch = pa.table({n: _restored(c, restorable[n]) if n in restorable else c for n, c in columns})
            yield with_declared_types(batch, node.types, selection.all_names)


def _among_marks(spool: Spool, name: str) -> pa.DataType | None:
    """Return the type of a SQLite column's numbers, if only marks such as NA make it text."""
    if not is_text(spool.schema.field(name).type):
        return None
    found = reduce(and_, (inference.survey(part.combine_chunks())[0] for part in spool.column(name)))
    plain = [fit for fit in found.fits or () if fit in _NUMBERS]
    return _NUMBERS[plain[0]] if plain and found.gaps else None


def _restores(spool: Spool, name: str, holds: pa.DataType | None) -> bool:
    """Whether a SQLite column is of a type that SQLite lacks, and every value really is one."""
    if holds is None or not spool.count or holds == spool.schema.field(name).type or is_text(holds):
        return False
    with suppress(ValueError, ArithmeticError, pa.ArrowException):
        kinds = {_restored(part, holds).type for part in spool.column(name) if part.null_count < len(part)}
        return len(kinds) <= 1 or holds == ANY_DECIMAL
    return False


def _restored(column: pa.ChunkedArray, holds: pa.DataType) -> Any:
    if column.null_count == len(column):
        return pa.nulls(len(column), None if holds == ANY_DECIMAL else holds)
    if not is_text(column.type):
        return lossless_cast(column, holds)
    if holds in (ANY_DECIMAL, pa.uuid()):
        parse = Decimal if holds == ANY_DECIMAL else UUID
        return column_of([None if text is None else parse(text) for text in column.to_pylist()])
    if is_json(holds) or pa.types.is_time(holds):
        return convert(column, "json" if is_json(holds) else "time", "")
    cells = spelling.without(column.combine_chunks(), spelling.MISSING)
    if holds in _NUMBERS.values():
        return spelling.read(cells, next(fit for fit, kind in _NUMBERS.items() if kind == holds))
    if not pa.types.is_temporal(holds):
        raise ValueError
    with suppress(pa.ArrowInvalid):
        return cells.cast(holds)
    return cells.cast(pa.timestamp("us", "UTC"))


def is_missing(node: SQLOptions) -> bool:
    if isinstance(node._database, Path) and not node._database.exists():
        return True
    if node.query:
        return False
    with transaction(node, write=False) as connection:
        return columns_of(connection, node) is None


def is_view(node: SQLOptions) -> bool:
    with transaction(node, write=False) as connection:
        return str(node.table).lower() in map(str.lower, sa.inspect(connection).get_view_names(node.schema))


def fingerprint(node: SQLOptions) -> str | None:
    try:
        with _selected(node, list) as selection:
            rows = (list(chain.from_iterable(part)) for part in selection.result.partitions(1000))
            return digest_of(chain([selection.names, [str(kind) for kind in selection.holds.values()]], rows))
    except (FileNotFoundError, NoSuchTableError):
        return None
