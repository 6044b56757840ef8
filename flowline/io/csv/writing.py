"""Writes tables as CSV that reads back with the same values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import map_reduce

from flowline.io.csv.dialect import NEEDS_QUOTES, default_delimiter
from flowline.io.csv.options import CSVOptions
from flowline.io.csv.reading import TypedCSV, ahead
from flowline.io.decoding import continue_text, write_text
from flowline.io.errors import DataError, brief
from flowline.io.names import columns_to_fill
from flowline.io.table import inference, spelling
from flowline.io.table.columns import text_column
from flowline.io.table.declared import declared_types
from flowline.io.table.kinds import is_json, is_text
from flowline.io.table.refusals import refuse_other_sort, refuse_unkept_types
from flowline.io.table.spool import Spool, for_width, regrouped
from flowline.io.table.values import values_of


@dataclass(frozen=True)
class _Style:
    delimiter: str
    decimal: str
    quotes: bool
    #: What fills a row of missing values, if not `""`.
    missing: str | None
    newline: str = "\n"
    spaced: bool = False
    #: The formats of date columns that are not in ISO 8601.
    formats: dict[str, str] = field(default_factory=dict)


def write(node: CSVOptions, spool: Spool, file: BinaryIO) -> None:
    names = spool.schema.names
    declared = declared_types(node.types, names)
    formats = {name: kind for name, kind in declared.items() if "%" in kind}
    style = _Style(default_delimiter(node), node.decimal or ".", node.quotes, node._missing_mark, formats=formats)
    refuse_unkept_types(spool.schema, declared, "CSV")
    if node.header and not all(name.strip() for name in names):
        raise DataError("A column has no name. Name it, or pass header=False.")
    _refuse_mistakable_text(spool, style, [name for name in names if name not in declared])
    top = "\n" * (node.skip_rows or 0)
    if node.header:
        top += style.delimiter.join(_quoted(pa.array(names, pa.string()), style, mark_text=False).to_pylist()) + "\n"
    write_text(file, chain([top], _lines(spool, names, style)), node.encoding)


def extend(node: CSVOptions, spool: Spool, old: BinaryIO | None, new: BinaryIO) -> None:
    existing = TypedCSV(node, old) if old is not None and old.read(1) else None
    if old is None or existing is None or not existing.names:
        write(node, spool, new)
        return
    given = spool.schema.names
    targets = columns_to_fill(given, existing.names, by_position=spool.unnamed)
    source = dict(zip(targets, given, strict=True))
    declared = declared_types(node.types, existing.names)
    refuse_unkept_types(spool.schema, [source[name] for name in declared if name in source], "CSV")
    existing.look_at(every := range(len(existing.names)))
    spelled = {existing.names[index]: found for index, found in existing.spellings(every).items() if found}
    formats = {source[name]: kind for name, kind in (spelled | declared).items() if "%" in kind and name in source}
    decimal = node.decimal or ("," if "," in map(spelling.mark_of, spelled.values()) else ".")
    head = existing.head
    dialect = head.dialect
    style = _Style(dialect.delimiter, decimal, node.quotes, node._missing_mark, head.newline, dialect.spaced, formats)
    for index, name in enumerate(existing.names):
        if name not in source or name in declared:
            continue
        if existing.evidence[index].fits is None:
            _refuse_mistakable_text(spool, style, [source[name]], marks_text=head.quotes_sparingly)
        elif name in spelled:
            refuse_other_sort(spool, source[name], spelling.read(pa.nulls(0, pa.string()), spelled[name]).type)
            _refuse_misfits(spool, source[name], style, existing.evidence[index])
        else:
            refuse_other_sort(spool, source[name], pa.string())
    continue_text(old, new, _lines(spool, [source.get(name) for name in existing.names], style), node.encoding)


def _refuse_misfits(spool: Spool, name: str, style: _Style, evidence: inference.Evidence) -> None:
    for column in (chunk for part in spool.column(name) for chunk in part.chunks):
        if not (evidence := evidence & inference.survey(_spelled(column, name, style))[0]).fits:
            raise DataError(
                f"No one type keeps both the old and the new values of the column {name!r}, so it would load as "
                "text. Convert them, or declare the column's type with types=."
            )


def _refuse_mistakable_text(spool: Spool, style: _Style, names: list[str], *, marks_text: bool = True) -> None:
    """Quotes mark a column as text only if its first value does not need them anyway, as "1,234" does."""
    for name in names:
        if not is_text(spool.schema.field(name).type):
            continue
        evidence, first = inference.Evidence(), None
        for cells in (chunk for part in spool.column(name) for chunk in part.chunks):
            first = first or inference.first_value(cells)
            if first and marks_text and style.quotes and style.delimiter not in first:
                break
            if (evidence := evidence & inference.survey(cells)[0]).fits == ():
                break
        if evidence.fits:
            raise DataError(
                f"The column {name!r} holds texts such as {brief(first)}, which would not load back as text. "
                f"Pass types={{{name!r}: str}}."
            )


def _lines(spool: Spool, names: Sequence[str | None], style: _Style) -> Iterator[str]:
    separator = style.delimiter + " " * style.spaced
    mark = _quoted(pa.array([style.missing]), style, mark_text=False)[0].as_py() if style.missing else '""'
    no_values = separator.join([mark] * len(names))

    def render(batch: pa.Table) -> str:
        absent, texts = pa.nulls(len(batch), pa.string()), dict(_all_cells(batch, style))
        columns = [absent if name is None else texts[name] for name in names]
        lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
        if style.quotes and not style.missing and pc.equal(lines, no_values).true_count:
            raise DataError('A row has only empty texts, and would load as missing values. Pass na="NA" to keep both.')
        if all(column.null_count for column in columns):
            missing = reduce(pc.and_, map(pc.is_null, columns))
            if missing.true_count and not (style.quotes or style.missing):
                raise DataError('A row has only missing values, and would load as an empty row. Pass na="NA".')
            lines = pc.if_else(missing, no_values, lines)
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), style.newline)
        return str(whole[0].as_py()) + style.newline

    return ahead(
        render, regrouped(spool.batches(), 1 << 15, for_width(4 << 20, len(names) // 10)), min(pa.cpu_count(), 4)
    )


def _all_cells(batch: pa.Table, style: _Style) -> Iterator[tuple[str, pa.Array]]:
    """Spell the columns of one type as one array, since each call of Arrow has a fixed cost."""
    named, rows = zip(batch.schema.names, batch.columns, strict=True), len(batch)
    for alike in map_reduce(named, lambda pair: pair[0] if pair[0] in style.formats else (pair[1].type,)).values():
        texts = _cells(pa.concat_arrays([chunk for _, column in alike for chunk in column.chunks]), alike[0][0], style)
        yield from ((name, texts.slice(place * rows, rows)) for place, (name, _) in enumerate(alike))


def _cells(column: pa.Array, name: str, style: _Style) -> pa.Array:
    kind = column.type
    if is_text(kind) or is_json(kind):
        texts = (column.storage if is_json(kind) else column).cast(pa.string())
        return _quoted(texts, style, mark_text=is_text(kind))
    texts = _spelled(column, name, style)
    unusual = style.delimiter not in ",;\t|" or style.delimiter == style.decimal or name in style.formats
    return _enclosed(texts, pc.match_substring(texts, style.delimiter), style) if unusual else texts


def _spelled(column: pa.Array, name: str, style: _Style) -> pa.Array:
    kind = column.type
    if name in style.formats and (pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
        return _formatted(column, name, style.formats[name])
    return (
        _numbers(column, style)
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        else spelling.iso_text(column)
    )


def _numbers(column: pa.Array, style: _Style) -> pa.Array:
    if pa.types.is_decimal(column.type):
        texts = text_column([None if value is None else f"{value:f}" for value in values_of(column)])
    else:
        texts = (floats := column.cast(pa.float64())).cast(pa.string())
        whole = pc.and_(pc.equal(pc.trunc(floats), floats), pc.is_finite(floats))
        if whole.true_count:
            whole = pc.and_(whole, pc.invert(pc.match_substring(texts, "e")))
            texts = pc.if_else(whole, pc.binary_join_element_wise(texts, ".0", ""), texts)
    if style.delimiter == ";" or style.decimal == ",":  # Where 1.234 may be read as 1234, 1.2340 may not.
        texts = pc.replace_substring_regex(texts, r"^(-?[1-9]\d?\d?\.\d{3})$", r"\10")
    return pc.replace_substring(texts, ".", ",") if style.decimal == "," else texts


def _formatted(column: pa.Array, name: str, form: str) -> pa.Array:
    moments = values_of(column)
    texts = text_column([moment and moment.strftime(form.replace("%Y", f"{moment.year:04}")) for moment in moments])
    try:
        same = spelling.read(texts, form).cast(column.type).equals(column)
    except ValueError:
        same = False
    if not same:
        raise DataError(f"The column {name!r} is written as {form!r}, which would lose a part of these times.")
    return texts


def _quoted(texts: pa.Array, style: _Style, *, mark_text: bool) -> pa.Array:
    mark = re.escape(style.delimiter) if not style.delimiter.isspace() else style.delimiter
    if not style.quotes:
        return _enclosed(texts, pc.match_substring_regex(texts, rf"[\r\n]|{mark}|^\s*$"), style)
    pattern = f"{NEEDS_QUOTES}|{mark}" + f"|{inference.MAY_BE_TYPED}" * mark_text
    return _enclosed(texts, pc.match_substring_regex(texts, pattern), style)


def _enclosed(texts: pa.Array, needed: pa.Array, style: _Style) -> pa.Array:
    if not needed.true_count:
        return texts
    if not style.quotes:
        raise DataError(f"{brief(texts.filter(needed)[0].as_py())} cannot be saved with quotes=False.")
    return pc.if_else(needed, pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', ""), texts)
