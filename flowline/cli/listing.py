"""Lists the files of an `--input`, and tells whether a pipeline wants their paths or their rows."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import filterfalse, islice
from pathlib import Path

from more_itertools import unique_everseen

from flowline import SchemaError, storage
from flowline.cli.errors import UsageError, guess
from flowline.cli.formats import node_at, shown
from flowline.io import DataError
from flowline.io.formats import FORMATS, format_of
from flowline.io.names import match_names

_PATH_COLUMN = re.compile(r"(?i)(\w*_)?(f?path|file|file_?path|file_?name|fname)")


def listed(text: str) -> list[str] | None:
    """The files of a folder or a glob, or None for what is read as one."""
    if not text:
        raise UsageError("--input is empty.")
    location = storage.locate(text)
    is_folder = storage.is_folder(location)
    if storage.exists(location) and (not is_folder or is_parquet(text)):
        return None
    if not (is_folder or storage.has_wildcard(text)):
        beside = map(str, Path(text).parent.glob("*")) if isinstance(location, Path) else ()
        raise UsageError(f"There is no file or folder {shown(text)}.{guess(text, islice(beside, 1000))}")
    with suppress(FileNotFoundError):
        if paths := storage.glob(text):
            return paths
    raise UsageError(f"There are no files in {shown(text)}.")


def means_paths(listings: Mapping[str, list[str] | None], columns: Sequence[str]) -> bool:
    """Whether the pipeline wants the files' paths rather than the rows in them. In doubt, the user is asked."""
    files = [path for text, paths in listings.items() for path in paths or [text]]
    is_one_file = list(listings.values()) == [None]
    if len(columns) > 1 or (is_one_file and format_of(files[0])):
        return False
    if _PATH_COLUMN.fullmatch(columns[0]):
        if _has_column(files[0], columns[0]):
            raise UsageError(f"{shown(files[0])} has a column {columns[0]!r}. {_ask(files[0])}")
        return True
    samples = [*unique_everseen(filterfalse(is_a_note, files), lambda path: os.path.splitext(path)[1])]
    data, other = next(filter(format_of, samples), None), next(filterfalse(format_of, samples), None)
    if data and other:
        raise UsageError(f"{shown(data)} holds rows and {shown(other)} may not. {_ask(data)}")
    if is_one_file and not _is_media(files[0]):
        raise UsageError(f"The name of {shown(files[0])} tells no format. {_ask(files[0])}")
    return data is None


def _ask(path: str) -> str:
    example = (format_of(path) or FORMATS["txt"]).name
    return f"Pass --input-format paths for the paths of the files, or a format such as {example} for the rows in them."


def _has_column(path: str, column: str) -> bool:
    if not (found := format_of(path)) or found.runs_code or not found.has_named_columns:
        return False
    with suppress(DataError, SchemaError, ImportError), closing(iter(node_at(path, found, None, "").rows())) as rows:
        return isinstance(first := next(rows, None), Mapping) and bool(match_names([column], first))
    return False


def is_parquet(path: str) -> bool:
    return format_of(path) is FORMATS["parquet"]


def is_a_note(path: str) -> bool:
    """What Spark and Hadoop leave beside the parts of a table."""
    return os.path.basename(path) in ("_SUCCESS", "_metadata", "_common_metadata")


def _is_media(path: str) -> bool:
    import mimetypes

    return (mimetypes.guess_type(path)[0] or "").startswith(("image/", "audio/", "video/"))
