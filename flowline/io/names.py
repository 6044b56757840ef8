"""Finds columns by name."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from more_itertools import duplicates_everseen, map_reduce

from flowline.errors import SchemaError
from flowline.io.errors import DataError, brief


def match_names(wanted: Sequence[str], present: Iterable[str]) -> dict[str, str]:
    """Map each wanted name to the column that it means, leaving out those that mean none.

    A name means the column of that name, or else the only one that differs in letter case and word breaks.

    >>> match_names(["id", "first_name", "age"], ["id", "ID", "First Name"])
    {'id': 'id', 'first_name': 'First Name'}
    """
    columns = dict.fromkeys(present)
    exact = {name for name in wanted if name in columns}
    if len(exact) == len(wanted):
        return {name: name for name in wanted}
    spare = map_reduce((name for name in columns if isinstance(name, str) and name not in exact), _loosely)
    matches = {}
    for name in wanted:
        if name in exact:
            matches[name] = name
        elif len(similar := spare.pop(_loosely(name), [])) == 1:
            matches[name] = similar[0]
    return matches


def _loosely(name: str) -> str:
    return re.sub(r"(?<=\D)[\s_-]+|[\s_-]+(?=\D|$)", "", unicodedata.normalize("NFC", name).strip()).casefold()


def columns_to_read(wanted: Sequence[str], present: Sequence[str], place: str, *, by_position: bool) -> list[str]:
    """Return the column for each wanted name. `by_position` is for columns that have no names of their own."""
    matches = match_names(wanted, present)
    if not matches and by_position and len(wanted) == len(present):
        return list(present)
    if missing := [name for name in wanted if name not in matches]:
        raise SchemaError(f"{place} has no column {listed(missing)}. Its columns are: {listed(present)}.")
    return [matches[name] for name in wanted]


def columns_to_fill(given: Sequence[str], present: Sequence[str], *, by_position: bool) -> list[str]:
    """Return the existing column that each given one is appended to."""
    if by_position and len(given) == len(present):
        return list(present)
    matches = match_names(given, present)
    if unknown := [name for name in given if name not in matches]:
        raise DataError(
            f"There is no column {listed(unknown)} to add these rows to. The columns are: {listed(present)}. "
            "To add a column, save the whole table."
        )
    return [matches[name] for name in given]


def numbered(count: int) -> list[str]:
    """Names for columns that have none."""
    return [f"column_{number}" for number in range(1, count + 1)]


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def as_names(key: str | Sequence[str]) -> list[str]:
    if not (names := [key] if isinstance(key, str) else list(key)):
        raise ValueError("key= names at least one column.")
    return names


def check_names(names: Sequence[object]) -> None:
    if odd := [name for name in names if not isinstance(name, str)]:
        raise DataError(f"A column's name is a str, but got {brief(odd[0])}.")
    if len(set(names)) < len(names):
        raise DataError(f"Several columns are named {listed(set(duplicates_everseen(names)))}.")
