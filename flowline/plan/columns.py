"""Which column a name stands for at each point of a chain, through filters and concats."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flowline.errors import SchemaError
from flowline.model.ops import AnyOf, Choose, Guard, Op, Slot, Value
from flowline.model.step import Step, calling
from flowline.plan.levels import Level, common_level

#: A hidden column, present wherever the input row has not been filtered out.
INPUT_ROW = ""


class Numbering:
    """Numbers the flags, steps and names of all chains that grew from one `pipe.input`.

    Sets are the bits of an int, so that a long chain does not copy them element by element at each step.
    """

    def __init__(
        self, random_steps: Sequence[Step] = (), marked: Sequence[Step] | None = None, gate: Step | None = None
    ) -> None:
        #: Whether rows carry an identity, and which steps give their rows a mark. See `engine.runtime.tracking`.
        self.has_identities = any(step.is_random for step in calling(random_steps))
        self.has_marks, self.marked = marked is not None, marked or ()
        self.gate = gate  # One of `marked`.
        self._step_numbers = {step: n for n, step in enumerate(dict.fromkeys([*random_steps, *self.marked]))}
        self._bits = 0  # Not an itertools.count, which Python 3.14 cannot pickle.
        self.names: dict[str, int] = {}

    def number(self, step: Step) -> int:
        """It keys a random step's draws, and stays the same when steps that draw nothing are added."""
        return self._step_numbers.get(step, 0)

    def bit(self) -> int:
        self._bits += 1
        return 1 << (self._bits - 1)

    def flag(self, implies: int = 0, absent: bool = False) -> Slot:
        bit = self.bit()
        return Slot(bit=bit, implies=bit | implies, absent=absent)

    def name_bits(self, names: Iterable[str]) -> int:
        return sum(self.names.get(name) or self.names.setdefault(name, self.bit()) for name in names)

    def any_of(self, guards: Iterable[Guard]) -> Guard:
        weakest: list[Guard] = []
        for guard in guards:
            if not any(guard.implies(other) for other in weakest):
                weakest = [other for other in weakest if not other.implies(guard)] + [guard]
        if len(weakest) == 1:
            return weakest[0]
        common = weakest[0].bits
        for guard in weakest:
            common &= guard.bits
        return Guard.of(AnyOf(tests=weakest, outs=[self.flag(common)]).outs[0])


class Provenance(NamedTuple):
    """Tells which steps may have written a column's value in a row."""

    steps: int
    surely_after: int  # The steps that came before all of them.
    maybe_after: int  # The steps that came before any of them.
    history: Slot  # For each row: the one that did, with all steps before it.


@dataclass(frozen=True, eq=False)
class Column:
    """What a name stands for at one point of a chain: a slot, and the rows on which it has a value."""

    level: Level
    slot: Slot
    guard: Guard  # Holds on the rows that have a value.
    provenance: Provenance
    type: Any = Any
    gathered: int = 0  # The bits of the expansions whose rows were consumed to make it.
    is_start: bool = False
    ambiguous: bool = False

    def value(self, known: Guard) -> Value:
        return Value(self.slot, self.guard.given(known.bits))


class Mask(NamedTuple):
    """Drops the rows of `level` where `flag` is false, and everything below them."""

    level: Level
    flag: Slot

    def apply(self, column: Column) -> Column:
        depth = len(self.level)
        if len(column.level) < depth or (depth and not column.level[depth - 1] & self.level[-1]):
            return column
        return replace(column, guard=Guard.all_of([column.guard, Guard.of(self.flag)]))


@dataclass(eq=False, repr=False)
class Node:
    """A node is one step of a chain, with what it changed.

    Columns are looked up on demand, so that a step costs the same anywhere in a chain.
    """

    step: Step
    parents: tuple[Node, ...]
    numbering: Numbering
    ops: list[Op] = field(default_factory=list)
    written: dict[str, Column] = field(default_factory=dict)
    masks: list[Mask] = field(default_factory=list)
    axes: list[Level] = field(default_factory=list)  # The levels on which it paired siblings.
    level: Level | None = None  # Of the rows that it gives.
    types: tuple[Any, ...] = ()  # Of the columns that an output gives.

    def __post_init__(self) -> None:
        self.bit = self.numbering.bit()
        self.history = self.names = 0
        for parent in self.parents:
            self.history |= parent.history | parent.bit
            self.names |= parent.names
        tips = [p for p in self.parents if not any(p.bit & other.history for other in self.parents)]
        self.last_calls: tuple[Op, ...] = _union(tip.last_calls for tip in tips)
        #: What the steps that skip failed rows have dropped, in any branch.
        self.failed: tuple[Mask, ...] = _union(parent.failed for parent in self.parents)
        #: The steps with ordered=False, and their levels.
        self.unordered: tuple[tuple[Step, Level], ...] = _union(parent.unordered for parent in self.parents)
        self._found: dict[str, Column] = {}

    def provenance(self) -> Provenance:
        return Provenance(self.bit, self.history, self.history, Slot(constant=self.history | self.bit))

    def write(self, name: str, column: Column) -> None:
        self.written[name] = self._found[name] = column
        self.names |= self.numbering.name_bits([name])

    def drop(self, mask: Mask) -> None:
        """Apply `mask` to all columns, those that this step has written included."""
        self.masks.append(mask)
        self.written = {name: mask.apply(column) for name, column in self.written.items()}
        self._found = dict(self.written)

    def has(self, name: str) -> bool:
        return bool(self.names & self.numbering.names.get(name, 0))

    def ancestry(self) -> list[Node]:
        """This node and all before it, in the order in which they were made."""
        seen, stack = {self}, [self]
        while stack:
            fresh = [parent for parent in stack.pop().parents if parent not in seen]
            seen.update(fresh)
            stack += fresh
        return sorted(seen, key=lambda node: node.bit)

    def column(self, name: str, who: object) -> Column:
        """The column that `who`, a step after this one, reads as `name`."""
        if not self.has(name):
            import difflib

            names = list(dict.fromkeys(n for node in self.ancestry() for n in node.written if n != INPUT_ROW))
            guess = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, names, 1))
            raise SchemaError(
                f"{who} reads column {name!r}, which does not exist here.\nColumns here: {', '.join(names)}.{guess}"
            )
        column = self.find(name)
        if column.ambiguous:
            raise SchemaError(
                f"{who} reads column {name!r}, which the branches of a concat hold on different levels. "
                "Give it another name in one of them."
            )
        return column

    def find(self, name: str) -> Column:
        stack = [self]  # Not recursion: a chain may be thousands of concats long.
        while name not in self._found:
            node, masks = stack[-1], list[Mask]()
            while name not in node._found and len(node.parents) == 1:
                masks += node.masks
                node = node.parents[0]
            if name not in node._found:
                branches = [parent for parent in node.parents if parent.has(name)]
                if unknown := [parent for parent in branches if name not in parent._found]:
                    stack += unknown
                    continue
                merged = merge([parent._found[name] for parent in branches], self.numbering)
                node._found[name] = _masked(merged, node.masks)
            stack.pop()._found[name] = _masked(node._found[name], masks)
        return self._found[name]


def _union(groups: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    first, *others = [*groups] or [()]
    return tuple(dict.fromkeys(itertools.chain(first, *others))) if others else first


def _masked(column: Column, masks: list[Mask]) -> Column:
    for mask in masks:  # Latest first: it usually implies the others.
        if not mask.flag.bit & column.guard.bits:
            column = mask.apply(column)
    return column


def merge(versions: list[Column], numbering: Numbering) -> Column:
    """One name across branches: a rewrite beats what it replaced, and otherwise the later branch wins."""
    first = versions[0]
    if all(version is first for version in versions):
        return first
    level = first.level
    if any(version.ambiguous or version.level != level for version in versions):
        if (paired := level_of_starts(versions)) is None:
            return replace(first, ambiguous=True)
        level = paired
    guard = numbering.any_of(version.guard for version in versions)
    if all(version.slot is first.slot and version.provenance is first.provenance for version in versions):
        return replace(first, guard=guard)

    rivals: list[list[tuple[int, tuple[int, int] | None]]] = [[] for _ in versions]
    histories: list[Value] = []
    for (i, old), (j, new) in itertools.permutations(enumerate(versions), 2):
        if new.provenance is old.provenance or not old.provenance.steps & new.provenance.maybe_after:
            continue
        if old.provenance.steps & new.provenance.surely_after == old.provenance.steps:
            rivals[i].append((j, None))
        else:
            at = len(versions) + len(histories)
            rivals[i].append((j, (at, at + 1)))
            histories += [Value(new.provenance.history), Value(old.provenance.history)]

    def choose(slots: Iterable[Slot]) -> Slot:
        candidates = [Value(slot, v.guard.given(guard.bits)) for slot, v in zip(slots, versions, strict=True)]
        return Choose(guard=guard, args=candidates + histories, rivals=rivals, outs=[Slot()]).outs[0]

    steps, surely_after, maybe_after, gathered = 0, -1, 0, 0
    for version in versions:
        steps |= version.provenance.steps
        surely_after &= version.provenance.surely_after
        maybe_after |= version.provenance.maybe_after
        gathered |= version.gathered
    provenance = Provenance(
        steps, surely_after, maybe_after, choose(version.provenance.history for version in versions)
    )
    kind = first.type if all(version.type == first.type for version in versions) else Any
    is_start = all(version.is_start for version in versions)
    return Column(level, choose(version.slot for version in versions), guard, provenance, kind, gathered, is_start)


def level_of_starts(versions: list[Column]) -> Level | None:
    """The level on which these pair, if all are the `start=` of time windows that do."""
    if not all(version.is_start and not version.ambiguous for version in versions):
        return None
    try:
        level = common_level({str(i): version.level for i, version in enumerate(versions)}, "")
    except SchemaError:
        return None
    return level if all(len(version.level) == len(level) for version in versions) else None
