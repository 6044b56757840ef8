"""Surveys the many short columns of a wide table a stack at a time, since each call of Arrow has a fixed cost.

Every column gets exactly what `inference.survey` would give it alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked

from flowline.io.table import inference, spelling
from flowline.io.table.inference import Evidence

Found = tuple[Evidence, Any]
_STACK_CELLS = 1 << 16
_FEW = 8
_POINTED = spelling.NUMBERS["."][1]
_ONLY_POINTED = Evidence((_POINTED,))
# A number that does not match can only have a decimal point, and so rules out every other spelling.
_WITH_COMMA = spelling.number_pattern(spelling.NUMBERS[","][1])
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def survey_all(columns: Sequence[pa.Array]) -> list[Found]:
    """Survey columns of one length."""
    found: dict[int, Found] = {}
    if len(columns) >= _FEW and 0 < len(columns[0]) <= _STACK_CELLS // _FEW:
        size, with_comma = _STACK_CELLS // len(columns[0]), re.compile(_WITH_COMMA).match
        pointed: list[int] = []
        unsettled: list[int] = []
        for index, first in enumerate(map(inference.first_value, columns)):
            if first is None or not _PLAIN_NUMBER.fullmatch(first):
                found[index] = inference.survey(columns[index], first)
            else:
                (unsettled if with_comma(first) else pointed).append(index)
        for stack in chunked(unsettled, size):
            shown = _show_a_point([columns[index] for index in stack])
            pointed += [index for index, shows in zip(stack, shown, strict=True) if shows]
            whole = [index for index, shows in zip(stack, shown, strict=True) if not shows]
            found.update(_read(columns, whole, spelling.INTEGER))
        for stack in chunked(pointed, size):
            found.update(_read(columns, stack, _POINTED))
    return [found.get(index) or inference.survey(cells) for index, cells in enumerate(columns)]


def _show_a_point(columns: list[pa.Array]) -> list[bool]:
    cells = spelling.tidy(pa.concat_arrays(columns))
    if b"." not in (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        return [False] * len(columns)
    shows = pc.and_not(pc.match_substring(cells, "."), pc.match_substring_regex(cells, _WITH_COMMA)).fill_null(False)
    return list(shows.to_numpy(zero_copy_only=False).reshape(len(columns), -1).any(axis=1))


def _read(columns: Sequence[pa.Array], stack: list[int], spelled: str) -> Iterator[tuple[int, Found]]:
    """Yield what the columns show, halving a stack that does not fit, and leaving out the columns around a misfit."""
    if len(stack) < _FEW:
        return
    try:
        values = spelling.read(pa.concat_arrays([columns[index] for index in stack]), spelled)
    except spelling.MisfitError:
        yield from _read(columns, stack[: len(stack) // 2], spelled)
        yield from _read(columns, stack[len(stack) // 2 :], spelled)
        return
    rows, evidence = len(values) // len(stack), [_ONLY_POINTED] * len(stack)
    if spelled == spelling.INTEGER:
        grid = values.fill_null(0).to_numpy().reshape(len(stack), rows)
        evidence = list(map(inference.of_integers, grid.min(axis=1).tolist(), grid.max(axis=1).tolist()))
    for place, index in enumerate(stack):
        yield index, (evidence[place], values.slice(place * rows, rows))
