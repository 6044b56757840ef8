"""Gives the columns of a CSV file their types, which depend on every row."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, TypeVar

import pyarrow as pa
from more_itertools import peekable

from flowline.io.csv.cells import Block, CSVCells
from flowline.io.csv.options import CSVOptions
from flowline.io.errors import DataError
from flowline.io.table import inference, spelling
from flowline.io.table.converting import convert
from flowline.io.table.declared import declared_types
from flowline.io.table.inference import TEXT, Evidence
from flowline.io.table.layout import column_names
from flowline.io.table.node import Pick
from flowline.io.table.wide import survey_all
from flowline.io.table.widening import concatenate

T = TypeVar("T")
R = TypeVar("R")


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
        """Return the whole table, from one pass over the file."""
        every = range(len(self.names))
        with self._cells.numbered_errors():
            surveyed = list(self._survey(every))
            wanted = self._present()
            spellings = self.spellings(wanted)

            def finish(found: list[tuple[pa.Array, Evidence, Any]]) -> pa.Table:
                columns = [self._typed(index, spellings[index], *found[index]) for index in wanted]
                found.clear()
                return pa.table(columns, [self.names[index] for index in wanted])

            return concatenate([finish(found) for found in surveyed] or [self._empty(wanted)])

    def scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        """Yield batches from a second pass, after a first has settled the types."""
        with self._cells.numbered_errors():
            self.look_at(self._optional)
            position = {self.names[index]: index for index in self._present()}
            wanted = [position[name] for name in pick(list(position))]
            self.look_at(wanted)
            spellings = self.spellings(wanted)

            def batch(block: Block) -> pa.Table:
                columns = zip(wanted, self._cells.columns(block, wanted), strict=True)
                return pa.table(
                    [self._typed(i, spellings[i], cells) for i, cells in columns], [self.names[i] for i in wanted]
                )

            empty = True
            with closing(self._cells.blocks()) as blocks, closing(ahead(batch, blocks if wanted else [], 1)) as batches:
                for table in batches:
                    empty = False
                    yield table
            if empty:
                yield self._empty(wanted)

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

    def _survey(self, wanted: Sequence[int]) -> Generator[list[tuple[pa.Array, Evidence, Any]], None, None]:
        unseen = Evidence()
        self.evidence |= {index: TEXT if self._needs_no_survey(index) else unseen for index in wanted}
        self._blank |= set(wanted)

        def survey(block: Block) -> list[tuple[pa.Array, Evidence, Any]]:
            columns = dict(zip(wanted, self._cells.columns(block, wanted), strict=True))
            undecided = [index for index in wanted if self.evidence[index].fits != ()]
            found = dict(zip(undecided, survey_all([columns[index] for index in undecided]), strict=True))
            return [(cells, *found.get(index, (TEXT, None))) for index, cells in columns.items()]

        threads = min(pa.cpu_count(), os.cpu_count() or 1, 8)
        with (
            closing(self._cells.blocks()) as blocks,
            closing(ahead(survey, blocks if wanted else [], threads)) as results,
        ):
            for found in results:
                for index, (cells, evidence, _) in zip(wanted, found, strict=True):
                    self.evidence[index] &= evidence
                    if cells.null_count < len(cells):
                        self._blank.discard(index)
                yield found
        self.evidence |= dict.fromkeys(self._marked_as_text(wanted), TEXT)

    def _needs_no_survey(self, index: int) -> bool:
        declared = self._declared.get(index, "")
        return declared in ("str", "json", "bool", "time") or "%" in declared

    def _marked_as_text(self, wanted: Iterable[int]) -> list[int]:
        """Return the columns that look typed, but whose first value stands in quotes that it does not need."""
        open_columns = {index for index in wanted if self.evidence[index].fits and index not in self._declared}
        marked = []
        if open_columns and self.head.quotes_sparingly and self._cells.has_quotes:
            dialect = self.head.dialect
            with closing(self._cells.records()) as records:
                for record in records:
                    cells = record.cells
                    if settled := {
                        i for i in open_columns if i < len(cells) and cells[i].strip() not in ("", *self._node.na)
                    }:
                        quoted = record.quoted
                        marked += [
                            index for index in settled if quoted[index] and dialect.delimiter not in cells[index]
                        ]
                        if not (open_columns := open_columns - settled):
                            break
        return marked

    def spellings(self, wanted: Iterable[int]) -> dict[int, str | None]:
        choose = partial(
            inference.choose,
            decimal=self._node.decimal,
            delimiter=self.head.dialect.delimiter,
            others=lambda: self.look_at(range(len(self.names))),
        )
        return {index: choose(self.names[index], self._narrowed(index)) for index in wanted}

    def _narrowed(self, index: int) -> Evidence:
        """A column declared as integers cannot have a decimal mark, which may settle what its commas are."""
        evidence = self.evidence[index]
        if "int" in self._declared.get(index, "") and not self._node.decimal:
            whole = [whole for whole, _ in spelling.NUMBERS.values() if whole in (evidence.fits or ())]
            if len(whole) == 1 and "," in whole[0]:
                return Evidence(tuple(whole))
        return evidence

    def _typed(
        self, index: int, spelled: str | None, cells: pa.Array, found: Evidence = TEXT, values: Any = None
    ) -> Any:
        if declared := self._declared.get(index):
            return convert(cells, declared, self.names[index], spelled, self._node.decimal)
        if spelled is None:
            return pa.nulls(len(cells)) if index in self._blank else cells
        if found.fits and found.fits[0] == spelled:
            return values
        try:
            return spelling.read(cells, spelled)
        except spelling.MisfitError:
            raise DataError("The file changed while it was being read.") from None
