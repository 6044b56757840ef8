"""Reads chosen rows of a source that can be indexed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any

from flowline.running.sources import hugging_face_reader, kinds_of
from flowline.training.order import as_ints

#: Gives the input rows at a range or an array of indexes.
Reader = Callable[[Any], Iterable[Any]]
_PIECE_BYTES = 1 << 20
TABLES = {"pandas.DataFrame", "polars.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch"}


def is_torch_stream(source: object) -> bool:
    return "torch.IterableDataset" in kinds_of(source)


def is_indexable(source: Any) -> bool:
    if hasattr(source, "__flowline_rows__") or is_torch_stream(source):
        return False
    return hasattr(source, "__len__") and hasattr(source, "__getitem__")


def length_of(source: Any, names: tuple[str, ...]) -> int | None:
    try:
        return len(source[names[0]] if isinstance(source, Mapping) else source)
    except TypeError:
        return None


def reader(source: Any, names: tuple[str, ...]) -> Reader:
    kinds = kinds_of(source)
    if "datasets.Dataset" in kinds:
        read = hugging_face_reader(source, names)
        return lambda indexes: read(as_ints(indexes))
    has_fields = "numpy.ndarray" in kinds and source.dtype.names
    if not (isinstance(source, Mapping) or has_fields or kinds & TABLES):
        return column_reader(source)
    columns = [column_reader(source[name]) for name in names]
    if len(columns) == 1:
        return columns[0]
    return lambda indexes: zip(*[column(indexes) for column in columns], strict=True)


def column_reader(column: Any) -> Reader:
    kinds = kinds_of(column)
    if type(column) in (list, tuple, range) or type(column).__name__ == "ndarray":
        return partial(_of_sequence, column)
    if "pandas.Series" in kinds:
        return _in_pieces(lambda indexes: column.iloc[_as_slice(indexes)], column.nbytes, len(column))
    if "polars.Series" in kinds:
        return _in_pieces(lambda indexes: column[_as_slice(indexes)].to_list(), column.estimated_size(), len(column))
    if kinds & {"pyarrow.Array", "pyarrow.ChunkedArray"}:
        return _of_arrow(column)
    # Not map(), which a StopIteration from the user's code would end.
    return lambda indexes: (column[index] for index in as_ints(indexes))


def _of_sequence(column: Any, indexes: Any) -> Iterable[Any]:
    # A row of an array with more axes stays a view, which is read only when a step needs it.
    if isinstance(indexes, range) or getattr(column, "ndim", None) == 1:
        return column[_as_slice(indexes)]  # type: ignore[no-any-return]
    return map(column.__getitem__, indexes.tolist())


def _of_arrow(column: Any) -> Reader:
    from flowline.blocks.columns import as_column, take, values

    column = as_column(column)
    return _in_pieces(lambda indexes: values(take(column, _as_slice(indexes))), column.nbytes, len(column))


def _in_pieces(convert: Reader, size: int, length: int) -> Reader:
    """Cells may be whole images, so few are made into Python's objects at a time."""
    count = min(max(_PIECE_BYTES * length // max(size, 1), 1), 4096)
    return lambda indexes: chain.from_iterable(
        convert(indexes[at : at + count]) for at in range(0, len(indexes), count)
    )


def _as_slice(indexes: Any) -> Any:
    return slice(indexes.start, indexes.stop, indexes.step) if isinstance(indexes, range) else indexes
