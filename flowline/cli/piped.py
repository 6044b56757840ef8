"""Rows from standard input or a named pipe, which can be read only once."""

from __future__ import annotations

import io
import os
import stat
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager

from flowline import storage
from flowline.cli.errors import UsageError
from flowline.cli.formats import node_at
from flowline.io import IO, DataError
from flowline.io.formats import FORMATS, Format, format_of


def is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


@contextmanager
def read_pipe(source: int | str, named: Format | None, options: Namespace, keep: bool) -> Iterator[tuple[IO, bool]]:
    """Yield a data source of the rows, and whether it waits for them. Without `keep`, lines are read as they come."""
    name = source if isinstance(source, str) else "standard input"
    told = named or format_of(name)
    chosen = told or FORMATS["jsonl"]
    # It is never closed, since that would wait for a thread that is blocked in reading it.
    file = _Onward(io.FileIO(source if isinstance(source, int) else os.open(source, os.O_RDONLY), closefd=False))
    replaces_a_file = getattr(options, "output", None) not in (None, "-")
    if options.input is None and replaces_a_file and not file.peek(1):  # A forgotten --input must not empty it.
        raise UsageError("There is no --input, and nothing was piped in. To accept an empty pipe, pass --input -.")
    is_live = chosen.by_lines and not keep
    with closing(storage.Pipe(name, file, live=is_live)) as pipe:
        try:
            yield node_at(pipe, chosen, options.input_option, "--input-option"), is_live and not file.raw.seekable()
        except DataError as error:
            if not told and getattr(error, "place", None) == name:
                error.add_note("It was read as JSON Lines. For another format, pass --input-format.")
            raise


class _Onward(io.BufferedReader):
    """Is read from where it stands, also if the shell has redirected a file and read a part of it."""

    def seekable(self) -> bool:
        return False
