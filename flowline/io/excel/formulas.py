"""Tells whose formulas may read a sheet. What cannot be followed counts as reading every sheet."""

from __future__ import annotations

import re
from collections.abc import Mapping

#: Texts, errors, and what stands in brackets, such as a table's columns.
_INERT = r""""(?:[^"]|"")*"|#[a-z/0]+[!?]|#n/a|\[(?:'.|[^\]'])*\]"""
_TOKEN = re.compile(rf"{_INERT}|'((?:[^']|'')+)'!|([\w.\\$]+(?::[\w.$]+)?[!(]?)")
_CELL = r"\$?[a-z]{1,3}\$?(\d+)"
_AREA = re.compile(rf"(?:{_CELL}:)?{_CELL}|\$?\d+:\$?(\d+)|\$?[a-z]{{1,3}}:\$?[a-z]{{1,3}}")
_CONSTANT = re.compile(r"[\d.]+(e\d*)?|true|false|_xlpm\..*")
#: Functions that read cells which the formula does not name.
_BLIND = re.compile(r"(indirect|getpivotdata|evaluate|_xll\..*|_xludf\..*)\(")


def words_in(formulas: str) -> set[str]:
    """Return the sheets, names, functions and areas that formulas mention, in lower case.

    >>> sorted(words_in("SUM('Ann''s'!A1:B2, Orders[n], 1) & \\"Data!A1\\""))
    ['a1:b2', "ann's!", 'orders', 'sum(']
    """
    words = (quoted.replace("''", "'") + "!" if quoted else bare for quoted, bare in _TOKEN.findall(formulas.lower()))
    return {word for word in words if word and not _CONSTANT.fullmatch(word)}


def readers_of(changed: str, mentions: Mapping[str, set[str]]) -> set[str]:
    """Return what may depend on `changed`, given the words that each sheet, defined name and table mentions."""

    def may_read(word: str) -> bool:
        if (name := word.removesuffix("(")) in mentions or name == changed:
            return name in stale or name == changed
        return bool(_BLIND.fullmatch(word)) if word.endswith("(") else not _AREA.fullmatch(word)

    stale: set[str] = set()
    while found := {key for key, words in mentions.items() if key not in stale and any(map(may_read, words))}:
        stale |= found
    return stale


def reaches_below(words: set[str], last_row: int) -> bool:
    """Whether some area takes in cells below this row, as a whole column does."""
    areas = ([int(row) for row in area.groups() if row] for area in map(_AREA.fullmatch, words) if area)
    return "offset(" in words or any(not rows or max(rows) > last_row for rows in areas)
