"""A frozen record for each verb, with what is particular to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from flowline.errors import SchemaError
from flowline.markers import Marker
from flowline.model.preview import preview
from flowline.model.schema import Columns
from flowline.model.step import FunctionStep, Step


class InputStep(Step):
    """Starts a chain. Its outputs are the columns of the source."""

    verb = "input"

    def row(self, result: Any) -> Sequence[Any]:
        if not (isinstance(result, Mapping) or (hasattr(result, "keys") and hasattr(result, "__getitem__"))):
            return self._values(result, "takes rows that are a mapping or")
        present = result.keys()
        if missing := [name for name in self.outputs if name not in present]:
            raise SchemaError(f"{self} got a row without {missing[0]!r}. It has: {preview(list(present))}")
        return [result[name] for name in self.outputs]


class OutputStep(Step):
    """Ends a chain. Its inputs are the columns that the pipeline gives."""

    verb = "output"


class ConcatStep(Step):
    """Merges the columns of its branches."""

    verb = "concat"


@dataclass(frozen=True, eq=False, kw_only=True)
class ShuffleStep(Step):
    """Mixes the rows of a run through a buffer of `size` rows."""

    verb = "shuffle"
    size: int


class MapStep(FunctionStep):
    """Adds its function's result to each row."""

    verb = "map"
    may_batch = may_cache = may_take_nothing = True


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterStep(FunctionStep):
    """Drops rows. Its `inputs` are the columns that it tests, and `kept_as` renames the surviving values of `kept`."""

    verb = "filter"
    may_batch = may_cache = True
    kept: Columns
    kept_as: Columns


class FlatMapStep(FunctionStep):
    """Expands each row, the parent, into the children that its function gives."""

    verb = "flat_map"
    may_cache = may_take_nothing = True

    @property
    def is_lazy(self) -> bool:
        """Whether children are made as they are read. A row that is skipped, retried or cached gives all or none."""
        return not (self.skips or self.options.retries or self.options.cache)

    def children(self, result: Any) -> Iterator[Any]:
        try:
            return iter(result)  # type: ignore[no-any-return]
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise  # From the user's own __iter__.
            raise SchemaError(f"{self} must return an iterable of rows, but returned {preview(result)}") from None


@dataclass(frozen=True, eq=False, kw_only=True)
class GatheringStep(FunctionStep):
    """A step whose function gets many rows of a scope at once. `per` names the scope, and `key` splits it."""

    takes_rows = False
    per: str | Marker | None = None
    key: str | None = None

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        """The columns that decide which rows go together: any stamp, then any key."""
        return () if self.key is None else (self.key,)

    @property
    def added_columns(self) -> tuple[str, ...]:
        """The columns that it writes beside its outputs: any key, then any start."""
        return () if self.key is None else (self.key,)


class WindowAllStep(GatheringStep):
    """Gives its function lists of all rows of a scope."""

    verb = "window_all"


class ReduceStep(GatheringStep):
    """Gives its function iterators over all rows of a scope."""

    verb = "reduce"


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowStep(GatheringStep):
    """Gives its function up to `size` rows, starting every `step` rows."""

    verb = "window"
    size: int
    step: int
    partial: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeWindowStep(GatheringStep):
    """Gives its function the rows stamped within `size` seconds, every `step` seconds."""

    verb = "time_window"
    size: Fraction
    step: Fraction
    stamp: str
    unit: str | None
    lateness: Fraction
    skips_late: bool
    start: str | None

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        return (self.stamp, *super().grouping_columns)

    @property
    def added_columns(self) -> tuple[str, ...]:
        return super().added_columns if self.start is None else (*super().added_columns, self.start)

    @property
    def may_leave_out_rows(self) -> bool:
        return self.skips or self.skips_late
