"""The types that a user can declare for a table's columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from flowline.io.errors import DataError
from flowline.io.names import listed, match_names

_SIZED = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)] + ["float32", "float64"]
_NAMES = ["str", "int", "float", "decimal", "bool", "date", "datetime", "time", "json", *_SIZED]
_SYNONYMS = {"list": "json", "dict": "json", "string": "str"}


def type_name(kind: Any) -> str:
    """Return the one name of a type that is given as a class, a name, a NumPy dtype or a date format."""
    if isinstance(kind, str) and "%" in kind:
        return kind
    name = str(getattr(kind, "__name__", kind)).lower()
    if (name := _SYNONYMS.get(name, name)) not in _NAMES:
        raise ValueError(f"A column's type is a date format such as '%d/%m/%Y' or one of {listed(_NAMES)}: {kind!r}.")
    return name


def declared_types(types: Any, names: Sequence[str], *, partial: bool = False) -> dict[str, str]:
    """Return the declared type of each of these columns that has one. `partial` allows for columns elsewhere."""
    if not isinstance(types, Mapping):
        return dict.fromkeys(names, types) if types else {}
    matches = match_names(list(types), names)
    if names and not partial and (unknown := [name for name in types if name not in matches]):
        raise DataError(f"types= names {listed(unknown)}, but the columns are: {listed(names)}.")
    return {column: types[name] for name, column in matches.items()}
