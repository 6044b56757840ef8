"""Holds a table of any size until all of it has been seen."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa

from flowline.io.table.widening import common_schema, conform

_MEMORY_BYTES = 16 << 20


def for_width(size: int, columns: int) -> int:
    """Scale the bytes of a batch to its table: each column of each batch has a fixed cost, so wide ones are larger."""
    return size * min(1 + columns // 100, 16)


class Spool:
    """Batches, kept in a temporary file once they outgrow memory, and the schema that holds them all."""

    def __init__(self, *, or_text: bool = False) -> None:
        self.schema = pa.schema([])
        self.count = 0
        #: Whether the columns were only numbered, and whether some records lacked some keys.
        self.unnamed = self.sparse = False
        self._or_text = or_text
        #: Each batch itself, or where each of its columns is in the file, so that one can be read without the rest.
        self._held: list[pa.Table | dict[str, tuple[int, int]]] = []
        self._held_bytes = 0
        self._file: BinaryIO | None = None

    def add(self, batch: pa.Table, *, in_memory: bool = False) -> None:
        if self._held:
            self.sparse |= set(batch.schema.names) != set(self.schema.names)
            self.schema = common_schema(self.schema, batch.schema, or_text=self._or_text)
        else:
            self.schema = batch.schema
        self.count += len(batch)
        self._held_bytes += 0 if in_memory else batch.get_total_buffer_size()
        in_file = self._held_bytes > _MEMORY_BYTES and batch.num_columns
        self._held.append({name: self._write(batch[name]) for name in batch.schema.names} if in_file else batch)

    def _write(self, column: pa.ChunkedArray) -> tuple[int, int]:
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        start, table = file.seek(0, os.SEEK_END), pa.table({"": column})
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        return start, file.tell() - start

    def _read(self, start: int, size: int) -> pa.ChunkedArray:
        assert self._file is not None
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(size)).read_all()[0]

    def batches(self, schema: pa.Schema | None = None) -> Iterator[pa.Table]:
        """Yield the batches in the common schema, or in a part of it."""
        schema = self.schema if schema is None else schema
        for held in self._held:
            if isinstance(held, dict):
                names = [name for name in schema.names if name in held] or list(held)[:1]
                held = pa.table({name: self._read(*held[name]) for name in names})
            yield conform(held, schema)

    def column(self, name: str) -> Iterator[pa.ChunkedArray]:
        return (batch[0] for batch in self.batches(pa.schema([self.schema.field(name)])))

    def is_blank(self, name: str) -> bool:
        return all(part.null_count == len(part) for part in self.column(name))

    def close(self) -> None:
        self._held = []
        if self._file:
            self._file.close()


def regrouped(batches: Iterable[pa.Table], rows: int, size: int) -> Iterator[pa.Table]:
    """Join and cut batches of one schema into groups of about `rows` rows or `size` bytes, whichever is less."""
    group: list[pa.Table] = []
    filled = 0.0
    for batch in batches:
        weight = max(1 / rows, batch.nbytes / max(len(batch), 1) / size)
        step = max(int(1 / weight), 1)
        for start in range(0, len(batch), step):
            group.append(batch.slice(start, step))
            filled += len(group[-1]) * weight
            if filled > 0.9:
                yield pa.concat_tables(group)
                group, filled = [], 0.0
    if group:
        yield pa.concat_tables(group)
