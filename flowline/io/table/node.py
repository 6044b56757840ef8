"""The base of data sources whose rows share typed columns."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import field
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

from flowline.io.base import FrozenDict, Rows, data_node
from flowline.io.errors import located
from flowline.io.exposed import Exposed, require_arrow
from flowline.io.file import AtPath
from flowline.io.names import columns_to_read
from flowline.io.table.declared import declared_types, type_name
from flowline.model.run_group import saving

if TYPE_CHECKING:
    import pyarrow as pa

    from flowline.io.table.spool import Spool

#: Given a table's column names, returns those to read.
Pick = Callable[[list[str]], list[str]]


@data_node
class Table(Exposed):
    """Reads and writes batches of Arrow columns. `types` maps a column to its type, or is one type for all."""

    types: Mapping[str, Any] | type | str | None = field(default=None, kw_only=True)

    #: Whether the format has no lists or structs, so that they are kept as JSON.
    _flat: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.types, Mapping):
            self._set(types=FrozenDict({name: type_name(kind) for name, kind in self.types.items()}))
        elif self.types is not None:
            self._set(types=type_name(self.types))

    def _scan(self, pick: Pick) -> Generator[pa.Table, None, None]:
        """Yield the picked columns, in that order and of the declared types: at least one batch, in bounded memory."""
        raise NotImplementedError

    def _read(self) -> pa.Table:
        from flowline.io.table.widening import concatenate

        return concatenate(list(self._scan(list)))

    @property
    def _unnamed(self) -> bool:
        return self.exposed_type == "values"

    def load(self) -> Any:
        require_arrow()
        from flowline.io.table.exposing import expose

        with located(self.place):
            return expose(self._read(), self.exposed_type, named=not self._unnamed)

    def _batches(self, pick: Pick = list) -> Generator[pa.Table, None, None]:
        require_arrow()
        with located(self.place):
            yield from self._scan(pick)

    def _rows(self) -> Generator[Any, None, None]:
        require_arrow()
        from flowline.io.table.rows import as_records, as_values, in_slices

        convert = as_values if self.exposed_type == "values" else as_records
        with located(self.place), closing(self._scan(list)) as batches:
            yield from chain.from_iterable(map(convert, in_slices(batches)))

    def _column_batches(self, names: tuple[str, ...], wanted: tuple[str, ...]) -> Generator[pa.Table, None, None]:
        """Yield the `wanted` ones of the columns `names`, which must all exist."""

        def pick(present: list[str]) -> list[str]:
            found = columns_to_read(names, present, self.place, by_position=self._unnamed) if present else []
            return [found[names.index(name)] for name in wanted] if found else []

        return self._batches(pick)

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        require_arrow()
        from flowline.io.table.rows import as_tuples, in_slices

        batches = self._column_batches(names, names)
        rows: Any = _ClosingChain.from_iterable(map(as_tuples, in_slices(batches)))
        rows.close = batches.close
        return rows  # type: ignore[no-any-return]

    @contextmanager
    def _spooled(self, data: Any, *, adding: bool = False) -> Iterator[Spool]:
        """Take in all of `data` first, so that its schema is known and no lock is held while the user's code runs."""
        require_arrow()
        from flowline.io.table.incoming import Incoming
        from flowline.io.table.spool import Spool

        source = data.source if isinstance(data, Rows) else data
        incoming = Incoming(source, types=self.types, flat=self._flat, bare=self.exposed_type == "values")
        with closing(Spool()) as spool:
            with saving(data):
                incoming.fill(spool)
            # A file is replaced whole, so where no row names its columns, the declared ones are all that it has.
            if not (spool.schema.names or adding) and isinstance(self, AtPath) and isinstance(self.types, Mapping):
                Incoming({name: [] for name in self.types} or [], types=self.types, flat=self._flat).fill(spool)
            declared_types(self.types, spool.schema.names, partial=adding)
            yield spool


class _ClosingChain(chain):  # type: ignore[type-arg]
    """Takes a `close` attribute, and unlike a generator runs no Python code for each row."""
