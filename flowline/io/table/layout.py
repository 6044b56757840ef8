"""Finds the header among the first rows of a sheet or a CSV file, and names the columns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import Any

from flowline.io.errors import DataError, brief
from flowline.io.names import numbered

#: How many rows are looked at. A header further down needs `skip_rows=`.
HEAD_ROWS = 60
Row = Sequence[Any]
_VALUE = re.compile(r"\s*([-+−.]*\d[\d.,:/ eTZ+-]*|true|false)\s*", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W*(n/?a|nan|null|none|nil|inf|infinity|missing|unknown|)\W*|#.*", re.IGNORECASE)


class MarkedText(str):
    """A cell that the file marks as text, whatever it spells."""

    __slots__ = ()


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def find_header(top: Mapping[int, Row], na: Sequence[str] = ()) -> int:
    """Return the line of the header, below any titles. `top` has the rows by their lines, and some row is filled.

    >>> find_header({0: ["Sales"], 1: [], 2: ["city", "n"], 3: ["Oslo", "4"]})
    2
    """
    return list(top)[_header_index(list(top.values()), list(top), na)]


def _header_index(rows: Sequence[Row], lines: Sequence[int], na: Sequence[str]) -> int:
    filled = {index: count for index, row in enumerate(rows) if (count := len(_cells(row)))}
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

    def settled(index: int) -> int:
        """Words between a header and columns of values are the real header, or units, or a first row with gaps."""
        rest = [rows[later] for later in order[order.index(index) + 2 :]]
        if rest and filled[below[index]] >= filled[index] and _heads_values(rows[below[index]], rest, na):
            raise ambiguous(index, below[index])
        return index

    first = order[0]
    if max(filled.values()) == 1:
        if len(order) > 2 and after_gap(order[1]) and not after_gap(order[2]) and _is_words(rows[order[1]]):
            raise ambiguous(first, order[1])
        return first
    if lacks_only_corner(first):
        return settled(first)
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
    may_be_header = names_values(second) or (is_sentence and second in below and _is_words(rows[second]))
    if (is_sentence or is_label) and filled[second] >= filled[start] and may_be_header:
        raise ambiguous(start, second)
    title = str(_cells(rows[first])[0])
    if start == first or after_gap(start) or names_values(start) or title.startswith("#"):
        return settled(start)
    # A lone cell above words is a title, unless they may as well be the values of its one column.
    repeated = any(cell in _cells(rows[start]) for index in order if index > start for cell in rows[index])
    if _is_words(rows[start]) and start in below and " " in title and not repeated and not _is_prose(rows[start]):
        return settled(start)
    raise DataError(f"{ambiguous(first, start)} For a single column in a CSV file, pass a delimiter= that it lacks.")


def _is_prose(row: Row) -> bool:
    """Whether this looks like a sentence that was cut at its commas."""
    return any(type(cell) is str and cell[:1] == " " and cell.strip() for cell in row[1:])


def _cells(row: Row) -> list[Any]:
    return [cell for cell in row if cell is not None and (not isinstance(cell, str) or cell.strip())]


def _is_value(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(_VALUE.fullmatch(cell[:64]))


def _is_words(row: Row) -> bool:
    return not any(map(_is_value, _cells(row)))


def _heads_values(row: Row, rest: Sequence[Row], na: Sequence[str]) -> bool:
    """Whether this row is all words, and one of them stands over nothing but numbers, dates or truth values."""

    def says_nothing(cell: Any) -> bool:
        return cell is None or (isinstance(cell, str) and bool(cell.strip() in na or _NO_VALUE.fullmatch(cell[:64])))

    def are_values(cells: Row) -> bool:
        return bool(cells) and all(_is_value(cell) and not isinstance(cell, MarkedText) for cell in cells)

    return _is_words(row) and any(
        not says_nothing(word) and are_values([cell for cell in cells if not says_nothing(cell)])
        for word, *cells in zip_longest(row, *rest)
    )


def _lacks_only_corner(row: Row, following: Row) -> bool:
    """Whether this is a header like that of pandas, with no name over the row labels."""
    if row and not is_blank(row[0]) and following and not is_blank(following[0]):
        return False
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
