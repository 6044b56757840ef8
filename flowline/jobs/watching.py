"""Records what a node reads by itself, apart from what its data sources' fingerprints cover."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from more_itertools import chunked

from flowline.fingerprint.reads import Reads, current, recording
from flowline.io import IO, Rows, data_node
from flowline.jobs.contents import is_whole_files

_ROWS_AT_ONCE = 1024


@contextmanager
def watching(declared: Iterable[IO]) -> Iterator[Reads]:
    """The file behind a table or a sheet does not count, unless the node's own code opens it too."""
    with recording() as reads:
        shared = {data.container_place() for data in declared if data.is_durable() and not is_whole_files(data)}
        reads.exempt(shared, (load, save, _WatchedRows._rows, _WatchedRows.__flowline_rows__, _passed_on))
        yield reads


def load(data: IO) -> Any:
    """Load it, and note the files that it names, and its class, which is the node's code too."""
    value = data.load()
    if (reads := current()) is None:
        return value
    if type(value) is Rows:
        return _WatchedRows(value.source)
    reads.note_values([value])
    if "<locals>" not in (kind := type(value)).__qualname__ and kind.__module__ != "builtins":
        reads.note("object", f"{kind.__module__}:{kind.__qualname__}")
    return value


def save(data: IO, value: Any) -> None:
    """It is a function of its own so that a recording can tell what is opened for it."""
    data.save(value)


@data_node
class _WatchedRows(Rows):
    """Notes the files that its rows name. A pipeline does that itself, for the columns that its steps take."""

    def _rows(self) -> Generator[Any, None, None]:
        with closing(self.source._rows()) as rows:
            for some in chunked(rows, _ROWS_AT_ONCE):
                if (reads := current()) is not None:
                    reads.note_values(some)
                yield from some

    def __flowline_rows__(self, names: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
        return _passed_on(self.source.__flowline_rows__(names))

    def _column_batches(self, names: tuple[str, ...], wanted: tuple[str, ...]) -> Generator[Any, None, None] | None:
        batches = self.source._column_batches(names, wanted)
        return batches and _passed_on(batches)


def _passed_on(rows: Iterator[Any]) -> Generator[Any, None, None]:
    yield from rows
