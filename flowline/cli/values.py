"""Reads a value that was typed on the command line as the type that it must have."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, time
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import NoneType
from typing import Any

from flowline.cli.errors import UsageError

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_COLLECTIONS = list, tuple, set, frozenset


def as_type(text: str, kinds: Sequence[Any], what: str) -> Any:
    """Read `text` as the first of `kinds` that it can be. As `object`, it is a literal or else text.

    >>> as_type("007", [str], "--set code"), as_type("2", [float], "--set rate"), as_type("no", [bool], "--set fast")
    ('007', 2.0, False)
    """
    for kind in kinds:
        if reader := _reader(kind):
            with suppress(ValueError, KeyError, ArithmeticError, TypeError):
                return reader(text)
    if not (readable := [kind for kind in dict.fromkeys(kinds) if _reader(kind)]):
        raise UsageError(f"{what} is a {kinds[0].__name__}, which cannot be typed here. Set it in Python.")
    raise UsageError(f"{what} takes {' or '.join(map(_described, readable))}, not {text!r}.")


def _reader(kind: Any) -> Callable[[str], Any] | None:
    if kind is object:
        return _literal_or_text
    if kind is NoneType:
        return lambda text: {"none": None, "null": None}[text.lower()]
    if not isinstance(kind, type):
        return None
    if kind.__name__ == "bool":  # NumPy's too.
        return lambda text: kind(_TRUTHS[text.lower()])
    if issubclass(kind, Enum):
        return lambda text: ({str(member.value): member for member in kind} | dict(kind.__members__))[text]
    if issubclass(kind, date | time):
        return kind.fromisoformat
    if kind is dict or kind in _COLLECTIONS:
        return lambda text: _collection(kind, text)
    return kind if issubclass(kind, str | Number | PurePath) else None


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(text)
        except (SyntaxError, RecursionError, MemoryError, TypeError):
            raise ValueError from None


def _literal_or_text(text: str) -> Any:
    """A number counts only as Python prints it, so that the version 1.10 and the code 12e3 stay as they were typed."""
    try:
        value = _literal(text)
    except ValueError:
        return text
    if type(value) in (int, float) and repr(value) != text and not (abs(value) < 1 and "e-" in text):
        return text
    return value if text[:1] in "[{(" or isinstance(value, int | float | None) else text


def _collection(kind: type, text: str) -> Any:
    if not isinstance(value := _literal(text), dict if kind is dict else _COLLECTIONS):
        raise ValueError
    return kind(value)


def _described(kind: type) -> str:
    if issubclass(kind, Enum):
        return f"one of {', '.join(kind.__members__)}"
    examples = {"bool": "true or false", "int": "a whole number", "float": "a number", "NoneType": "none"}
    examples |= {"date": "a date such as 2024-01-31", "datetime": "a time such as 2024-01-31T12:00"}
    examples |= {"dict": 'a dict such as {"a": 1}'} | {c.__name__: 'a list such as [1, "a"]' for c in _COLLECTIONS}
    return examples.get(kind.__name__, f"a {kind.__name__}")
