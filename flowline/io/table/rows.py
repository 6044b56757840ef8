"""Turns Arrow tables into Python rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import pyarrow as pa

from flowline.io.errors import DataError
from flowline.io.names import check_names, listed
from flowline.io.table.values import values_of

# Python values of this many rows stay in the processor's cache while a pipeline reads them.
_SLICE_ROWS = 4096


def tables_of(frame: Any) -> Iterator[pa.Table]:
    """The contents of an Arrow table, batch or reader, or of a Polars frame. There is at least one table."""
    if isinstance(frame, pa.RecordBatchReader):
        yield from map(pa.table, frame)
        yield frame.schema.empty_table()
    elif isinstance(frame, pa.Table | pa.RecordBatch):
        yield pa.table(frame)
    else:
        yield frame.lazy().collect().to_arrow()


def records_of(frame: Any) -> Iterator[dict[str, Any]]:
    for table in tables_of(frame):
        check_names(table.schema.names)
        for batch in in_slices([table]):
            yield from as_records(batch)


def without_index(batch: pa.Table) -> pa.Table:
    """Drop the row numbers that pandas stored beside the columns."""
    index = batch.schema.get_field_index("__index_level_0__")
    if index < 0 or not pa.types.is_integer(batch.schema.types[index]):
        return batch
    return batch.remove_column(index).replace_schema_metadata(None)


def in_slices(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for batch in batches:
        for start in range(0, len(batch), _SLICE_ROWS):
            yield batch.slice(start, _SLICE_ROWS)


def as_tuples(batch: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*map(values_of, batch.columns, batch.schema.names), strict=True)


def as_records(batch: pa.Table) -> list[dict[str, Any]]:
    batch = without_index(batch)
    return list(map(dict, map(zip, repeat(batch.schema.names), as_tuples(batch))))


def as_values(batch: pa.Table) -> list[Any]:
    batch = without_index(batch)
    if batch.num_columns > 1:
        raise DataError(f'exposed_type="values" needs one column, but the columns are: {listed(batch.schema.names)}.')
    return values_of(batch[0], batch.schema.names[0]) if batch.num_columns else []
