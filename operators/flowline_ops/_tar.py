"""Lists the files of a tar archive.

`tarfile` takes a broken or missing header for the end of the archive, and spends most of its time on fields that are
not needed here, such as owners and dates. So it is used only for sparse files.
"""

from __future__ import annotations

import tarfile
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from posixpath import normpath
from typing import IO, Any, NamedTuple

from flowline import storage
from flowline_ops._damage import read_at

#: A file's name, its size, and a function that reads it. That works only until the next member is asked for.
Member = tuple[str, int, Callable[[], bytes]]

_BLOCK = 512
_END_MARKER = bytes(_BLOCK)
_LONGEST_HEADER = 1 << 24
# The kinds of entry, by the byte that names them.
_FILES, _WITHOUT_DATA, _HARD_LINK, _SPARSE = b"0\x007", b"123456", ord("1"), ord("S")
_EXTENDED, _GLOBAL, _LONG_NAME, _LONG_LINK = b"xX", ord("g"), ord("L"), ord("K")


class _Entry(NamedTuple):
    offset: int
    name: str
    size: int
    read: Callable[[], bytes]
    link: str | None  # The file that a hard link names, without any "./".


def tar_members(file: IO[bytes], wants: Callable[[str], object], max_bytes: int) -> Generator[Member, None, None]:
    """The files of an uncompressed archive, and the hard links that it `wants`. Damage raises ValueError."""
    copies = None
    with storage.OpenFiles() as opened:
        for offset, name, size, read, link in _entries(file):
            if link is None:
                yield name, size, read
            elif wants(name):
                if copies is None:
                    copies = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                    places = _copy_linked_files(file, copies, max_bytes)
                if offset not in places:
                    raise ValueError(f"{name!r} is a hard link to {link!r}, which is not there")
                start, size = places[offset]
                yield name, size, partial(read_at, copies, start, size)


def _copy_linked_files(file: IO[bytes], copies: IO[bytes], max_bytes: int) -> dict[int, tuple[int, int]]:
    """Copy the files that hard links name, and return each copy's start and size by the offset of a link's header.

    A link holds no data, and each step back in a compressed tar would unpack it again from its start.
    """
    linked = {entry.link for entry in _entries(file)}
    latest: dict[str, tuple[int, int]] = {}
    places = {}
    for entry in _entries(file):
        name = normpath(entry.name)
        if entry.link in latest:
            places[entry.offset] = latest[name] = latest[entry.link]
        elif entry.link is None and name in linked:
            latest[name] = copies.tell(), entry.size
            if entry.size <= max_bytes:  # A larger one is refused unread.
                copies.write(entry.read())
    return places


def _entries(file: IO[bytes]) -> Iterator[_Entry]:
    """It reads on past the end marker, which takes in archives that were joined, and reaches gzip's checksum."""
    start = end = 0  # Those of the entry, with the extended headers before it.
    extended: dict[bytes, bytes] = {}
    has_ended = False
    while True:
        file.seek(end)
        header = file.read(_BLOCK)
        if header == _END_MARKER and not extended:
            has_ended, start, end = True, end + _BLOCK, end + _BLOCK
            continue
        if not header and has_ended:
            return
        if len(header) < _BLOCK or not _is_intact(header):
            if not end:
                raise ValueError("it does not begin as a tar or zip archive does" if header else "it is empty")
            raise ValueError("it is cut short" if len(header) < _BLOCK else "a header is damaged")
        has_ended, kind, size = False, header[156], _number(header[124:136])
        if kind in _EXTENDED or kind in (_LONG_NAME, _LONG_LINK, _GLOBAL):
            if size > _LONGEST_HEADER:
                raise ValueError(f"a header claims {size:,} bytes")
            if kind != _GLOBAL:
                extended |= _extended_fields(kind, _read(file, size))
            end += _BLOCK + size + -size % _BLOCK
            continue
        size = 0 if kind in _WITHOUT_DATA else _number(extended[b"size"], 10) if b"size" in extended else size
        end += _BLOCK + size + -size % _BLOCK
        name = (extended.get(b"path") or _name(header)).decode(errors="surrogateescape")
        if kind == _SPARSE or b"GNU.sparse.size" in extended or b"GNU.sparse.major" in extended:
            entry, end = _sparse_entry(file, start)
            yield entry
        elif kind == _HARD_LINK:
            link = extended.get(b"linkpath") or header[157:257].partition(b"\0")[0]
            yield _Entry(start, name, 0, bytes, normpath(link.decode(errors="surrogateescape")))
        elif kind in _FILES and not name.endswith("/"):  # The oldest format marks a folder by its slash alone.
            yield _Entry(start, name, size, partial(_read, file, size), None)
        start, extended = end, {}


def _is_intact(header: bytes) -> bool:
    """Whether a header has its checksum: the sum of its bytes, with spaces in place of the checksum itself."""
    try:
        expected = _number(header[148:156]) + sum(header[148:156]) - 8 * ord(" ")
    except ValueError:
        return False
    # The low half of Adler-32 is 1 and the sum, modulo 65521. Some old programs summed signed bytes.
    return (zlib.adler32(header) & 0xFFFF) == (expected + 1) % 65521 or expected == sum(memoryview(header).cast("b"))


def _number(field: bytes, base: int = 8) -> int:
    if field[:1] == b"\x80":  # GNU tar writes sizes of 8 GiB and more in binary.
        return int.from_bytes(field[1:])
    if (digits := field.partition(b"\0")[0].strip() or b"0").isdigit():
        return int(digits, base)
    raise ValueError("a header is damaged")


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return header[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name


def _extended_fields(kind: int, data: bytes) -> dict[bytes, bytes]:
    """The fields that stand in for those of the next header. In POSIX's format, each is `LENGTH key=value`."""
    if kind not in _EXTENDED:
        return {b"path" if kind == _LONG_NAME else b"linkpath": data.partition(b"\0")[0]}
    fields, at = {}, 0
    while at < len(data) and data[at]:
        space = data.find(b" ", at, at + 20)
        end = at + _number(data[at:space], 10) if space > at else at
        if not (at < space < end and data[end - 1 : end] == b"\n"):
            raise ValueError("a header is damaged")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        fields[key], at = value, end
    return fields


def _read(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise ValueError("it is cut short")
    return data


def _sparse_entry(file: IO[bytes], start: int) -> tuple[_Entry, int]:
    """A file that is stored without its runs of zeros, and the offset at which it ends."""
    file.seek(start)
    shard: Any = tarfile.TarFile(fileobj=file)
    if (found := shard.next()) is None:
        raise ValueError("a header is damaged")
    return _Entry(start, found.name, found.size, lambda: shard.extractfile(found).read(), None), shard.offset
