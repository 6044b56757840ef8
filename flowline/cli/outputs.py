"""Turns `--output` into a place for a pipeline's rows, and refuses before the run what would fail or harm after it."""

from __future__ import annotations

import os
import stat
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from more_itertools import consume

from flowline import Stream, storage
from flowline.cli.errors import UsageError, guess
from flowline.cli.formats import chosen_format, in_code, naming_the_flag, node_at, shown
from flowline.cli.inputs import Input
from flowline.cli.streams import Streams
from flowline.cli.targets import load_value
from flowline.io import IO, Excel
from flowline.io.file import AtPath
from flowline.io.formats import FORMATS, format_of

STANDARD_OUTPUT = None, "-", "/dev/stdout"


def saver(options: Namespace, columns: list[str], given: Input, streams: Streams) -> Callable[[Stream], None]:
    """The function that runs a stream to its end, and saves its rows."""
    text, chosen = options.output, chosen_format(options.output_format, "--output-format")
    if text == "":
        raise UsageError("--output is empty.")
    if text == os.devnull or not (columns or text):
        return consume
    if not columns:
        raise UsageError("The pipeline has no output columns to save.")
    if text not in STANDARD_OUTPUT and in_code(text):
        return checked(_from_code(text, options), given).save
    if (chosen := chosen or (FORMATS["jsonl"] if text in STANDARD_OUTPUT else format_of(text))) is None:
        hint = guess(os.path.splitext(text)[1], (f".{known}" for known in FORMATS))
        if text.lower().endswith((".db", ".sqlite", ".sqlite3")):
            hint = " For a database, define out = SQL(path, table=...) in a file, and pass --output file.py:out."
        hint = hint or f" End it in .{', .'.join(FORMATS)}, or pass --output-format."
        raise UsageError(f"The name of {shown(text)} tells no format.{hint}")
    if not chosen.has_named_columns and len(columns) > 1:
        raise UsageError(f"{chosen.name} holds one column, and the pipeline gives ({', '.join(columns)}).")
    if text not in STANDARD_OUTPUT:
        return partial(_save, checked(node_at(text, chosen, options.output_option, "--output-option"), given))
    _refuse_input(streams.output, "Standard output", given)
    if not chosen.is_text and os.isatty(streams.output):
        raise UsageError(f"{chosen.name} is not for a terminal. Give an --output, or redirect standard output.")
    node = node_at(storage.Pipe("standard output", streams), chosen, options.output_option, "--output-option")
    if chosen.by_lines and node.encoding is None:
        return lambda stream: streams.write_lines(node._lines(stream))
    return partial(_save, node)  # Such a format needs every row before its first byte anyway.


def _save(node: IO, stream: Stream) -> None:
    with naming_the_flag("--output-option", node):
        node.save(stream)


def _from_code(text: str, options: Namespace) -> IO:
    if options.output_format or options.output_option:
        raise UsageError(f"--output-format and --output-option are for files, and {text} is in Python code.")
    reference = in_code(text)
    assert reference
    if not isinstance(node := load_value(reference), IO):
        raise UsageError(f"{text} is a {type(node).__name__}, not a data source.")
    return node


def checked(node: IO, given: Input) -> IO:
    """Refuse a data source that cannot be written, or that is a part of the input."""
    from flowline.jobs.places import Overlaps, source_of

    what = shown(str(node.path)) if isinstance(node, AtPath) else repr(node)
    overlaps = Overlaps([node])
    for source in map(source_of, given.nodes):
        if source.place == node.place or overlaps.of(source):
            raise _is_input(what)
    if isinstance(node, AtPath) and isinstance(path := node.path, Path):
        if not (isinstance(node, Excel) and node.sheet is not None and any(isinstance(n, Excel) for n in given.nodes)):
            _refuse_input(path, what, given)
        nearest = next(place for place in (path, *path.parents) if place.exists())
        if not (nearest.is_file() if nearest == path else nearest.is_dir()):
            kind = "no plain file" if nearest == path else f"not in a folder: {nearest} is a file"
            raise UsageError(f"Cannot write {what}, which is {'a folder' if path.is_dir() else kind}.")
        for needed in {nearest, path.resolve().parent if nearest == path else nearest}:
            if not os.access(needed, os.W_OK):
                raise UsageError(f"Cannot write {what}: {needed} is read-only.")
    return node


def _refuse_input(output: Path | int, what: str, given: Input) -> None:
    """By the file itself, which also finds hard links and what the shell has redirected."""
    try:
        written = os.stat(output)
    except OSError:
        return
    for file in given.files if stat.S_ISREG(written.st_mode) else ():
        with suppress(OSError):
            if os.path.samestat(os.stat(file), written):
                raise _is_input(what)


def _is_input(what: str) -> UsageError:
    return UsageError(f"{what} is the input, or would be a part of it. Write somewhere else.")
