"""What every data source is."""

from __future__ import annotations

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, dataclass_transform

from flowline.io.errors import located
from flowline.io.records import cells_by_name, items_of
from flowline.io.saving import guarded
from flowline.storage import URL

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def data_node(cls: type[T]) -> type[T]:
    """Make the annotated attributes of a subclass of `IO` its immutable options, as in a frozen dataclass."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@data_node
class IO(ABC):
    """Knows where data is, and how to read and write it. Equal to another of its class, place and options.

    A subclass's `save`, `append` and `upsert` are wrapped, so that the rows of an incomplete run raise as they end.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in "save", "append", "upsert":
            method = inspect.getattr_static(cls, name, None)
            if inspect.isfunction(method) and method is not vars(IO).get(name) and not hasattr(method, "is_guarded"):
                setattr(cls, name, guarded(method))

    def __post_init__(self) -> None:  # noqa: B027
        """Check and normalise the options."""

    @property
    @abstractmethod
    def place(self) -> str:
        """Where the data is, resolved and without passwords. Data sources that share a place overwrite each other."""

    @abstractmethod
    def load(self) -> Any:
        """Return the data."""

    def save(self, data: Any) -> None:
        """Replace the data, all or nothing."""
        raise TypeError(f"{self!r} is read-only.")

    def append(self, data: Any) -> None:
        """Add rows to the data, all or nothing."""
        raise TypeError(f"{self!r} cannot be appended to.")

    def rows(self) -> Rows:
        """Return a read-only data source that reads the rows lazily, each time it is iterated."""
        return Rows(self)

    def fingerprint(self) -> str | None:
        """Return a text that changes whenever the data does, or None if there is no data or no way to tell."""
        return None

    def is_missing(self) -> bool:
        """Whether there is certainly nothing to load."""
        return False

    def is_writable(self) -> bool:
        """Whether `save` can work, so that the data source can be an output."""
        return type(self).save is not IO.save

    def is_durable(self) -> bool:
        """Whether another process finds the same data at this place."""
        return False

    def container_place(self) -> str:
        """The place of the file or database that holds the data, if the data source is only a part of one."""
        return self.place

    def part_kind(self) -> type | None:
        """The type of the key that picks the part. Parts with keys of one type overlap only at the same place."""
        return None

    def includes_place(self, place: str) -> bool:
        """Whether a file at another place would be a part of this data source's data, as in a folder."""
        return False

    def place_prefix(self) -> str | None:
        """What all places that the data source includes start with, or None if it includes none."""
        return None

    def source_files(self) -> list[str] | None:
        """The paths or URLs of the files whose bytes alone decide the fingerprint, if there are such."""
        return None

    def in_scenario(self, name: str, folder: Path) -> IO:
        """Return the data source as a scenario uses it. `folder` is where the scenario keeps files without a path."""
        return self

    def moved_to(self, other: IO) -> IO:
        """Return these options at the place of `other`, which a run has swapped in, or else `other` itself."""
        return other

    def _check_saving(self) -> None:  # noqa: B027
        """Refuse, before any data is read, a save that cannot be right."""

    def _rows(self) -> Generator[Any, None, None]:
        data = self.load()
        with located(self.place):
            items = items_of(data)
        yield from items

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        """Give a pipeline a tuple of the named columns for each row."""
        return cells_by_name(self._rows, names, self.place)

    def _column_batches(self, names: tuple[str, ...], wanted: tuple[str, ...]) -> Generator[Any, None, None] | None:
        """Give a pipeline Arrow tables in place of those tuples, if this is a table."""
        return None

    def _row_count(self) -> int | None:
        """The total of a progress bar, where no row has to be read for it."""
        return None

    def _set(self, **options: Any) -> None:
        vars(self).update(options)

    def _identity(self) -> tuple[Any, ...]:
        options = ((option, getattr(self, option.name)) for option in fields(self))
        # A path counts by its place. A URL counts whole, since its place hides a part of it.
        return (
            type(self),
            self.place,
            *(value for option, value in options if option.compare or isinstance(value, URL)),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IO) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        options = sorted(fields(self), key=lambda option: option.kw_only is True)
        values = [(option, getattr(self, option.name)) for option in options if option.repr]
        shown = [
            f"{option.name}={value!r}" if position or option.kw_only else repr(_as_written(value))
            for position, (option, value) in enumerate(values)
            if value != option.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def _as_written(value: Any) -> Any:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


@data_node
class Rows(IO):
    """The rows of another data source: read lazily, and afresh for each iteration."""

    source: IO

    @property
    def place(self) -> str:
        return self.source.place

    def load(self) -> Rows:
        """Return these rows themselves, still unread."""
        return self

    def rows(self) -> Rows:
        return self

    def fingerprint(self) -> str | None:
        return self.source.fingerprint()

    def is_missing(self) -> bool:
        return self.source.is_missing()

    def is_durable(self) -> bool:
        return self.source.is_durable()

    def container_place(self) -> str:
        return self.source.container_place()

    def part_kind(self) -> type | None:
        return self.source.part_kind()

    def includes_place(self, place: str) -> bool:
        return self.source.includes_place(place)

    def place_prefix(self) -> str | None:
        return self.source.place_prefix()

    def source_files(self) -> list[str] | None:
        return self.source.source_files()

    def in_scenario(self, name: str, folder: Path) -> IO:
        return self.source.in_scenario(name, folder).rows()

    def moved_to(self, other: IO) -> IO:
        return self.source.moved_to(other).rows()

    def _rows(self) -> Generator[Any, None, None]:
        return self.source._rows()

    def _row_count(self) -> int | None:
        return self.source._row_count()

    def __iter__(self) -> Generator[Any, None, None]:
        return self._rows()

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        return self.source.__flowline_rows__(names)

    def _column_batches(self, names: tuple[str, ...], wanted: tuple[str, ...]) -> Generator[Any, None, None] | None:
        return self.source._column_batches(names, wanted)

    def __repr__(self) -> str:
        return f"{self.source!r}.rows()"


class FrozenDict(Mapping[str, Any]):
    """A mapping that can be one of a data source's options."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = {key: tuple(value) if isinstance(value, list) else value for key, value in items.items()}

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items))

    def __repr__(self) -> str:
        return repr(self._items)


def digest_of(rows: Iterable[Any]) -> str:
    """The fingerprint of data that has no bytes of its own to hash."""
    state = hashlib.sha256()
    for row in rows:
        state.update(ascii(row).encode())
    return state.hexdigest()
