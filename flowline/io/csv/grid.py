"""Cuts regular CSV rows into columns of text, by the positions of their separators.

This takes less than half the time of Arrow's CSV reader, which copies every byte twice and looks at each in turn.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked

from flowline.io.csv.dialect import Dialect
from flowline.io.table.spelling import bytes_of

_QUOTE, _CR, _LF = b'"\r\n'
#: A part of this size stays in the processor's cache between comparisons.
_CACHED_BYTES = 1 << 18
_CELLS_AT_ONCE = 1 << 13
#: The bytes that white space can start with, in UTF-8.
_SPACES = [*range(33), 0xC2, 0xE1, 0xE2, 0xE3]


class IrregularError(Exception):
    """The rows need the csv module, which can say what is wrong where."""


def _find(data: Any, wanted: Sequence[int]) -> tuple[Any, Any]:
    """Return where any of these bytes are, and which is there."""
    places, kinds = [], []
    for start in range(0, len(data), _CACHED_BYTES):
        part = data[start : start + _CACHED_BYTES]
        found = np.flatnonzero(reduce(operator.ior, [part == byte for byte in wanted]))
        places.append(np.add(found, start, dtype=np.int32))
        kinds.append(part.take(found))
    return np.concatenate(places), np.concatenate(kinds)


def end_of_rows(text: bytes, dialect: Dialect) -> int | None:
    """Return where the last whole row ends, or None unless every quote opens a cell, closes one or escapes another."""
    if not dialect.quotes or b'"' not in text:
        return len(text)
    data = np.frombuffer(text, np.uint8)
    quotes = _find(data, [_QUOTE])[0]
    # Clipping makes a quote at either end its own neighbour, which is allowed.
    outside = data.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip")
    if outside.tobytes().translate(None, f'"\r\n{dialect.delimiter}'.encode()):
        return None
    if len(quotes) % 2 == 0:
        return len(text)
    for opening in range(len(quotes) - 1, -1, -2):
        between = (quotes[opening - 1] if opening else 0, quotes[opening])
        if (end := max(text.rfind(b"\n", *between), text.rfind(b"\r", *between))) >= 0:
            return end + 1
    return 0


class Grid:
    """The rows of a text that `end_of_rows` has approved, without the empty ones. Each has `width` cells.

    With `marks`, a cell of just `""` is an empty text, and otherwise it is missing.

    >>> Grid(b'1,"a, b"\\r\\n\\r\\n2,\\r\\n', Dialect(","), 2, marks=True).column(1).to_pylist()
    ['a, b', None]
    """

    def __init__(self, text: bytes, dialect: Dialect, width: int, *, marks: bool) -> None:
        text = text if text.endswith((b"\n", b"\r")) else text + b"\n"
        self._data, self._marks, delimiter = np.frombuffer(text, np.uint8), marks, ord(dialect.delimiter)
        self._has_quotes = dialect.quotes and _QUOTE in text
        special = [delimiter, _LF, _CR, _QUOTE] if self._has_quotes else [delimiter, _LF, _CR]
        ends, kinds = _find(self._data, [byte for byte in special if byte in text])
        #: Whether a separator stands between quotes.
        self.encloses_delimiter = False
        if self._has_quotes:
            inside = np.logical_xor.accumulate(quotes := kinds == _QUOTE)
            self.encloses_delimiter = bool((inside & (kinds == delimiter)).any())
            ends, kinds = ends.take(outside := np.flatnonzero(~(inside | quotes))), kinds.take(outside)
        # The text as one Arrow array without a copy: each cell is an item, and so is what lies between two cells.
        self._bounds = bounds = np.empty(2 * len(ends) + 1, np.int32)
        bounds[0], bounds[1::2] = 0, ends
        np.add(ends, 1, out=bounds[2::2])
        self._items = pa.StringArray.from_buffers(2 * len(ends), pa.py_buffer(bounds), pa.py_buffer(text))
        #: The item of each row's first cell, and how much further that of each column is.
        self._firsts, self._steps = self._find_rows(kinds != delimiter, width), 2 * np.arange(width)
        if self._has_quotes:
            quoted = 2 * np.flatnonzero(np.append(False, quotes)[:-1].take(outside))
            bounds[quoted] += 1
            bounds[quoted + 1] -= 1
        self._drop_blank_rows([*_SPACES, *special])

    def _find_rows(self, ends_line: Any, width: int) -> Any:
        if width > 1 and np.count_nonzero(ends_line) * width == len(ends_line) and ends_line[width - 1 :: width].all():
            return np.arange(0, 2 * len(ends_line), 2 * width)
        lasts = np.flatnonzero(ends_line)
        counts = np.diff(lasts, prepend=-1)
        # There may be empty lines, as within each CRLF.
        filled = np.flatnonzero((counts > 1) | (self._bounds.take(2 * lasts) < self._bounds.take(2 * lasts + 1)))
        if (counts.take(filled) != width).any():
            raise IrregularError
        return 2 * (lasts.take(filled) - (width - 1))

    def _start_with(self, cells: Any, initials: Sequence[int]) -> Any:
        table = np.zeros(256, bool)
        table[initials] = True
        return table.take(self._data.take(self._bounds.take(cells)))

    def rows_starting(self, index: int, initials: Sequence[int]) -> Any:
        """Return the numbers of the rows whose cell in this column starts with one of these bytes."""
        return np.flatnonzero(self._start_with(self._firsts + 2 * index, initials))

    def _drop_blank_rows(self, initials: Sequence[int]) -> None:
        rows = self.rows_starting(0, initials)
        rows = rows[self._start_with(self._firsts[rows, None] + self._steps, initials).all(axis=1)]
        if len(rows):
            cells = self._firsts[rows, None] + self._steps
            lengths = pc.binary_length(pc.utf8_trim_whitespace(self._texts(cells.ravel())))
            blank = ~lengths.fill_null(0).to_numpy().reshape(cells.shape).any(axis=1)
            if self._marks and self._is_quoted(cells[blank]).any():
                raise IrregularError
            self._firsts = np.delete(self._firsts, rows[blank])

    def _is_quoted(self, cells: Any) -> Any:
        return self._has_quotes & (self._data.take(self._bounds.take(cells + 1)) == _QUOTE)

    def __len__(self) -> int:
        return len(self._firsts)

    def after_gaps(self, newline: str) -> Any:
        """Return the numbers of the rows that follow an empty row or line."""
        items = 2 * len(self._steps) + 2 * (len(newline) - 1)  # Those of one line.
        if len(self) * items == len(self._items):
            return np.array([], int)
        return np.flatnonzero(np.diff(self._firsts, prepend=-items) > items)

    def column(self, index: int, rows: Any = slice(None)) -> pa.Array:
        return self._texts(self._firsts[rows] + 2 * index)

    def columns(self, wanted: Sequence[int]) -> list[pa.Array]:
        """Short columns are cut as one array, since each cut has a fixed cost."""
        rows, found = len(self), []
        for some in chunked(wanted, max(_CELLS_AT_ONCE // max(rows, 1), 1)):
            texts = self._texts((self._firsts + 2 * np.array(some)[:, None]).ravel())
            found += [texts.slice(at * rows, rows) for at in range(len(some))]
        return found

    def _texts(self, cells: Any) -> pa.Array:
        texts = pc.take(self._items, cells, boundscheck=False)
        starts, ends, data = bytes_of(texts)
        if not (present := starts != ends).all():
            present |= self._marks & self._is_quoted(cells)
            validity = pa.py_buffer(np.packbits(present, bitorder="little"))
            texts = pa.StringArray.from_buffers(len(texts), *texts.buffers()[1:], validity)
        if data.max(initial=0) > 127:
            try:
                texts.validate(full=True)
            except pa.ArrowInvalid:
                raise IrregularError from None
        return pc.replace_substring(texts, '""', '"') if self._has_quotes and _QUOTE in data else texts
