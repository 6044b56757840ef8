"""Treats Python data as rows, without any table library."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import fields, is_dataclass
from itertools import chain, groupby, islice
from typing import Any

from flowline.io.errors import DataError, brief, located
from flowline.io.names import check_names, columns_to_read, match_names
from flowline.markers import EMPTY

_LOOKAHEAD = 100
_FRAMES = {
    "pandas": ("DataFrame",),
    "polars": ("DataFrame", "LazyFrame"),
    "pyarrow": ("Table", "RecordBatch", "RecordBatchReader"),
}


def is_a(value: object, library: str, *classes: str) -> bool:
    """Like `isinstance`, without importing the library: no value can be of a class that was never imported."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple([getattr(module, name, ()) for name in classes]))


def marks_missing(kind: type) -> bool:
    """Whether the values of this class stand for a missing one, as None and pandas' NA and NaT do."""
    return kind in (type(None), type(EMPTY)) or kind.__name__ in ("NAType", "NaTType")


def is_output(data: object) -> bool:
    """Whether this is what a pipeline returns."""
    return is_a(data, "flowline", "Stream", "Result")


def frame_classes() -> tuple[type, ...]:
    """The classes of tables in memory, of the libraries that have been imported."""
    found = (getattr(sys.modules.get(library), name, None) for library in _FRAMES for name in _FRAMES[library])
    return tuple(filter(None, found))


def is_frame(data: object) -> bool:
    return isinstance(data, frame_classes())


def is_lazy(data: object) -> bool:
    """Whether this stands for rows that are yet to be read, rather than holding them."""
    return isinstance(data, Iterator) or is_output(data) or is_a(data, "flowline.io", "Rows")


def as_record(row: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, named tuple or dataclass, and None for anything else."""
    if isinstance(row, Mapping):
        return row
    if isinstance(row, tuple) and hasattr(row, "_fields"):
        return dict(zip(row._fields, row, strict=True))
    if is_dataclass(row) and not isinstance(row, type) and not is_a(row, "flowline.io", "IO"):
        return {field.name: getattr(row, field.name) for field in fields(row)}
    return None


def items_of(data: Any, *, bare: bool = False) -> Iterator[Any]:
    """Iterate over the rows of `data`: dicts for a table or a pipeline's output, and otherwise its own items.

    With `bare`, a pipeline's single column gives its values.
    """
    if is_output(data):
        return _output_rows(data, bare)
    if is_a(data, "flowline.io", "IO"):
        return data._rows()  # type: ignore[no-any-return]
    if is_a(data, "pandas", "DataFrame"):
        return _frame_rows(with_labels_as_columns(data))
    if is_frame(data):
        from flowline.io.table.rows import records_of

        return records_of(data)
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        raise DataError(f"Expected rows, such as a list or a table, but got the {type(data).__name__} {brief(data)}.")
    return iter(data)


def is_numbered(frame: Any) -> bool:
    """Whether a DataFrame's index only numbers its rows."""
    return bool(frame.index.names == [None] and (frame.index.dtype.kind in "iu" or not len(frame)))


def with_labels_as_columns(frame: Any) -> Any:
    if is_numbered(frame):
        return frame
    return frame.reset_index(drop=all(name in frame.columns for name in frame.index.names))


def objects_of(series: Any) -> list[Any]:
    """Return a pandas column's values, with None for the missing ones."""
    return [None if missing else value for value, missing in zip(series.tolist(), series.isna().tolist(), strict=True)]


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    check_names(names := list(map(str, frame.columns)))
    for start in range(0, len(frame), 4096):
        columns = [objects_of(series) for _, series in frame.iloc[start : start + 4096].items()]
        yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def one_or_many(data: Any) -> Any:
    """Take a lone record as one row."""
    return data if as_record(data) is None else [data]


def materialised(data: Any) -> Any:
    """Return lazy rows as a list, and anything else as it is."""
    return list(items_of(data, bare=True)) if is_lazy(data) else data


def _output_rows(output: Any, bare: bool) -> Generator[Any, None, None]:
    names = output.columns
    try:
        for row in output:
            if len(names) > 1:
                record = dict(zip(names, row))  # noqa: B905 (The keyword would cost a third of the time.)
                for value in row:
                    if value is EMPTY:
                        record = {name: None if cell is EMPTY else cell for name, cell in record.items()}
                        break
                yield record
            else:
                value = None if row is EMPTY else row
                yield value if bare else {names[0]: value}
    finally:
        stop(output)


def stop(data: Any) -> None:
    """End a pipeline's run, so that a failed save leaves none of its workers behind."""
    if is_a(data, "flowline", "Stream"):
        data.close()


def cells_by_name(
    read: Callable[[], Generator[Any, None, None]], names: tuple[str, ...], place: str
) -> Generator[tuple[Any, ...], None, None]:
    """Yield a tuple for each row that `read()` gives: from a mapping by name, and from a sequence by position.

    A key that some rows lack is None there. One that all rows lack is an error, raised before any row.
    """
    with closing(read()) as rows:
        ahead: list[Any] = []
        keys: dict[Any, None] = {}
        for row in islice(rows, _LOOKAHEAD):
            ahead.append(row)
            if not isinstance(row, Mapping) or _note_keys([row], keys, names):
                break
        else:
            if len(ahead) == _LOOKAHEAD and len(match_names(names, keys)) < len(names):
                with closing(read()) as again:
                    _note_keys(again, keys, names)
        wanted = columns_to_read(names, list(keys), place, by_position=False) if keys else names
        for kind, run in groupby(chain(ahead, rows), type):
            if issubclass(kind, Mapping):
                for row in run:
                    yield tuple(map(row.get, wanted))
            elif len(names) == 1 and not keys:
                yield from zip(run)
            else:
                for row in run:
                    is_sequence = isinstance(row, list | tuple) or (is_a(row, "numpy", "ndarray") and row.ndim > 0)
                    if not is_sequence or len(row) != len(names):
                        with located(place):
                            raise DataError(f"The row {brief(row)} does not give the columns {', '.join(names)}.")
                    yield tuple(row)


def _note_keys(rows: Iterable[Any], keys: dict[Any, None], names: Sequence[str]) -> bool:
    """Add the rows' keys to `keys` until all `names` are among them, and tell whether they are."""
    for row in rows:
        if isinstance(row, Mapping) and not row.keys() <= keys.keys():
            keys.update(dict.fromkeys(row))
            if all(name in keys for name in names):
                return True
    return False
