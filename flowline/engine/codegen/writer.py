"""Names slots and opens `if` blocks for guards, while the code of one stage is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter

from flowline.engine.codegen.code_buffer import CodeBuffer, LineInfo
from flowline.engine.runtime.counts import Counted, Counting, Side
from flowline.engine.workers.serial import accept_result, accept_value
from flowline.markers import EMPTY
from flowline.model.ops import ALWAYS, Guard, Op, Place, Slot, Value
from flowline.model.schema import Declared
from flowline.model.step import FunctionStep, Step
from flowline.model.verbs import InputStep

#: CPython allows 100 indents. Past this many in one loop, blocks are closed and reopened from their flags.
_MAX_OPEN_BLOCKS = 6


class Writer(CodeBuffer):
    """Keeps track of each slot's variable, of the `if` blocks that are open, and of the counters in them."""

    def __init__(self, counting: Counting) -> None:
        super().__init__()
        self.counting = counting
        self.unset: dict[str, None] = {}  # Variables that may be read before a row has set them.
        self._variables: dict[Slot, str] = {}
        self._count = 0
        self._flags_read: set[Slot] = set()
        self._known = 0  # The bits of the flags that hold on every row of the current place.
        self._blocks: list[int] = []  # For each open `if`, the bits that hold inside it.
        self._resets: list[Slot] = []
        self._counters: dict[int, tuple[int | None, int]] = {}  # By the depth of the open `if` whose rows they count.

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Write the code for one row of `place`."""
        outer = self._known, self._blocks, self._resets, self._counters
        resets: list[Slot] = []
        self._known, self._blocks, self._resets, self._counters = place.flow.known, [], resets, {}
        self.add(lambda: assign([self.variable(flag) for flag in resets if flag in self._flags_read], "False"))
        yield
        self.enter(ALWAYS)
        self._known, self._blocks, self._resets, self._counters = outer

    def enter(self, guard: Guard) -> None:
        """Make the next lines run exactly where `guard` holds."""
        wanted = guard.bits | self._known
        while self._blocks and (self._blocks[-1] & ~wanted or len(self._blocks) > _MAX_OPEN_BLOCKS):
            self._close(len(self._blocks) if len(self._blocks) > _MAX_OPEN_BLOCKS else 1)
        if (condition := self.test(guard)) != "True":
            self._open(condition, guard.bits)

    def define(self, flag: Slot, condition: str, info: LineInfo | None = None) -> None:
        """Open the block in which `flag` holds. The flag gets a variable only if something outside it asks."""
        self._open(condition, flag.implies, info)
        self._resets.append(flag)
        self.add(lambda: f"{self.variable(flag)} = True" if flag in self._flags_read else "")

    def reset(self, flags: Sequence[Slot]) -> None:
        """Make these flags false at the start of each row."""
        self._resets += flags
        self._flags_read.update(flags)

    def _open(self, condition: str, bits: int, info: LineInfo | None = None) -> None:
        self.add(f"if {condition}:", info)
        self._blocks.append(bits | self._holds())
        self._counters.pop(len(self._blocks), None)
        self.indent += 1

    def _close(self, count: int) -> None:
        del self._blocks[-count:]
        self.indent -= count

    def _holds(self) -> int:
        return self._blocks[-1] if self._blocks else self._known

    def count(self, step: Step, side: Side, condition: str = "True") -> None:
        """Count the rows that reach this line. All steps in one block share a counter."""
        if self.counting != "steps" and self.counting != step.verb:
            return
        if condition != "True":
            counter = self._new_counter(f"if {condition}: ")
        elif len(self._blocks) in self._counters:
            counter = self._counters[len(self._blocks)]
        else:
            counter = self._counters[len(self._blocks)] = self._new_counter("")
        self.counters.counted.append(Counted(step, side, *counter, self.position))

    def count_as_source(self, since: int) -> None:
        """The rows of this block are those that the run itself counts."""
        self._counters[len(self._blocks)] = (None, since)

    def _new_counter(self, prefix: str) -> tuple[int | None, int]:
        names = self.counters.names
        names.append(self.temporary("count"))
        self.add(f"{prefix}{names[-1]} += 1.0")
        return len(names) - 1, self.position

    def temporary(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def variable(self, slot: Slot) -> str:
        if slot not in self._variables:
            self._variables[slot] = self.temporary("has" if slot.bit else "v")
        return self._variables[slot]

    def target(self, slot: Slot, surely: bool = True) -> str:
        """The variable to assign `slot` to."""
        if self._blocks or not surely:
            self.unset[self.variable(slot)] = None
        return self.variable(slot)

    def reuse(self, slot: Slot, dead: Slot) -> bool:
        """Keep `slot`, unless it has a variable, in that of one that is not read again, which releases it for free."""
        return self._variables.setdefault(slot, self.variable(dead)) == self.variable(dead)

    def read(self, slot: Slot) -> str:
        if slot.constant is not None:
            return self.name(slot.constant, "history")
        if slot.bit & self._holds():
            return "True"
        self._flags_read.add(slot)
        return self.variable(slot)

    def test(self, guard: Guard) -> str:
        return " and ".join(self.read(flag) for flag in guard.given(self._holds()).flags) or "True"

    def value(self, value: Value) -> str:
        present = self.test(value.guard)
        text = self.read(value.slot)
        return text if present == "True" else f"({text} if {present} else {self.name(EMPTY, 'EMPTY')})"

    def args(self, op: Op) -> list[str]:
        return [self.value(value) for value in op.args]

    def check(self, declared: Declared, value: str, info: LineInfo) -> None:
        call = f"{self.name(declared, 'declared')}.check({value})"
        usual = declared.options[0]
        self.add(f"if type({value}) is not {self.name(usual, 'type')}: {call}" if type(usual) is type else call, info)

    def resolve(self, step: FunctionStep, result: str, info: LineInfo | None) -> None:
        """Await the variable `result` if it is a coroutine, and refuse it if it is `EMPTY`.

        A result of the same class as the last plain one needs no look, which costs a row about 8 ns.
        """
        usual, last = self.remembered("usual")
        call = f"{self.name(accept_result, 'accept_result')}({self.name(step, 'step')}, {result}, run)"
        self.add(f"if type({result}) is not {usual}: {result}, {usual} = {call}; {last} = {usual}", info)

    def accept(self, step: Step, targets: Sequence[str], info: LineInfo, is_resolved: bool = False) -> None:
        """Check one row from `func` or the source, which is in the first of `targets`, and spread it over them all."""
        if len(targets) > 1:
            # Text, sets and dicts would unpack too. `Step.row` refuses those, and explains any other failure.
            row, spread = targets[0], listed(targets)
            checked = f"{self.name(step, 'step')}.row({row})"
            explained = info._replace(clearer=checked)
            with self.block(f"if type({row}) is not tuple and type({row}) is not list:"):
                if isinstance(step, InputStep):
                    by_name = self.name(itemgetter(*step.outputs), "by_name")
                    checked = f"{by_name}({row}) if type({row}) is dict else {checked}"
                self.add(f"{row} = {checked}", explained)
            self.add(f"{spread} = {row}", explained)
        for target in targets if isinstance(step, FunctionStep) and not (is_resolved and len(targets) == 1) else ():
            (usual, last), call = self.remembered("usual"), self.name(accept_value, "accept_value")
            self.add(
                f"if type({target}) is not {usual}: {usual} = {last} = {call}({self.name(step, 'step')}, {target})",
                info,
            )
        for index, declared in step.outputs.checks.items():
            self.check(declared, targets[index], info)


def listed(items: Iterable[str]) -> str:
    """A tuple of `items`.

    >>> listed(["a"]), packed(["a"]), packed(["a", "b"])
    ('(a,)', 'a', '(a, b)')
    """
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def packed(items: Sequence[str]) -> str:
    """One item as it is, and any other number of them as a tuple."""
    return items[0] if len(items) == 1 else listed(items)


def assign(variables: Iterable[str], value: str) -> str:
    chain = "".join(f"{variable} = " for variable in variables)
    return chain and chain + value
