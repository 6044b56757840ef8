"""Turns a file's bytes into text and back, without guessing a code page."""

from __future__ import annotations

import codecs
import io
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO

from flowline.io import storage
from flowline.io.errors import DataError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def encoding_of(file: BinaryIO, declared: str | None) -> str:
    """Return the declared encoding, or else the Unicode one that the first bytes show."""
    if declared and (name := codecs.lookup(declared).name) != "utf-8":
        return name
    start = file.read(4)
    file.seek(0)
    found = json.detect_encoding(start)
    return found if not declared or found == "utf-8-sig" else "utf-8"


@contextmanager
def as_text(file: BinaryIO, declared: str | None, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Yield the file as text, from its start, and leave it open."""
    file.seek(0)
    encoding = encoding_of(file, declared)
    text = io.TextIOWrapper(file, encoding, newline=newline)
    try:
        yield text
    except UnicodeDecodeError as error:
        raise undecodable(error) from None
    finally:
        if not file.closed:
            text.detach()


def undecodable(error: UnicodeDecodeError) -> DataError:
    near = error.object[max(error.start - 20, 0) : error.end + 20]
    return DataError(
        f"It is not {error.encoding} text, near {near!r}. Name its encoding, "
        'such as encoding="cp1252" for a Western European file from Windows.'
    )


def write_text(file: BinaryIO, pieces: Iterable[str], encoding: str | None) -> None:
    """Write the pieces so that `as_text` gives them back."""
    start = ""
    pieces = iter(pieces)
    while len(start) < 2 and (piece := next(pieces, None)) is not None:
        start += piece
    if encoding in (None, "utf-8") and (start.startswith("\ufeff") or "\0" in start[:2]):
        file.write(codecs.BOM_UTF8)  # Or the first characters would pass for the sign of another encoding.
    file.writelines(map(_encoder(encoding or "utf-8"), chain([start], pieces)))


def continue_text(old: BinaryIO, new: BinaryIO, pieces: Iterable[str], declared: str | None) -> None:
    """Copy `old` to `new` and add the pieces, from a fresh line, in its encoding."""
    old.seek(0)
    encoding = encoding_of(old, declared)
    start = old.read(4)
    if encoding in ("utf-16", "utf-32"):
        encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), f"{encoding}-le")
    encoding = encoding.removesuffix("-sig")
    old.seek(0)
    end = b""
    while block := old.read(1 << 20):
        new.write(block)
        end = end[-8:] + block[-8:]
    line_ends = tuple(mark.encode(encoding) for mark in "\n\r")
    if end and end != "\ufeff".encode(encoding, "ignore") and not end.endswith(line_ends):
        new.write(line_ends[0])
    new.writelines(map(_encoder(encoding), pieces))


def append_lines(location: storage.Location, lines: Iterable[str], encoding: str | None) -> None:
    """Add lines to a file, all or nothing."""
    with tempfile.SpooledTemporaryFile(1 << 22, "w+", encoding="utf-8", errors="surrogatepass", newline="") as ready:
        for line in lines:
            ready.write(line)
        ready.seek(0)
        with storage.updating(location) as (old, new):
            if old is None:
                write_text(new, ready, encoding)
            else:
                continue_text(old, new, ready, encoding)


def _encoder(encoding: str) -> Callable[[str], bytes]:
    encoder = codecs.getincrementalencoder(encoding)()

    def encode(text: str) -> bytes:
        try:
            return encoder.encode(text)
        except UnicodeEncodeError as error:
            raise DataError(f"{encoding} has no {error.object[error.start : error.end]!r}.") from None

    return encode
