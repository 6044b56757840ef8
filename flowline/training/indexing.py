"""Reads chosen rows of a source that can be indexed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_TABLES = {"pandas.DataFrame", "polars.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch"}


def _kinds(source: object) -> set[str]:
    return {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(source).__mro__}


def is_torch_stream(source: object) -> bool:
    return "torch.IterableDataset" in _kinds(source)


def is_indexable(source: Any) -> bool:
    if hasattr(source, "__flowline_rows__") or is_torch_stream(source):
        return False
    return hasattr(source, "__len__") and hasattr(source, "__getitem__")


def length_of(source: Any, names: tuple[str, ...]) -> int | None:
    try:
        return len(source[names[0]] if isinstance(source, Mapping) else source)
    except TypeError:
        return None


def take(source: Any, indexes: Sequence[int], names: tuple[str, ...]) -> Iterable[Any]:
    """The input rows at `indexes`."""
    kinds = _kinds(source)
    has_fields = "numpy.ndarray" in kinds and source.dtype.names
    if isinstance(source, Mapping) or has_fields or kinds & _TABLES:
        columns = [_values(source[name], indexes) for name in names]
        return columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    return _values(source, indexes)


def _values(column: Any, indexes: Sequence[int]) -> Iterable[Any]:
    if type(column) in (list, tuple, range) or type(column).__name__ == "ndarray":
        return map(column.__getitem__, indexes)
    kinds = _kinds(column)
    if "pandas.Series" in kinds:
        return column.iloc[list(indexes)]  # type: ignore[no-any-return]
    if "polars.Series" in kinds:
        return column.gather(list(indexes)).to_list()  # type: ignore[no-any-return]
    if kinds & {"pyarrow.Array", "pyarrow.ChunkedArray"}:
        return (column[index].as_py() for index in indexes)  # Not take(), which first joins all the chunks.
    return (column[index] for index in indexes)  # Not map(), which a StopIteration from the user's code would end.
