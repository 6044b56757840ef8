"""Reads a column of text as numbers, booleans or times, provided that nothing is lost.

A *spelling* is one of the constants below or a `strptime` format.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowline.extras import require
from flowline.io.numbers import FLOAT_DIGITS, FLOAT_INTEGERS, FLOAT_ROUNDS, float_keeps

INTEGER, UNSIGNED, BOOLEAN, TIME = "1234", "unsigned 1234", "true", "12:30:00"
#: For each decimal mark: whole numbers with their thousands marked, then any numbers.
NUMBERS = {".": ("1,234", "1,234.5"), ",": ("1.234", "1.234,5")}
MARKS = {spelling: mark for mark, spellings in NUMBERS.items() for spelling in spellings}
ISO = {
    "ISO date": pa.date32(),
    **{f"ISO {unit} {zone}": pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")},
}
EPOCH = date(1970, 1, 1)
SPACES = " \u00a0\u202f"
NOT_FINITE = r"nan|NaN|[-+]?(inf|Inf|Infinity)"
#: Among numbers, dates or booleans, these stand for a missing value. Each has an n, which `typed_cells` relies on.
MISSING = ("NA", "N/A", "n/a", "N/a", "na", "#N/A", "#NA", "<NA>", "NaT", "null", "NULL", "Null", "None", "\\N")
#: NaN is a float, and so is a mark only among values that are not numbers.
MISSING_OR_NAN = (*MISSING, "NaN", "nan")
_MORE_DIGITS = rf"\d{{0,{FLOAT_DIGITS - 1}}}"
_SURELY_FLOAT = re.compile(
    rf"^(-?0\.0{{0,99}}\d{_MORE_DIGITS}|[-+]?\d(\.{_MORE_DIGITS})?[eE](-\d\d?|\+?0?\d)|{NOT_FINITE})$"
)
DATES = {
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}\.\d\d\.\d\d": ["%Y.%m.%d"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?\.\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %b %Y", "%d %B %Y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%b %d, %Y", "%B %d, %Y"],
    # Years of two digits are recognised only so that the user can be asked about them.
    r"\d\d?/\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"],
    r"\d\d?-\d\d?-\d\d": ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"],
    r"\d\d\.\d\d\.\d\d": ["%d.%m.%y", "%y.%m.%d"],
    r"\d\d? [A-Za-z]{3,9} \d\d": ["%d %b %y", "%d %B %y"],
    r"\d\d?-[A-Za-z]{3}-\d\d": ["%d-%b-%y"],
}
_CLOCKS = {
    "": "",
    r" \d\d?:\d\d": " %H:%M",
    r" \d\d?:\d\d:[0-5]\d": " %H:%M:%S",
    r" \d\d?:\d\d [AaPp][Mm]": " %I:%M %p",
    r" \d\d?:\d\d:[0-5]\d [AaPp][Mm]": " %I:%M:%S %p",
}
FORMATS = {
    day + clock: [f + hours for f in formats] for day, formats in DATES.items() for clock, hours in _CLOCKS.items()
}
# A declared format with a short year is looser than the shape that raises the question.
_SHAPES = {spelling: shape for shape, spellings in FORMATS.items() for spelling in spellings if "%Y" in spelling}


class MisfitError(ValueError):
    """A spelling does not fit some value."""


def read(cells: pa.Array, spelling: str) -> pa.Array:
    """Return the cells' values in this spelling, or raise `MisfitError`."""
    is_number = spelling in (INTEGER, UNSIGNED, *MARKS)
    return read_tidy(typed_cells(cells, MISSING if is_number else MISSING_OR_NAN), spelling)


def tidy(cells: pa.Array) -> pa.Array:
    """Return the cells without the spaces around them, and the blank ones as missing."""
    cells = cells if cells.type == pa.string() else cells.cast(pa.string())
    starts, ends, data = bytes_of(cells)
    empty = np.count_nonzero(starts == ends)
    if empty == cells.null_count and (not len(data) or data.min() > ord(" ")):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(cells, ""), pa.scalar(None, pa.string()), cells)


def typed_cells(cells: pa.Array, marks: Sequence[str] = MISSING) -> pa.Array:
    """Return the cells as a column that is not text sees them: tidy, and with marks such as NA as missing."""
    data = bytes_of(cells := tidy(cells))[2]
    has_n = data.max(initial=0) >= ord("N") and ((data | 32) == ord("n")).any()
    return without(cells, marks) if has_n else cells


def without(cells: pa.Array, texts: Sequence[str]) -> pa.Array:
    """Return the cells with these texts as missing, whatever spaces are around them."""
    found = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(texts, pa.string()))
    # `if_else` may leave the bytes of these cells in place, where `bytes_of` would find them.
    return cells.take(pc.if_else(found, None, np.arange(len(cells)))) if found.true_count else cells


def bytes_of(cells: pa.Array) -> tuple[Any, Any, Any]:
    """Return where each cell starts and ends among the cells' bytes, and those bytes."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, cells.offset * 4)
    first, last = bounds[0], bounds[-1]
    bounds = bounds - first if first else bounds
    return bounds[:-1], bounds[1:], np.frombuffer(data or b"", np.uint8)[first:last]


def read_tidy(cells: pa.Array, spelling: str, *, exact: bool = True) -> pa.Array:
    """Without `exact`, as for a column that is declared to hold numbers, 0042 is one and floats may round."""
    try:
        if spelling in (INTEGER, UNSIGNED):
            return _integers(cells, pa.int64() if spelling == INTEGER else pa.uint64(), exact)
        if mark := MARKS.get(spelling):
            whole = spelling == NUMBERS[mark][0]
            bare = bare_numbers(cells, mark, whole=whole)
            return _integers(bare, pa.int64(), exact) if whole else _floats(bare, exact)
        if spelling in ISO:
            if " ns " in spelling:  # Some versions of Arrow wrap around beyond these years.
                _require_all(pc.and_(pc.greater(cells, "1678"), pc.less(cells, "2262")))
            values = _cast(cells, ISO[spelling])
            _require(days_of(values)[0] >= (date.min - EPOCH).days)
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


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if len(cells) > 4096:  # A few cells first: most spellings fail at once, and failing on a whole batch is slow.
        cells.slice(0, 32).cast(kind)
    return cells.cast(kind)


def _require(condition: Any) -> None:
    if not condition:
        raise MisfitError


def _require_all(truths: pa.Array) -> None:
    _require(pc.all(truths, min_count=0).as_py())


def _integers(cells: pa.Array, kind: pa.DataType, exact: bool) -> pa.Array:
    starts, ends, data = bytes_of(cells)
    # Arrow takes 0x1F for a number, and is slow to refuse a column of floats.
    _require(data.max(initial=0) <= ord("9") and not (data == ord(".")).any())
    values = _cast(cells, kind)
    _require(not (exact and len(data) and _is_padded(*_unsigned(starts, ends, data), data).any()))
    return values


def _unsigned(starts: Any, ends: Any, data: Any) -> tuple[Any, Any, Any]:
    """Return where each number starts after any minus, the byte that is there, and its length from there."""
    first = data.take(starts, mode="clip")
    if (negative := first == ord("-")).any():
        first = data.take(starts := starts + negative, mode="clip")
    return starts, first, ends - starts


def _is_padded(starts: Any, first: Any, lengths: Any, data: Any) -> Any:
    """Tell for each number whether it has a leading zero, as codes do."""
    padded = (first == ord("0")) & (lengths > 1)
    return padded & (data[1:].take(starts, mode="clip") != ord(".")) if padded.any() else padded


@cache
def number_pattern(spelling: str) -> str:
    """The pattern of a spelling of numbers."""
    other, point = (",", r"\.") if MARKS[spelling] == "." else (r"\.", ",")
    groups = rf"[1-9]\d?\d?(({other}\d{{3}})+|([{SPACES[1:]}]\d{{3}})+)"
    if spelling == NUMBERS[MARKS[spelling]][0]:
        return rf"^[-+−]?({groups}|\d+)$"
    # Plain spaces also group the digits of telephone numbers, so they count only before a decimal mark.
    spaced = rf"[1-9]\d?\d?( \d{{3}})+{point}\d+"
    return rf"^[-+−]?(({groups}|\d*)({point}\d*)?([eE][-+]?\d+)?|{spaced}|{NOT_FINITE})$"


def bare_numbers(cells: pa.Array, mark: str, *, whole: bool = False) -> pa.Array:
    """Return numbers with a decimal point, no thousands marks and the ASCII minus, or raise `MisfitError`."""
    data = bytes_of(cells)[2]
    if not len(data) or (mark == "." and data.min() > ord(" ") and data.max() < 128 and not (data == ord(",")).any()):
        return cells
    _require_all(pc.match_substring_regex(cells, number_pattern(NUMBERS[mark][not whole])))
    for old, new in [*((space, "") for space in SPACES + ".,".replace(mark, "")), ("−", "-"), (mark, ".")]:
        if old != new and (data == old.encode()[0]).any():
            cells = pc.replace_substring(cells, old, new)
    return cells


def _floats(cells: pa.Array, exact: bool) -> pa.Array:
    """Cast, and then look closely at the few cells that are not short, plain numbers."""
    values = _cast(cells, pa.float64())
    starts, ends, data = bytes_of(cells)
    numbers = np.frombuffer(values.buffers()[1] or b"", np.float64, len(values))
    if not len(data) or not (exact or np.isinf(numbers).any()):
        return values
    starts, first, lengths = _unsigned(starts, ends, data)
    suspects = _is_padded(starts, first, lengths, data) | ((first < ord("0")) & (lengths > 0))
    if (longest := lengths.max()) > 15:
        sizes = np.abs(numbers)
        suspects |= sizes >= FLOAT_ROUNDS
        # Neither the point nor the zeros of 0.00123 count as digits.
        digits = lengths - 1
        for zeros in range(min(longest - 1 - FLOAT_DIGITS, 6)):
            digits -= sizes < 0.999999 / 10**zeros
        suspects |= digits > FLOAT_DIGITS
    if data.max() > ord("9"):
        suspects[np.searchsorted(ends, np.flatnonzero(data > ord("9")), side="right")] = True
    if suspects.any():
        doubtful = cells.take(np.flatnonzero(suspects)).drop_null()
        if len(doubtful) > 200:  # Enough to repay Arrow for compiling the pattern anew.
            doubtful = doubtful.filter(pc.invert(pc.match_substring_regex(doubtful, _SURELY_FLOAT.pattern)))
        _require(all(_SURELY_FLOAT.match(text) or _is_float(text) for text in doubtful.to_pylist()))
    return values


def _is_float(text: str) -> bool:
    if text == f"{float(text):.18e}":  # As NumPy saves every number.
        return True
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


def bounds_of(values: pa.Array) -> tuple[int, int]:
    """Bounds on the integers that a column is stored as, several times as fast as by Arrow."""
    stored = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    numbers = (stored.fill_null(0) if stored.null_count else stored).to_numpy()
    return int(numbers.min(initial=0)), int(numbers.max(initial=0))


def days_of(moments: pa.Array) -> list[int]:
    per_day = {"us": 86_400 * 10**6, "ns": 86_400 * 10**9}.get(getattr(moments.type, "unit", ""), 1)
    return [bound // per_day for bound in bounds_of(moments)]


def iso_text(column: pa.Array) -> pa.Array:
    """Return values as text, and times without a fraction of a second where they have none."""
    kind = column.type
    if pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp(kind.unit, "UTC"))
    texts = column.cast(pa.string())
    has_clock = pa.types.is_timestamp(kind) or pa.types.is_time(kind)
    if has_clock and kind.unit != "s":
        zeros, zone = "." + "0" * {"ms": 3, "us": 6, "ns": 9}[kind.unit], ("Z" if getattr(kind, "tz", None) else "")
        return pc.replace_substring(texts, zeros + zone, zone)
    return texts
