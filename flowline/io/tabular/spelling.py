"""Finds the ways in which a column of text can be read as numbers, truth values or times with nothing lost.

A *spelling* is one of the constants below or a `strptime` format. Each batch is surveyed alone, and a
column's spellings are those that fit all of its batches, so it does not matter where an odd value sits.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowline.extras import require
from flowline.io.errors import DataError
from flowline.io.numbers import FLOAT_DIGITS, FLOAT_INTEGERS, float_keeps

INTEGER, UNSIGNED, BOOLEAN, TIME = "1234", "unsigned 1234", "true", "12:30:00"
#: For each decimal mark: whole numbers with their thousands marked, then any numbers.
NUMBERS = {".": ("1,234", "1,234.5"), ",": ("1.234", "1.234,5")}
_MARKS = {spelling: mark for mark, spellings in NUMBERS.items() for spelling in spellings}
_ISO = {
    "ISO date": pa.date32(),
    **{f"ISO {unit} {zone}": pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")},
}
_EPOCH = date(1970, 1, 1)
_SPACES = " \u00a0\u202f"
_NOT_FINITE = r"nan|NaN|[-+]?(inf|Inf|Infinity)"
_NUMBER = re.compile(rf"[-+−]?[\d.,][\d.,{_SPACES}]*([eE][-+]?\d+)?|{_NOT_FINITE}")
_MORE_DIGITS = rf"\d{{0,{FLOAT_DIGITS - 1}}}"
_SURELY_FLOAT = re.compile(
    rf"^(-?0\.0{{0,99}}\d{_MORE_DIGITS}|[-+]?\d(\.{_MORE_DIGITS})?[eE](-\d\d?|\+?0?\d)|{_NOT_FINITE})$"
)
_DATES = {
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}\.\d\d\.\d\d": ["%Y.%m.%d"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %b %Y", "%d %B %Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%b %d, %Y", "%B %d, %Y"],
}
_CLOCKS = {
    "": "",
    r" \d\d?:\d\d": " %H:%M",
    r" \d\d?:\d\d:[0-5]\d": " %H:%M:%S",
    r" \d\d?:\d\d [AaPp][Mm]": " %I:%M %p",
    r" \d\d?:\d\d:[0-5]\d [AaPp][Mm]": " %I:%M:%S %p",
}
_FORMATS = {
    day + clock: [f + hours for f in formats] for day, formats in _DATES.items() for clock, hours in _CLOCKS.items()
}
_ANY_FORMAT = re.compile("|".join(_DATES))
_SHAPES = {spelling: pattern for pattern, spellings in _FORMATS.items() for spelling in spellings}
#: Matches every text that some spelling fits, and more.
MAY_BE_TYPED = rf"(?i)^\s*([-+−]?[.,]?\d|(true|false|{_NOT_FINITE})\s*$|[a-z]{{3,9}} \d\d?, \d{{4}})"


class MisfitError(ValueError):
    """A spelling does not fit some value."""


@dataclass(frozen=True)
class Evidence:
    """What a column's cells showed: the spellings that fit, best first (None before any value), and a value that
    two of them read differently."""

    fits: tuple[str, ...] | None = None
    contested: str | None = None

    def __and__(self, other: Evidence) -> Evidence:
        if self.fits is None or other.fits is None:
            return other if self.fits is None else self
        return Evidence(tuple(fit for fit in self.fits if fit in other.fits), self.contested or other.contested)

    @property
    def marks(self) -> set[str]:
        """The decimal marks under which this is a column of numbers."""
        return {_MARKS[fit] for fit in self.fits or () if fit in _MARKS}

    @property
    def shows_mark(self) -> str | None:
        """The decimal mark that this column proves to be in use."""
        return _MARKS[self.fits[0]] if self.fits in ((NUMBERS["."][1],), (NUMBERS[","][1],)) else None


def survey(cells: pa.Array) -> tuple[Evidence, pa.Array | None]:
    """Return what the cells show, and their values in the best spelling that fits."""
    if not (first := first_value(cells)):
        return Evidence(), None
    if not re.match(MAY_BE_TYPED, first):
        return Evidence(()), None
    cells = tidy(cells)
    if _NUMBER.fullmatch(first) and (found := _survey_numbers(cells, first))[1] is not None:
        return found
    if re.match(r"\d{4}-\d\d-\d\d", first):
        return _survey_iso(cells)
    if _ANY_FORMAT.match(first):
        candidates = next((formats for shape, formats in _FORMATS.items() if re.fullmatch(shape, first)), [])
    else:
        candidates = [TIME] if ":" in first else [BOOLEAN] if first.lower() in ("true", "false") else []
    return _compare(cells, {spelling: _attempt(cells, spelling) for spelling in candidates})


def first_value(cells: pa.Array) -> str | None:
    """Return the first cell that is not blank, without its spaces."""
    for part in (cells[:1], cells[:64], cells):
        if len(present := tidy(part).drop_null()):
            return str(present[0].as_py())
    return None


def _survey_numbers(cells: pa.Array, first: str) -> tuple[Evidence, pa.Array | None]:
    whole_first = first.removeprefix("-").isdigit()
    if whole_first and (values := _attempt(cells, INTEGER)) is not None:
        low, high = _bounds(values)
        fits = [INTEGER] + [UNSIGNED] * (low >= 0)
        for whole, fractional in NUMBERS.values():
            fits += [whole] + [fractional] * (max(-low, high) <= FLOAT_INTEGERS)
        return Evidence(tuple(fits)), values
    if whole_first and (values := _attempt(cells, UNSIGNED)) is not None:
        return Evidence((UNSIGNED,)), values
    candidates = [spelling for spelling in _MARKS if re.match(_shape(spelling), first)]
    return _compare(cells, {spelling: _attempt(cells, spelling) for spelling in candidates})


def _survey_iso(cells: pa.Array) -> tuple[Evidence, pa.Array | None]:
    spellings = list(_ISO)
    while spellings:
        if (values := _attempt(cells, spelling := spellings.pop(0))) is not None:
            # A date is a time too, and microseconds are nanoseconds, within the years that those reach.
            reached = all(
                (date(1678, 1, 2) - _EPOCH).days < day < (date(2261, 12, 30) - _EPOCH).days for day in _days(values)
            )
            zone = getattr(values.type, "tz", None)
            finer = [later for later in spellings if _ISO[later].tz == zone and (reached or _ISO[later].unit != "ns")]
            return Evidence((spelling, *finer)), values
    return Evidence(()), None


def _bounds(values: pa.Array) -> tuple[int, int]:
    """Bounds on the integers that a column is stored as, several times as fast as by Arrow."""
    stored = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    numbers = (stored.fill_null(0) if stored.null_count else stored).to_numpy()
    return int(numbers.min(initial=0)), int(numbers.max(initial=0))


def _days(moments: pa.Array) -> list[int]:
    per_day = {"us": 86_400 * 10**6, "ns": 86_400 * 10**9}.get(getattr(moments.type, "unit", ""), 1)
    return [bound // per_day for bound in _bounds(moments)]


def _compare(cells: pa.Array, readings: dict[str, pa.Array | None]) -> tuple[Evidence, pa.Array | None]:
    fitting = {spelling: values for spelling, values in readings.items() if values is not None}
    if not fitting:
        return Evidence(()), None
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
            _read(cells.slice(0, 32), spelling)
        return _read(cells, spelling)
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
    if fits[0] not in _MARKS:
        if evidence.contested and len(fits) > 1:
            raise DataError(
                f"In the column {name!r}, {evidence.contested!r} can be read day first or month first. "
                f"Pass types={{{name!r}: {fits[0]!r}}} or types={{{name!r}: {fits[1]!r}}}."
            )
        return fits[0]
    mark = decimal or _decimal_mark(name, evidence, delimiter, others)
    return next((fit for fit in fits if _MARKS[fit] == mark), None)


def _decimal_mark(
    name: str, evidence: Evidence, delimiter: str | None, others: Callable[[], Iterable[Evidence]]
) -> str | None:
    marks, contested = evidence.marks, evidence.contested
    if marks == {"."} or (len(marks) == 2 and (not contested or ("." in contested and delimiter in (",", None)))):
        return "."
    if evidence.shows_mark and delimiter not in (",", None):
        return ","
    shown = {other.shows_mark for other in others()} - {None}
    if len(marks) == 1 and not evidence.shows_mark:
        return "," if shown == {","} else None  # Such as 192.168.100.200, which is a number only in such company.
    if len(marks) == 2 and len(shown) == 1 and (delimiter != "," or shown == {"."}):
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


def mark_of(spelling: str | None) -> str | None:
    return _MARKS.get(spelling or "")


def read(cells: pa.Array, spelling: str) -> pa.Array:
    """Return the cells' values in this spelling, or raise `MisfitError`."""
    return _read(tidy(cells), spelling)


def tidy(cells: pa.Array) -> pa.Array:
    """Return the cells without the spaces around them, and the blank ones as missing."""
    cells = cells.cast(pa.string())
    starts, ends, data = _bytes(cells)
    empty = np.count_nonzero(starts == ends)
    if empty == cells.null_count and (not len(data) or data.min() > ord(" ")):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), pa.scalar(None, pa.string()), cells)


def _bytes(cells: pa.Array) -> tuple[Any, Any, Any]:
    """Return where each cell starts and ends among the cells' bytes, and those bytes."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, cells.offset * 4)
    first, last = bounds[0], bounds[-1]
    bounds = bounds - first if first else bounds
    return bounds[:-1], bounds[1:], np.frombuffer(data or b"", np.uint8)[first:last]


def _read(cells: pa.Array, spelling: str) -> pa.Array:
    try:
        if spelling in (INTEGER, UNSIGNED):
            return _integers(cells, pa.int64() if spelling == INTEGER else pa.uint64())
        if mark := _MARKS.get(spelling):
            whole = spelling == NUMBERS[mark][0]
            bare = bare_numbers(cells, mark, whole=whole)
            return _integers(bare, pa.int64()) if whole else _floats(bare)
        if spelling in _ISO:
            if " ns " in spelling:  # Some versions of Arrow wrap around beyond these years.
                _require_all(pc.and_(pc.greater(cells, "1678"), pc.less(cells, "2262")))
            values = cells.cast(_ISO[spelling])
            _require(_days(values)[0] >= (date.min - _EPOCH).days)
            return values
        if spelling == BOOLEAN:
            lower = pc.ascii_lower(cells)
            _require_all(pc.or_(true := pc.equal(lower, "true"), pc.equal(lower, "false")))
            return true
        if spelling == TIME:
            _require_all(pc.match_substring_regex(cells, r"^\d\d:\d\d:\d\d(\.\d{1,6})?$"))
            return pc.binary_join_element_wise("1970-01-01", cells, "T").cast(pa.timestamp("us")).cast(pa.time64("us"))
        return _formatted_dates(cells, spelling)
    except (ValueError, OverflowError) as error:
        raise MisfitError from error


def _require(condition: Any) -> None:
    if not condition:
        raise MisfitError


def _require_all(truths: pa.Array) -> None:
    _require(pc.all(truths, min_count=0).as_py())


def _integers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    starts, ends, data = _bytes(cells)
    _require(not len(data) or (data.max() <= ord("9") and not (data == ord(".")).any()))
    values = cells.cast(kind)
    if len(data):
        starts = starts + (data.take(starts, mode="clip") == ord("-"))
        _require(not ((data.take(starts, mode="clip") == ord("0")) & (ends - starts > 1)).any())
    return values


@cache
def _shape(spelling: str) -> str:
    """The pattern of a spelling of numbers."""
    other, point = (",", r"\.") if _MARKS[spelling] == "." else (r"\.", ",")
    groups = rf"[1-9]\d?\d?(({other}\d{{3}})+|([{_SPACES[1:]}]\d{{3}})+)"
    if spelling == NUMBERS[_MARKS[spelling]][0]:
        return rf"^[-+−]?({groups}|\d+)$"
    # Plain spaces also group the digits of telephone numbers, so they count only before a decimal mark.
    spaced = rf"[1-9]\d?\d?( \d{{3}})+{point}\d+"
    return rf"^[-+−]?(({groups}|\d*)({point}\d*)?([eE][-+]?\d+)?|{spaced}|{_NOT_FINITE})$"


def bare_numbers(cells: pa.Array, mark: str, *, whole: bool = False) -> pa.Array:
    """Return numbers with a decimal point, no thousands marks and the ASCII minus, or raise `MisfitError`."""
    data = _bytes(cells)[2]
    if not len(data) or (mark == "." and data.min() > ord(" ") and data.max() < 128 and not (data == ord(",")).any()):
        return cells
    _require_all(pc.match_substring_regex(cells, _shape(NUMBERS[mark][not whole])))
    for old, new in [*((space, "") for space in _SPACES + ".,".replace(mark, "")), ("−", "-"), (mark, ".")]:
        if old != new and (data == old.encode()[0]).any():
            cells = pc.replace_substring(cells, old, new)
    return cells


def _floats(cells: pa.Array) -> pa.Array:
    """Cast, and then look closely at the few cells that are not short, plain numbers."""
    values = cells.cast(pa.float64())
    starts, ends, data = _bytes(cells)
    if not len(data):
        return values
    begins = starts + (data.take(starts, mode="clip") == ord("-"))
    first, lengths = data.take(begins, mode="clip"), ends - begins
    zero = first == ord("0")
    suspects = (lengths - zero > FLOAT_DIGITS + 1) | (first < ord("0"))
    suspects |= zero & (lengths > 1) & (data.take(begins + 1, mode="clip") != ord("."))
    if lengths.max() > 15:
        suspects |= np.abs(np.frombuffer(values.buffers()[1], np.float64, len(values))) >= 1e15
    if data.max() > ord("9"):
        suspects[np.searchsorted(ends, np.flatnonzero(data > ord("9")), side="right")] = True
    if suspects.any():
        doubtful = cells.filter(suspects)
        if len(doubtful) > 200:  # Enough to repay Arrow for compiling the pattern anew.
            doubtful = doubtful.filter(pc.invert(pc.match_substring_regex(doubtful, _SURELY_FLOAT.pattern)))
        _require(all(_SURELY_FLOAT.match(text) or _is_float(text) for text in doubtful.to_pylist()))
    return values


def _is_float(text: str) -> bool:
    if re.fullmatch(r"-?[1-9]\d*", text):
        return abs(int(text)) <= FLOAT_INTEGERS
    # Neither +4712345678 nor 007.5 is a quantity, and nor is the gene 2310009E13.
    shape = r"[-+]?((0|[1-9]\d*)?\.\d*([eE][-+]?\d+)?|\d[eE]\d+|(0|[1-9]\d*)[eE][-+]\d+)"
    return bool(re.fullmatch(shape, text)) and float_keeps(text)


def _formatted_dates(cells: pa.Array, spelling: str) -> pa.Array:
    pandas = require("pandas", extra="data")  # Arrow's own `strptime` takes 31 February for a day in March.
    coded = cells.dictionary_encode()
    if spelling in _SHAPES:
        _require_all(pc.match_substring_regex(coded.dictionary, f"^{_SHAPES[spelling]}$"))
    _require_all(pc.match_substring_regex(coded.dictionary, r"\d"))  # pandas reads "now" in any format.
    moments = pandas.to_datetime(coded.dictionary.to_pylist(), format=spelling, utc="%z" in spelling, cache=False)
    clock = re.search("%[HIMSfzXTc]", spelling)
    kind = pa.timestamp("us", "UTC" if "%z" in spelling else None) if clock else pa.date32()
    return pa.array(moments).cast(kind).take(coded.indices)
