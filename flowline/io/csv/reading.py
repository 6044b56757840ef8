"""Gives the columns of a CSV file their types, which depend on every row."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import BinaryIO, NamedTuple, TypeVar

import pyarrow as pa
from more_itertools import peekable

from flowline.io.csv.cells import Block, CSVCells
from flowline.io.csv.dialect import BadRowError
from flowline.io.csv.options import CSVOptions
from flowline.io.errors import DataError
from flowline.io.table import inference, spelling
from flowline.io.table.converting import convert
from flowline.io.table.declared import declared_types
from flowline.io.table.inference import TEXT, Evidence
from flowline.io.table.layout import column_names
from flowline.io.table.node import Pick
from flowline.io.table.widening import concatenate

T = TypeVar("T")
R = TypeVar("R")
_CHANGED = "The file changed while it was being read."


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like `map`, with up to `threads` calls running ahead of the reader."""
    items = peekable(items)  # Not `spy`, whose `tee` would keep dozens of blocks alive.
    if len(items[:2]) < 2:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "flowline-io") as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Surveyed(NamedTuple):
    """One column of one block: its values where some spelling fits, and otherwise its text."""

    column: pa.Array
    spelled: str | None


class TypedCSV:
    """One reading of an open file."""

    def __init__(self, node: CSVOptions, file: BinaryIO) -> None:
        self._node = node
        self._cells = CSVCells(node, file)
        self.head = self._cells.head
        self.names, made_up = column_names(self.head.header, self.head.width)
        self._optional = [index for index, name in enumerate(self.names) if name in made_up and node.header]
        declared = declared_types(node.types, self.names)
        self._declared = {index: declared[name] for index, name in enumerate(self.names) if name in declared}
        self.evidence: dict[int, Evidence] = {}
        self._blank: set[int] = set()

    def read(self) -> pa.Table:
        """Return the whole table.

        A block's text is dropped as soon as it is proved to be numbers or dates. The file is read a second time only
        for the columns in which a later block overturns that.
        """
        with self._cells.numbered_errors():
            blocks = list(self._survey(range(len(self.names))))
            spellings = self.spellings(wanted := self._present())
            if not blocks:
                return self._empty(wanted)
            columns = {i: self._joined(i, spellings[i], [block[i] for block in blocks]) for i in wanted}
            if overturned := [index for index in wanted if columns[index] is None]:
                again = concatenate(list(self._batches(overturned, spellings, _threads())))
                if len(again) != sum(len(block[0].column) for block in blocks):
                    raise DataError(_CHANGED)
                columns |= zip(overturned, again.columns, strict=True)
            return pa.table(list(columns.values()), [self.names[index] for index in wanted])

    def _joined(self, index: int, spelled: str | None, parts: list[_Surveyed]) -> pa.ChunkedArray | None:
        """Return a whole column from its surveyed parts, or None if that takes text which has been dropped."""
        declared, name, chunks = self._declared.get(index), self.names[index], []
        for column, read_as in parts:
            if read_as is None:
                chunks.append(self._typed(index, spelled, column))
                continue
            if read_as != spelled:
                return None
            try:
                chunks.append(convert(column, declared, name) if declared else column)
            except DataError:
                return None  # The text says what does not fit, as it is written.
        if len({chunk.type for chunk in chunks}) > 1:
            return concatenate([pa.table([chunk], [name]) for chunk in chunks])[0]
        return pa.chunked_array(chunks)

    def scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        """Yield batches from a second pass, after a first has settled the types."""
        with self._cells.numbered_errors():
            self.look_at(self._optional)
            position = {self.names[index]: index for index in self._present()}
            wanted = [position[name] for name in pick(list(position))]
            self.look_at(wanted)
            yield from self._batches(wanted, self.spellings(wanted), 1)

    def _batches(
        self, wanted: list[int], spellings: dict[int, str | None], threads: int
    ) -> Generator[pa.Table, None, None]:
        def batch(block: Block) -> pa.Table:
            columns = zip(wanted, self._cells.columns(block, wanted), strict=True)
            return pa.table([self._typed(i, spellings[i], c) for i, c in columns], [self.names[i] for i in wanted])

        with closing(self._each_block(batch, wanted, threads)) as made:
            yield self._empty(wanted) if (first := next(made, None)) is None else first
            del first
            yield from made

    def _each_block(self, read: Callable[[Block], R], wanted: Sequence[int], threads: int) -> Generator[R, None, None]:
        with closing(self._cells.blocks()) as blocks:
            yield from ahead(read, blocks if wanted else [], threads)

    def _empty(self, wanted: list[int]) -> pa.Table:
        return pa.table({self.names[i]: self._typed(i, None, pa.array([], pa.string())) for i in wanted})

    def _present(self) -> list[int]:
        """A column with neither a name nor a value, such as a separator at the end of each line makes, is none."""
        absent = {index for index in self._optional if index in self._blank}
        return [index for index in range(len(self.names)) if index not in absent]

    def look_at(self, wanted: Iterable[int]) -> list[Evidence]:
        """Survey those of these columns that have not been, and stop once all are known to be text."""
        fresh = [index for index in wanted if index not in self.evidence]
        if fresh:
            with self._cells.numbered_errors(), closing(self._survey(fresh)) as blocks:
                for _ in blocks:
                    if all(self.evidence[index].fits == () and index not in self._blank for index in fresh):
                        break
        return list(self.evidence.values())

    def _survey(self, wanted: Sequence[int]) -> Generator[list[_Surveyed], None, None]:
        settled = {i for i, kind in self._declared.items() if kind in ("str", "json", "bool", "time") or "%" in kind}
        self.evidence |= {index: TEXT if index in settled else inference.UNSEEN for index in wanted}
        self._blank |= set(wanted)

        def survey(block: Block) -> list[tuple[Evidence, _Surveyed]]:
            columns = dict(zip(wanted, self._cells.columns(block, wanted), strict=True))
            short = {i: cells for i, cells in columns.items() if len(cells) < 2000 and self.evidence[i].fits != ()}
            known = inference.survey_together(short) if len(short) > 20 else {}
            return [self._surveyed(index, cells, known.get(index)) for index, cells in columns.items()]

        with closing(self._each_block(survey, wanted, _threads())) as results:
            for found in results:
                for index, (evidence, (column, _)) in zip(wanted, found, strict=True):
                    self.evidence[index] &= evidence
                    if column.null_count < len(column):
                        self._blank.discard(index)
                yield [surveyed for _, surveyed in found]
        self.evidence |= dict.fromkeys(self._marked_as_text(wanted), TEXT)

    def _surveyed(
        self, index: int, cells: pa.Array, known: tuple[Evidence, pa.Array] | None
    ) -> tuple[Evidence, _Surveyed]:
        """Keep the values, unless they are in doubt or lack digits that the declared type would keep or refuse."""
        declared, is_text = self._declared.get(index, ""), self.evidence[index].fits == ()
        evidence, values = (TEXT, None) if is_text else known or inference.survey(cells, exact=not declared)
        needs_text = declared == "decimal" or ("int" in declared and values and pa.types.is_floating(values.type))
        if not evidence.fits or evidence.contested or needs_text:
            return evidence, _Surveyed(cells, None)
        return evidence, _Surveyed(values, evidence.fits[0])

    def _marked_as_text(self, wanted: Iterable[int]) -> list[int]:
        """Return the columns that look typed, but whose first value stands in quotes that it does not need.

        Beside marks such as NA, it is the first value that needs no quotes, and a column without one is text too.
        flowline saves ["1,234", "NA"] so.
        """
        undecided = {index for index in wanted if self.evidence[index].fits and index not in self._declared}
        if not self._node.quotes and (name := next((self.names[i] for i in undecided if self.evidence[i].gaps), None)):
            raise DataError(
                f"The column {name!r} has marks such as NA among its values, and with quotes=False nothing tells if "
                f"it is text. Name the mark in na= if it means a missing value, or pass types={{{name!r}: str}}."
            )
        if not (undecided and self.head.quotes_sparingly and self._cells.has_quotes):
            return []
        marked, no_values = [], {"", *spelling.MISSING, *self._node.na}
        with closing(self._cells.records()) as records:
            for record in records:
                for index in [i for i in undecided if i < len(record.cells)]:
                    needs_quotes = self.head.dialect.delimiter in (cell := record.cells[index])
                    if cell.strip() in no_values or (needs_quotes and self.evidence[index].gaps):
                        continue
                    undecided.remove(index)
                    if record.quoted[index] and not needs_quotes:
                        marked.append(index)
                if not undecided:
                    break
        return [*marked, *undecided]

    def spellings(self, wanted: Iterable[int]) -> dict[int, str | None]:
        context = self._node.decimal, self.head.dialect.delimiter, lambda: self.look_at(range(len(self.names)))
        try:
            return {index: inference.choose(self.names[index], self._narrowed(index), *context) for index in wanted}
        except inference.AmbiguousValueError as error:
            index = self.names.index(error.column)
            with self._cells.numbered_errors(), closing(self._cells.records()) as records:
                line = next(record.line for record in records if error.is_about("".join(record.cells[index:][:1])))
                raise BadRowError(line, f"is ambiguous. {error}".removesuffix("."), self.head.offset) from None

    def _narrowed(self, index: int) -> Evidence:
        """A column declared as integers cannot have a decimal mark, which may settle what its commas are."""
        evidence = self.evidence[index]
        if "int" in self._declared.get(index, "") and not self._node.decimal:
            whole = [whole for whole, _ in spelling.NUMBERS.values() if whole in (evidence.fits or ())]
            if len(whole) == 1 and "," in whole[0]:
                return Evidence(tuple(whole))
        return evidence

    def _typed(self, index: int, spelled: str | None, cells: pa.Array) -> pa.Array:
        if declared := self._declared.get(index):
            return convert(cells, declared, self.names[index], spelled, self._node.decimal)
        if spelled is None:
            return pa.nulls(len(cells)) if index in self._blank else cells
        try:
            return spelling.read(cells, spelled)
        except spelling.MisfitError:
            raise DataError(_CHANGED) from None


def _threads() -> int:
    return int(min(pa.cpu_count(), os.cpu_count() or 1, 8))
