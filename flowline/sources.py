"""Turns what the user passes as `rows` into an iterator of input rows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from flowline.engine.events import stop
from flowline.errors import SchemaError


def open_rows(rows: Any, names: tuple[str, ...]) -> Iterator[Any]:
    """Bare values for one input column; for several, sequences or mappings."""
    if type(rows) in (list, tuple, range):
        return iter(rows)  # type: ignore[no-any-return]
    if isinstance(rows, str | bytes | os.PathLike):
        raise SchemaError(
            f"rows must be an iterable of input rows, not a {type(rows).__name__}. "
            "For one row, call the pipeline with it, or put it in a list."
        )
    if hasattr(rows, "__flowline_rows__"):
        return _from_tuples(rows.__flowline_rows__(names), len(names))
    if (columns := _table_columns(rows, names)) is not None:
        return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)
    if isinstance(rows, Iterable) or hasattr(rows, "__getitem__"):
        return iter(rows) if isinstance(rows, Iterable) or not hasattr(rows, "__len__") else _by_index(rows)
    hint = "Use astream for an async source." if hasattr(rows, "__aiter__") else "For one row, call the pipeline."
    raise SchemaError(f"rows must be an iterable of input rows, not a {type(rows).__name__}. {hint}")


def is_in_memory(rows: Any) -> bool:
    """Whether asking for the next row cannot block."""
    return isinstance(rows, list | tuple | range) or type(rows).__name__ in ("ndarray", "DataFrame", "Table")


def _by_index(rows: Any) -> Iterator[Any]:
    """A dataset with a length, whose own IndexError would otherwise end the stream early and quietly."""
    return (rows[index] for index in range(len(rows)))


def _from_tuples(rows: Iterator[tuple[Any, ...]], width: int) -> Iterator[Any]:
    try:
        if width == 1:
            for (value,) in rows:
                yield value
        else:
            yield from rows
    finally:
        getattr(rows, "close", stop)()


def _table_columns(table: Any, names: tuple[str, ...]) -> list[Iterable[Any]] | None:
    """The named columns, if `table` is one: a DataFrame, an Arrow table, a record array or a dict of columns."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(table).__mro__}
    if kinds & {("pyarrow", "Table"), ("pyarrow", "RecordBatch")}:
        _require(names, table.column_names)
        return [_arrow_values(table.column(name)) for name in names]
    if kinds & {("pandas", "DataFrame"), ("polars", "DataFrame")}:
        _require(names, list(table.columns))
    elif ("numpy", "ndarray") in kinds and table.dtype.names:
        _require(names, table.dtype.names)
    elif isinstance(table, Mapping):
        _require(names, list(table), " A dict as rows holds a list for each column; for one row, use p(**row).")
        columns = [table[name] for name in names]
        if any(isinstance(c, str | bytes) or not hasattr(c, "__len__") or len(c) != len(columns[0]) for c in columns):
            raise SchemaError(
                "A dict as rows holds lists of one length, one for each column. For one row, use p(**row)."
            )
    else:
        return None
    return [table[name] for name in names]


def _arrow_values(column: Any) -> Iterator[Any]:
    for start in range(0, len(column), 1024):
        yield from column.slice(start, 1024).to_pylist()


def _require(names: tuple[str, ...], present: Sequence[Any], hint: str = "") -> None:
    for name in names:
        if (count := present.count(name)) != 1:
            listed = ", ".join(map(str, present[:50])) + ", ..." * (len(present) > 50)
            raise SchemaError(f"The table has {count or 'no'} columns named {name!r}. It has: {listed}.{hint}")
