"""The intermediate form between verbs and generated code: ops, the places where they run, and stages of them.

An *op* reads and writes *slots*, and runs only on the rows where its *guard* holds. The planner treats all ops alike,
through `args`, `tests` and `outs`. Each class of op names the entries of those lists that have a meaning of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from flowline.model.schema import Declared
from flowline.model.step import FunctionStep, Step
from flowline.model.verbs import FlatMapStep, GatheringStep, InputStep, ShuffleStep

T = TypeVar("T")
S = TypeVar("S", bound=Step, covariant=True)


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
    """A condition on rows, which holds where all of its flags are true.

    >>> odd, odd_and_large = Guard.of(Slot(bit=1, implies=1)), Guard.of(Slot(bit=2, implies=3))
    >>> odd_and_large.implies(odd), odd.implies(odd_and_large), len(Guard.all_of([odd, odd_and_large]).flags)
    (True, False, 1)
    """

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
    """An argument of an op, which reads as the slot where the guard holds, and as `EMPTY` elsewhere."""

    slot: Slot
    guard: Guard = ALWAYS


@dataclass(eq=False, repr=False)
class Flow:
    """A flow is the rows that come one after another under each row of its parent, as in one nested loop."""

    parent: Place | None
    maker: Makes = field(init=False)
    places: list[Place] = field(default_factory=list)
    known: int = 0  # The bits of the flags that are true on each of its rows.

    def __post_init__(self) -> None:
        self.depth: int = self.parent.flow.depth + 1 if self.parent else 0

    def place(self, phase: int = 0) -> Place:
        while len(self.places) <= phase:
            self.places.append(Place(self, len(self.places)))
        return self.places[phase]


@dataclass(eq=False, repr=False)
class Place:
    """A place is a moment in the life of a flow's row. A phase starts when all rows under the one before have ended."""

    flow: Flow
    phase: int

    @property
    def maker(self) -> Op | None:
        """The op that gives this place its rows, if they start here."""
        return self.flow.maker if self.flow.parent and not self.phase else None

    def following(self) -> Place:
        return self.flow.place(self.phase + 1)

    def lineage(self) -> list[Place]:
        """This place, and those that it lies under."""
        places = [self]
        while parent := places[-1].flow.parent:
            places.append(parent)
        return places


@dataclass(eq=False, kw_only=True, repr=False)
class Op:
    """One primitive of the generated code."""

    guard: Guard = ALWAYS
    args: list[Value] = field(default_factory=list)
    tests: list[Guard] = field(default_factory=list)  # Further guards that it looks at.
    outs: list[Slot] = field(default_factory=list)
    after: tuple[Op, ...] = ()  # The calls of the steps that were written before it.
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


class Operand(Generic[T]):
    """Gives a name to one entry of an op's `args`, `tests` or `outs`, or to a slice of them."""

    def __init__(self, among: str, at: int | slice) -> None:
        self._among, self._at = among, at

    def __get__(self, op: Op, owner: type) -> T:
        return self if op is None else getattr(op, self._among)[self._at]  # type: ignore[no-any-return]


def _out(at: int) -> Operand[Slot]:
    return Operand("outs", at)


def _outs(start: int) -> Operand[list[Slot]]:
    return Operand("outs", slice(start, None))


@dataclass(eq=False, kw_only=True, repr=False)
class StepOp(Op, Generic[S]):
    """An op that does a part of one step's work, and whose errors name that step."""

    step: S


class Call(StepOp[FunctionStep]):
    """Calls the user's function. A filter's gives a flag, a flat_map's an iterable, a skipping step's its outcome."""


class HandleFailure(StepOp[FunctionStep]):
    """Reports the outcome of a skipping step if it is a failure, and otherwise writes what the `Call` would have."""

    outcome = Operand[Value]("args", 0)
    failed, succeeded, results = _out(0), _out(1), _outs(2)


@dataclass(eq=False, kw_only=True, repr=False)
class Require(StepOp[Step]):
    """Raises `UnpairedRowError` unless the row is whole. Its args hold the columns `names`, for the message."""

    names: tuple[str, ...]
    is_whole = Operand[Guard]("tests", 0)


@dataclass(eq=False, kw_only=True, repr=False)
class Check(StepOp[Step]):
    """Checks a value against its column's declared type."""

    declared: Declared
    value = Operand[Value]("args", 0)


@dataclass(eq=False, kw_only=True, repr=False)
class Track(Op):
    """Writes a hidden column, with a function that `make` makes for each run."""

    make: Callable[..., Callable[..., object]]
    result = _out(0)


class Test(Op):
    """An op that writes one flag."""

    flag = _out(0)


@dataclass(eq=False, kw_only=True, repr=False)
class IsNot(Test):
    """Tests whether a value is other than `marker`."""

    marker: object
    value = Operand[Value]("args", 0)


class AnyOf(Test):
    """Tests whether one of `tests` holds."""


class Unless(Test):
    """Tests whether a guard does not hold."""

    negated = Operand[Guard]("tests", 0)


@dataclass(eq=False, kw_only=True, repr=False)
class Choose(Op):
    """Takes the last of the first `len(rivals)` args that is present and not replaced by one of its rivals.

    A rival is an arg's index. Where it depends on the row whether the rival is a rewrite, it comes
    with the indexes of two further args: its writer's history and the candidate's.
    """

    rivals: list[list[tuple[int, tuple[int, int] | None]]]
    result = _out(0)


@dataclass(eq=False, kw_only=True, repr=False)
class Rows(Op):
    """One of the things that a `Loop` runs through."""

    expansion: object = None


class UserRows(Rows):
    """Rows that come from the user's code, and so must be checked."""

    exists, columns = _out(0), _outs(1)


@dataclass(eq=False, kw_only=True, repr=False)
class Input(UserRows, StepOp[InputStep]):
    """The rows of the run's source."""


@dataclass(eq=False, kw_only=True, repr=False)
class Expand(UserRows, StepOp[FlatMapStep]):
    """The children of a flat_map. The args after the iterable are those of the call, for errors."""

    iterable = Operand[Value]("args", 0)


class Once(Rows):
    """One row, of which it writes the flag."""


@dataclass(eq=False, kw_only=True, repr=False)
class Replay(Rows):
    """The rows that a `Pack` has kept."""

    pack: Pack
    iterable = Operand[Value]("args", 0)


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
class Regroups(Makes, Collects):
    """An op that makes new rows of the rows that it keeps. The next stage gets them."""

    expansion: object = None
    exists = _out(0)


@dataclass(eq=False, kw_only=True, repr=False)
class Window(Regroups, StepOp[GatheringStep]):
    """Cuts windows. Its args are the columns, then the step's `grouping_columns`."""

    position, start, key, lists = _out(1), _out(2), _out(3), _outs(4)


@dataclass(eq=False, kw_only=True, repr=False)
class Shuffle(Regroups, StepOp[ShuffleStep]):
    """Mixes rows through a buffer."""

    step_number: int
    gives_marks: bool
    mark, columns = _out(1), _outs(2)


@dataclass(eq=False, kw_only=True, repr=False)
class Gather(Collects, StepOp[GatheringStep]):
    """Writes, when the scope ends, a list for each column."""

    had_rows, lists = _out(0), _outs(1)


@dataclass(eq=False, kw_only=True, repr=False)
class StreamingReduce(Makes, Collects, StepOp[GatheringStep]):
    """Like `Gather`, but writes iterators, on a flow with one row for each scope, before their rows are made."""


class CopyToScope(Collects):
    """Copies values from the one row of a `StreamingReduce` to its scope, after a flag of whether they exist."""

    was_called = Operand[Guard]("tests", 0)


class Pack(Collects):
    """Writes, when the scope ends, a list of its rows."""


class Feed(Op):
    """Hands a row, with its position first, to a `Pair`."""


@dataclass(eq=False, kw_only=True, repr=False)
class Pair(Makes, Collects):
    """Joins time windows by position. It writes the position, then what each feed carries."""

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
    #: Whether the step is batched but has no workers and no other rows travel, so that batches can be built inline.
    is_inline: bool = False
    #: Whether no later op runs on a row that fails the guard, so that such a row need not travel.
    only_jobs: bool = False

    @property
    def step(self) -> FunctionStep:
        """The first step, whose options the others share."""
        return self.calls[0].step

    @property
    def sends_only_jobs(self) -> bool:
        """Whether every event of its own place is a job."""
        return self.only_jobs or not self.guard.given(self.place.flow.known).flags


class Output(Op):
    """Yields a row to the user."""


#: The places whose rows travel between two stages as events, with the slots that are live there.
LiveSlots = dict[Place, list[Slot]]


@dataclass(eq=False, repr=False)
class Stage:
    """A stage is one generated function, and the queue, streaming reduce or pair that may follow it."""

    ops: list[Op] = field(default_factory=list)
    arriving: LiveSlots = field(default_factory=dict)
    leaving: LiveSlots = field(default_factory=dict)
    boundary: Op | None = None
    #: The slots that are copied before they wait in its queue, and for each whether a function there reads it.
    snapshots: dict[Slot, bool] = field(default_factory=dict)

    @property
    def reads_ahead(self) -> bool:
        return isinstance(self.boundary, Queue) and not self.boundary.is_inline

    @property
    def forks(self) -> list[Fork]:
        return [op for op in self.ops if isinstance(op, Fork)]


@dataclass(eq=False, repr=False)
class Line:
    """A line is the stages that run under one row of `root`: the whole run, or one row of a `Fork`'s scope."""

    root: Place
    stages: list[Stage]
    given: list[Slot] = field(default_factory=list)  # Slots from outside a branch.
    #: Whether it yields `IDLE` to whoever reads it, where it would otherwise wait. So it is for `acall`.
    suspends: bool = False

    def reads_ahead(self, start: int = 0) -> bool:
        """Whether a queue, at or after stage `start`, reads ahead of its reader, or the line suspends."""
        return self.suspends or any(stage.reads_ahead for stage in self.stages[start:])

    def all_stages(self) -> Iterator[Stage]:
        """Its stages, and those of the branches of its forks."""
        for stage in self.stages:
            yield stage
            for branch in (line for fork in stage.forks for line in fork.lines):
                yield from branch.all_stages()
