"""Takes a quick look at a file, a folder or a variable, at the moment when it is read."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

Kind = Literal[
    "file",  # A local path that was opened or looked for.
    "named",  # A local path that a value holds.
    "written",  # A local path that the call made, changed or removed.
    "folder",  # A local folder that was listed.
    "url",  # A remote file that flowline.storage opened.
    "listing",  # A folder or a glob, local or remote, that flowline.storage listed.
    "relative",  # Some path was relative to the working directory.
    "variable",  # An environment variable that was read. The empty name stands for the list of their names.
    "assigned",  # An environment variable that the call set or removed.
    "module",  # The file of a module whose code was run.
    "object",  # A `module:qualname` that was looked up by name, as by pickle.
    "process",  # A program that the user's code started, whose reads cannot be seen.
    "unseen",  # Something else whose reads were not recorded, in words.
]
#: A file's inode, size and times; "folder" or "special" for what is no regular file; None for what is missing.
Stamp = tuple[int, int, int, int] | str | None

_real_stat, _real_getitem, _real_iter = os.stat, type(os.environ).__getitem__, type(os.environ).__iter__
_LONGEST_PATH = 1024
_SAMPLE = 256
_DEEPEST = 8
_NO_PATHS = frozenset({int, float, bool, bytes, type(None)})


def stamp_of(path: str) -> Stamp:
    """A program can put back a file's size and its time of modification, but not its time of change."""
    try:
        status = _real_stat(path)
    except (OSError, ValueError):
        return None
    if stat.S_ISREG(status.st_mode):
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return "folder" if stat.S_ISDIR(status.st_mode) else "special"


def names_in(folder: str) -> frozenset[str] | None:
    try:
        return frozenset(os.listdir(folder))
    except (OSError, ValueError):
        return None


def variable_digest(name: str) -> str | None:
    """The value may be a secret, so only its digest is ever held."""
    import hashlib

    try:
        value = _real_getitem(os.environ, name) if name else sorted(_real_iter(os.environ))
    except KeyError:
        return None
    return hashlib.sha256(ascii(value).encode()).hexdigest()


OBSERVERS: dict[Kind, Callable[[str], Any]] = {
    "file": stamp_of,
    "named": stamp_of,
    "module": stamp_of,
    "folder": names_in,
    "variable": variable_digest,
}


def absolute(path: str) -> str:
    """Return `path` itself if it is absolute. A `..` stays, since a link before it decides where it leads."""
    if os.path.isabs(path):
        return path
    return os.path.join(os.getcwd(), path) if ".." in path else os.path.abspath(path)


def paths_among(values: Iterable[Any], depth: int = 0) -> Iterator[str]:
    """Yield the values that name a file, or a missing one in a folder that exists."""
    for value in values:
        if type(value) in _NO_PATHS:
            continue
        if isinstance(value, str):
            if len(value) <= _LONGEST_PATH and "\n" not in value and _names_a_file(value):
                yield str(value)
        elif isinstance(value, os.PathLike):
            if isinstance(path := os.fspath(value), str) and "://" not in path:
                yield path
        elif depth < _DEEPEST:
            for items in _sequences_in(value):
                # A column of paths shows in any sample of it, and other text is not worth a system call for each cell.
                stride = len(items) // _SAMPLE
                if stride < 2 or any(paths_among(_as_list(items[::stride]), depth + 1)):
                    yield from paths_among(_as_list(items), depth + 1)


def _names_a_file(text: str) -> bool:
    try:
        if os.access(text, os.F_OK):  # Several times faster than a `stat` that raises.
            return isinstance(stamp_of(text), tuple)
        folder = text.replace(os.sep, "/").rpartition("/")[0]
        return bool(folder) and os.access(folder, os.F_OK)
    except ValueError:
        return False


def _sequences_in(value: Any) -> Iterable[Any]:
    """The parts of a container or a table that may hold text. No library is imported for it."""
    if isinstance(value, list | tuple):
        return (value,)
    if isinstance(value, dict | set | frozenset):
        return (list(value.values() if isinstance(value, dict) else value),)
    match type(value).__module__.partition(".")[0], type(value).__name__:
        case "numpy", "ndarray" if value.dtype.kind in "OUT":
            return value.T if value.ndim == 2 else (value.reshape(-1),)
        case "pandas", "DataFrame":
            return [column.array for _, column in value.items()]
        case "pandas", "Series":
            return (value.array,)
        case "polars", "DataFrame":
            return value.get_columns()  # type: ignore[no-any-return]
        case "pyarrow", "Table" | "RecordBatch":
            return value.columns  # type: ignore[no-any-return]
        case ("polars", "Series") | ("pyarrow", "ChunkedArray" | "StringArray" | "LargeStringArray"):
            return (value,)
    return ()


def _as_list(items: Any) -> Any:
    return items.to_pylist() if hasattr(items, "to_pylist") else items
