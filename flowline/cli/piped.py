"""Rows from standard input or a named pipe, which can be read only once."""

from __future__ import annotations

import io
import os
import stat
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from flowline import SchemaError
from flowline.cli.errors import UsageError
from flowline.cli.formats import format_of, node_at
from flowline.io import IO, DataError
from flowline.io.errors import located


def is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


@contextmanager
def read_pipe(source: int | str, named: str | None, options: Namespace, keep: bool) -> Iterator[tuple[IO, bool]]:
    """Yield a node of the rows, and whether it waits for them. Without `keep`, lines are read as they come."""
    path, place = (source, source) if isinstance(source, str) else ("input", "standard input")
    name = named or format_of(path) or "jsonl"
    node = node_at(path, name, options.input_option, "--input-option")
    # It is never closed, since that would wait for a thread that is blocked in reading it.
    file = _Pipe(io.FileIO(source if isinstance(source, int) else os.open(source, os.O_RDONLY), closefd=False))
    replaces_a_file = getattr(options, "output", None) not in (None, "-")
    if options.input is None and replaces_a_file and not file.peek(1):  # A forgotten --input must not empty it.
        raise UsageError("There is no --input, and nothing was piped in. To accept an empty pipe, pass --input -.")
    by_lines = name in ("jsonl", "txt") and not (keep or path.lower().endswith((".gz", ".bz2", ".xz")))
    with ExitStack() as stack:
        if by_lines:
            _read_from(node, file)
        else:
            import shutil
            import tempfile

            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="flowline-"))
            with open(copy := os.path.join(folder, os.path.basename(path)), "wb") as kept:
                shutil.copyfileobj(file, kept)
            node = node_at(copy, name, options.input_option, "--input-option")
        try:
            yield node, by_lines and not file.seekable()
        except (DataError, SchemaError) as error:
            if str(error).startswith((f"{node.place}:", f"{node.place} ")):
                message = place + str(error).removeprefix(node.place)
                if message.startswith(f"{place}: Line 1 ") and not named:
                    message = f"{message.partition(' If the file')[0]} For another format, pass --input-format."
                error.args = (message,)
            raise


class _Pipe(io.BufferedReader):
    def seek(self, offset: int, whence: int = 0) -> int:
        """A node starts by going to the start, where this already is."""
        return 0


def _read_from(node: IO, pipe: BinaryIO) -> None:
    unread = [pipe]

    @contextmanager
    def reading() -> Iterator[BinaryIO]:
        # A second reading, such as a search for a column, gets nothing: it would take rows from the first.
        with located(node.place):
            yield unread.pop() if unread else io.BytesIO()

    node._set(_reading=reading)
