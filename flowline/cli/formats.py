"""Chooses a data node by a file's extension or a format's name, and gives it the options that were typed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from flowline import io, storage
from flowline.cli.errors import UsageError, guess
from flowline.cli.json_lines import StrictJSONLines
from flowline.cli.targets import Reference, reference
from flowline.cli.values import as_type
from flowline.storage import redact

#: Each format's node, and its options.
FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    "csv": ("CSV", {}),
    "tsv": ("CSV", {"delimiter": "\t"}),
    "jsonl": ("JSONLines", {}),
    "json": ("JSON", {}),
    "txt": ("Text", {"lines": True}),
    "parquet": ("Parquet", {}),
    "xlsx": ("Excel", {}),
    "yaml": ("YAML", {}),
    "npy": ("NumPy", {}),
    "pickle": ("Pickle", {}),
}
_ALSO = {"ndjson": "jsonl", "pq": "parquet", "yml": "yaml", "pkl": "pickle", "p": "pickle"}
_ALSO |= dict.fromkeys(("xlsm", "xls", "xlsb", "ods"), "xlsx")
_NOT_TYPED = "path", "name", "lines", "exposed_type"
Pairs = Sequence[tuple[str, str]] | None


def format_of(path: str) -> str | None:
    """The format that a file's name tells.

    >>> format_of("Orders.CSV.gz"), format_of("log.ndjson"), format_of("photo.jpg")
    ('csv', 'jsonl', None)
    """
    extension = storage.suffix(storage.locate(path)).removeprefix(".")
    return extension if extension in FORMATS else _ALSO.get(extension)


def format_named(name: str | None, flag: str, also: Sequence[str] = ()) -> str | None:
    if name is None:
        return None
    if (found := name.lower().removeprefix(".")) not in (known := [*FORMATS, *also]) and found not in _ALSO:
        raise UsageError(f"{flag} is one of {', '.join(known)}, not {name!r}.{guess(name, known)}")
    return _ALSO.get(found, found)


def in_code(text: str) -> Reference | None:
    """The reference, if this names something in Python code rather than a file."""
    if not ((found := reference(text)) and found.name):
        return None
    is_on_a_drive = not found.is_file and os.path.splitdrive(text)[0]
    return None if is_on_a_drive or os.path.lexists(text) or format_of(text) else found


def node_at(path: str, name: str, typed: Pairs, flag: str) -> io.IO:
    class_name, options = FORMATS[name]
    kind: type[io.IO] = StrictJSONLines if name == "jsonl" else getattr(io, class_name)
    if name == format_of(path) == "tsv":
        options = {}  # The node knows the extension, and still finds another separator.
    declared = {option.name: str(option.type) for option in fields(kind) if option.name not in _NOT_TYPED}
    given = {}
    for option, text in typed or ():
        if option not in declared:
            hint = guess(option, declared) or f" It has: {', '.join(declared) or 'none'}."
            raise UsageError(f"{flag}: {name} has no option {option!r}.{hint}")
        given[option] = _option(text, option, declared[option], f"{flag} {option}")
    try:
        return kind(path, **options | given)  # type: ignore[call-arg]
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"{flag}: {error}") from None


@contextmanager
def naming_the_flag(flag: str, *nodes: io.IO) -> Iterator[None]:
    """Where an error about one of these nodes asks for a keyword, tell how that is typed."""
    try:
        yield
    except io.DataError as error:
        about = [node for node in nodes if node.place == getattr(error, "place", None)]
        known = {option.name for node in about for option in fields(node) if option.name not in _NOT_TYPED}
        if asked := [name for name in re.findall(r"(\w+)=", str(error)) if name in known]:
            error.args = (f'{error} On the command line, that is {flag} "{asked[0]}=...".',)
        raise


def _option(text: str, name: str, annotation: str, what: str) -> Any:
    if name == "delimiter":
        return text.replace("\\t", "\t")
    if "str" not in annotation:
        return as_type(text, [bool if "bool" in annotation else int], what)
    if text.startswith("{") and "Mapping" in annotation:
        return as_type(text, [dict], what)
    return as_type(text, [list, str], what) if text.startswith("[") and "Sequence" in annotation else text


def shown(path: str) -> str:
    """A path as it may be printed: a URL can hold a password."""
    return redact(path) if "://" in path else path
