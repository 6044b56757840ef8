"""Refuses to save what a CSV file or a sheet would give back as something else."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowline.io.errors import DataError
from flowline.io.table.kinds import is_json, is_text, sort_of
from flowline.io.table.spool import Spool
from flowline.io.table.values import values_of


def refuse_unkept_types(spool: Spool, declared: Any, format_name: str) -> None:
    """Refuse columns that would load back as mere text, unless their declared type says what is wanted."""
    for name, kind in zip(spool.schema.names, spool.schema.types, strict=True):
        for part in spool.column(name) if pa.types.is_date(kind) or pa.types.is_timestamp(kind) else ():
            values_of(pa.array([pc.min(part), pc.max(part)], kind), name)  # Raises for a year of five digits.
        kept = is_text(kind) or pa.types.is_null(kind) or pa.types.is_decimal(kind) or pa.types.is_primitive(kind)
        if is_json(kind) and name not in declared:
            raise DataError(
                f"The column {name!r} holds lists, arrays or dicts, which {format_name} has not. "
                f'Use Parquet, or pass types={{{name!r}: "json"}} to save and load them as JSON.'
            )
        if not is_json(kind) and (not kept or (format_name == "CSV" and pa.types.is_duration(kind))):
            raise DataError(
                f"The column {name!r} holds {kind}, which {format_name} has not. "
                f"Use Parquet, or pass types={{{name!r}: str}} to save it as text."
            )


def refuse_other_sort(spool: Spool, name: str, held: pa.DataType) -> None:
    """Refuse to append what would turn a whole column into text, or would itself load as something else."""
    old, new = sort_of(held), sort_of(spool.schema.field(name).type)
    if old != new and not spool.is_blank(name):
        raise DataError(
            f"The column {name!r} holds {old}, but the new rows have {new} there. "
            "Convert them, or declare the column's type with types=."
        )
