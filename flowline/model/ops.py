"""The primitives that verbs lower to. Each reads and writes slots, and runs only where its guard holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from flowline.model.step import Declared, Step

if TYPE_CHECKING:
    from flowline.model.line import Flow, Line, Place


@dataclass(eq=False, slots=True, repr=False)
class Slot:
    """A value that is written once for each row. A flag is a slot that holds true or false."""

    bit: int = 0  # A flag's own bit.
    implies: int = 0  # The bits of all flags that are true whenever this one is, its own included.
    absent: bool | tuple[()] | None = None  # What it holds beside a sibling's row that has no partner.
    constant: int | None = None
    op: Op = field(init=False)
    place: Place = field(init=False)


class Guard(NamedTuple):
    """Holds where all of its flags are true."""

    flags: tuple[Slot, ...] = ()
    bits: int = 0

    @staticmethod
    def of(flag: Slot) -> Guard:
        return Guard((flag,), flag.implies)

    @staticmethod
    def all_of(guards: Iterable[Guard]) -> Guard:
        flags = dict.fromkeys(flag for guard in guards for flag in guard.flags)
        bits = implied = 0
        for flag in flags:
            bits |= flag.implies
            implied |= flag.implies ^ flag.bit
        return Guard(tuple(flag for flag in flags if not flag.bit & implied), bits)

    def implies(self, other: Guard) -> bool:
        return self.bits & other.bits == other.bits

    def given(self, bits: int) -> Guard:
        """What is left to test where `bits` are known to hold."""
        return Guard(tuple(flag for flag in self.flags if not flag.bit & bits), self.bits)


ALWAYS = Guard()


class Value(NamedTuple):
    """Reads as the slot where the guard holds, and as `EMPTY` elsewhere."""

    slot: Slot
    guard: Guard = ALWAYS


@dataclass(eq=False, kw_only=True, repr=False)
class Op:
    guard: Guard = ALWAYS
    args: list[Value] = field(default_factory=list)
    tests: list[Guard] = field(default_factory=list)  # Further guards that it looks at.
    outs: list[Slot] = field(default_factory=list)
    after: tuple[Op, ...] = ()  # The steps written before it.
    place: Place = field(init=False)

    def __post_init__(self) -> None:
        for slot in self.outs:
            slot.op = self

    def reads(self) -> Iterator[Slot]:
        yield from self.guard.flags
        for slot, guard in self.args:
            if slot.constant is None:
                yield slot
            yield from guard.flags
        for guard in self.tests:
            yield from guard.flags


@dataclass(eq=False, kw_only=True, repr=False)
class StepOp(Op):
    step: Step


class Call(StepOp):
    """Calls the user's function. A filter's gives a flag, a flat_map's an iterable, a skipping step's its outcome."""


class Settle(StepOp):
    """Records a failed outcome. Writes: whether it failed, whether it succeeded, then what `Call` would have."""


@dataclass(eq=False, kw_only=True, repr=False)
class Require(StepOp):
    """Raises `UnpairedRowError` unless all args, which hold the columns `names`, are present."""

    names: tuple[str, ...]


@dataclass(eq=False, kw_only=True, repr=False)
class Check(StepOp):
    declared: Declared


@dataclass(eq=False, kw_only=True, repr=False)
class Local(Op):
    """Calls a function of the engine's own, which `make` makes for each run."""

    make: Callable[..., Callable[..., object]]


@dataclass(eq=False, kw_only=True, repr=False)
class IsNot(Op):
    """Writes a flag: whether its arg is other than `marker`."""

    marker: object


class AnyOf(Op):
    """Writes a flag: whether one of `tests` holds."""


class Unless(Op):
    """Writes a flag: whether its one test does not hold."""


@dataclass(eq=False, kw_only=True, repr=False)
class Choose(Op):
    """Takes the last of the first `len(rivals)` args that is present and not replaced by one of its rivals.

    A rival is an arg's index. Where it depends on the row whether the rival is a rewrite, it comes
    with the indexes of two further args: its writer's history and the candidate's.
    """

    rivals: list[list[tuple[int, tuple[int, int] | None]]]


@dataclass(eq=False, kw_only=True, repr=False)
class Rows(Op):
    """One source of a loop's rows."""

    expansion: object = None


@dataclass(eq=False, kw_only=True, repr=False)
class Input(Rows, StepOp):
    """The source. Writes: a flag, then the columns."""


@dataclass(eq=False, kw_only=True, repr=False)
class Expand(Rows, StepOp):
    """A flat_map's iterable; further args are what made it, for errors. Writes: a flag, then the columns."""


class Once(Rows):
    """One row, of which it writes the flag."""


@dataclass(eq=False, kw_only=True, repr=False)
class Replay(Rows):
    """The rows of a `Pack`."""

    pack: Pack


@dataclass(eq=False, kw_only=True, repr=False)
class Makes(Op):
    """An op that gives the rows of a flow."""

    flow: Flow = field(init=False)


@dataclass(eq=False, kw_only=True, repr=False)
class Loop(Makes):
    """Runs through its sources side by side, which pairs them by position."""

    sources: list[Rows] = field(default_factory=list)

    def reads(self) -> Iterator[Slot]:
        for source in self.sources:
            yield from source.reads()


@dataclass(eq=False, kw_only=True, repr=False)
class Collects(Op):
    """An op that keeps rows until, at the latest, their scope ends."""

    depth: int = 0  # Of the scope.
    end: Place = field(init=False)


@dataclass(eq=False, kw_only=True, repr=False)
class Cut(Makes, Collects, StepOp):
    """Cuts windows. Args: the columns, then any stamp and key. Writes: flag, position, start, key, a list a column."""

    expansion: object = None


@dataclass(eq=False, kw_only=True, repr=False)
class Shuffle(Cut):
    """Mixes rows through a buffer. Args: the columns. Writes: a flag, the row's mark, the columns."""

    step_number: int
    gives_marks: bool


@dataclass(eq=False, kw_only=True, repr=False)
class Gather(Collects, StepOp):
    """Writes, when the scope ends: whether it had rows, and a list for each column."""


@dataclass(eq=False, kw_only=True, repr=False)
class Pull(Makes, Collects, StepOp):
    """Like `Gather`, but writes iterators, on a flow with one row for each scope, before their rows are made."""


class Lift(Collects):
    """Copies values from the one row of a `Pull` to its scope."""


class Pack(Collects):
    """Writes, when the scope ends, a list of its rows."""


class Feed(Op):
    """Hands a row, with its position first, to a `Pair`."""


@dataclass(eq=False, kw_only=True, repr=False)
class Pair(Makes, Collects):
    """Joins time windows by position. Writes the position, then what each feed carries."""

    feeds: list[Feed] = field(default_factory=list)
    carried: list[list[Slot]] = field(default_factory=list)


@dataclass(eq=False, kw_only=True, repr=False)
class Fork(Op):
    """Runs the independent branches that lead to a `Pair` as lines of their own, so that each can be pulled alone."""

    pair: Pair
    branches: list[list[Op]]
    lines: list[Line] = field(default_factory=list)


@dataclass(eq=False, kw_only=True, repr=False)
class Queue(Op):
    """Hands its args to workers, who make `calls` one after another."""

    calls: list[Call]
    ordered: bool = True
    is_direct: bool = False  # It only makes batches, on this thread, of the only events that travel.
    only_jobs: bool = False  # No later op runs on a row that fails the guard, so such a row need not travel.


class Output(Op):
    """Yields a row to the user."""
