"""Expands tar and zip shards into their files or samples, without unpacking them to disk."""

from __future__ import annotations

import fnmatch
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import chain
from typing import IO, Any, Literal

from flowline import Operator, storage
from flowline_ops._arguments import check_count
from flowline_ops._files import DamagedFileError, FileTooLargeError, Source, is_system_error, open_source, source_name
from flowline_ops._tar import Member, tar_members

__all__ = ["members", "samples"]

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    OverflowError,
    ValueError,
    RuntimeError,
)
_OF_MACOS = re.compile(r"^(\./)?__MACOSX/|(^|/)\._[^/]*$")
_ZIP_NAME_IS_UTF8 = 0x800


@dataclass(eq=False)
class members(Operator):
    """Read each file of a tar or zip archive, in the archive's order, for `flat_map`: source → name, bytes.

    >>> with zipfile.ZipFile("shard.zip", "w") as shard:
    ...     shard.writestr("cats/1.JPG", b"...")
    ...     shard.writestr("cats/1.txt", b"tabby")
    >>> list(members("*.jpg")("shard.zip"))
    [('cats/1.JPG', b'...')]

    The archive is a path, a URL, bytes or a file; a tar may be compressed with gzip, bzip2, xz or Zstandard.
    `pattern` is one shell pattern or several, matched against the whole name in any letter case; other files are not
    read. Folders, symbolic links and the `._` files that macOS adds are left out. One file is in memory at a time.

    Raises `DamagedFileError`, or `FileTooLargeError` for a file of more than `max_bytes`.
    """

    pattern: str | Sequence[str] = "*"
    _: KW_ONLY
    max_bytes: int = 1 << 30

    def __post_init__(self) -> None:
        check_count("max_bytes", self.max_bytes)
        patterns = [self.pattern] if isinstance(self.pattern, str) else self.pattern
        if not patterns:
            raise ValueError("pattern must be one shell pattern or several, such as '*.jpg'.")
        self._pattern = re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)
        self.thread_safe = True
        self.output_types = (str, bytes)

    def __call__(self, source: Source) -> Iterator[tuple[str, bytes]]:
        with closing(_files(source, self._wants, self.max_bytes)) as files:
            for name, data in files:
                if data is not None:
                    yield name, data

    def _wants(self, name: str) -> object:
        # `tar -cf shard.tar .` puts "./" before every name.
        return self._pattern.match(name.removeprefix("./")) or self._pattern.match(name)


class samples(Operator):
    """Read each sample of a WebDataset shard, for `flat_map`: source → key, and the bytes of each of `fields`.

    >>> with zipfile.ZipFile("shard.zip", "w") as shard:
    ...     shard.writestr("cats/1.cls", b"7")
    ...     shard.writestr("cats/1.png", b"...")
    >>> list(samples("jpg;png", "cls")("shard.zip"))
    [('cats/1', b'...', b'7')]

    A sample is the files that stand together in the archive and share a key: their name up to its first dot.
    The rest of a name is its field, in any letter case, and "jpg;png" takes whichever of the two is there.
    Hidden files, and those without a dot, belong to no sample. The archive is any that `members` reads.

    A sample that lacks a field raises `DamagedFileError`, which names it. With `missing="none"` it gives None there.
    """

    def __init__(self, *fields: str, missing: Literal["raise", "none"] = "raise", max_bytes: int = 1 << 30) -> None:
        check_count("max_bytes", max_bytes)
        if not fields or not all(isinstance(field, str) and field for field in fields):
            raise ValueError(f"samples takes the name of each field, as in samples('jpg', 'cls'), not {fields!r}.")
        if missing not in ("raise", "none"):
            raise ValueError(f"missing is 'raise' or 'none', not {missing!r}.")
        self.fields, self.missing, self.max_bytes = fields, missing, max_bytes
        self._choices = [[name.lstrip(".") for name in field.lower().split(";")] for field in fields]
        self._wanted = {name for names in self._choices for name in names}
        self.thread_safe = True
        self.output_types = (str, *[bytes if missing == "raise" else bytes | None] * len(fields))

    def __repr__(self) -> str:
        return f"samples({', '.join(map(repr, self.fields))})"

    def __call__(self, source: Source) -> Iterator[tuple[Any, ...]]:
        key = ""
        sample: dict[str, bytes | None] = {}
        lacking: dict[str, set[str]] = {}  # The fields that earlier samples gave None for, by key.
        with closing(_files(source, self._wants, self.max_bytes)) as files:
            for name, data in files:
                if not (dot := _first_dot(name)):
                    continue
                if name[:dot] != key:
                    if sample:
                        yield (row := self._row(source, key, sample))
                        if self.missing == "none" and None in row:
                            lacking[key] = {*chain(*filter(sample.keys().isdisjoint, self._choices))}
                    key, sample = name[:dot], {}
                if (field := name[dot + 1 :].lower()) in sample and data is not None:
                    raise DamagedFileError(f"The sample {key!r} in {source_name(source)} has {field!r} twice.")
                if lacking and field in lacking.get(key, ()):
                    raise DamagedFileError(
                        f"The sample {key!r} in {source_name(source)} has its {field!r} apart from its other files. "
                        "They must stand together, as `tar --sort=name` puts them."
                    )
                sample[field] = data
        if sample:
            yield self._row(source, key, sample)

    def _wants(self, name: str) -> object:
        return (dot := _first_dot(name)) and name[dot + 1 :].lower() in self._wanted

    def _row(self, source: Source, key: str, sample: dict[str, bytes | None]) -> tuple[Any, ...]:
        row: list[Any] = [key]
        for names in self._choices:
            for name in names:
                if name in sample:
                    break
            if (data := sample.get(name)) is None and self.missing == "raise":
                raise DamagedFileError(
                    f"The sample {key!r} in {source_name(source)} lacks {';'.join(names)!r}, and has "
                    f"{', '.join(map(repr, sample))}. A sample's files must stand together, as `tar --sort=name` "
                    'puts them. To get None for a missing field, pass missing="none".'
                )
            row.append(data)
        return tuple(row)


def _first_dot(name: str) -> int:
    """Where a file's key ends, or 0 if it has none."""
    start = name.rfind("/") + 1
    return dot if (dot := name.find(".", start)) > start else 0


def _files(
    source: Source, wants: Callable[[str], object], max_bytes: int
) -> Generator[tuple[str, bytes | None], None, None]:
    """The name of each file in an archive, with its contents if they are wanted."""
    with open_source(source, decompress=False) as stored, storage.OpenFiles() as opened:
        start, file = stored.read(10), stored
        if extension := storage.compression_in(start):
            stored.seek(0)
            file = opened.enter_context(storage.decompressed(stored, extension))
        is_zip = start[:4] in (b"PK\x03\x04", b"PK\x05\x06")
        found = _zip_members(file) if is_zip else tar_members(file, wants, max_bytes)
        opened.callback(found.close)  # An error's traceback would keep a temporary file open.
        name = None
        try:
            for name, size, read in found:
                if ("._" in name or "__MACOSX/" in name) and _OF_MACOS.search(name):
                    continue
                if not wants(name):
                    yield name, None
                elif size > max_bytes:
                    raise FileTooLargeError(
                        f"{name!r} in the archive {source_name(source)} has {size:,} bytes, more than "
                        f"the limit of {max_bytes:,}. To allow it, pass max_bytes={size:_}."
                    )
                else:
                    yield name, read()
        except GeneratorExit:  # At Python's exit, this module's names may be gone by now.
            raise
        except _DAMAGE as error:
            if isinstance(error, FileTooLargeError) or is_system_error(error):
                raise
            place = "" if name is None else f" at or after {name!r}"
            raise DamagedFileError(f"Cannot read the archive {source_name(source)}{place}: {error}") from error


def _zip_members(file: IO[bytes]) -> Generator[Member, None, None]:
    def read(entry: zipfile.ZipInfo) -> bytes:
        with shard.open(entry) as member:
            # With a size, no more is inflated than the entry declares. One byte more reaches the checksum.
            return member.read(entry.file_size + 1)

    with zipfile.ZipFile(file) as shard:
        for entry in shard.infolist():
            if not entry.is_dir() and not stat.S_ISLNK(entry.external_attr >> 16):
                yield _zip_name(entry), entry.file_size, partial(read, entry)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    # macOS writes names in UTF-8 without saying so, and zipfile then reads them as code page 437.
    if not (entry.filename.isascii() or entry.flag_bits & _ZIP_NAME_IS_UTF8):
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename
