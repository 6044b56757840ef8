"""Finds the spellings that fit a column of text, and chooses among them or names the ambiguity.

Each batch is surveyed alone, and a column's spellings are those that fit all of its batches, so it does not
matter where an odd value sits.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked

from flowline.io.errors import DataError
from flowline.io.numbers import FLOAT_INTEGERS
from flowline.io.table import spelling
from flowline.io.table.spelling import INTEGER, ISO, MARKS, NOT_FINITE, NUMBERS, UNSIGNED, typed_cells

#: Matches every text that some spelling fits, and more.
MAY_BE_TYPED = rf"(?i)^\s*([-+−]?[.,]?\d|(true|false|{NOT_FINITE})\s*$|[a-z]{{3,9}} \d\d?, \d{{4}})"
_MAY_BE_TYPED = re.compile(MAY_BE_TYPED)
_ANY_FORMAT = re.compile("|".join(spelling.DATES))
_NUMBER = re.compile(rf"[-+−]?[\d.,][\d.,{spelling.SPACES}]*([eE][-+]?\d+)?|{NOT_FINITE}")
#: Nanoseconds reach from 1678 to 2261, as many days from 1970 as this.
_NANOSECOND_DAYS = 106_649
#: A count, or else a number whose point cannot be a thousands mark.
_PLAIN = re.compile(r"(\d+)|(-?(?![1-9]\d?\d?\.\d{3}$)\d+\.\d+(?:e-\d+)?)")


class AmbiguousValueError(DataError):
    """A column can be read in two ways. Whoever knows the rows can say in which of them `value` stands."""

    column: str
    value: str | None

    def is_about(self, cell: str) -> bool:
        return cell.strip() == self.value if self.value else "," in cell or "." in cell


@dataclass(frozen=True)
class Evidence:
    """What a column's cells showed."""

    #: The spellings that fit, best first, or None before any value.
    fits: tuple[str, ...] | None = None
    #: A value that can be read in two ways.
    contested: str | None = None
    #: Whether some cell is a mark such as NA, which is missing only if the column gets a type.
    gaps: bool = False

    def __and__(self, other: Evidence) -> Evidence:
        if self.fits is None or other.fits is None:
            fits = other.fits if self.fits is None else self.fits
        else:
            fits = tuple(fit for fit in self.fits if fit in other.fits)
        return Evidence(fits, self.contested or other.contested, self.gaps or other.gaps)

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks under which this is a column of numbers."""
        return {MARKS[fit] for fit in self.fits or () if fit in MARKS}

    @property
    def shows_mark(self) -> str | None:
        """The decimal mark that this column proves to be in use."""
        return MARKS[self.fits[0]] if self.fits in ((NUMBERS["."][1],), (NUMBERS[","][1],)) else None


UNSEEN, TEXT = Evidence(), Evidence(())
_Others = Callable[[], Iterable[Evidence]]


def survey(cells: pa.Array, *, exact: bool = True) -> tuple[Evidence, pa.Array | None]:
    """Return what the cells show, and their values in the best spelling that fits. For `exact`, see `read_tidy`."""
    if (first := first_value(cells)) and not _MAY_BE_TYPED.match(first):
        return TEXT, None
    present = typed_cells(cells)
    evidence, values = _survey(present, first, exact) if first else (UNSEEN, None)
    if evidence.fits == () and (rest := typed_cells(present, spelling.MISSING_OR_NAN)).null_count > present.null_count:
        evidence, values = survey(present := rest)
        if evidence.marks or not evidence.fits or evidence.fits[0] == UNSIGNED:
            return TEXT, None
    gaps = present.null_count > cells.null_count and present.null_count > spelling.tidy(cells).null_count
    return replace(evidence, gaps=True) if gaps else evidence, values


def survey_together(columns: Mapping[int, pa.Array]) -> dict[int, tuple[Evidence, pa.Array]]:
    """Survey short columns of plain numbers in stacks, since each survey has a fixed cost. Others are left out."""
    found: dict[int, tuple[Evidence, pa.Array]] = {}
    starts = {index: _PLAIN.fullmatch(first_value(cells) or "") for index, cells in columns.items()}
    for group, expected in enumerate([_of_integers(pa.array([0])), Evidence((NUMBERS["."][1],))], 1):
        for stack in chunked((index for index, start in starts.items() if start and start[group]), 100):
            evidence, values = survey(pa.concat_arrays([columns[index] for index in stack]))
            if values is not None and evidence == expected:  # Then each column alone would show the same.
                rows = len(values) // len(stack)
                found |= {index: (evidence, values.slice(at * rows, rows)) for at, index in enumerate(stack)}
    return found


def _survey(cells: pa.Array, first: str, exact: bool) -> tuple[Evidence, pa.Array | None]:
    if _NUMBER.fullmatch(first) and (found := _survey_numbers(cells, first, exact))[1] is not None:
        return found
    if re.match(r"\d{4}-\d\d-\d\d", first):
        return _survey_iso(cells)
    if _ANY_FORMAT.match(first):
        candidates = next((formats for shape, formats in spelling.FORMATS.items() if re.fullmatch(shape, first)), [])
    else:
        candidates = ([spelling.TIME] if ":" in first else []) + (
            [spelling.BOOLEAN] if first.lower() in ("true", "false") else []
        )
    evidence, values = _compare(cells, {fit: _attempt(cells, fit) for fit in candidates})
    return replace(evidence, contested=first) if evidence.fits and "%y" in evidence.fits[0] else evidence, values


def first_value(cells: pa.Array) -> str | None:
    """Return the first cell that is neither blank nor a mark such as NA, without its spaces."""
    first = ((cells[0].as_py() if len(cells) else None) or "").strip(" ")
    if first and first.isprintable() and first not in spelling.MISSING:
        return first
    for part in (cells[:64], cells):
        if len(present := typed_cells(part).drop_null()):
            return str(present[0].as_py())
    return None


def _survey_numbers(cells: pa.Array, first: str, exact: bool) -> tuple[Evidence, pa.Array | None]:
    for whole in (INTEGER, UNSIGNED) if first.removeprefix("-").isdigit() else ():
        if (values := _attempt(cells, whole, exact)) is not None:
            return _of_integers(values) if whole == INTEGER else Evidence((whole,)), values
    # Python's patterns rule out most spellings, since Arrow compiles its own anew for every column.
    top = [first, *filter(None, cells[:16].to_pylist())]
    candidates = [fit for fit in MARKS if all(map(re.compile(spelling.number_pattern(fit)).match, top))]
    return _compare(cells, {fit: _attempt(cells, fit, exact) for fit in candidates})


def _of_integers(values: pa.Array) -> Evidence:
    low, high = spelling.bounds_of(values)
    fits = [INTEGER, UNSIGNED] if low >= 0 else [INTEGER]
    for whole, fractional in NUMBERS.values():
        fits += [whole, fractional] if max(-low, high) <= FLOAT_INTEGERS else [whole]
    return Evidence(tuple(fits))


def _survey_iso(cells: pa.Array) -> tuple[Evidence, pa.Array | None]:
    spellings = list(ISO)
    while spellings:
        if (values := _attempt(cells, fit := spellings.pop(0))) is not None:
            # A date is a time too, and microseconds are nanoseconds, within the years that those reach.
            reached = all(abs(day) < _NANOSECOND_DAYS for day in spelling.days_of(values))
            zone = getattr(values.type, "tz", None)
            finer = [later for later in spellings if ISO[later].tz == zone and (reached or ISO[later].unit != "ns")]
            return Evidence((fit, *finer)), values
    return TEXT, None


def _compare(cells: pa.Array, readings: dict[str, pa.Array | None]) -> tuple[Evidence, pa.Array | None]:
    fitting = {fit: values for fit, values in readings.items() if values is not None}
    if not fitting:
        return TEXT, None
    best, *others = fitting.values()
    for other in others:
        numbers = best.type != other.type
        differs = pc.not_equal(*(v.cast(pa.float64(), safe=False) if numbers else v for v in (best, other)))
        if len(contested := cells.filter(pc.and_(differs, pc.equal(best, best)))):
            return Evidence(tuple(fitting), contested[0].as_py()), best
    return Evidence(tuple(fitting)), best


def _attempt(cells: pa.Array, fit: str, exact: bool = True) -> pa.Array | None:
    try:
        return spelling.read_tidy(cells, fit, exact=exact)
    except spelling.MisfitError:
        return None


def choose(
    name: str, evidence: Evidence, decimal: str | None = None, delimiter: str | None = None, others: _Others = list
) -> str | None:
    """Return the column's spelling, or None for text. `others` gives the evidence of all the table's columns."""
    fits = evidence.fits
    if not fits:
        return None
    if fits[0] not in MARKS:
        formats = " or ".join(f"types={{{name!r}: {fit!r}}}" for fit in fits)
        if "%y" in fits[0]:
            doubt = f"may be a date with a year of two digits. Pass {formats}, which puts it in 1969 to 2068"
            raise _ambiguous(name, evidence, f"{evidence.contested!r} {doubt}, or types={{{name!r}: str}} for text")
        if evidence.contested and len(fits) > 1:
            doubt = f"can be read day first or month first. Pass {formats}"
            raise _ambiguous(name, evidence, f"{evidence.contested!r} {doubt}")
        return fits[0]
    mark = decimal or _decimal_mark(name, evidence, delimiter, others)
    return next((fit for fit in fits if MARKS[fit] == mark), None)


def _decimal_mark(name: str, evidence: Evidence, delimiter: str | None, others: _Others) -> str | None:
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
    either = f"{contested!r} can have a decimal mark or a thousands mark"
    doubt = either if len(marks) == 2 else "commas may be decimal marks"
    raise _ambiguous(name, evidence, f'{doubt}. Pass decimal="," or decimal=".", or types={{{name!r}: str}} for text')


def _ambiguous(name: str, evidence: Evidence, problem: str) -> AmbiguousValueError:
    error = AmbiguousValueError(f"In the column {name!r}, {problem}.")
    error.column, error.value = name, evidence.contested
    return error
