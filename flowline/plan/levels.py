"""A column's level says which rows it belongs to. These are the rules for which levels can share a row.

>>> from flowline import pipe
>>> words = pipe.input("text").flat_map("text", "word", str.split)._node
>>> text, word = words.find("text").level, words.find("word").level
>>> describe(word), covers(word, text), covers(text, word)
('input > flat_map split', True, False)
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from flowline.errors import SchemaError
from flowline.model.ops import Slot
from flowline.model.step import Step


@dataclass(eq=False, repr=False)
class Expansion:
    """An expansion is a step that makes new rows: the input, a flat_map, a window or a shuffle."""

    step: Step
    exists: Slot  # The flag that is true on its rows. Its bit stands for the expansion.
    gathered: int = 0  # The bits of the expansions whose rows were consumed to make these.
    grid: object = None  # Only equal grids pair: None for plain rows, a time window's step.
    source: Level = ()  # For windows, the level of the rows in them.
    key: str | None = None  # For windows, the column that splits them.
    position: Slot = field(default_factory=Slot)  # A time window's.
    #: See `engine.runtime.tracking`. Only the chains that need them have them.
    identity: Slot = field(init=False)
    mark: Slot = field(init=False)


#: One axis for each depth. An axis holds several expansions where siblings were paired.
Level = tuple[frozenset[Expansion], ...]


def covers(deep: Level, shallow: Level) -> bool:
    """Whether `shallow` is `deep`, part of it, or one of its ancestors."""
    # An expansion has one parent level, so the last axis of `shallow` decides for all above it.
    return not shallow or (len(shallow) <= len(deep) and shallow[-1] <= deep[len(shallow) - 1])


def bits_of(level: Level) -> int:
    return sum(expansion.exists.bit for axis in level for expansion in axis)


def common_level(levels: Mapping[str, Level], who: object) -> Level:
    """The level of a row that holds all these columns: the deepest, with siblings merged into one axis."""
    distinct = {level: name for name, level in levels.items()}
    deepest = {a: name for a, name in distinct.items() if not any(a != b and covers(b, a) for b in distinct)}
    first, *others = deepest
    if not others:
        return first
    columns = " and ".join(f"{name!r} (from {describe(level)})" for level, name in deepest.items())
    refusal = f"{who} cannot put {columns} in one row"
    axis = frozenset().union(*(level[-1] for level in deepest))
    if any(expansion.gathered & bits_of((axis,)) for expansion in axis):
        raise SchemaError(
            f"{refusal}: one was gathered from the rows of the other. To get a result for each row from a batch, "
            "use map(..., batch_size=). Otherwise pass all the columns through one window."
        )
    if any(level[:-1] != first[:-1] for level in others):
        raise SchemaError(
            f"{refusal}: they are neither ancestors nor siblings. Gather one of them onto a common ancestor "
            "first, with window_all or reduce and per=, or pass both through one window."
        )
    if len({expansion.grid for expansion in axis}) > 1:
        raise SchemaError(
            f"{refusal}: a window's rows pair with a sibling only if both are time windows of one step, without key=. "
            "Pass all the columns through one window, or give the time windows the same step."
        )
    return (*first[:-1], axis)


def describe(level: Level) -> str:
    """The path of steps that made a level's rows."""
    axes = [sorted(axis, key=lambda expansion: expansion.exists.bit) for axis in level]
    names = [" + ".join(f"{e.step.verb} {e.step.name}".strip() for e in axis) for axis in axes]
    return " > ".join(names) or "the whole run"
