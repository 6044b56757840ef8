"""Holds a table of any size until all of it has been seen."""

from __future__ import annotations

import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa

from flowline.io.table.widening import common_schema, conform

_MEMORY_BYTES = 16 << 20
_WIDE = 64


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
        self._held: list[pa.Table | tuple[int, int]] = []
        self._held_bytes = 0
        self._file: BinaryIO | None = None
        self._map: pa.Buffer | None = None
        self._wide: dict[tuple[int, int], pa.Table] = {}

    def add(self, batch: pa.Table, *, in_memory: bool = False) -> None:
        if self._held:
            self.sparse |= set(batch.schema.names) != set(self.schema.names)
            self.schema = common_schema(self.schema, batch.schema, or_text=self._or_text)
        else:
            self.schema = batch.schema
        self.count += len(batch)
        self._held_bytes += 0 if in_memory else batch.get_total_buffer_size()
        if self._held_bytes <= _MEMORY_BYTES:
            self._held.append(batch)
            return
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        start, self._map = file.seek(0, os.SEEK_END), None
        with pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_table(batch)
        self._held.append((start, file.tell() - start))

    def batches(self) -> Iterator[pa.Table]:
        """Yield the batches in the common schema."""
        for held in self._held:
            if isinstance(held, tuple):
                assert self._file is not None
                self._file.seek(held[0])
                held = pa.ipc.open_stream(self._file.read(held[1])).read_all()
            yield conform(held, self.schema)

    def column(self, name: str) -> Iterator[pa.ChunkedArray]:
        """Yield one column of each batch, at a cost that does not grow with the other columns."""
        field = self.schema.field(name)
        for held in self._held:
            batch = self._mapped(held) if isinstance(held, tuple) else held
            index = batch.schema.get_field_index(name)
            part = batch.column(index) if index >= 0 else pa.chunked_array([pa.nulls(len(batch))])
            yield part if part.type == field.type else conform(pa.table([part], [name]), pa.schema([field]))[0]

    def _mapped(self, span: tuple[int, int]) -> pa.Table:
        if (batch := self._wide.get(span)) is None:
            assert self._file is not None
            self._file.flush()
            if (mapped := self._map) is None:
                mapped = pa.py_buffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
            batch = pa.ipc.open_stream(mapped.slice(*span)).read_all()
            if batch.num_columns > _WIDE:  # Opening a batch takes time for each of its columns.
                self._map, self._wide[span] = mapped, batch
        return batch

    def is_blank(self, name: str) -> bool:
        return all(part.null_count == len(part) for part in self.column(name))

    def close(self) -> None:
        self._held, self._wide, self._map = [], {}, None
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
