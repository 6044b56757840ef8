"""Opens local and remote files, compressed or not, and replaces them all or nothing."""

from __future__ import annotations

import fnmatch
import hashlib
import os
import re
import shutil
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any, BinaryIO, cast

from flowline.atomic import atomic_write, taking_turns
from flowline.extras import require
from flowline.io.errors import DataError, as_data_error
from flowline.io.secrets import URL

Location = Path | URL
_COMPRESSED = (".gz", ".bz2", ".xz")
# Folders at the top of a disk that only the superuser may read.
_OF_THE_SYSTEM = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
#: What the file systems of fsspec call a file's version and its time of writing.
_VERSIONS = ("ETag", "etag", "generation", "md5Hash", "LastModified", "last_modified", "mtime", "modify", "created")
#: A few locks serve all URLs. A forked process has its own, since it may inherit one that is held.
_url_turns: dict[tuple[int, int], threading.Lock] = {}


def locate(path: str | os.PathLike[str] | URL) -> Location:
    """Return a URL, or an absolute path, which a later change of working directory does not move."""
    if isinstance(path, URL):
        return path
    if not isinstance(path, str | os.PathLike) or not (text := os.fspath(path)):
        raise TypeError(f"A path is a str or a Path that is not empty, but got {path!r}.")
    text = text.removeprefix("file://")
    return URL(text) if re.match(r"[A-Za-z][\w+.:-]+://", text) else Path(text).expanduser().absolute()


def resolve(location: Location) -> str:
    return str(location) if isinstance(location, URL) else os.path.realpath(location)


def suffix(location: Location) -> str:
    """The extension that tells the format: `.csv` for `A.CSV.gz`."""
    stem, last = _split_extension(location)
    return os.path.splitext(stem)[1] if last in _COMPRESSED else last


def _split_extension(location: Location) -> tuple[str, str]:
    name = str(location).partition("?")[0] if isinstance(location, URL) else location.name
    return os.path.splitext(name.lower())


@contextmanager
def _remote(url: URL) -> Iterator[tuple[Any, str]]:
    fsspec = require("fsspec", extra="data")
    with url.discreet():
        yield fsspec.core.url_to_fs(url.reveal())


def exists(location: Location) -> bool:
    if isinstance(location, Path):
        return location.exists()
    with _remote(location) as (system, path):
        return bool(system.exists(path))


def is_folder(location: Location) -> bool:
    if isinstance(location, Path):
        return location.is_dir()
    with _remote(location) as (system, path):
        # Over HTTP, every address that answers counts as a folder as well as a file.
        return bool(not system.isfile(path) and system.isdir(path))


def stamp(location: Location) -> tuple[Any, ...] | None:
    """A file's size, and then whatever else changes when it is written. None for what is no regular file."""
    if isinstance(location, Path):
        status = location.stat()
        return (status.st_size, status.st_ino, status.st_mtime_ns) if S_ISREG(status.st_mode) else None
    with _remote(location) as (system, path):
        system.invalidate_cache(path)
        about = system.info(path)
    return (about["size"], *(about[key] for key in _VERSIONS if about.get(key))) if about["type"] == "file" else None


def child(folder: Location, name: str) -> Location:
    return folder / name if isinstance(folder, Path) else URL(f"{folder.reveal().rstrip('/')}/{name}")


def files_in(folder: Location, pattern: str = "**/*") -> list[str]:
    """Return the sorted names, relative to `folder`, of the files that match. Hidden ones match only by their dot."""
    if isinstance(folder, Path):
        parts = [*pattern.split("/"), *["*"] * pattern.endswith("**")]
        return sorted(dict.fromkeys(_matches(str(folder), "", parts, ())))
    with _remote(folder) as (system, path):
        root = path.rstrip("/") + "/"
        found = system.glob(root + pattern, detail=True)
    relative = (name.removeprefix(root) for name, details in found.items() if details["type"] != "directory")
    return sorted(name for name in relative if "/." in f"/{pattern}" or "/." not in f"/{name}")


def _matches(folder: str, prefix: str, parts: list[str], above: tuple[str, ...]) -> Iterator[str]:
    """Unlike `glob`, this raises at a folder that cannot be read, and does not go round a loop of links."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        is_folder = {entry.name: entry.is_dir() for entry in entries}
    folders = [name for name, answer in is_folder.items() if answer]

    def named(names: Iterable[str], pattern: str) -> list[str]:
        return [name for name in fnmatch.filter(names, pattern) if name[0] != "." or pattern[:1] == "."]

    def below(pattern: str, rest: list[str]) -> Iterator[str]:
        for name in named(folders, pattern):
            if name not in _OF_THE_SYSTEM:
                yield from _matches(os.path.join(folder, name), f"{prefix}{name}/", rest, (*above, real))

    while parts[0] == "**":
        yield from below("*", parts)
        parts = parts[1:]
    if len(parts) > 1:
        yield from below(parts[0], parts[1:])
    else:
        yield from [prefix + name for name in named(is_folder, parts[0]) if not is_folder[name]]


@contextmanager
def _stored_bytes(location: Location) -> Iterator[BinaryIO]:
    """Yield a seekable file. A pipe or a web server may allow no seeking, so theirs is a copy."""
    with ExitStack() as stack:
        web = isinstance(location, URL) and str(location).startswith("http")
        if isinstance(location, Path):
            file: BinaryIO = stack.enter_context(open(location, "rb"))
        else:
            system, path = stack.enter_context(_remote(location))
            file = stack.enter_context(system.open(path, "rb", **({"block_size": 0} if web else {})))
        if web or not file.seekable():
            original, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(original, file)
            file.seek(0)
        yield file


def digest(location: Location) -> str:
    with _stored_bytes(location) as file:
        return hashlib.file_digest(cast(Any, file), "sha256").hexdigest()


@contextmanager
def reading(location: Location) -> Iterator[BinaryIO]:
    """Yield the file's contents, uncompressed."""
    with _stored_bytes(location) as file:
        if (extension := _split_extension(location)[1]) not in _COMPRESSED:
            yield file
            return
        import gzip
        import lzma

        damage = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
        with as_data_error(f"Not a whole {extension} file", *damage), _compressed(file, extension, "rb") as contents:
            yield contents


@contextmanager
def writing(location: Location) -> Iterator[BinaryIO]:
    """Yield a file whose contents replace those at `location` if the block ends without an error."""
    draft = atomic_write(location) if isinstance(location, Path) else _upload(location)
    with draft as file, _compressed(file, _split_extension(location)[1], "wb") as contents:
        yield contents


def _compressed(file: BinaryIO, extension: str, mode: str) -> AbstractContextManager[BinaryIO]:
    if extension not in _COMPRESSED:
        return nullcontext(file)
    import bz2
    import gzip
    import lzma

    if extension == ".gz":
        # Without a name and a time in the header, the same data always gives the same bytes.
        return cast(BinaryIO, gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0))
    return cast(BinaryIO, (bz2 if extension == ".bz2" else lzma).open(file, mode))


@contextmanager
def _upload(url: URL, last_check: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    with tempfile.TemporaryDirectory() as folder:
        with open(local := os.path.join(folder, "draft"), "w+b") as file:
            yield file
        with _remote(url) as (system, path):
            parent, slash, _ = path.rpartition("/")
            if system.isdir(path):
                raise DataError("Cannot save a file in place of a folder.")
            system.makedirs(parent or slash, exist_ok=True)
            draft = f"{parent}{slash}.{os.urandom(8).hex()}.tmp"
            try:
                system.put_file(local, draft)
                last_check()
                system.mv(draft, path)
            except BaseException:
                with suppress(Exception):
                    system.rm_file(draft)
                raise


@contextmanager
def updating(location: Location) -> Iterator[tuple[BinaryIO | None, BinaryIO]]:
    """Yield the old contents, if any, and a file for the new ones, while other updates of the file wait.

    The block must not run the user's code, which could start another update and wait for itself.
    """
    with ExitStack() as stack:
        if isinstance(location, Path):
            stack.enter_context(taking_turns(location))
            file = stack.enter_context(atomic_write(location))
        else:
            stack.enter_context(_url_turns.setdefault((os.getpid(), hash(location) % 64), threading.Lock()))
            file = stack.enter_context(_upload(location, _refusing_change(location)))
        new = stack.enter_context(_compressed(file, _split_extension(location)[1], "wb"))
        yield stack.enter_context(reading(location)) if exists(location) else None, new


def _refusing_change(url: URL) -> Callable[[], None]:
    """A check that the file is still as it is now. A URL has no lock that other processes would heed."""

    def version() -> tuple[Any, ...] | None:
        with suppress(FileNotFoundError):
            return stamp(url)
        return None

    def check() -> None:
        if version() != before:
            raise DataError("Another writer changed the file meanwhile, so nothing was written. Try again.")

    before = version()
    return check
