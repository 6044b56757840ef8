"""Results, traces and reports as HTML tables. They take the page's own colours, and so suit any theme."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from flowline.display.cells import Cells, faint, text
from flowline.display.sounds import rates_of
from flowline.model.preview import counted

MAX_ROWS, MAX_COLUMNS = 50, 20
#: A trace shows so many calls of each step, children of each call, and calls in all, beside those that failed.
MAX_CALLS_OF_STEP, MAX_CHILDREN, MAX_CALLS = 3, 3, 200
_MAX_NAME = 80
_FAILED = "background:#e5534b33"
_FIGURE = re.compile(r"[-+<>~≈]?\d[\d,.]* ?\S{0,7}|[-–—]?")


class Call(Protocol):
    """This is what a table shows of one traced call."""

    step: str
    verb: str
    inputs: dict[str, Any]
    outputs: list[dict[str, Any]]
    error: BaseException | None
    omitted: int


class Trace(Protocol):
    """This is what a table shows of a trace."""

    input: dict[str, Any]
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]
    error: BaseException | None
    omitted: Counter[str]

    @property
    def calls(self) -> Sequence[Call]: ...


def rows_html(columns: Sequence[str], rows: Sequence[Sequence[Any]], total: int) -> str:
    """`rows` are the first of `total`."""
    return _page(_rows_table(Cells(), columns, rows, total))


def trace_html(trace: Trace) -> str:
    cells, total = Cells(), len(trace.rows) + trace.omitted["output"]
    # The outcome is made first, so that it has its pictures even if the steps use up the rest.
    outcome = _rows_table(cells, trace.columns, trace.rows[:MAX_CHILDREN], total, "output")
    if trace.error is not None:
        failure = f'<p style="{_FAILED};padding:4px 8px;white-space:pre-wrap">{_error(trace.error)}</p>'
        outcome = failure + (outcome if trace.rows else "")
    return _page(_table(["step", "takes", "gives"], _TraceRows(cells).of(trace)) + outcome)


def text_table_html(header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """Columns of figures are aligned right."""
    columns = range(len(header))
    sides = ["right" if rows and all(_FIGURE.fullmatch(row[i]) for row in rows) else "left" for i in columns]
    body = (_tr(_td(text(cell), side=side) for cell, side in zip(row, sides, strict=True)) for row in rows)
    table = _table(header, body, sides)
    return _page(table + "".join(f'<p style="margin:4px 0">{text(note, 2000)}</p>' for note in notes))


def _rows_table(
    cells: Cells, columns: Sequence[str], rows: Sequence[Sequence[Any]], total: int, title: str = ""
) -> str:
    body: list[str] = []
    for number, row in enumerate(rows[:MAX_ROWS]):
        if body and cells.is_spent:
            break
        values = map(cells.html, row[:MAX_COLUMNS], rates_of(columns, row))
        body.append(_tr(map(_td, [faint(str(number)), *values])))
    size = (f"The first {len(body)} of " if len(body) < total else "") + counted(total, "row")
    size += f", and the first {MAX_COLUMNS} of {len(columns):,} columns" if len(columns) > MAX_COLUMNS else ""
    return f"{_table([title, *columns[:MAX_COLUMNS]], body)}<p>{faint(size)}</p>"


class _TraceRows:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        #: Of each column. A step may be given samples without their rate.
        self._rates: dict[str, float | None] = {}

    def of(self, trace: Trace) -> Iterator[str]:
        yield _tr(map(_td, [faint("input"), "", self._values(trace.input, None, is_new=True)]))
        totals = Counter(call.step for call in trace.calls)
        totals.update({step: trace.omitted[step] for step in totals})
        seen = Counter[str]()
        shown = failures = 0
        for call in trace.calls:
            seen[step := call.step] += 1
            failures += (failed := call.error is not None)
            is_telling = failed and (failures <= MAX_CALLS_OF_STEP or call.error is trace.error)
            if is_telling or (seen[step] <= MAX_CALLS_OF_STEP and shown < MAX_CALLS):
                shown += 1
                # Where calls were left out of the trace, the number of a failed one is not known.
                number = "one call" if failed and trace.omitted[step] else f"call {seen[step]:,}"
                which = f"<br>{faint(f'{number} of {totals[step]:,}')}" if totals[step] > 1 else ""
                yield self._call(call, f"{faint(text(call.verb))} <b>{text(call.step, _MAX_NAME)}</b>{which}")
        if hidden := totals.total() - shown:
            yield _tr(map(_td, [faint(f"… {counted(hidden, 'more call')}"), "", ""]))

    def _call(self, call: Call, title: str) -> str:
        takes = self._values(call.inputs, None, is_new=False)
        rate = next(filter(None, map(self._rates.get, call.inputs)), None)
        gives = [self._values(row, rate, is_new=True) for row in call.outputs[:MAX_CHILDREN]]
        if more := len(call.outputs) + call.omitted - len(gives):
            gives.append(faint(f"… {counted(more, 'more row')}"))
        if call.error is not None:
            gives.append(_error(call.error))
        rule = '<hr style="margin:4px 0;border:0;border-top:1px dotted #8888">'
        cells = [title, takes, rule.join(gives) or faint("no rows")]
        return _tr(map(_td, cells), (_FAILED if call.error is not None else ""))

    def _values(self, row: Mapping[str, Any], inherited: float | None, is_new: bool) -> str:
        lines: list[str] = []
        for (name, value), rate in zip(row.items(), rates_of([*row], [*row.values()]), strict=True):
            rate = self._rates[name] = rate or (inherited if is_new else self._rates.get(name))
            if len(lines) < MAX_COLUMNS:
                lines.append(f"<b>{text(name, _MAX_NAME)}</b> {faint('=')} {self._cells.html(value, rate)}")
        return "<br>".join(
            lines + ([faint(f"… {counted(len(row) - len(lines), 'more column')}")] if len(row) > len(lines) else [])
        )


def _error(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = ""
    return f"<b>{text(type(error).__name__)}</b>: {text(message, 1000)}"


def _td(html: str, side: str = "left") -> str:
    return f'<td style="text-align:{side};vertical-align:top;white-space:pre-wrap;max-width:none">{html}</td>'


def _tr(cells: Iterable[str], style: str = "") -> str:
    return f'<tr style="border-top:1px solid #8884;{style}">{"".join(cells)}</tr>'


def _table(header: Sequence[str], rows: Iterable[str], sides: Sequence[str] = ()) -> str:
    named = zip(header, sides or ["left"] * len(header), strict=True)
    head = "".join(f'<th style="text-align:{side}">{text(name, _MAX_NAME)}</th>' for name, side in named)
    start = '<table cellpadding="5" style="border-collapse:collapse;table-layout:auto;margin:0 0 8px">'
    return f"{start}<thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _page(html: str) -> str:
    # Without these classes, a notebook would typeset the text between two dollar signs as maths.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{html}</div>'
