"""Turns a file's bytes into text and back. Text is UTF-8 unless the data source names another encoding."""

from __future__ import annotations

import codecs
import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO

from flowline import storage
from flowline.io.errors import DataError
from flowline.model.run_group import saving


def is_utf8(encoding: str | None) -> bool:
    return codecs.lookup(encoding or "utf-8").name.startswith("utf-8")


@contextmanager
def decoding_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise undecodable(f"It is not {error.encoding} text", error.object[max(error.start - 20, 0) :]) from None


def undecodable(problem: str, near: bytes) -> DataError:
    return DataError(
        f"{problem}, near {near[:40]!r}. Name its encoding, such as "
        'encoding="cp1252" for a Western European file from Windows, or encoding="utf-16" for its "Unicode" files.'
    )


@contextmanager
def _wrapped(file: BinaryIO, encoding: str | None, newline: str | None = "") -> Iterator[io.TextIOWrapper]:
    text = io.TextIOWrapper(file, encoding or "utf-8", newline=newline)
    try:
        with decoding_errors():
            yield text
    finally:
        if not file.closed:
            text.detach()


@contextmanager
def as_text(file: BinaryIO, encoding: str | None, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Yield the file as text, from its start and without a byte-order mark, and leave it open."""
    if file.seekable():
        file.seek(0)
    with _wrapped(file, "utf-8-sig" if is_utf8(encoding) else encoding, newline) as text:
        yield text


def write_text(file: BinaryIO, pieces: Iterable[str], encoding: str | None) -> None:
    """Write the pieces so that `as_text` gives them back."""
    pieces = filter(None, pieces)
    first = next(pieces, "")
    # A first character that is a byte-order mark needs a real one before it.
    _write(file, chain([first], pieces), "utf-8-sig" if first[:1] == "\ufeff" and is_utf8(encoding) else encoding)


def _write(file: BinaryIO, pieces: Iterable[str], encoding: str | None) -> None:
    encode = codecs.getincrementalencoder(encoding or "utf-8")().encode
    for piece in pieces:  # Outside the handler, since making a piece runs the user's code.
        try:
            file.write(encode(piece))
        except UnicodeEncodeError as error:
            raise DataError(f"{encoding or 'utf-8'} has no {error.object[error.start : error.end]!r}.") from None


def continue_text(old: BinaryIO, new: BinaryIO, pieces: Iterable[str], encoding: str | None) -> None:
    """Copy `old` to `new` and add the pieces, from a fresh line. Decoding it keeps two encodings out of one file."""

    def copied() -> Iterator[str]:
        old.seek(0)
        last = ""
        with _wrapped(old, encoding) as text:
            while piece := text.read(1 << 18):
                yield (last := piece)
        if last.removeprefix("\ufeff") and not last.endswith(("\n", "\r")):
            yield "\n"

    _write(new, chain(copied(), pieces), encoding)


def append_lines(location: storage.Location, data: object, lines: Iterable[str], encoding: str | None) -> None:
    """Add the lines that are made from `data` to a file, all or nothing. No lock is held while they are made."""
    with tempfile.SpooledTemporaryFile(1 << 22, "w+", encoding="utf-8", errors="surrogatepass", newline="") as ready:
        with saving(data):
            for line in lines:
                ready.write(line)
        ready.seek(0)
        pieces = iter(lambda: ready.read(1 << 18), "")
        with storage.updating(location) as (old, new):
            if old is None:
                write_text(new, pieces, encoding)
            elif cause := storage.why_not_data(old.read(1024)):
                raise DataError(cause)
            else:
                continue_text(old, new, pieces, encoding)
