"""Finds the spellings that fit a column of text, and chooses among them or names the ambiguity.

Each batch is surveyed alone, and a column's spellings are those that fit all of its batches, so it does not
matter where an odd value sits.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from flowline.io.errors import DataError
from flowline.io.numbers import FLOAT_INTEGERS
from flowline.io.table.spelling import (
    BOOLEAN,
    DATES,
    EPOCH,
    FORMATS,
    INTEGER,
    ISO,
    MARKS,
    NOT_FINITE,
    NUMBERS,
    SPACES,
    TIME,
    UNSIGNED,
    MisfitError,
    bounds_of,
    days_of,
    number_pattern,
    read_tidy,
    tidy,
)

#: Matches every text that some spelling fits, and more.
MAY_BE_TYPED = rf"(?i)^\s*([-+−]?[.,]?\d|(true|false|{NOT_FINITE})\s*$|[a-z]{{3,9}} \d\d?, \d{{4}})"
_MAY_BE_TYPED = re.compile(MAY_BE_TYPED)
_ANY_FORMAT = re.compile("|".join(DATES))
_NUMBER = re.compile(rf"[-+−]?[\d.,][\d.,{SPACES}]*([eE][-+]?\d+)?|{NOT_FINITE}")


@dataclass(frozen=True)
class Evidence:
    """What a column's cells showed: the spellings that fit, best first (None before any value), and a value that
    two of them read differently."""

    fits: tuple[str, ...] | None = None
    contested: str | None = None

    def __and__(self, other: Evidence) -> Evidence:
        if self.fits is None or other.fits is None or self is other:
            return other if self.fits is None else self
        return Evidence(tuple(fit for fit in self.fits if fit in other.fits), self.contested or other.contested)

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks under which this is a column of numbers."""
        return {MARKS[fit] for fit in self.fits or () if fit in MARKS}

    @property
    def shows_mark(self) -> str | None:
        """The decimal mark that this column proves to be in use."""
        return MARKS[self.fits[0]] if self.fits in ((NUMBERS["."][1],), (NUMBERS[","][1],)) else None


TEXT = Evidence(())


def survey(cells: pa.Array, first: str | None = None) -> tuple[Evidence, pa.Array | None]:
    """Return what the cells show, and their values in the best spelling that fits. `first` is their `first_value`."""
    if not (first := first or first_value(cells)):
        return Evidence(), None
    if not _MAY_BE_TYPED.match(first):
        return TEXT, None
    cells = tidy(cells)
    if _NUMBER.fullmatch(first) and (found := _survey_numbers(cells, first))[1] is not None:
        return found
    if re.match(r"\d{4}-\d\d-\d\d", first):
        return _survey_iso(cells)
    if _ANY_FORMAT.match(first):
        candidates = next((formats for shape, formats in FORMATS.items() if re.fullmatch(shape, first)), [])
    else:
        candidates = [TIME] if ":" in first else [BOOLEAN] if first.lower() in ("true", "false") else []
    return _compare(cells, {spelling: _attempt(cells, spelling) for spelling in candidates})


def first_value(cells: pa.Array) -> str | None:
    """Return the first cell that is not blank, without its spaces."""
    if len(cells) and (first := cells[0].as_py()) and (first := first.strip(" ")) and first.isprintable():
        return str(first)
    for part in (cells[:64], cells):
        if len(present := tidy(part).drop_null()):
            return str(present[0].as_py())
    return None


def _survey_numbers(cells: pa.Array, first: str) -> tuple[Evidence, pa.Array | None]:
    whole_first = first.removeprefix("-").isdigit()
    if whole_first and (values := _attempt(cells, INTEGER)) is not None:
        return of_integers(*bounds_of(values)), values
    if whole_first and (values := _attempt(cells, UNSIGNED)) is not None:
        return Evidence((UNSIGNED,)), values
    # Python's patterns rule out most spellings, since Arrow compiles its own anew for every column.
    top = [first, *filter(None, cells[:16].to_pylist())]
    candidates = [spelling for spelling in MARKS if all(map(_fits_number(spelling), top))]
    return _compare(cells, {spelling: _attempt(cells, spelling) for spelling in candidates})


def of_integers(low: int, high: int) -> Evidence:
    return _INTEGERS[low >= 0, max(-low, high) <= FLOAT_INTEGERS]


def _integer_fits(natural: bool, small: bool) -> tuple[str, ...]:
    marked = (spelling for both in NUMBERS.values() for spelling in both[: 1 + small])
    return (INTEGER, *[UNSIGNED] * natural, *marked)


_INTEGERS = {flags: Evidence(_integer_fits(*flags)) for flags in product((False, True), repeat=2)}


@cache
def _fits_number(spelling: str) -> Callable[[str], object]:
    return re.compile(number_pattern(spelling)).match


def _survey_iso(cells: pa.Array) -> tuple[Evidence, pa.Array | None]:
    spellings = list(ISO)
    while spellings:
        if (values := _attempt(cells, spelling := spellings.pop(0))) is not None:
            # A date is a time too, and microseconds are nanoseconds, within the years that those reach.
            reached = all(
                (date(1678, 1, 2) - EPOCH).days < day < (date(2261, 12, 30) - EPOCH).days for day in days_of(values)
            )
            zone = getattr(values.type, "tz", None)
            finer = [later for later in spellings if ISO[later].tz == zone and (reached or ISO[later].unit != "ns")]
            return Evidence((spelling, *finer)), values
    return TEXT, None


def _compare(cells: pa.Array, readings: dict[str, pa.Array | None]) -> tuple[Evidence, pa.Array | None]:
    fitting = {spelling: values for spelling, values in readings.items() if values is not None}
    if not fitting:
        return TEXT, None
    best, *others = fitting.values()
    for other in others:
        numbers = best.type != other.type
        differs = pc.not_equal(*(v.cast(pa.float64(), safe=False) if numbers else v for v in (best, other)))
        if len(contested := cells.filter(pc.and_(differs, pc.equal(best, best)))):
            return Evidence(tuple(fitting), contested[0].as_py()), best
    return Evidence(tuple(fitting)), best


def _attempt(cells: pa.Array, spelling: str) -> pa.Array | None:
    try:
        # A few cells first: most spellings fail at once, and failing on a whole batch is slow.
        if len(cells) > 256:
            read_tidy(cells.slice(0, 32), spelling)
        return read_tidy(cells, spelling)
    except MisfitError:
        return None


def choose(
    name: str,
    evidence: Evidence,
    *,
    decimal: str | None,
    delimiter: str | None,
    others: Callable[[], Iterable[Evidence]],
) -> str | None:
    """Return the column's spelling, or None for text. `others` gives the evidence of all the table's columns."""
    fits = evidence.fits
    if not fits:
        return None
    if fits[0] not in MARKS:
        if evidence.contested and len(fits) > 1:
            raise DataError(
                f"In the column {name!r}, {evidence.contested!r} can be read day first or month first. "
                f"Pass types={{{name!r}: {fits[0]!r}}} or types={{{name!r}: {fits[1]!r}}}."
            )
        return fits[0]
    mark = decimal or _decimal_mark(name, evidence, delimiter, others)
    return next((fit for fit in fits if MARKS[fit] == mark), None)


def _decimal_mark(
    name: str, evidence: Evidence, delimiter: str | None, others: Callable[[], Iterable[Evidence]]
) -> str | None:
    marks, contested = evidence.marks, evidence.contested
    if marks == {"."} or (len(marks) == 2 and (not contested or ("." in contested and delimiter in (",", None)))):
        return "."
    if evidence.shows_mark and delimiter == ";":  # Elsewhere 1,2 is as likely a list of two labels.
        return ","
    shown = {other.shows_mark for other in others()} - {None}
    if len(marks) == 1 and not evidence.shows_mark:
        return "," if shown == {","} else None  # Such as 192.168.100.200, which is a number only in such company.
    if len(marks) == 2 and len(shown) == 1 and (delimiter == ";" or shown == {"."}):
        return shown.pop()
    if contested and "." in contested and delimiter != ";" and not shown:
        return "."
    doubt = (
        f"{contested!r} can have a decimal mark or a thousands mark"
        if len(marks) == 2
        else "commas may be decimal marks"
    )
    raise DataError(
        f'In the column {name!r}, {doubt}. Pass decimal="," or decimal=".", or types={{{name!r}: str}} for text.'
    )
