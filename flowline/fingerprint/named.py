"""Finds the values that name files. Native code opens files unseen, but it is mostly given their names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from more_itertools import chunked

from flowline.fingerprint.observing import real_access, stamp_of

_LONGEST_PATH, _LONGEST_NAME = 1024, 255
_VALUES_AT_ONCE = 1 << 16
#: For more texts than this, one listing of the working directory is cheaper than a system call for each.
_MANY_TEXTS = 256
_DEEPEST = 32
_NO_PATHS = frozenset({int, float, bool, bytes, type(None)})


def paths_among(values: Iterable[Any]) -> Iterator[str]:
    """Yield the values that name a file, a folder or a missing file in one, also from containers and tables."""
    return _paths(values, {}, _DEEPEST)


def _paths(values: Iterable[Any], seen: dict[int, Any], depth: int) -> Iterator[str]:
    """`seen` holds each container that was met, so that no other can take its id."""
    texts, containers = set(), []
    for value in values:
        if type(value) in _NO_PATHS:
            continue
        if isinstance(value, str):
            texts.add(value)
        elif isinstance(value, os.PathLike):
            if isinstance(path := os.fspath(value), str) and "://" not in path:
                yield path
        elif id(value) not in seen:
            containers.append(seen.setdefault(id(value), value))
    yield from map(str, filter(_names_a_file, _plausible(texts) if len(texts) > _MANY_TEXTS else texts))
    if containers and depth:
        for some in chunked((item for container in containers for item in _items_of(container)), _VALUES_AT_ONCE):
            yield from _paths(some, seen, depth - 1)


def _plausible(texts: set[str]) -> Iterable[str]:
    with suppress(OSError):
        here = {name.lower() for name in os.listdir()}
        return [text for text in texts if "/" in text or os.sep in text or text.lower() in here]
    return texts


def _names_a_file(text: str) -> bool:
    if len(text) > _LONGEST_PATH or "\n" in text:
        return False
    if len(text) > _LONGEST_NAME and "/" not in text and os.sep not in text:
        return False
    try:
        if real_access(text, os.F_OK):  # Several times faster than a `stat` that raises.
            return isinstance(stamp_of(text), tuple) or names_a_folder(text)
        folder = text.replace(os.sep, "/").rpartition("/")[0]
        return bool(folder) and real_access(folder, os.F_OK)
    except ValueError:
        return False


def names_a_folder(text: str) -> bool:
    """A text of only dots and slashes is more likely a separator."""
    return bool(text.strip("./\\")) and stamp_of(text) == "folder"


def _items_of(value: Any) -> Iterable[Any]:
    """The parts of a container, a record or a table that may hold text. No library is imported for it."""
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, dict):
        return [*value, *value.values()]
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return [getattr(value, name, None) for name in fields]
    items: Iterable[Any] = ()
    match type(value).__module__.partition(".")[0], type(value).__name__:
        case "types", "SimpleNamespace":
            items = vars(value).values()
        case "numpy", "ndarray" if value.dtype.kind in "OUT":
            items = value.flat
        case "pandas", "DataFrame":
            items = [value.index, *(column for _, column in value.items())]
        case "pandas", "Series" | "Index" if value.dtype.kind in "OU":
            items = _in_slices(value.array, "tolist")
        case "polars", "DataFrame":
            items = value.get_columns()
        case "polars", "Series" if not (value.dtype.is_numeric() or value.dtype.is_temporal()):
            items = _in_slices(value, "to_list")
        case "pyarrow", "Table" | "RecordBatch":
            items = value.columns
        case "pyarrow", name if name.endswith("Array") and "string" in str(value.type):
            items = _in_slices(value, "to_pylist")
    return items


def _in_slices(column: Any, to_list: str) -> Iterator[Any]:
    for start in range(0, len(column), _VALUES_AT_ONCE):
        yield from getattr(column[start : start + _VALUES_AT_ONCE], to_list)()
