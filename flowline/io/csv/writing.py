"""Writes tables as CSV that reads back with the same values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import map_reduce, peekable

from flowline.io.csv.dialect import NEEDS_QUOTES, BadRowError, default_delimiter, merges_rows, read_head
from flowline.io.csv.options import CSVOptions
from flowline.io.csv.reading import TypedCSV, ahead
from flowline.io.decoding import continue_text, write_text
from flowline.io.errors import DataError, brief
from flowline.io.formats import FORMATS, check_start
from flowline.io.names import columns_to_fill
from flowline.io.table import inference, spelling
from flowline.io.table.columns import text_column
from flowline.io.table.declared import declared_types
from flowline.io.table.kinds import is_json, is_text
from flowline.io.table.layout import Body
from flowline.io.table.refusals import refuse_other_sort, refuse_unkept_types
from flowline.io.table.spool import Spool, for_width, regrouped
from flowline.io.table.values import values_of

_LINE = re.compile(r"[^\r\n]*(\r\n?|\n)")


@dataclass(frozen=True)
class _Style:
    node: CSVOptions
    delimiter: str
    decimal: str
    #: The formats of date columns that are not in ISO 8601.
    formats: dict[str, str]
    newline: str = "\n"
    spaced: bool = False


def write(node: CSVOptions, spool: Spool, file: BinaryIO) -> None:
    names = spool.schema.names
    declared = declared_types(node.types, names)
    formats = {name: kind for name, kind in declared.items() if "%" in kind}
    style = _Style(node, default_delimiter(node), node.decimal or ".", formats)
    refuse_unkept_types(spool, declared, "CSV")
    if node.header and not all(name.strip() for name in names):
        raise DataError("A column has no name. Name it, or pass header=False.")
    _refuse_mistakable_text(spool, style, [name for name in names if name not in declared])
    rows = peekable(_lines(spool, names, names, style))
    header = _readable_header(names, style, rows) if node.header else ""
    write_text(file, chain(["\n" * (node.skip_rows or 0), header], rows), node.encoding)


def _readable_header(names: list[str], style: _Style, rows: peekable[str]) -> str:
    """Spell the names so that the reader, which is tried here, finds them above these rows without a question."""
    node = replace(style.node, skip_rows=None if style.node.skip_rows is None else 0)
    for mark_text in (True, False):
        header = _header(names, style, mark_text=mark_text) + "\n"
        lines = (line[0] for text in chain([header], rows[:1]) for line in _LINE.finditer(text))
        with suppress(DataError, BadRowError):
            if not names or read_head(node, lines).header == names:
                return header
    raise DataError(
        f"The names {brief(names)} would not load back as this table's header. "
        f"Rename the columns, or pass {'skip_rows=0' if node.quotes else 'quotes=True or skip_rows=0'}."
    )


def _header(names: list[str], style: _Style, *, mark_text: bool) -> str:
    cells = _quoted(pa.array(names, pa.string()), style, mark_text=mark_text)
    return (style.delimiter + (" " if style.spaced else "")).join(cells.to_pylist())


def extend(node: CSVOptions, spool: Spool, old: BinaryIO | None, new: BinaryIO) -> None:
    if old is not None:
        check_start(FORMATS["csv"], old)
    existing = TypedCSV(node, old) if old is not None and old.read(1) else None
    if old is None or existing is None or not existing.names:
        write(node, spool, new)
        return
    given = spool.schema.names
    targets = columns_to_fill(given, existing.names, by_position=spool.unnamed)
    source = dict(zip(targets, given, strict=True))
    declared = declared_types(node.types, existing.names)
    refuse_unkept_types(spool, [source[name] for name in declared if name in source], "CSV")
    existing.look_at(every := range(len(existing.names)))
    spelled = {existing.names[index]: found for index, found in existing.spellings(every).items() if found}
    formats = {source[name]: kind for name, kind in (spelled | declared).items() if "%" in kind and name in source}
    decimal = node.decimal or ("," if "," in map(spelling.MARKS.get, spelled.values()) else ".")
    head = existing.head
    style = _Style(node, head.dialect.delimiter, decimal, formats, head.newline, head.dialect.spaced)
    for index, name in enumerate(existing.names):
        if name not in source or name in declared:
            continue
        if existing.evidence[index].fits is None:
            _refuse_mistakable_text(spool, style, [source[name]], marks_text=head.quotes_sparingly)
        elif name in spelled:
            refuse_other_sort(spool, source[name], spelling.read(pa.nulls(0), spelled[name]).type)
            _refuse_misfits(spool, source[name], style, existing.evidence[index])
        else:
            refuse_other_sort(spool, source[name], pa.string())
    lines = _lines(spool, [source.get(name) for name in existing.names], existing.names, style)
    continue_text(old, new, lines, node.encoding)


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
        evidence, first = inference.UNSEEN, None
        for cells in (chunk for part in spool.column(name) for chunk in part.chunks):
            cells = spelling.without(cells, style.node.na) if style.node.na else cells
            first = first or inference.first_value(cells)
            if first and marks_text and style.node.quotes and style.delimiter not in first:
                break
            if (evidence := evidence & inference.survey(cells)[0]).fits == ():
                break
        # Beside a mark such as NA, the reader looks further for a value that is quoted though it need not be.
        if evidence.fits and not (evidence.gaps and marks_text and style.node.quotes):
            raise DataError(
                f"The column {name!r} holds texts such as {brief(first)}, which would not load back as text. "
                f"Pass types={{{name!r}: str}}."
            )


def _refuse_mistakable_rows(lines: pa.Array, style: _Style, headers: list[str], width: int) -> None:
    if any(pc.equal(lines, header).true_count for header in headers):
        raise DataError('A row is the same as the header. Pass later_headers="keep" to save and load it as data.')
    if style.node.quotes is True and style.delimiter not in ",;":
        broken = lines.filter(pc.match_substring_regex(lines, "[\r\n]")).to_pylist()
        if merged := next((line for line in broken if merges_rows(line, style.delimiter, width)), None):
            raise DataError(f'The row {brief(merged)} looks like several. Pass quotes="always" to keep it as one.')


def _lines(spool: Spool, names: Sequence[str | None], titles: list[str], style: _Style) -> Iterator[str]:
    """Yield the rows as text. `names` has the spool's column, if any, for each of the file's `titles`."""
    separator, node = style.delimiter + (" " if style.spaced else ""), style.node
    may_repeat = node.header and Body(titles, [], (), node.later_headers).names
    headers = [_header(titles, style, mark_text=marked) for marked in (False, True) if may_repeat]
    mark = _quoted(pa.array([node._missing_mark]), style, mark_text=False)[0].as_py() if node._missing_mark else '""'
    no_values = separator.join([mark] * len(names))

    def render(batch: pa.Table) -> str:
        absent, texts = pa.nulls(len(batch), pa.string()), dict(_all_cells(batch, style))
        columns = [absent if name is None else texts[name] for name in names]
        lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
        if style.node.quotes and not node._missing_mark and pc.equal(lines, no_values).true_count:
            raise DataError('A row has only empty texts, and would load as missing values. Pass na="NA" to keep both.')
        if all(column.null_count for column in columns):
            missing = reduce(pc.and_, map(pc.is_null, columns))
            if missing.true_count and not (style.node.quotes or node._missing_mark):
                raise DataError('A row has only missing values, and would load as an empty row. Pass na="NA".')
            lines = pc.if_else(missing, no_values, lines)
        _refuse_mistakable_rows(lines, style, headers, len(names))
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), style.newline)
        return str(whole[0].as_py()) + style.newline

    batches = regrouped(spool.batches(), 1 << 15, for_width(4 << 20, len(names) // 10))
    return ahead(render, batches, min(pa.cpu_count(), 4))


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
    has_point = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return _numbers(column, style) if has_point else spelling.iso_text(column)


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
    if not style.node.quotes:
        return _enclosed(texts, pc.match_substring_regex(texts, rf"[\r\n]|{mark}|^\s*$"), style)
    pattern = f"{NEEDS_QUOTES}|{mark}" + (f"|{inference.MAY_BE_TYPED}" if mark_text else "")
    return _enclosed(texts, pc.match_substring_regex(texts, pattern), style)


def _enclosed(texts: pa.Array, needed: pa.Array, style: _Style) -> pa.Array:
    if not needed.true_count:
        return texts
    if not style.node.quotes:
        raise DataError(f"{brief(texts.filter(needed)[0].as_py())} cannot be saved with quotes=False.")
    return pc.if_else(needed, pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', ""), texts)
