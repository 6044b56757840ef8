"""Cuts regular CSV rows into columns of text, by the positions of their separators.

This takes less than half the time of Arrow's CSV reader, which copies every byte twice and looks at each in turn.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowline.io.csv.dialect import Dialect
from flowline.io.table.spelling import bytes_of

_QUOTE, _CR, _LF = b'"\r\n'
#: A part of this size stays in the processor's cache between comparisons.
_CACHED_BYTES = 1 << 18
#: The bytes that white space can start with, in UTF-8.
_MAY_BE_SPACE = np.isin(np.arange(256), [*range(33), 0xC2, 0xE1, 0xE2, 0xE3])


class IrregularError(Exception):
    """The rows need the csv module, which can say what is wrong where."""


def _positions(data: Any, wanted: list[int]) -> Any:
    """Return where any of these bytes are."""
    parts = []
    for start in range(0, len(data), _CACHED_BYTES):
        part = data[start : start + _CACHED_BYTES]
        found = np.flatnonzero(reduce(operator.ior, [part == byte for byte in wanted]))
        parts.append(found.astype(np.int32) + start)
    return np.concatenate(parts)


def end_of_rows(text: bytes, dialect: Dialect) -> int | None:
    """Return where the last whole row ends, or None unless every quote opens a cell, closes one or escapes another."""
    if not dialect.quotes or b'"' not in text:
        return len(text)
    data = np.frombuffer(text, np.uint8)
    quotes = _positions(data, [_QUOTE])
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
        self._data, self._marks = np.frombuffer(text, np.uint8), marks
        self._has_quotes = dialect.quotes and b'"' in text
        #: Whether a separator stands between quotes.
        self.encloses_delimiter = False
        ends, ends_line = self._ends(text, ord(dialect.delimiter))
        # The text as one Arrow array without a copy: each cell is an item, and so is what lies between two cells.
        bounds = np.empty(2 * len(ends) + 1, np.int32)
        bounds[0], bounds[1::2], bounds[2::2] = 0, ends, ends + 1
        self._bounds = bounds
        self._items = pa.StringArray.from_buffers(2 * len(ends), pa.py_buffer(bounds), pa.py_buffer(text))
        cells = np.arange(0, 2 * len(ends), 2, dtype=np.int32)
        if width == 1 or ends_line[0] or (ends_line[1:] & ends_line[:-1]).any():  # Empty lines, as within each CRLF.
            kept = ~(ends_line & np.roll(ends_line, 1) & (bounds[:-1:2] == ends))
            cells, ends_line = cells[kept], ends_line[kept]
        if not width or np.count_nonzero(ends_line) * width != len(cells) or not ends_line[width - 1 :: width].all():
            raise IrregularError
        #: The item of each row's cell in each column.
        self._cells = cells.reshape(-1, width)
        if self._has_quotes:
            quoted = 2 * np.flatnonzero(self._data.take(bounds[:-1:2]) == _QUOTE)
            bounds[quoted] += 1
            bounds[quoted + 1] -= 1
        self._drop_blank_rows()

    def _ends(self, text: bytes, delimiter: int) -> tuple[Any, Any]:
        """Return where each cell ends, and whether its line ends there too."""
        ends = _positions(
            self._data, [byte for byte in (delimiter, _LF, _CR, _QUOTE)[: 3 + self._has_quotes] if byte in text]
        )
        kinds = self._data.take(ends)
        if self._has_quotes:
            inside = np.logical_xor.accumulate(quotes := kinds == _QUOTE)
            self.encloses_delimiter = bool((inside & (kinds == delimiter)).any())
            ends, kinds = ends.take(outside := np.flatnonzero(~(inside | quotes))), kinds.take(outside)
        return ends, kinds != delimiter

    def _drop_blank_rows(self) -> None:
        rows = np.flatnonzero(self._may_be_blank(self._cells[:, 0]))
        rows = rows[self._may_be_blank(self._cells[rows]).all(axis=1)]
        if len(rows):
            lengths = pc.binary_length(pc.utf8_trim_whitespace(self._texts(self._cells[rows].ravel())))
            rows = rows[~lengths.fill_null(0).to_numpy().reshape(len(rows), -1).any(axis=1)]
            if self._marks and self._is_quoted(self._cells[rows]).any():
                raise IrregularError
            self._cells = np.delete(self._cells, rows, axis=0)

    def _may_be_blank(self, cells: Any) -> Any:
        starts = self._bounds.take(cells)
        return _MAY_BE_SPACE.take(self._data.take(starts)) | (starts == self._bounds.take(cells + 1))

    def _is_quoted(self, cells: Any) -> Any:
        return self._has_quotes & (self._data.take(self._bounds.take(cells + 1)) == _QUOTE)

    def after_gaps(self, newline: str) -> Any:
        """Return the numbers of the rows that follow an empty row or line."""
        if self._cells.size == len(self._items) // 2:
            return np.array([], int)
        starts, ends = self._bounds.take(self._cells[:, 0]), self._bounds.take(self._cells[:, -1] + 2)
        return np.flatnonzero(starts - self._is_quoted(self._cells[:, 0]) - np.r_[0, ends[:-1]] >= len(newline))

    def column(self, index: int, rows: Any = slice(None)) -> pa.Array:
        return self._texts(self._cells[rows, index])

    def __len__(self) -> int:
        return len(self._cells)

    def _texts(self, cells: Any) -> pa.Array:
        texts = pc.take(self._items, np.ascontiguousarray(cells), boundscheck=False)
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
