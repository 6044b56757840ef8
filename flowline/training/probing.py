"""A cheap digest of a source's rows, by which a state knows that they have changed.

It must be the same in every process, so it looks only at plain values, and at no source that runs the user's code.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from hashlib import blake2b
from itertools import islice
from typing import Any

import numpy as np

from flowline.running.sources import kinds_of, open_rows
from flowline.training.indexing import TABLES, length_of, reader

_SAMPLED_ROWS, _FIRST_ROWS, _ITEMS, _CHARACTERS, _DEPTH = 512, 64, 8, 200, 3
_COLUMNS = {"numpy.ndarray", "pandas.Series", "polars.Series", "pyarrow.Array", "pyarrow.ChunkedArray"}


class Probe:
    def __init__(self, sources: list[Any], names: tuple[str, ...]) -> None:
        self._sources, self._names = sources, names
        self._digest: str | None = None
        self._is_current = False
        #: A step may write into a list's rows, so each is known as it was first seen. By list and index: the row
        #: itself, and its sketch.
        self._seen: dict[tuple[Any, int], tuple[Any, Any]] = {}

    def expire(self) -> None:
        """The source may have changed. Call it before any step sees a row."""
        self._is_current = False
        if not self._seen:
            for number, source in enumerate(self._sources):
                parts = [source[name] for name in self._names] if isinstance(source, Mapping) else [source]
                if any(isinstance(part, list | tuple) or "flowline.Mix" in kinds_of(part) for part in parts):
                    self._of_source(source, number)

    def digest(self) -> str | None:
        """None if no source can be probed."""
        if not self._is_current:
            sketches = [self._of_source(source, number) for number, source in enumerate(self._sources)]
            digest = blake2b(ascii(sketches).encode(), digest_size=8).hexdigest()
            self._digest, self._is_current = digest if any(sketches) else None, True
        return self._digest

    def _of_source(self, source: Any, key: Any) -> Any:
        kinds = kinds_of(source)
        if isinstance(source, Mapping):
            columns = [self._of_source(source[name], (key, name)) for name in self._names]
            return columns if any(columns) else None
        if "flowline.Dataset" in kinds:
            source._source.probe.expire()
            return [value for name, value in source._settings().items() if name not in ("shard", "worker")]
        if "flowline.Mix" in kinds:
            parts = [self._of_source(part, (key, number)) for number, part in enumerate(source.sources)]
            return source.weights, source.seed, source.until, parts
        if "flowline.FileRows" in kinds:
            paths = source.files.source_files() or ()
            return _of_node(source.files, ()), [*map(os.path.getsize, filter(os.path.isfile, paths))]
        if hasattr(source, "source_files"):
            return _of_node(source, self._names)
        if getattr(type(source), "__getitem__", None) in (list.__getitem__, tuple.__getitem__, range.__getitem__):
            return [self._of_item(source[index], (key, index)) for index in _spread(len(source))]
        if "datasets.Dataset" in kinds:  # As stored, since decoding is slow and a transform may be random.
            names = [name for name in self._names if name in source.column_names] or source.column_names
            stored = source.with_format("arrow", columns=names)
            return [_sketch(stored[index].to_pylist()) for index in _spread(len(source), _FIRST_ROWS)]
        if kinds & (TABLES | _COLUMNS):
            indexes = np.array(_spread(length_of(source, self._names) or 0), np.int64)
            return [*map(_sketch, reader(source, self._names)(indexes))]
        return None

    def _of_item(self, row: Any, key: tuple[Any, int]) -> Any:
        if key not in self._seen or self._seen[key][0] is not row:
            self._seen[key] = row, _sketch(row)
        return self._seen[key][1]


def _of_node(node: Any, names: tuple[str, ...]) -> Any:
    """The names of a data source's files within their folder. Of local files, also the sizes and the first rows."""
    if not (paths := node.source_files()):
        return None
    folder = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071, since commonpath would mangle URLs.
    listing = [path[len(folder) :].lstrip(os.sep + "/") for path in paths] if len(paths) > 1 else []
    if "flowline.Files" in kinds_of(node):
        return listing or [os.path.basename(paths[0])]
    if not all(map(os.path.isfile, paths)):  # A pipe can be read only once.
        return listing
    with closing(row for row in open_rows(node, names)) as rows:
        return listing, [*map(os.path.getsize, paths)], [*map(_sketch, islice(rows, _FIRST_ROWS))]


def _spread(length: int, count: int = _SAMPLED_ROWS) -> list[int]:
    """All indexes, or `count` of them from the first to the last."""
    return [*range(length)] if length <= count else [(length - 1) * at // (count - 1) for at in range(count)]


def _sketch(value: Any, depth: int = _DEPTH) -> Any:
    """The size and the start of a value, whichever library holds it. Of an object that is no data, the class's name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | bytes):
        return len(value), value[:_CHARACTERS], value[_CHARACTERS:][-_CHARACTERS:]
    if isinstance(value, int):
        return value % 2**64
    if isinstance(value, float):
        return f"{value:.6g}"  # The last digits of a computed number differ between machines.
    items: Iterable[Any]
    if isinstance(value, np.ndarray):
        size, items = value.size, value.flat[:_ITEMS]
    elif isinstance(value, list | tuple):
        size, items = len(value), value[:_ITEMS]
    elif isinstance(value, dict):
        size, items = len(value), map(value.get, sorted(key for key in value if isinstance(key, str))[: 4 * _ITEMS])
    else:
        return type(value).__name__
    return size, [_sketch(item, depth - 1) for item in items] if depth else None
