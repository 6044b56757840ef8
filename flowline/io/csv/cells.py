"""Cuts a CSV file into blocks of whole rows, and each block into columns of text.

A `Grid` cuts the blocks whose quotes all enclose whole cells, and whose rows are all as wide as the header.
The csv module parses any other, and says what is wrong where.
"""

from __future__ import annotations

import codecs
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import constrained_batches

from flowline.io.csv.dialect import MAX_CELL, BadRowError, Record, merges_rows, read_head
from flowline.io.csv.grid import Grid, IrregularError, end_of_rows
from flowline.io.csv.options import CSVOptions
from flowline.io.decoding import as_text, decoding_errors, is_utf8
from flowline.io.errors import DataError, brief
from flowline.io.table.layout import LaterHeaderError
from flowline.io.table.spelling import without
from flowline.io.table.spool import for_width

BLOCK_BYTES = 2 << 20


@dataclass(frozen=True)
class Block:
    """Whole rows, `offset` bytes into the file: as bytes, or as records where the quotes are irregular."""

    rows: bytes | Sequence[Record]
    offset: int
    #: Whether each of the two lines above is empty.
    gaps: Sequence[bool]


class CSVCells:
    def __init__(self, node: CSVOptions, file: BinaryIO) -> None:
        self._node, self._file = node, file
        with closing(self._chunks(0, 1 << 14)) as chunks, self.numbered_errors():
            self.head = read_head(node, _lines(chunks))
        self._dialect = self.head.dialect
        self._doubts_quotes = node.quotes is True and self._dialect.delimiter not in ",;"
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
            raise DataError(f"Line {line} {error.problem.replace('{above}', str(line - 1))}.") from None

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
        offset, rest, gaps = self.head.offset, b"", [False, False]
        filler = f'" \t\r\n{self._dialect.delimiter}'
        with closing(self._chunks(offset, self._block_bytes)) as chunks:
            if self._dialect.delimiter.isascii() and not self._dialect.spaced:
                for chunk in chunks:
                    rest += chunk
                    if (end := end_of_rows(rest, self._dialect)) is None or len(rest) > MAX_CELL:
                        break
                    if end:
                        self.has_quotes = self.has_quotes or b'"' in rest
                        yield Block(rest[:end], offset, gaps)
                        last = rest[max(end - 4096, 0) : end].splitlines()[-2:]
                        gaps = [*gaps, *(not line.strip(filler.encode()) for line in last)][-2:]
                        offset, rest = offset + end, rest[end:]
            records = self._records(chain([rest], chunks), offset)
            limit = self._block_bytes // 8 + 1
            for batch in constrained_batches(records, limit, get_len=lambda record: len(record.raw), strict=False):
                self.has_quotes = True
                yield Block(batch, offset, gaps)
                gaps = [*gaps, *(not record.raw.strip(filler) for record in batch[-2:])][-2:]

    def columns(self, block: Block, wanted: Sequence[int]) -> list[pa.Array]:
        """Return these columns of the block's rows, leaving out the empty rows."""
        columns = None
        if isinstance(block.rows, bytes):
            with suppress(IrregularError):
                grid = Grid(block.rows, self._dialect, self.head.width, marks=self.head.quotes_sparingly)
                if not ((grid.encloses_delimiter and self._doubts_quotes) or self._may_hold_header(grid, block)):
                    columns = grid.columns(wanted)
        if columns is None:
            rows = list(self._rows(block))
            columns = [pa.array([row[index] for row in rows], pa.string()) for index in wanted]
        return [without(column, self._node.na) for column in columns] if self._node.na else columns

    def _may_hold_header(self, grid: Grid, block: Block) -> bool:
        """Ask the table's `Body` about only those few rows that it could object to."""
        if not (body := self.head.body).names:
            return False
        initials = b"".join(sign[:1] for sign in body.signs)
        repeats = grid.rows_starting(body.telling, [*initials, *initials.upper(), *" \ufeff".encode()])
        if len(repeats):
            cells = pc.ascii_lower(pc.utf8_trim(grid.column(body.telling, repeats), " \ufeff"))
            repeats = repeats[_holds(pc.is_in(cells, pa.array(list(body.signs), pa.string())))]
        near = np.append(np.flatnonzero(block.gaps) - 1, grid.after_gaps(self.head.newline))
        if len(near := near if body.typed else near[:0]):
            near = np.append(near, np.add(near, 1))
            near = near[(near >= 0) & (near < len(grid))]
            near = near[~_holds(pc.match_substring_regex(grid.column(body.typed[0], near), r"^-?\d[\d.,:/ -]*$"))]
        for rows, after_gap in (repeats, False), (near, True):
            if len(rows):
                picked = (grid.column(index, rows).to_pylist() for index in range(self.head.width))
                if any(body.doubt(row, after_gap) for row in zip(*picked, strict=True)):
                    return True
        return False

    def _rows(self, block: Block) -> Iterator[Sequence[str | None]]:
        records = self._records([block.rows], block.offset) if isinstance(block.rows, bytes) else block.rows
        earlier, last = block.gaps
        for record in records:
            try:
                is_data = self.head.body.is_data(record.cells, earlier or last)
            except LaterHeaderError as error:
                raise BadRowError(record.line, str(error), block.offset) from None
            if is_data and (row := self._row(record, block.offset)) is not None:
                yield row
            earlier, last = last, is_data and row is None

    def _row(self, record: Record, offset: int) -> Sequence[str | None] | None:
        cells: Sequence[str | None] = record.cells
        width = self.head.width
        if self._doubts_quotes and merges_rows(record.raw, self._dialect.delimiter, width):
            problem = (
                "opens a quotation that would merge it with the next lines, though each looks like a row. "
                'Pass quotes=False if they are rows, or quotes="always" if they are one'
            )
            raise BadRowError(record.line, problem, offset)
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
            fix = "delimiter= or skip_rows= if one is wrong"
            if len(record.raw.strip().splitlines()) > 1:
                fix = "quotes=False if its quotation marks are ordinary characters"
            elif len(cells) < width:
                fix = "pad_rows=True if its last cells are empty"
            problem = f"has {len(cells)} cells, but the table has {width} columns: {brief(record.raw.strip())}"
            raise BadRowError(record.line, f"{problem}. Pass {fix}", offset)
        values = (cell if cell or quoted else None for cell, quoted in zip(cells, marked, strict=True))
        return list(islice(chain(values, [None] * width), width))


def _holds(truths: pa.Array) -> Any:
    return truths.fill_null(False).to_numpy(zero_copy_only=False)


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    return (line.decode() for chunk in chunks for line in chunk.splitlines(keepends=True))
