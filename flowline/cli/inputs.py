"""Turns `--input` into a pipeline's rows."""

from __future__ import annotations

import os
import stat
from argparse import Namespace
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from flowline import Pipeline, storage
from flowline.cli.errors import UsageError, guess
from flowline.cli.formats import chosen_format, in_code, naming_the_flag, node_at, shown
from flowline.cli.listing import is_a_note, is_parquet, listed, means_paths
from flowline.cli.piped import is_pipe, read_pipe
from flowline.cli.streams import Streams
from flowline.cli.targets import load_value
from flowline.io import IO, Files, Value
from flowline.io.formats import FORMATS, Format, format_of
from flowline.model.iterators import stop
from flowline.running.sources import open_rows

_STANDARD_INPUT = "-", "/dev/stdin"


@dataclass
class Input:
    #: The pipeline's columns, under the names that the input has for them.
    columns: tuple[str, ...]
    limit: int | None
    is_renamed: bool
    #: Each is something that `stream` takes as rows.
    parts: list[Any] = field(default_factory=list)
    #: What is read, and so must not be written: nodes, folders among them, and local files by path or descriptor.
    nodes: list[IO] = field(default_factory=list)
    files: list[str | int] = field(default_factory=list)
    #: The data sources that `--input-option` goes to.
    typed: list[IO] = field(default_factory=list)
    #: Whether the next row may be long in coming.
    is_live: bool = False

    def rows(self) -> Any:
        """The rows from the start. A lone part goes as it is, so that the pipeline can tell its length."""
        if len(self.parts) == 1 and not self.is_renamed:
            if self.limit is None:
                return self.parts[0]
            if isinstance(self.parts[0], list | tuple | range):
                return self.parts[0][: self.limit]
        return self.each_row()

    def each_row(self) -> Generator[Any, None, None]:
        with closing(self._opened()) as parts:
            rows = islice(chain.from_iterable(parts), self.limit)
            if self.is_renamed and len(self.columns) > 1:
                yield from ([row[name] for name in self.columns] if isinstance(row, Mapping) else row for row in rows)
            else:
                yield from rows

    def _opened(self) -> Generator[Iterator[Any], None, None]:
        for part in self.parts:
            try:
                yield (rows := open_rows(part, self.columns))
            except GeneratorExit:
                stop(rows)
                raise


@contextmanager
def opened_input(pipeline: Pipeline, options: Namespace, streams: Streams, rereads: bool = False) -> Iterator[Input]:
    """With `rereads`, what can be read only once is kept, so that `rows()` gives the same each time."""
    names, renamed = pipeline.input_schema, dict(options.column or ())
    for name in renamed.keys() - names:
        hint = guess(name, names) or f" It takes: {', '.join(names)}."
        raise UsageError(f"--column: the pipeline has no input column {name!r}.{hint}")
    found = Input(tuple(renamed.get(name, name) for name in names), options.limit, bool(renamed))
    named = chosen_format(options.input_format, "--input-format", also=["paths"])
    given = options.input or [_implied_pipe(pipeline, streams)]
    if sum(text in _STANDARD_INPUT for text in given) > 1:
        raise UsageError("Standard input can be read only once.")
    with ExitStack() as stack:
        listings = {text: listed(text) for text in given if not (_is_piped(text) or in_code(text))}
        if not named and (options.input_format or (listings and means_paths(listings, found.columns))):
            _add_paths(found, given, listings, pipeline, options)
            given = []
        for text in given:
            if text in listings:
                _add_files(found, text, listings[text], named, options)
            elif _is_piped(text):
                source = streams.take_input() if text in _STANDARD_INPUT else text
                # With a limit, the pipe need not end.
                keep = rereads and found.limit is None
                node, is_live = stack.enter_context(read_pipe(source, named, options, keep))
                found.parts.append(Value(islice(node.rows(), found.limit)) if rereads and not keep else node)
                found.typed.append(node)
                found.files.append(source)
                found.is_live |= is_live
            else:
                _add_value(found, text, options, rereads)
        with naming_the_flag("--input-option", *found.typed):
            yield found


def _implied_pipe(pipeline: Pipeline, streams: Streams) -> str:
    mode = os.fstat(streams.input).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode):
        return "-"
    raise UsageError(f"The pipeline takes ({', '.join(pipeline.input_schema)}). Give it an --input, or pipe rows in.")


def _is_piped(text: str) -> bool:
    return text in _STANDARD_INPUT or is_pipe(text)


def _add_paths(
    found: Input, given: list[str], listings: Mapping[str, list[str] | None], pipeline: Pipeline, options: Namespace
) -> None:
    if len(found.columns) > 1:
        raise UsageError(f"Paths fill one column, and the pipeline takes ({', '.join(pipeline.input_schema)}).")
    if options.input_option:
        raise UsageError("--input-option is for reading rows, and the pipeline is given paths. Name an --input-format.")
    paths: list[str] = []
    for text in given:
        if text not in listings:
            raise UsageError(f"Only files, folders and globs give paths, not {text}. For a list of them, use txt.")
        paths += listings[text] or [str(storage.locate(text))]
        found.nodes.append(Files(text))
    found.files += paths
    found.parts.append([*map(Path, paths)] if [*pipeline.input_schema.values()] == [Path] else paths)
    found.is_renamed = False


def _add_files(found: Input, text: str, listing: list[str] | None, named: Format | None, options: Namespace) -> None:
    paths = [path for path in listing or [text] if not (listing and is_a_note(path))]
    found.files += paths
    if listing:
        found.nodes.append(Files(text))
        is_one_table = named is FORMATS["parquet"] if named else all(map(is_parquet, paths))
        if is_one_table and storage.is_folder(text):  # Its subfolders may name columns.
            paths, named = [text], FORMATS["parquet"]
    for path in paths:
        if not (chosen := named or format_of(path)):
            wanted = f"The pipeline takes the columns ({', '.join(found.columns)})"
            raise UsageError(f"{wanted}, and the name of {shown(path)} tells no format of rows. Pass --input-format.")
        if listing and chosen.runs_code:
            raise UsageError(
                f"{shown(path)} would be read as a pickle, which runs code from it. "
                "Name each pickle that you trust as an --input, or use a glob that leaves them out."
            )
        found.parts.append(node := node_at(path, chosen, options.input_option, "--input-option"))
        found.nodes.append(node)
        found.typed.append(node)


def _add_value(found: Input, text: str, options: Namespace, rereads: bool) -> None:
    if options.input_format or options.input_option:
        raise UsageError(f"--input-format and --input-option are for files, and {text} is in Python code.")
    reference = in_code(text)
    assert reference
    value = load_value(reference)
    if isinstance(value, IO):
        found.nodes.append(value)
    elif isinstance(value, str | bytes) or not (isinstance(value, Iterable) or hasattr(value, "__getitem__")):
        hint = f" To call it for them, write '{text}()'." if callable(value) else ""
        raise UsageError(f"{text} is a {type(value).__name__}, not rows or a data source.{hint}")
    elif rereads and isinstance(value, Iterator):
        value = list(islice(value, found.limit))
    found.parts.append(value)
