"""The ops of the flow of blocks, which stands between a table and the first stage of a line."""

from __future__ import annotations

from dataclasses import dataclass

from flowline.model.ops import Line
from flowline.model.step import FunctionStep, Step
from flowline.model.verbs import InputStep, WindowStep

#: Hidden columns of the rows that are made from blocks: a row's position in the source, its block, and its place there.
POSITION, BLOCK, INDEX = "#position", "#block", "#index"


def as_given(name: str) -> str:
    """The hidden column that keeps an input column's values as they came, for the report of a skipped row."""
    return f"#given {name}"


@dataclass(frozen=True, eq=False, kw_only=True)
class FromBlocks(InputStep):
    """Starts a line whose rows come from blocks. Each item is the row's origin, then a value for each output.

    With a `window`, a row is one of that step's windows, and the line starts by calling its function.
    """

    window: WindowStep | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockOp:
    """Turns blocks into blocks, which hold only the columns that it `keeps`."""

    keeps: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Read(BlockOp):
    """Reads the columns `names` of the table."""

    step: Step
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class CallOnBlocks(BlockOp):
    """Calls a vectorized map or filter."""

    step: FunctionStep


@dataclass(frozen=True, eq=False, kw_only=True)
class CallOnRows(BlockOp):
    """Runs `line`, of maps and filters, on rows of the columns that it `reads`. What it `writes` joins the blocks."""

    line: Line
    reads: tuple[str, ...]
    writes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class BlockFlow:
    """The ops in their order, and how the last one's blocks reach the line that `rows` starts."""

    read: Read
    ops: tuple[CallOnBlocks | CallOnRows, ...]
    rows: FromBlocks
    #: Whether an origin has the input row's values, since a step may skip that row.
    has_values: bool

    @property
    def gives_blocks(self) -> bool:
        """Whether each block is one row of that line, which only hands it to the output."""
        return BLOCK in self.rows.outputs
