"""Reads and writes Parquet."""

from __future__ import annotations

import io
import json
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial, reduce
from itertools import chain
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import divide, peekable

from flowline import storage
from flowline.io.errors import DataError, as_data_error, located
from flowline.io.formats import FORMATS, check_start
from flowline.io.names import check_names, match_names
from flowline.io.parquet.folders import parts_at
from flowline.io.table import inference, spelling
from flowline.io.table.converting import with_declared_types
from flowline.io.table.kinds import has_labels, is_list, is_plain
from flowline.io.table.node import Pick
from flowline.io.table.rows import without_index
from flowline.io.table.spool import Spool, regrouped
from flowline.io.table.widening import common_schema, conform

Keys = dict[str, pa.Scalar]
Piece = Callable[..., Generator[pa.Table, None, None]]
_GROUP_ROWS, _GROUP_BYTES = 1 << 18, 32 << 20
_BATCH_ROWS, _BATCH_BYTES = 1 << 17, 8 << 20


@contextmanager
def _parsed(file: BinaryIO) -> Iterator[pq.ParquetFile]:
    # Arrow's own file needs no interpreter lock, so columns are read side by side. On Windows it blocks a save.
    local = isinstance(file, io.BufferedReader) and isinstance(file.name, str) and os.name != "nt"
    try:
        with pa.OSFile(file.name) if local else nullcontext(file) as source:
            # Microseconds, since nanoseconds would wrap around for dates such as 9999-12-31 in Spark's old timestamps.
            yield pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20, coerce_int96_timestamp_unit="us")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if getattr(error, "errno", None):  # Arrow reports some damage as an OSError, but without a number.
            raise
        file.seek(0)
        check_start(FORMATS["parquet"], file)  # Only now, since at a URL it costs a request.
        raise DataError(f"It is not a whole Parquet file: {error}") from error


@contextmanager
def _opened(location: storage.Location, name: str = "") -> Iterator[pq.ParquetFile]:
    path = storage.child(location, name) if name else location
    with located(storage.resolve(path)), storage.reading(path, sparse=True) as file, _parsed(file) as parquet:
        yield parquet


def _group_sizes(parquet: pq.ParquetFile) -> list[int]:
    """The rows of each row group. Some writers leave the footer's total of them wrong."""
    return [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]


def _named_range(schema: pa.Schema) -> dict[str, Any] | None:
    """pandas stores evenly spaced labels, such as those of `set_index("id")`, in its notes and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = (index for index in indexes if isinstance(index, dict) and isinstance(index.get("name"), str))
    return next((index for index in ranges if index["name"] not in schema.names), None)


def _schema(parquet: pq.ParquetFile) -> pa.Schema:
    schema = parquet.schema_arrow
    check_names(schema.names)
    for field in schema:
        # Once Ray is imported, Arrow knows this type, and reading its values would run code from the file.
        if not is_plain(field.type) and "extension<ray.data.arrow_pickled_object" in str(field.type):
            raise DataError(f"The column {field.name!r} holds objects that Ray pickled, which are unsafe to load.")
    if (labels := _named_range(schema)) is None:
        return schema
    notes, name = schema.pandas_metadata, labels["name"]
    about = {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    notes |= {"index_columns": [name], "columns": [*notes["columns"], about]}
    if len(range(labels["start"], labels["stop"], labels["step"])) != sum(_group_sizes(parquet)):
        return schema  # The notes were copied from another table.
    return schema.append(pa.field(name, pa.int64())).with_metadata(schema.metadata | {b"pandas": json.dumps(notes)})


def _batches(parquet: pq.ParquetFile, names: list[str], groups: range | None) -> Iterator[pa.Table]:
    """Yield these row groups in small batches, or without `groups` the whole file as one."""
    labels = _named_range(parquet.schema_arrow)
    if labels is None or labels["name"] not in names:
        yield from _stored_batches(parquet, names, groups)
        return
    before = sum(_group_sizes(parquet)[: groups.start if groups else 0])
    start, step = labels["start"] + before * labels["step"], labels["step"]
    for batch in _stored_batches(parquet, names + parquet.schema_arrow.names[:1], groups):
        yield batch.append_column(labels["name"], pa.array(start + step * np.arange(len(batch), dtype=np.int64)))
        start += step * len(batch)


def _stored_batches(parquet: pq.ParquetFile, names: list[str], groups: range | None) -> Iterator[pa.Table]:
    # By position, since Arrow takes the name "a.b" to include the field b of a column a.
    paths = parquet.reader.column_paths
    wanted = set(names)
    leaves = [index for index, path in enumerate(paths) if path[0] in wanted]
    if groups is None:
        yield parquet.reader.read_all(column_indices=leaves)
    for group in groups or ():
        details = parquet.metadata.row_group(group)
        chunks = map(details.column, leaves)
        size = sum(max(chunk.total_uncompressed_size, chunk.num_values * 8) for chunk in chunks)
        rows = max(min(_BATCH_ROWS, _BATCH_BYTES * details.num_rows // (size + 1)), 1)
        yield from map(pa.table, parquet.reader.iter_batches(rows, [group], column_indices=leaves))


class _Reading:
    """What is read of a table: the picked columns of its whole schema, in their declared types."""

    def __init__(self, schema: pa.Schema, pick: Pick, types: Any) -> None:
        self.schema, self.types = schema, types
        self.wanted = pa.schema(map(schema.field, pick(schema.names)), schema.metadata)

    def _finished(self, batch: pa.Table) -> pa.Table:
        return with_declared_types(conform(batch, self.wanted), self.types, self.schema.names)

    def no_rows(self) -> Iterator[pa.Table]:
        yield self._finished(_no_rows(self.wanted))

    def rows(self, parquet: pq.ParquetFile, groups: range | None, keys: Keys) -> Iterator[pa.Table]:
        """`keys` has the columns that the names of a part's folders give."""
        stored = _schema(parquet).names
        # A part that has none of the wanted columns still has its number of rows.
        names = list(set(self.wanted.names).intersection(stored)) or stored[:1]
        for batch in _batches(parquet, names, groups):
            for key, value in keys.items():
                if key not in stored:
                    batch = batch.append_column(key, pa.repeat(value, len(batch)))
            yield self._finished(batch)


def scan(
    location: storage.Location, pick: Pick, types: Any, *, whole_files: bool = False
) -> Generator[pa.Table, None, None]:
    reading: _Reading | None = None
    parts: dict[str, Keys] = {"": {}}
    if listing := parts_at(location):
        location, (schema, parts) = listing[0], _folder_schema(*listing)
        yield from (reading := _Reading(schema, pick, types)).no_rows()
    for name, keys in parts.items():
        with _opened(location, name) as parquet:
            reading = reading or _Reading(_schema(parquet), pick, types)
            groups = None if whole_files else range(parquet.num_row_groups)
            yield from reading.rows(parquet, groups, keys) if any(_group_sizes(parquet)) else reading.no_rows()


def row_count(location: storage.Location) -> int:
    count, (location, names) = 0, parts_at(location) or (location, [""])
    for name in names:
        with _opened(location, name) as parquet:
            count += sum(_group_sizes(parquet))
    return count


def pieces(location: storage.Location, types: Any, most: int | None = None) -> list[Piece]:
    """Split `scan` into a function for each row group, or for up to `most` runs of them in each file.

    Another process can call them. Without a `pick`, they give all columns.
    """
    if listing := parts_at(location):
        location, (schema, parts) = listing[0], _folder_schema(*listing)
    else:
        with _opened(location) as parquet:
            schema, parts = _schema(parquet), {"": {}}
    found: list[Piece] = []
    for name, keys in parts.items():
        with _opened(location, name) as parquet:
            filled = [group for group, size in enumerate(_group_sizes(parquet)) if size]
        for run in map(list, divide(min(most or len(filled), len(filled)), filled) if filled else ()):
            found.append(partial(_piece, schema, types, location, name, range(run[0], run[-1] + 1), keys))
    return found or [partial(_piece, schema, types, location, "", range(0), {})]


def _piece(
    schema: pa.Schema, types: Any, location: storage.Location, name: str, groups: range, keys: Keys, pick: Pick = list
) -> Generator[pa.Table, None, None]:
    reading = _Reading(schema, pick, types)
    if not groups:
        yield from reading.no_rows()
        return
    with _opened(location, name) as parquet:
        yield from reading.rows(parquet, groups, keys)


def _no_rows(schema: pa.Schema) -> pa.Table:
    return pa.table([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def _folder_schema(folder: storage.Location, parts: list[str]) -> tuple[pa.Schema, dict[str, Keys]]:
    """Return the columns of all the parts, and for each part the values of the keys in the folders' names."""
    pairs = [dict(_key_and_value(level) for level in name.split("/")[:-1] if "=" in level) for name in parts]
    keys = {key: _key_values([pair.get(key) for pair in pairs]) for key in dict.fromkeys(chain.from_iterable(pairs))}
    schemas = []
    for name in parts:
        with _opened(folder, name) as parquet:
            schema = without_index(_no_rows(_schema(parquet))).schema.remove_metadata()
        schemas.append(pa.schema([*schema, *((key, keys[key].type) for key in keys if key not in schema.names)]))
    values = {name: {key: keys[key][number] for key in keys} for number, name in enumerate(parts)}
    return reduce(common_schema, schemas) if schemas else pa.schema([]), values


def _key_and_value(level: str) -> tuple[str, str | None]:
    key, _, value = level.partition("=")
    return unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)


def _key_values(texts: list[str | None]) -> pa.Array:
    cells = pa.array(texts, pa.string())
    evidence, values = inference.survey(cells)
    typed = evidence.fits and evidence.fits[0] in (spelling.INTEGER, spelling.BOOLEAN, "ISO date")
    return values if typed and not evidence.gaps else cells


def _writable(kind: pa.DataType) -> pa.DataType:
    """The type to store, which Parquet can hold and give back."""
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
        # A row group has one dictionary for all its batches, whose codes might no longer fit when it is read.
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    if pa.types.is_struct(kind):
        fields = [field.with_type(_writable(field.type)) for field in kind]
        return pa.struct(fields) if fields else pa.map_(pa.string(), pa.null())  # Parquet has no empty struct.
    if pa.types.is_map(kind) and (items := _writable(kind.item_type)) != kind.item_type:
        return pa.map_(kind.key_type, items)
    if is_list(kind) and (items := _writable(kind.value_type)) != kind.value_type:
        return pa.list_(items)
    return kind


def _repeats(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary of the values would pay. Building one in vain takes most of the time of writing."""
    if pa.types.is_dictionary(column.type):
        return True
    with suppress(pa.ArrowNotImplementedError):
        return bool(len(column[:8192].unique()) < 0.7 * len(column[:8192]))
    return False


def write(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    if not all(map(is_plain, schema.types)):
        schema = pa.schema([field.with_type(_writable(field.type)) for field in schema], schema.metadata)
    groups = peekable(regrouped(batches, _GROUP_ROWS, _GROUP_BYTES))
    coded: list[str] | bool = True
    if groups and len(groups.peek()) >= 1000:  # With fewer rows, finding out takes longer than it can save.
        coded = [name for name in schema.names if _repeats(groups.peek()[name])]
    with (
        as_data_error("Parquet cannot hold this table", pa.ArrowNotImplementedError, pa.ArrowInvalid),
        pq.ParquetWriter(file, schema, use_dictionary=coded) as writer,
    ):
        for group in groups:
            writer.write_table(conform(group, schema))


def _renamed(spool: Spool, present: list[str]) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the new rows under the names that the table has for their columns."""
    empty = without_index(_no_rows(spool.schema))
    given = empty.schema.names
    if spool.unnamed and present and len(given) != len(present):
        raise DataError(f"The rows have {len(given)} columns without names, and the table has {len(present)}.")
    matches = dict(zip(given, present, strict=False)) if spool.unnamed else match_names(given, present)
    names = [matches.get(name, name) for name in given]
    return empty.rename_columns(names).schema, (without_index(b).rename_columns(names) for b in spool.batches())


def extend(old: BinaryIO | None, new: BinaryIO, spool: Spool) -> None:
    if old is None:
        write(new, spool.schema, spool.batches())
        return
    with _parsed(old) as parquet:
        stored = without_index(_no_rows(_schema(parquet))).schema
        added, batches = _renamed(spool, stored.names)
        schema = common_schema(stored, added)
        if has_labels(stored):
            schema = schema.with_metadata(stored.metadata)
        else:  # What pandas noted about its row numbers no longer holds.
            schema = schema.with_metadata({k: v for k, v in (stored.metadata or {}).items() if k != b"pandas"})
        kept = _batches(parquet, stored.names, range(parquet.num_row_groups))
        write(new, schema, (conform(batch, schema) for batch in chain(kept, batches)))


def add_part(folder: storage.Location, spool: Spool) -> None:
    stored = _folder_schema(*parts_at(folder) or (folder, []))[0]
    schema, batches = _renamed(spool, stored.names)
    common_schema(stored, schema)  # A part that clashes would make the whole folder unreadable.
    if spool.count:
        with storage.writing(storage.child(folder, f"part-{time.time_ns()}-{os.urandom(4).hex()}.parquet")) as file:
            write(file, schema, batches)
