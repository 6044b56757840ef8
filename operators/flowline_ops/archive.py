"""Expands tar and zip shards into their files, without unpacking them to disk."""

from __future__ import annotations

import fnmatch
import lzma
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import IO, Any, Self

from flowline import Operator, storage
from flowline_ops._arguments import check_count
from flowline_ops._damage import read_at
from flowline_ops._files import DamagedFileError, FileTooLargeError, Source, is_system_error, open_source, source_name

__all__ = ["members"]

#: A file's name, its size, and a function that reads it.
_Member = tuple[str, int, Callable[[], bytes]]

_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    ValueError,
    RuntimeError,
)
_LONGEST_TAR_HEADER = 1 << 24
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
        with open_source(source, decompress=False) as stored, ExitStack() as opened:
            start, file = stored.read(4), stored
            if storage.compression_in(start) == ".zst":  # tarfile undoes the other compressions itself.
                stored.seek(0)
                file = opened.enter_context(storage.decompressed(stored, ".zst"))
            is_zip = start in (b"PK\x03\x04", b"PK\x05\x06")
            found = _zip_members(file) if is_zip else _tar_members(file, self._wants, self.max_bytes)
            opened.callback(found.close)  # An error's traceback would keep a temporary file open.
            name = None
            try:
                for name, size, read in found:
                    if not self._wants(name):
                        continue
                    if size > self.max_bytes:
                        raise FileTooLargeError(
                            f"{name!r} in the archive {source_name(source)} has {size:,} bytes, more than "
                            f"the limit of {self.max_bytes:,}. To allow it, pass max_bytes={size:_}."
                        )
                    yield name, read()
            except GeneratorExit:  # At Python's exit, this module's names may be gone by now.
                raise
            except _DAMAGE as error:
                if isinstance(error, FileTooLargeError) or is_system_error(error):
                    raise
                place = "" if name is None else f" at or after {name!r}"
                raise DamagedFileError(f"Cannot read the archive {source_name(source)}{place}: {error}") from error

    def _wants(self, name: str) -> bool:
        plain = name.removeprefix("./")  # `tar -cf shard.tar .` puts this before every name.
        if plain.startswith("__MACOSX/") or name.rpartition("/")[2].startswith("._"):
            return False
        return bool(self._pattern.match(plain) or self._pattern.match(name))


def _zip_members(file: IO[bytes]) -> Generator[_Member, None, None]:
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


def _tar_members(file: IO[bytes], wants: Callable[[str], bool], max_bytes: int) -> Generator[_Member, None, None]:
    def read(shard: Any, entry: tarfile.TarInfo) -> bytes:
        data: bytes = shard.extractfile(entry).read()
        return data

    copies = None
    with ExitStack() as opened:
        for shard, entry in _tar_entries(file):
            if entry.isfile():
                yield entry.name, entry.size, partial(read, shard, entry)
            elif entry.islnk() and wants(entry.name):
                if copies is None:
                    copies = opened.enter_context(tempfile.TemporaryFile())
                    places = _copy_linked_files(file, copies, max_bytes)
                if entry.offset not in places:
                    raise ValueError(f"{entry.name!r} is a hard link to {entry.linkname!r}, which is not there")
                start, size = places[entry.offset]
                yield entry.name, size, partial(read_at, copies, start, size)


def _copy_linked_files(file: IO[bytes], copies: IO[bytes], max_bytes: int) -> dict[int, tuple[int, int]]:
    """Copy the files that hard links name, and return each copy's start and size by the offset of a link's header.

    A link holds no data, and each step back in a compressed tar would unpack it again from its start.
    """
    position = file.tell()
    linked = {entry.linkname for _, entry in _tar_entries(file) if entry.islnk()}
    latest: dict[str, tuple[int, int]] = {}
    places = {}
    for shard, entry in _tar_entries(file):
        if entry.islnk() and entry.linkname in latest:
            places[entry.offset] = latest[entry.name] = latest[entry.linkname]
        elif entry.isfile() and entry.name in linked:
            latest[entry.name] = copies.tell(), entry.size
            if entry.size <= max_bytes:  # A larger one is refused unread.
                shutil.copyfileobj(shard.extractfile(entry), copies)
    file.seek(position)
    return places


def _tar_entries(file: IO[bytes]) -> Iterator[tuple[Any, tarfile.TarInfo]]:
    file.seek(0)
    shard: Any
    with _open_tar(file) as shard:
        while entry := shard.next():
            shard.members.clear()  # tarfile would keep every header.
            yield shard, entry


def _open_tar(file: IO[bytes]) -> tarfile.TarFile:
    try:
        # Reading on past the end marker takes in archives that were joined, and reaches gzip's checksum.
        return tarfile.open(fileobj=file, ignore_zeros=True, tarinfo=_StrictHeader)
    except tarfile.ReadError as error:
        file.seek(0)
        raise ValueError("it does not begin as a tar or zip archive does" if file.read(1) else "it is empty") from error


class _StrictHeader(tarfile.TarInfo):
    """Raises where tarfile takes a broken or missing header for the end, and so would lose the other files."""

    @classmethod
    def fromtarfile(cls, shard: Any) -> Self:
        try:
            header = super().fromtarfile(shard)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            shard.is_at_end_marker = True
            raise
        except tarfile.EmptyHeaderError:  # type: ignore[attr-defined]
            if getattr(shard, "is_at_end_marker", False):
                raise
            raise tarfile.ReadError("it is cut short") from None
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from None
        shard.is_at_end_marker = False
        return header

    def _proc_member(self, shard: tarfile.TarFile) -> Any:
        # tarfile reads a long name or an extended header whole, whatever size it claims.
        if self.type in (b"L", b"K", b"x", b"X", b"g") and self.size > _LONGEST_TAR_HEADER:
            raise tarfile.ReadError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(shard)  # type: ignore[misc]
