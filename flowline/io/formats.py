"""The one list of file formats: their names, their extensions and their data sources."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO

from flowline import storage
from flowline.io.errors import DataError
from flowline.storage.signatures import START_BYTES, is_encrypted


@dataclass(frozen=True)
class Format:
    """What the library and the command know of a format without importing its data source."""

    name: str
    #: The name of its class in `flowline.io`.
    node: str
    #: The first is the one that a file gets if its name is left to flowline.
    extensions: tuple[str, ...]
    #: The options with which the command makes the data source.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: Other formats' extensions under which people also keep this one.
    also_saved_as: tuple[str, ...] = ()
    is_text: bool = True
    may_be_zip: bool = False
    #: Whether each row is a line, so that rows can be read from a pipe as they come.
    by_lines: bool = False
    has_named_columns: bool = True
    #: Whether reading a file runs code from it.
    runs_code: bool = False


_TEXT = ".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".yaml", ".yml"
FORMATS = {
    each.name: each
    for each in (
        Format("csv", "CSV", (".csv",), also_saved_as=(".tsv", ".txt")),
        Format("tsv", "CSV", (".tsv",), {"delimiter": "\t"}),
        Format("jsonl", "JSONLines", (".jsonl", ".ndjson"), {"convert": True}, (".json", ".txt"), by_lines=True),
        Format("json", "JSON", (".json",), also_saved_as=(".yaml", ".yml", ".txt")),
        Format("txt", "Text", (".txt",), {"lines": True}, _TEXT, by_lines=True, has_named_columns=False),
        Format("parquet", "Parquet", (".parquet", ".pq"), is_text=False),
        Format("xlsx", "Excel", (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"), is_text=False, may_be_zip=True),
        Format("yaml", "YAML", (".yaml", ".yml"), also_saved_as=(".txt",)),
        Format("npy", "NumPy", (".npy",), {}, (".npz",), is_text=False, may_be_zip=True, has_named_columns=False),
        Format("pickle", "Pickle", (".p", ".pkl", ".pickle"), is_text=False, runs_code=True),
    )
}
_BY_EXTENSION = {extension: each for each in FORMATS.values() for extension in each.extensions}
#: Archives, compressions, databases and media, which no format above writes.
_FOREIGN = frozenset(
    f".{extension}"
    for kind in (
        "zip 7z rar tar tgz lz4 lzma lzo br snappy sz z zstd gzip bzip2",
        "sqlite sqlite3 feather arrow orc avro h5 hdf5 npz",
        "png jpg jpeg gif webp tif tiff bmp wav flac mp3 ogg mp4 mkv",
    )
    for extension in kind.split()
)


def format_of(path: storage.Locatable) -> Format | None:
    """Return the format that a file's name tells.

    >>> format_of("Orders.CSV.gz").name, format_of("log.ndjson").name, format_of("photo.jpg")
    ('csv', 'jsonl', None)
    """
    return _BY_EXTENSION.get(storage.suffix(path))


def format_named(name: str) -> Format | None:
    """Return the format with this name or extension."""
    return _BY_EXTENSION.get(f".{name.lower().removeprefix('.')}")


@lru_cache
def format_of_node(kind: type) -> Format | None:
    """Return the format of one of flowline's classes of data source, or of a subclass of one."""
    ours = {base.__name__ for base in kind.__mro__ if base.__module__.startswith("flowline.")}
    return next((each for each in FORMATS.values() if each.node in ours), None)


def stock_format(kind: type, method: str) -> Format | None:
    """As `format_of_node`, but None for a user's subclass that has its own `read` or `write`, as `method` says."""
    is_ours = getattr(kind, method, format_of).__module__.startswith("flowline.")
    return format_of_node(kind) if is_ours else None


def check_name(written: Format | None, path: storage.Locatable) -> None:
    """Refuse to save one format under a name that promises another."""
    extension = storage.suffix(path)
    if written is None or extension in (*written.extensions, *written.also_saved_as):
        return
    if extension in _BY_EXTENSION or extension in _FOREIGN:
        raise DataError(
            f"{written.node} does not write {extension} files, so other programs could not read this one. End the name "
            f"in {written.extensions[0]}, and to compress it add one of {', '.join(storage.COMPRESSIONS)}."
        )


def check_start(expected: Format | None, file: BinaryIO) -> None:
    """Name the cause if a file of one of these formats is really something else, and leave it at its start."""
    if expected is None or not file.seekable():
        return
    file.seek(0)
    start = file.read(START_BYTES)
    if not start and not expected.is_text:
        raise DataError("It is empty: it has no bytes at all.")
    if not expected.is_text and is_encrypted(start, file):
        raise DataError("It is encrypted, and needs a password or a key. Save a copy without one.")
    if cause := storage.why_not_data(start, may_be_packed=expected.may_be_zip and start.startswith(b"PK")):
        raise DataError(cause)
    file.seek(0)
