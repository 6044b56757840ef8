"""Reads a function's bytecode: what it does, apart from its layout, and which outside names it uses."""

from __future__ import annotations

import dis
import hashlib
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

_LAYOUT = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Reading(NamedTuple):
    digest: str
    #: Each global name that it reads, with the attributes that it then takes: `("helpers", "clean")`.
    paths: tuple[tuple[str, ...], ...]
    #: Its own import statements: the module, the number of leading dots and the names after `import`.
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]
    #: All the names and attributes that it mentions.
    names: frozenset[str]
    #: Its string constants.
    texts: frozenset[str]


@lru_cache(maxsize=8192)
def read(code: CodeType) -> Reading:
    """Read `code` together with the functions, classes and comprehensions inside it."""
    bytecode = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in _LAYOUT]
    offsets = [step.offset for step in steps]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    told: list[Any] = [counts, code.co_flags, code.co_varnames]
    paths: set[tuple[str, ...]] = set()
    imports: set[tuple[str, int, tuple[str, ...]]] = set()
    names, texts = set(code.co_names), set(_texts_in(code.co_consts))
    for at, step in enumerate(steps):
        argument = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        if step.opcode in _JUMPS:
            argument = bisect_left(offsets, argument)
        elif isinstance(argument, CodeType):
            inner = read(argument)
            argument = inner.digest
            paths.update(inner.paths)
            imports.update(inner.imports)
            names |= inner.names
            texts |= inner.texts
        elif step.opname in _GLOBAL:
            later = map(steps.__getitem__, range(at + 1, len(steps)))
            paths.add((argument, *(s.argval for s in takewhile(lambda s: s.opname in _ATTRIBUTE, later))))
        elif step.opname == "IMPORT_NAME":
            imports.add((argument, steps[at - 2].argval, steps[at - 1].argval or ()))
        elif any(following.argval == "__firstlineno__" for following in steps[at + 1 : at + 2]):
            continue
        elif isinstance(argument, str) and not {"query", "eval"}.isdisjoint(code.co_names):
            # pandas looks up the `@limit` in a query among its caller's globals.
            paths.update((name,) for name in re.findall(r"@(\w+)", argument))
        told.append((step.opname, _constant(argument)))
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        told.append([bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)])
    digest = hashlib.sha256(ascii(told).encode()).hexdigest()
    return Reading(digest, tuple(sorted(paths)), tuple(sorted(imports)), frozenset(names), frozenset(texts))


def _texts_in(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _texts_in(constant)


def _constant(value: Any) -> str:
    if isinstance(value, frozenset):  # Its order differs from process to process.
        return f"set{sorted(map(_constant, value))}"
    if isinstance(value, tuple):
        return f"tuple{list(map(_constant, value))}"
    return hex(value) if type(value) is int else ascii(value)
