"""Cuts a CSV file into blocks of whole rows, and each block into columns of text.

Arrow parses the blocks whose quotes all enclose whole cells, and whose rows are all as wide as the header.
The csv module parses any other, and says what is wrong where.
"""

from __future__ import annotations

import codecs
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from more_itertools import constrained_batches

from flowline.io.csv.dialect import MAX_CELL, BadRowError, Record, read_head
from flowline.io.csv.options import CSVOptions
from flowline.io.decoding import as_text, decoding_errors, is_utf8
from flowline.io.errors import DataError, brief
from flowline.io.table.spool import for_width

BLOCK_BYTES = 2 << 20
_QUOTE = ord('"')


@dataclass(frozen=True)
class Block:
    """Whole rows, `offset` bytes into the file: as bytes, or as records where the quotes are irregular."""

    rows: bytes | Sequence[Record]
    offset: int


class CSVCells:
    def __init__(self, node: CSVOptions, file: BinaryIO) -> None:
        self._node, self._file = node, file
        with closing(self._chunks(0, 1 << 14)) as chunks, self.numbered_errors():
            self.head = read_head(node, _lines(chunks))
        self._dialect = self.head.dialect
        #: Whether the blocks so far may hold a quoted cell.
        self.has_quotes = False
        self._block_bytes = for_width(BLOCK_BYTES, self.head.width)

    def _chunks(self, offset: int, size: int) -> Generator[bytes, None, None]:
        """Yield the file as UTF-8, from `offset`, in pieces that end where lines do."""
        file = self._file
        file.seek(0)
        # Bytes that are UTF-8 already go to Arrow as they are, unless a lone "\r" ends the lines.
        if is_utf8(self._node.encoding) and b"\n" in (start := file.read(1 << 14)):
            file.seek(offset + len(codecs.BOM_UTF8) * start.startswith(codecs.BOM_UTF8))
            while chunk := file.read(size):
                yield chunk + file.readline()
            return
        with as_text(file, self._node.encoding, newline="") as text:
            while piece := text.read(size):
                chunk = (piece + text.readline()).encode()
                if offset < len(chunk):
                    yield chunk[offset:]
                offset = max(offset - len(chunk), 0)

    @contextmanager
    def numbered_errors(self) -> Iterator[None]:
        """Lines are counted only once there is an error to report."""
        try:
            with decoding_errors():
                yield
        except BadRowError as error:
            line, remaining = error.line + 1, error.offset
            with closing(self._chunks(0, BLOCK_BYTES)) as chunks:
                while remaining > 0:
                    chunk = next(chunks)[:remaining]
                    line, remaining = line + len(chunk.splitlines()), remaining - len(chunk)
            raise DataError(f"Line {line} {error.problem}.") from None

    def records(self) -> Generator[Record, None, None]:
        with closing(self._chunks(self.head.offset, 1 << 14)) as chunks:
            yield from self._records(chunks, self.head.offset)

    def _records(self, chunks: Iterable[bytes], offset: int) -> Iterator[Record]:
        try:
            yield from self._dialect.records(_lines(chunks))
        except BadRowError as error:
            error.offset = offset
            raise

    def blocks(self) -> Generator[Block, None, None]:
        offset, rest = self.head.offset, b""
        with closing(self._chunks(offset, self._block_bytes)) as chunks:
            if self._dialect.delimiter.isascii() and not self._dialect.spaced:
                for chunk in chunks:
                    rest += chunk
                    end = self._end_of_rows(rest)
                    if end is None or len(rest) > MAX_CELL:
                        break
                    if end:
                        yield Block(rest[:end], offset)
                        offset, rest = offset + end, rest[end:]
            records = self._records(chain([rest], chunks), offset)
            limit = self._block_bytes // 8 + 1
            for batch in constrained_batches(records, limit, get_len=lambda record: len(record.raw), strict=False):
                self.has_quotes = True
                yield Block(batch, offset)

    def _end_of_rows(self, text: bytes) -> int | None:
        """Return where the last whole row ends, or None unless every quote opens, closes or escapes."""
        if not self._dialect.quotes or b'"' not in text:
            return len(text)
        self.has_quotes = True
        data = np.frombuffer(text, np.uint8)
        quotes = np.flatnonzero(data == _QUOTE)
        allowed = np.zeros(256, bool)
        allowed[[_QUOTE, ord(self._dialect.delimiter), ord("\n"), ord("\r")]] = True
        # Clipping makes a quote at either end its own neighbour, which is allowed.
        if not (
            allowed[data.take(quotes[::2] - 1, mode="clip")].all()
            and allowed[data.take(quotes[1::2] + 1, mode="clip")].all()
        ):
            return None
        if len(quotes) % 2 == 0:
            return len(text)
        for opening in range(len(quotes) - 1, -1, -2):
            outside = (quotes[opening - 1] if opening else 0, quotes[opening])
            if (end := max(text.rfind(b"\n", *outside), text.rfind(b"\r", *outside))) >= 0:
                return end + 1
        return 0

    def columns(self, block: Block, wanted: Sequence[int]) -> list[pa.Array]:
        """Return these columns of the block's rows, leaving out the empty rows."""
        columns = self._by_arrow(block.rows, wanted) if isinstance(block.rows, bytes) else None
        if columns is None:
            records = self._records([block.rows], block.offset) if isinstance(block.rows, bytes) else block.rows
            rows = [row for record in records if (row := self._row(record, block.offset)) is not None]
            columns = [pa.array([row[index] for row in rows], pa.string()) for index in wanted]
        if self._node.na:
            missing = pa.array(self._node.na, pa.string())
            null = pa.scalar(None, pa.string())
            columns = [pc.if_else(pc.is_in(pc.utf8_trim_whitespace(c), missing), null, c) for c in columns]
        return columns

    def _by_arrow(self, text: bytes, wanted: Sequence[int]) -> list[pa.Array] | None:
        if text.startswith(codecs.BOM_UTF8) or b"\0" in text or not self.head.width:
            return None
        names = list(map(str, range(self.head.width)))
        picked = [names[index] for index in wanted]
        quoted = self._dialect.quotes and b'"' in text
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self._dialect.delimiter, quote_char=quoted and '"'),
                pyarrow.csv.ConvertOptions(
                    check_utf8=not text.isascii(),
                    column_types=dict.fromkeys(picked, pa.string()),
                    include_columns=picked,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=not self.head.quotes_sparingly,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        blank = None
        for column in columns:
            if not column.null_count and _all_start_visibly(column):
                return columns
            blank_here = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True)
            blank = blank_here if blank is None else pc.and_(blank, blank_here)
            if not blank.true_count:
                return columns
        # Whether a row is empty depends on the columns that are not wanted, too.
        if len(wanted) < len(names):
            every = self._by_arrow(text, range(len(names)))
            return every and [every[index] for index in wanted]
        absent = reduce(pc.and_, map(pc.is_null, columns))
        return [column.filter(pc.invert(absent)) for column in columns] if absent.equals(blank) else None

    def _row(self, record: Record, offset: int) -> Sequence[str | None] | None:
        cells: Sequence[str | None] = record.cells
        width = self.head.width
        if len(cells) == width and all(cells) and record.cells[0].strip():
            return cells
        marked = record.quoted if self.head.quotes_sparingly else [False] * len(cells)
        if not any(map(str.strip, record.cells)):
            if not any(marked):
                return None
            # This is how a row of missing values is told from an empty row, unless `na` gives a better way.
            if not any(cells) and all(marked) and not self._node._missing_mark:
                return [None] * width
        named = max((index + 1 for index, name in enumerate(self.head.header) if name), default=width)
        if any(map(str.strip, record.cells[width:])) or (len(cells) < named and not self._node.pad_rows):
            fix = (
                "pad_rows=True if its last cells are empty"
                if len(cells) < width
                else "delimiter= or skip_rows= if one is wrong"
            )
            problem = (
                f"has {len(cells)} cells, but the table has {width} columns: {brief(record.raw.strip())}. Pass {fix}"
            )
            raise BadRowError(record.line, problem, offset)
        values = (cell if cell or quoted else None for cell, quoted in zip(cells, marked, strict=True))
        return list(islice(chain(values, [None] * width), width))


def _all_start_visibly(column: pa.Array) -> bool:
    """A quick proof that no cell is blank."""
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1)
    if not len(column) or (offsets[1:] == offsets[:-1]).any():
        return not len(column)
    first = np.frombuffer(column.buffers()[2], np.uint8).take(offsets[:-1])
    return bool(first.min() > ord(" ") and first.max() < 128)


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    return (line.decode() for chunk in chunks for line in chunk.splitlines(keepends=True))
