"""Makes the data source for a format, with the options that were typed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, get_type_hints

from flowline import io, storage
from flowline.cli.errors import UsageError, guess
from flowline.cli.targets import Reference, reference
from flowline.cli.values import as_type
from flowline.io.formats import FORMATS, Format, format_named, format_of
from flowline.model.column_types import alternatives

_NOT_TYPED = "path", "name", "lines", "exposed_type"
#: What a value is read as, for each type that an option may have. Text comes before numbers, since 2024 names a sheet.
_READ_AS = {Mapping: dict, Sequence: list, str: str, bool: bool, int: int, float: float}


def chosen_format(name: str | None, flag: str, also: Sequence[str] = ()) -> Format | None:
    """The format that a flag names. None if it is absent, or names one of `also`."""
    if name is None or name.lower() in also:
        return None
    if (found := format_named(name)) is None:
        known = [*FORMATS, *also]
        raise UsageError(f"{flag} is one of {', '.join(known)}, not {name!r}.{guess(name, known)}")
    return found


def in_code(text: str) -> Reference | None:
    """The reference, if this names something in Python code rather than a file."""
    if not ((found := reference(text)) and found.name):
        return None
    is_on_a_drive = not found.is_file and os.path.splitdrive(text)[0]
    return None if is_on_a_drive or os.path.lexists(text) or format_of(text) else found


def node_at(path: storage.Locatable, chosen: Format, typed: Sequence[tuple[str, str]] | None, flag: str) -> Any:
    kind = getattr(io, chosen.node)
    # A data source that knows the extension .tsv still finds another separator.
    options = {} if chosen.name == "tsv" and format_of(path) is chosen else dict(chosen.options)
    for option, text in typed or ():
        if option not in (known := _typed_options(kind)):
            hint = guess(option, known) or f" It has: {', '.join(known) or 'none'}."
            raise UsageError(f"{flag}: {chosen.name} has no option {option!r}.{hint}")
        allowed = alternatives(get_type_hints(kind)[option])
        kinds = [read_as for declared, read_as in _READ_AS.items() if declared in allowed] or [object]
        options[option] = as_type("\t" if text == "\\t" else text, kinds, f"{flag} {option}")
    try:
        return kind(path, **options)
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"{flag}: {error}") from None


def _typed_options(node: Any) -> list[str]:
    return [option.name for option in fields(node) if option.name not in _NOT_TYPED]


@contextmanager
def naming_the_flag(flag: str, *nodes: io.IO) -> Iterator[None]:
    """Where an error about one of these nodes asks for a keyword, add a note of how that is typed."""
    try:
        yield
    except io.DataError as error:
        about = [node for node in nodes if node.place == getattr(error, "place", None)]
        if asked := [name for node in about for name in _typed_options(node) if f"{name}=" in str(error)]:
            error.add_note(f'On the command line, that is {flag} "{asked[0]}=...".')
        raise


def shown(path: str) -> str:
    """A path as it may be printed: a URL can hold a password."""
    return storage.redact(path) if "://" in path else path
