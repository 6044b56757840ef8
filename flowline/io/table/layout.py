"""Finds the header among the first rows of a sheet or a CSV file, tells it from later ones, and names the columns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile, filterfalse, pairwise, takewhile, zip_longest
from typing import Any

from more_itertools import is_sorted

from flowline.io.errors import DataError, brief
from flowline.io.names import numbered
from flowline.io.table.spelling import MISSING

#: How many rows are looked at. A header further down needs `skip_rows=`.
HEAD_ROWS = 60
Row = Sequence[Any]
_VALUE = re.compile(r"\s*([-+−.]*\d[\d.,:/ eTZ+-]*|true|false)\s*", re.IGNORECASE)
_NO_VALUE = re.compile(r"\W*(n/?a|nan|null|none|nil|inf|infinity|missing|unknown|)\W*|#.*", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
#: A note in place of a number, such as "about 2", "<5" or "12 kg".
_AMOUNT = re.compile(r"(?i)^\s*([<>~≈≤≥]=?|about|approx\.?|ca?\.|over|under|up to)\s*\d|^\s*\d{1,3}([.,]\d+)?[ +?*]")
_REPEAT = 'repeats the header. Pass later_headers="skip" to leave such rows out, or "keep" if they are data'
_SECOND = (
    "looks like the header of a second table. Pass skip_rows={above} to read that one, "
    'or later_headers="keep" if it is data'
)


class MarkedText(str):
    """A cell that the file marks as text, whatever it spells."""

    __slots__ = ()


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def folded(cell: Any) -> bytes:
    """Return a cell without the spaces and byte order mark around it, and with its ASCII letters in lower case."""
    return str(cell).strip(" \ufeff").encode().lower()


def find_header(top: Mapping[int, Row], na: Sequence[str] = ()) -> int:
    """Return the line of the header, below any titles. `top` has the rows by their lines, and some row is filled.

    >>> find_header({0: ["Sales"], 1: [], 2: ["city", "n"], 3: ["Oslo", "4"]})
    2
    """
    rows, lines = list(top.values()), list(top)
    index = _header_index(rows, lines, na)
    if _looks_like_data(rows[index], [row for row in rows[index + 1 :] if _is_filled(row)], na):
        raise DataError(
            f"Row {lines[index] + 1}, {brief(_cells(rows[index]))}, looks like data and not like a header. "
            f"Pass header=False if it is data, or skip_rows={lines[index]} if it is the header."
        )
    return lines[index]


def _looks_like_data(row: Row, rest: Sequence[Row], na: Sequence[str]) -> bool:
    """Whether a row has numbers or dates, and no cell of another sort than those below it."""
    # Quotes make a name of a number, except in a file that has nothing but numbers in quotes.
    all_quoted = (_is_words(line) and len(_values(line)) == len(_cells(line)) for line in (row, *rest))
    if not (values := _values(row)) or (_is_words(row) and not (rest and all(all_quoted))):
        return False
    for top, *cells in zip_longest(row, *rest):
        if (sorts := _sorts(cells, na)) and _sort(top, na) not in (*sorts, None):
            return False
    below = [text for later in rest for text in _values(later)]
    has_whole_below = not rest or any(text.isdigit() for text in below)
    # As pandas numbers columns, but "0,1" may be a graph's first edge.
    if values == list(map(str, range(len(values)))):
        return len(values) < 3 and not is_blank(row[0]) and has_whole_below
    if not all(map(str.isdecimal, values)) or not is_sorted(map(int, values), strict=True):
        return True
    # Years name columns, and so do steps or wavelengths over fractions.
    if all(map(_YEAR.fullmatch, values)):
        return any(_YEAR.fullmatch(text) for text in below[: len(values)])
    return has_whole_below or len(values) < 2


def _values(row: Row) -> list[str]:
    """Return the cells that spell numbers or dates, in quotes or not."""
    texts = (cell[:64] if isinstance(cell, str) else str(cell).removesuffix(".0") for cell in row)
    return [text.strip() for text in texts if _VALUE.fullmatch(text)]


def _sorts(cells: Row, na: Sequence[str]) -> set[str | None]:
    return {_sort(cell, na) for cell in cells} - {None}


def _sort(cell: Any, na: Sequence[str]) -> str | None:
    """Tell roughly what a cell holds, or None if it says that it holds nothing."""
    if cell is None or (isinstance(cell, str) and (cell.strip() in na or _NO_VALUE.fullmatch(cell[:64]))):
        return None
    if not _is_value(cell):
        return "words"
    return "date" if re.search(r"\d[-/:]\d", text := str(cell)) else "truth" if text.isalpha() else "number"


class LaterHeaderError(DataError):
    """A row may be a header. The message follows the row's number, and has `{above}` for the number before that."""


class Body:
    """The rows below a header, among which the header may recur or another table begin. `first` are the first ones."""

    def __init__(self, header: Row, first: Sequence[Row], na: Sequence[str], later_headers: str | None) -> None:
        self._na, self._skips = na, later_headers == "skip"
        run = list(takewhile(_is_filled, dropwhile(lambda row: not _is_filled(row), first)))
        if len(run) == 1 and run[0] is not first[0]:  # Gaps mean nothing if there is one before every row.
            run = []
        #: The header's cells by their columns, and the columns that start with numbers or dates.
        self.names = {} if later_headers == "keep" else {i: name for i, name in enumerate(header) if not is_blank(name)}
        self.typed = [i for i, cell in enumerate(run[0] if run else ()) if _sort(cell, na) not in (None, "words")]
        # A list of words may hold its own title, and a table of numbers those of its columns.
        if (len(self.names) == 1 and not self.typed) or len(_values(header)) == len(self.names):
            self.names = {}
        #: The column in which another header shows, and what it would have there. Among words, only a copy shows.
        self.telling = next((i for i in self.typed if i in self.names), max(self.names, default=0))
        self.signs = {folded(name) for i, name in self.names.items() if self.telling in (i, *self.typed[:1])}

    def shows_in(self, row: Row) -> bool:
        """A quick test that every other header passes, unless it follows a gap."""
        return self.telling < len(row) and isinstance(cell := row[self.telling], str) and folded(cell) in self.signs

    def doubt(self, row: Row, after_gap: bool) -> str | None:
        """Say what the row may be other than data. `after_gap` is for the two rows below an empty one."""
        if not self.names:
            return None
        named = (i < len(row) and row[i] in (name, f"\ufeff{name}") for i, name in self.names.items())
        if all(named):
            return _REPEAT
        if self.telling in self.typed[:1] and self.shows_in(row) and {*map(folded, _cells(row))} == self.signs:
            return _SECOND  # The names in another order or letter case.
        if after_gap and len(_cells(row)) > 1 and _is_words(row):
            return _SECOND if any(_sort(row[i], self._na) for i in self.typed if i < len(row)) else None
        return None

    def is_data(self, row: Row, after_gap: bool) -> bool:
        if (doubt := self.doubt(row, after_gap)) and not (self._skips and doubt is _REPEAT):
            raise LaterHeaderError(doubt)
        return not doubt


def _header_index(rows: Sequence[Row], lines: Sequence[int], na: Sequence[str]) -> int:
    filled = {index: count for index, row in enumerate(rows) if (count := len(_cells(row)))}
    order = list(filled)
    below = dict(pairwise(order))

    def after_gap(index: int) -> bool:
        return index > order[0] and index - 1 not in filled

    def names_values(index: int) -> bool:
        is_names = not _values(rows[index]) and any(_sort(cell, na) for cell in rows[index])
        return is_names and index in below and bool(_values(rows[below[index]]))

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
        if rest and (units := _units(rows[below[index]], rest, na)):
            raise DataError(
                f"Row {lines[below[index]] + 1}, {brief(units)}, may be units and not data. Pass "
                f"skip_rows={lines[index]} if it is data, or skip_rows={lines[below[index]] + 1} with header=False."
            )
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
        if after_gap(index) and filled[index] > 1 and _is_words(rows[index]):
            under_pairs, starts_values = filled[index] > widest == 2, names_values(index) and not names_values(start)
            # Pairs of words may be a table of their own, under its header.
            if under_pairs and starts_values and (below[start] == index or not _is_words(rows[start])):
                return index
            if under_pairs or starts_values:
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


def _is_filled(row: Row) -> bool:
    return not all(map(is_blank, row))


def _is_value(cell: Any) -> bool:
    return not isinstance(cell, str) or (not isinstance(cell, MarkedText) and bool(_VALUE.fullmatch(cell[:64])))


def _is_words(row: Row) -> bool:
    return not any(map(_is_value, filterfalse(is_blank, row)))


def _heads_values(row: Row, rest: Sequence[Row], na: Sequence[str]) -> bool:
    """Whether this row is all words, some of them over nothing but numbers or dates, and none of them like data."""
    over_values = False
    for word, *cells in zip_longest(row, *rest) if _is_words(row) else ():
        if _sort(word, na) and (sorts := _sorts(cells, na)):
            over_values |= "words" not in sorts
            shape = _shape(word)
            if word in cells or _AMOUNT.search(word) or (re.search("[^a ]", shape) and shape == _shape(cells[0])):
                return False
    return over_values


def _units(row: Row, rest: Sequence[Row], na: Sequence[str]) -> list[Any]:
    """Return a row's cells if it has only words, and those only over numbers."""
    words = _cells(row)
    if len(words) >= len(_cells(rest[0])) or not _is_words(row) or {*words} <= {*na, *MISSING, "nan", "inf", "-inf"}:
        return []
    under_words = (cells for word, *cells in zip_longest(row, *rest) if not is_blank(word))
    return words if all(_sorts(cells, na) == {"number"} for cells in under_words) else []


def _shape(cell: Any) -> str:
    """What file names, addresses and codes of one kind have in common, such as `a.a9` for `clip.mp3`."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", str(cell)[:200].strip()))


def _lacks_only_corner(row: Row, following: Row) -> bool:
    """Whether this is a header like that of pandas, with no name over the row labels."""
    if row and not is_blank(row[0]) and following and not is_blank(following[0]):
        return False
    used = [index for index, cell in enumerate(following) if not is_blank(cell)]
    unnamed = [index for index in used if index >= len(row) or is_blank(row[index])]
    return len(used) > 1 and unnamed == used[:1]


def _is_comment(rows: Sequence[Row], index: int, following: int | None) -> bool:
    return following is not None and str(rows[index][0]).startswith("# ") and len(rows[index]) != len(rows[following])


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
