"""What CSV files and worksheets share: a grid of cells, laid out by a person."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

from flowline.io.base import data_node
from flowline.io.file import AtPath
from flowline.io.table.node import Table


@data_node
class Sheet(Table, AtPath):
    """`na` lists texts that stand for a missing value. `skip_rows` gives the number of rows above the table."""

    na: str | Sequence[str] = field(default=(), kw_only=True)
    skip_rows: int | None = field(default=None, kw_only=True)
    #: The decimal mark of numbers that are written as text.
    decimal: str | None = field(default=None, kw_only=True)
    #: What to do with a row that looks like another header: "skip" one that repeats the first, or "keep" any as data.
    later_headers: str | None = field(default=None, kw_only=True, metadata={"added": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(na=(self.na,) if isinstance(self.na, str) else tuple(map(str, self.na)))
        if self.skip_rows is not None and (type(self.skip_rows) is not int or self.skip_rows < 0):
            raise ValueError(f"skip_rows is a number of rows, 0 or more, not {self.skip_rows!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal is "." or ",", not {self.decimal!r}.')
        if self.later_headers not in (None, "skip", "keep"):
            raise ValueError(f'later_headers is "skip" or "keep", not {self.later_headers!r}.')
        if not isinstance(header := vars(self)["header"], bool):
            raise ValueError(f"header is True or False, not {header!r}. For a header further down, pass skip_rows=.")

    @property
    def _unnamed(self) -> bool:
        return super()._unnamed or not vars(self)["header"]

    @property
    def _missing_mark(self) -> str | None:
        """A visible text for a missing value, if `na` has one."""
        return next((mark for mark in self.na if mark and mark == mark.strip()), None)
