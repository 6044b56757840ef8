"""Turns what the user passes as `rows` into an iterator of input rows."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import length_hint
from types import GeneratorType
from typing import Any, TypeAlias

from flowline.errors import SchemaError
from flowline.model.iterators import stop

#: Gives ranges or arrays of the indexes of the rows to read from a table, or None if only its rows can tell those.
Indexes: TypeAlias = Callable[[], Iterable[Any] | None]

# Classes are known by library and name, so that no library is imported for them.
_ARROW_TABLES = {"pyarrow.Table", "pyarrow.RecordBatch"}
_FRAMES = {"pandas.DataFrame", "polars.DataFrame"}
_ARROW_COLUMNS = {"pyarrow.Array", "pyarrow.ChunkedArray"}
_NUMPY_ARRAY = "numpy.ndarray"
_HUGGING_FACE_ROWS = 64  # Read at once. Cells may be whole images.


def open_rows(rows: Any, names: tuple[str, ...]) -> Iterator[Any]:
    """Bare values for one input column; for several, sequences or mappings."""
    if type(rows) in (list, tuple, range, GeneratorType):
        return iter(rows)  # type: ignore[no-any-return]
    if isinstance(rows, str | bytes | os.PathLike):
        raise SchemaError(
            f"rows must be an iterable of input rows, not a {type(rows).__name__}. "
            "For one row, call the pipeline with it, or put it in a list."
        )
    if hasattr(rows, "__flowline_rows__"):
        return _from_tuples(rows.__flowline_rows__(names), len(names))
    if "datasets.Dataset" in kinds_of(rows):
        return hugging_face_reader(rows, names)(range(len(rows)))
    if "datasets.IterableDataset" in kinds_of(rows) and len(names) == 1:
        return (_cell(row, names) for row in rows)
    if (columns := table_columns(rows, names)) is not None:
        return _values(columns[0]) if len(columns) == 1 else zip(*map(_values, columns), strict=True)
    if "polars.LazyFrame" in kinds_of(rows):
        raise SchemaError("rows is a LazyFrame, which has no rows yet. Pass its .collect().")
    if isinstance(rows, Iterable) or hasattr(rows, "__getitem__"):
        return _values(rows) if isinstance(rows, Iterable) or not hasattr(rows, "__len__") else _by_index(rows)
    hint = "Use astream for an async source." if hasattr(rows, "__aiter__") else "For one row, call the pipeline."
    raise SchemaError(f"rows must be an iterable of input rows, not a {type(rows).__name__}. {hint}")


def hugging_face_reader(table: Any, names: tuple[str, ...]) -> Callable[[Sequence[int]], Iterator[Any]]:
    """Gives the named columns of a Hugging Face Dataset at some indexes, in the format that it is set to."""
    # A transform can make columns of its own, and may treat a row differently among others, as by padding it.
    count = 1 if table.format["type"] == "custom" else _HUGGING_FACE_ROWS
    if count > 1:
        require_columns(
            names, table.column_names, " For whole rows as dicts, stream range(len(table)) and index it in a step."
        )
        table = table.select_columns(list(names))  # So that no other column is decoded.
    return lambda indexes: chain.from_iterable(
        open_rows(table[indexes[at : at + count]], names) for at in range(0, len(indexes), count)
    )


def _cell(row: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    if names[0] not in row:
        require_columns(names, list(row))
    return row[names[0]]


def known_length(rows: Any, names: tuple[str, ...]) -> int | None:
    """The number of input rows, if it can be had without reading them."""
    if hasattr(rows, "__flowline_rows__"):
        return getattr(rows, "_row_count", lambda: None)()
    columns = table_columns(rows, names)
    try:
        length = length_hint(rows if columns is None else columns[0], -1)
    except OverflowError:  # As for range(10**20).
        return None
    return None if length < 0 else length


def is_in_memory(rows: Any) -> bool:
    """Whether asking for the next row cannot block."""
    if isinstance(rows, list | tuple | range | GeneratorType):
        return not isinstance(rows, GeneratorType)
    if type(rows) is dict:
        return all(map(is_in_memory, rows.values()))
    return bool(kinds_of(rows) & {*_ARROW_TABLES, *_FRAMES, _NUMPY_ARRAY})


def kinds_of(value: object) -> set[str]:
    """The classes of `value`, each as "library.Name"."""
    return _names_of(type(value).__mro__)


@lru_cache(maxsize=32)
def _names_of(classes: tuple[type, ...]) -> set[str]:
    return {f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}" for kind in classes}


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


def table_columns(table: Any, names: tuple[str, ...]) -> list[Iterable[Any]] | None:
    """The named columns, if `table` is one: a DataFrame, an Arrow table, a record array or a dict of columns."""
    kinds = kinds_of(table)
    if kinds & _ARROW_TABLES:
        require_columns(names, table.column_names)
    elif kinds & _FRAMES:
        require_columns(names, list(table.columns))
    elif _NUMPY_ARRAY in kinds and table.dtype.names:
        require_columns(names, table.dtype.names)
    elif isinstance(table, Mapping):
        require_columns(names, list(table), " A dict as rows holds a list for each column; for one row, use p(**row).")
        columns = [table[name] for name in names]
        if not all(_is_column(column) and len(column) == len(columns[0]) for column in columns):
            raise SchemaError(
                "A dict as rows holds lists of one length, one for each column. For one row, use p(**row)."
            )
    else:
        return None
    return [table[name] for name in names]


def _is_column(values: Any) -> bool:
    """Text, sets and dicts, such as those of `DataFrame.to_dict()`, would give letters, any order, or keys."""
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping | set | frozenset)


def _values(column: Any) -> Iterator[Any]:
    """A column's items. Arrow and Polars give plain Python values only when asked for a list."""
    kinds = kinds_of(column)
    if kinds & _ARROW_COLUMNS:
        from flowline.io.table.values import values_of as convert
    elif "polars.Series" in kinds:
        convert = type(column).to_list
    else:
        return iter(column)  # type: ignore[no-any-return]
    return chain.from_iterable(convert(column.slice(at, 1024)) for at in range(0, len(column), 1024))


def require_columns(names: tuple[str, ...], present: Sequence[Any], hint: str = "") -> None:
    for name in names:
        if (count := present.count(name)) != 1:
            listed = ", ".join(map(str, present if len(present) <= 50 else [*present[:50], "..."]))
            raise SchemaError(f"The table has {count or 'no'} columns named {name!r}. It has: {listed}.{hint}")
