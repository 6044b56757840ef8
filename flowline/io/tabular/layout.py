"""Finds the header among the first rows of a sheet or a CSV file, and names the columns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from flowline.io.errors import DataError, brief
from flowline.io.names import numbered

#: How many rows are looked at. A header further down needs `skip_rows=`.
HEAD_ROWS = 60
Row = Sequence[Any]


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(top: Mapping[int, Row]) -> int:
    """Return the line of the header, below any titles. `top` has the rows by their lines, and some row is filled.

    >>> find_header({0: ["Sales"], 1: [], 2: ["city", "n"], 3: ["Oslo", "4"]})
    2
    """
    return list(top)[_header_index(list(top.values()), list(top))]


def _header_index(rows: Sequence[Row], lines: Sequence[int]) -> int:
    filled = {index: count for index, row in enumerate(rows) if (count := sum(not is_blank(cell) for cell in row))}
    order = list(filled)
    below = dict(pairwise(order))

    def after_gap(index: int) -> bool:
        return index > order[0] and index - 1 not in filled

    def names_values(index: int) -> bool:
        return _is_words(rows[index]) and index in below and not _is_words(rows[below[index]])

    def ambiguous(upper: int, lower: int) -> DataError:
        choices = (f"skip_rows={lines[i]} if it is {brief(_cells(rows[i]))}" for i in (lower, upper))
        return DataError(f"It is not clear which row is the header. Pass {', or '.join(choices)}.")

    def lacks_only_corner(index: int) -> bool:
        return index in below and _lacks_only_corner(rows[index], rows[below[index]]) and not names_values(below[index])

    first = order[0]
    if max(filled.values()) == 1:
        if len(order) > 2 and after_gap(order[1]) and not after_gap(order[2]) and _is_words(rows[order[1]]):
            raise ambiguous(first, order[1])
        return first
    if lacks_only_corner(first):
        return first
    start = next((i for i in order if filled[i] > 1 and not _is_comment(rows, i, below.get(i))), first)
    # Details of an export, or names of groups of columns, may stand above the real header.
    for index in [] if lacks_only_corner(start) else order[order.index(start) + 1 :]:
        widest = max(filled[earlier] for earlier in order if earlier < index)
        if after_gap(index) and filled[index] >= widest and _is_words(rows[index]):
            if filled[index] > widest == 2 and names_values(index) and not names_values(start):
                return index
            if (filled[index] > widest == 2) or (names_values(index) and not names_values(start)):
                raise ambiguous(start, index)
        elif index == below[start] and filled[index] > widest and names_values(index):
            raise ambiguous(start, index)
    second = below.get(start, start)
    # A title may have as many cells as the header under it: a sentence with a comma, or a label and a year.
    is_sentence = _is_prose(rows[start]) and not _is_prose(rows[second])
    is_label = filled[start] == 2 and not _is_words(rows[start])
    if (is_sentence or is_label) and filled[second] >= filled[start] and names_values(second):
        raise ambiguous(start, second)
    title = str(_cells(rows[first])[0])
    if start == first or after_gap(start) or names_values(start) or title.startswith("#"):
        return start
    # A lone cell above words is a title, unless they may as well be the values of its one column.
    repeated = any(cell in _cells(rows[start]) for index in order if index > start for cell in rows[index])
    if _is_words(rows[start]) and start in below and " " in title and not repeated and not _is_prose(rows[start]):
        return start
    raise DataError(f"{ambiguous(first, start)} For a single column in a CSV file, pass a delimiter= that it lacks.")


def _is_prose(row: Row) -> bool:
    """Whether this looks like a sentence that was cut at its commas."""
    return any(isinstance(cell, str) and cell[:1] == " " and cell.strip() for cell in row[1:])


def _cells(row: Row) -> list[Any]:
    return [cell for cell in row if not is_blank(cell)]


def _is_words(row: Row) -> bool:
    typed = r"\s*([-+−.]*\d[\d.,:/ eTZ+-]*|true|false)\s*"
    return all(isinstance(cell, str) and not re.fullmatch(typed, cell[:64], re.I) for cell in _cells(row))


def _lacks_only_corner(row: Row, following: Row) -> bool:
    """Whether this is a header like that of pandas, with no name over the row labels."""
    used = [index for index, cell in enumerate(following) if not is_blank(cell)]
    unnamed = [index for index in used if index >= len(row) or is_blank(row[index])]
    return len(used) > 1 and unnamed == used[:1]


def _is_comment(rows: Sequence[Row], index: int, following: int | None) -> bool:
    if following is None or not str(rows[index][0]).startswith("# "):
        return False
    return len(rows[index]) != len(rows[following])


def column_names(header: Sequence[str], width: int) -> tuple[list[str], set[str]]:
    """Return a distinct name for each column, and those among them that were made up for columns without one.

    >>> column_names(["a", "", "a"], 4)[0]
    ['a', 'column_2', 'a_2', 'column_4']
    """
    given = [*header, *[""] * (width - len(header))]
    taken, made_up = set(given), set()
    names: dict[str, None] = {}
    copies: dict[str, int] = {}
    for written, spare in zip(given, numbered(len(given)), strict=True):
        name = stem = written or spare
        while name in names or (name != written and name in taken):
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        names[name] = None
        if not written:
            made_up.add(name)
    return list(names), made_up
