"""Reads an option of `pad` that is one value, one for each column, or one for each key."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from flowline_ops._arguments import is_whole
from flowline_ops.collate._records import SEQUENCES, Path

#: What a key gets that an option's dict leaves out.
DEFAULTS = {"fill": 0, "axis": 0, "length": None, "multiple_of": 1}


def _is_by_position(name: str, option: Any) -> bool:
    # A tuple of whole numbers is one value of `axis`: several axes of the same rows.
    is_axes = name == "axis" and isinstance(option, tuple) and all(map(is_whole, option))
    return isinstance(option, SEQUENCES) and not is_axes


def values_and_keys(name: str, option: Any) -> Iterator[tuple[Any, tuple[Hashable, ...]]]:
    """Yield each single value in an option, with the keys that lead to it."""
    if isinstance(option, Mapping):
        for key, part in option.items():
            yield from ((value, (key, *keys)) for value, keys in values_and_keys(name, part))
    elif _is_by_position(name, option):
        for part in option:
            yield from values_and_keys(name, part)
    else:
        yield option, ()


def choose(name: str, option: Any, path: Path) -> tuple[Any, bool]:
    """Return the option's value for the rows at `path`, and whether it was given for them alone.

    >>> choose("fill", [{"ids": 7}, -100], ((0, 2, None), (None, 0, "ids")))
    (7, True)
    """
    is_own = False
    for position, count, key in path:
        is_own = True
        if isinstance(option, Mapping):
            option = option.get(key, option)
        elif not _is_by_position(name, option):
            is_own = False
        elif position is not None and len(option) == count:
            option = option[position]
        elif count != 1:  # The values of a lone column may be those of its fields.
            break
    if isinstance(option, Mapping):
        return DEFAULTS[name], True
    if _is_by_position(name, option):
        parts = "a dict's keys. Give a dict" if position is None else f"{count} columns or fields"
        axes = " Several axes of the same rows are a tuple." if name == "axis" else ""
        raise ValueError(f"{name} has {len(option)} values for {parts}.{axes}")
    return option, is_own
