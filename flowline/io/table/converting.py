"""Gives a column the type that the user declared, or refuses with the value that does not fit."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowline.io.documents.json_reading import loads
from flowline.io.errors import DataError, brief
from flowline.io.table import inference, spelling
from flowline.io.table.columns import column_of, json_column, text_column
from flowline.io.table.declared import declared_types
from flowline.io.table.kinds import has_labels, is_json, is_text, sort_of
from flowline.io.table.values import values_of
from flowline.io.table.widening import in_column

_TYPES = {"int": pa.int64(), "float": pa.float64(), "date": pa.date32(), "time": pa.time64("us")}
_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")


def with_declared_types(batch: pa.Table, types: Any, all_names: list[str]) -> pa.Table:
    if not (declared := declared_types(types, all_names)):
        return batch
    columns = [
        convert(column, declared[name], name) if name in declared else column
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    ]
    return pa.table(columns, batch.schema.names, metadata=batch.schema.metadata if has_labels(batch.schema) else None)


def convert(column: Any, declared: str, name: str, spelled: str | None = None, decimal: str | None = None) -> pa.Array:
    """Return the column as the declared type. `spelled` is the spelling of a column of text, where that is known."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()

    def attempt(part: pa.Array) -> pa.Array | None:
        try:
            return _convert(part, declared, spelled, decimal)
        except (ValueError, ArithmeticError, pa.ArrowException):
            return None

    with in_column(name):
        if declared == "str":
            return column if is_text(column.type) else text_column(values_of(column, name))
        if is_text(column.type) and declared in ("date", "datetime") and not spelled:
            evidence = inference.survey(column.cast(pa.string()))[0]
            spelled = None if evidence.marks else inference.choose(name, evidence)
        if (converted := attempt(column)) is not None:
            return converted
    while len(column) > 1:
        half = len(column) // 2
        column = column[:half] if attempt(column[:half]) is None else column[half:]
    hints = {"date": ", or a format such as '%d/%m/%Y' as its type", "float": ', or decimal="," for decimal commas'}
    raise DataError(
        f"The column {name!r} is declared as {declared}, but holds {brief(values_of(column)[0])}. "
        f"Pass na= if that stands for a missing value{hints.get(declared.removesuffix('time'), '')}."
    )


def _convert(column: pa.Array, declared: str, spelled: str | None, decimal: str | None) -> pa.Array:
    if declared == "json":
        if not is_text(column.type):
            return column if is_json(column.type) else json_column(values_of(column))
        texts = spelling.tidy(column)
        for text in texts.drop_null().to_pylist():
            loads(text)
        return texts.cast(pa.json_())
    if is_text(column.type):
        is_number = re.search("int|float|decimal", declared)
        column = spelling.typed_cells(column, spelling.MISSING if is_number else spelling.MISSING_OR_NAN)
        column = _parsed(column, declared, spelled, decimal)
    if "%" in declared or declared == "datetime":
        if pa.types.is_timestamp(column.type) or ("%" in declared and pa.types.is_date(column.type)):
            return column
        return lossless_cast(column, pa.timestamp("us"))
    if declared == "decimal":
        if pa.types.is_decimal(column.type):
            return column
        return column_of([None if value is None else Decimal(str(value)) for value in values_of(column)])
    kind = _TYPES.get(declared) or pa.type_for_alias(declared)
    if column.type == kind:
        return column
    if pa.types.is_floating(kind) and (pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)):
        rounded = _via_text(column).cast(kind)  # To declare a float is to ask for rounding, but not for infinity.
        if pc.any(pc.and_(pc.is_inf(rounded), pc.is_finite(_via_text(column)))).as_py():
            raise ValueError
        return rounded
    try:
        return lossless_cast(column, kind)
    except ValueError:
        if declared != "int":
            raise
        return lossless_cast(column, pa.decimal128(38, 0))


def _parsed(cells: pa.Array, declared: str, spelled: str | None, decimal: str | None) -> pa.Array:
    if cells.null_count == len(cells) and "%" not in declared:
        return pa.nulls(len(cells))
    if "%" in declared:
        return spelling.read(cells, declared)
    if declared == "bool":
        lower = pc.utf8_lower(cells)
        if not pc.all(pc.is_in(lower.drop_null(), pa.array(_TRUE + _FALSE))).as_py():
            raise ValueError
        return pc.if_else(lower.is_valid(), pc.is_in(lower, pa.array(_TRUE)), None)
    if declared == "time":
        return spelling.read(pc.replace_substring_regex(cells, r"^(\d\d:\d\d)$", r"\1:00"), spelling.TIME)
    if declared in ("date", "datetime"):
        return spelling.read(cells, spelled or "ISO us None")
    bare = spelling.bare_numbers(cells, spelling.MARKS.get(spelled or "") or decimal or ".")
    if declared.startswith("float"):
        floats = bare.cast(pa.float64())
        if pc.any(pc.and_not(pc.is_inf(floats), pc.match_substring(bare, "inf", ignore_case=True))).as_py():
            raise ValueError
        return floats
    if declared != "decimal" and pc.all(pc.match_substring_regex(bare, r"^-?\d{1,18}$")).as_py():
        return bare.cast(pa.int64())
    return column_of([None if text is None else Decimal(text) for text in bare.to_pylist()])


def _via_text(column: pa.Array) -> pa.Array:
    """Arrow's direct cast of a decimal can miss the nearest float."""
    return column.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(column.type) else column


def lossless_cast(column: Any, kind: pa.DataType) -> Any:
    """Cast among numbers or among times, and raise `ValueError` if that would change a value."""
    if column.type == kind or column.null_count == len(column):
        return column if column.type == kind else pa.nulls(len(column), kind)
    if _group(column.type) != _group(kind) or _group(kind) == "text":
        raise ValueError(f"{column.type} is no {kind}")
    try:
        if pa.types.is_decimal(kind) and not pa.types.is_decimal(column.type):
            return column.cast(pa.string()).cast(kind)
        cast = _via_text(column).cast(kind) if pa.types.is_floating(kind) else column.cast(kind)
        back = cast.cast(pa.string()).cast(column.type) if pa.types.is_decimal(column.type) else cast.cast(column.type)
        changed = pc.and_(pc.not_equal(back, column), pc.equal(column, column))
    except pa.ArrowException as error:
        raise ValueError(str(error)) from error
    if pc.any(changed).as_py():
        raise ValueError(f"{kind} would change a value")
    return cast


def _group(kind: pa.DataType) -> str:
    return "numbers" if pa.types.is_boolean(kind) else sort_of(kind)
