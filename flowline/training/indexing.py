"""Reads chosen rows of a source that can be indexed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from flowline.sources import open_rows


def _kinds(source: object) -> set[str]:
    return {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(source).__mro__}


def is_indexable(source: Any) -> bool:
    if hasattr(source, "__flowline_rows__") or "torch.IterableDataset" in _kinds(source):
        return False
    return hasattr(source, "__len__") and hasattr(source, "__getitem__")


def length_of(source: Any, names: tuple[str, ...]) -> int | None:
    try:
        return len(source[names[0]] if isinstance(source, Mapping) else source)
    except TypeError:
        return None


def take(source: Any, blocks: Iterable[Sequence[int]], names: tuple[str, ...]) -> Iterator[Any]:
    """The input rows at the indexes in `blocks`."""
    return chain.from_iterable(_take(source, block, names) for block in blocks)


def _take(source: Any, indexes: Sequence[int], names: tuple[str, ...]) -> Iterable[Any]:
    kinds = _kinds(source)
    has_fields = "numpy.ndarray" in kinds and source.dtype.names
    if isinstance(source, Mapping) or has_fields or kinds & {"pandas.DataFrame", "polars.DataFrame"}:
        columns = [_values(source[name], indexes) for name in names]
        return columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    if kinds & {"pyarrow.Table", "pyarrow.RecordBatch"}:
        return open_rows(source.select(names).take(list(indexes)), names)
    return _values(source, indexes)


def _values(column: Any, indexes: Sequence[int]) -> Iterable[Any]:
    if type(column) in (list, tuple, range) or type(column).__name__ == "ndarray":
        return map(column.__getitem__, indexes)
    kinds = _kinds(column)
    if "pandas.Series" in kinds:
        return column.iloc[list(indexes)]  # type: ignore[no-any-return]
    if "polars.Series" in kinds:
        return column.gather(list(indexes))  # type: ignore[no-any-return]
    return (column[index] for index in indexes)  # Not map(), which a StopIteration from the user's code would end.
