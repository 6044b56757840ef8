"""Works out what native code may have opened under a name that was put together on the spot.

Python never sees which file `cv2.imread(f"photos/{n}.png")` opens, but the pieces of its name are in the code: a
*folder* and an *ending*. So every file that fits them counts. The pieces are dropped where a file that fits them was
seen to be opened, since that shows them to be for a reader whose files are recorded one by one.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from flowline.fingerprint import bytecode
from flowline.fingerprint.hashing import Hasher
from flowline.fingerprint.named import names_a_folder
from flowline.fingerprint.observing import absolute, real_access
from flowline.fingerprint.packages import PYTHON, versions
from flowline.fingerprint.reads import Reads, unrecorded

#: What these packages open is recorded. Any other may have native code, or call some.
_WATCHED = frozenset({"flowline", "flowline_ops", "numpy", "PIL", "pandas", "pyarrow", "polars", "more_itertools"})
_NATIVE_IN_PYTHON = frozenset({"ctypes", "_ctypes", "sqlite3", "_sqlite3", "dbm", "shelve"})
_ARROWS_STORES = re.compile(r"(?:S3|Gcs|Azure|Hadoop)FileSystem|pyarrow\._(?:s3|gcs|azure|hd)fs")
_STORE = re.compile(r"(?:s3a?|gc?s|az|abfss?|hdfs|oss|hf)://")
_PLACEHOLDER = re.compile(r"[{%*?\[]")
_ENDING = re.compile(r"(?<![\w.-])(?:(?<=%)\d*[a-z])?([\w.-]*\.[A-Za-z][A-Za-z\d]{0,11})\Z")
#: Other programs change these all the time.
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev", "/dev/shm", "/proc", "/sys")
_LONGEST_TEXT = 4096
_MOST_FILES = 100_000


class Place(NamedTuple):
    """A folder in which native code may open files. The empty path is the working directory."""

    folder: str
    is_deep: bool


class NativeReads:
    """The pieces of names in the code and the settings that `hasher` has met."""

    def __init__(self, hasher: Hasher) -> None:
        readings = [bytecode.read(function.__code__) for function in hasher.own_functions]
        names = {name for reading in readings for name in reading.names}
        self._arrows_store = next(filter(_ARROWS_STORES.fullmatch, sorted(names | hasher.modules)), None)
        self._is_native = bool(readings) and (hasher.has_own_extension or any(map(_may_be_native, hasher.modules)))
        texts = _texts_among(hasher.values) if self._is_native else set()
        #: The pieces in quotes, such as the file of an `ATTACH` in SQL, and those before or after a quote.
        self.quoted = {piece for text in texts if "'" in text or '"' in text for piece in re.split("['\"]", text)}
        pieces = texts | self.quoted
        self._stores = {store[0] for piece in pieces if (store := _STORE.match(piece))}
        local = {piece for piece in pieces if "://" not in piece}
        with unrecorded():
            ends = (_ENDING.search(piece[-64:]) for piece in local if not _exists(piece))
            self._endings = sorted({found[1] for found in ends if found})
            starts = {_PLACEHOLDER.split(piece)[0] for piece in local}
            self._folders = {os.path.dirname(start) for start in starts if _starts_names(start)}
        #: A bare word that names a folder may be a dict's key, unless the code joins paths.
        has_slash = any(piece.startswith(("/", os.sep)) and not _exists(piece.rstrip("/\\")) for piece in local)
        joins = any(path[-2:] == ("path", "join") or path == ("join",) for r in readings for path in r.paths)
        self._joins = has_slash or joins or any(module.startswith("pathlib") for module in hasher.modules)
        self._here = Place("", has_slash)

    def __bool__(self) -> bool:
        return self._is_native or bool(self._arrows_store)

    def places(self, named: Iterable[str]) -> list[Place]:
        """The folders in the code, and those among `named` that it may look into."""
        in_code = [Place(absolute(folder), True) for folder in sorted(self._folders)]
        return [*dict.fromkeys([*self.among(named), *in_code]), *([self._here] if self._endings else [])]

    def among(self, named: Iterable[str]) -> list[Place]:
        return (
            [Place(folder, True) for folder in named if folder not in _SHARED_FOLDERS]
            if self._is_native and self._joins
            else []
        )

    def guesses(self, places: Iterable[Place], stems: Collection[str]) -> list[str]:
        """The files that exist under one of these names, with one of the endings or none."""
        endings = ("", *self._endings)
        paths = (os.path.join(p.folder, stem + ending) for p in places for stem in stems for ending in endings)
        return list(filter(_exists, paths))

    def note_stores(self, reads: Reads) -> None:
        """A remote store that native code reads cannot be checked later."""
        seen = {place.partition("://")[0] + "://" for place in (*reads.of("url"), *reads.of("listing"))}
        for store in filter(None, [self._arrows_store, *sorted(self._stores - seen)]):
            reads.note("declarable", f"may have used a remote store through native code ({store})")

    def note(self, reads: Reads, place: Place, seen: Seen) -> None:
        """Note the files in `place` that may have been opened unseen."""
        start = os.path.join(place.folder, "")
        endings = [ending for ending in self._endings if not any(path.endswith(ending) for path in seen.opened)]
        is_used = not place.folder or any(path.startswith(start) for path in seen.touched)
        if is_used and not endings:
            return
        with unrecorded():
            found = list(islice(_files_in(place), _MOST_FILES + 1))
        if len(found) > _MOST_FILES:
            if not is_used or any(path.endswith(tuple(endings)) for path in found):
                reads.note("declarable", f"may have given native code some of the many files in {start or './'}")
            return
        written = reads.of("written")
        found = [path for path in found if absolute(path) not in written]
        for ending in endings:
            fitting = [path for path in found if path.endswith(ending)]
            if fitting or ending.startswith((".", "_")):  # Any other may be no file's ending at all.
                pattern = f"{absolute(start)}{os.sep}{'**/' * place.is_deep}*{ending}"
                reads.note("listing", os.path.normpath(pattern))
            for path in fitting:
                reads.note_path("named", path)
        if not (is_used or any(path.endswith(tuple(self._endings)) for path in found)):
            reads.note("listing", os.path.join(place.folder, "**", "*"))
            for path in found:  # Nothing tells which of them matter, and they may be large.
                reads.note("status", path)


class Seen(NamedTuple):
    """The local files that a call is known to have opened, and those that it has opened, written or been given."""

    opened: list[str]
    touched: list[str]

    @classmethod
    def by(cls, *recordings: Reads, apart_from: Collection[str] = ()) -> Seen:
        states = [(kind, path, state) for reads in recordings for (kind, path), state in reads.items()]
        opened = [path for kind, path, state in states if kind == "file" and state != "folder"]
        others = [path for kind, path, state in states if kind == "written" or (kind == "named" and _is_file(state))]
        return cls([path for path in opened if path not in apart_from], opened + others)


def _starts_names(text: str) -> bool:
    """Whether a text is a folder with a slash and perhaps the start of some names in it, rather than a whole path."""
    folder, start = os.path.split(text)
    if not names_a_folder(folder) or folder in _SHARED_FOLDERS:
        return False
    return not start or (not _exists(text) and any(glob.iglob(f"{glob.escape(text)}*")))


def _is_file(stamp: Any) -> bool:
    return isinstance(stamp, tuple)


def _may_be_native(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _NATIVE_IN_PYTHON or (top not in _WATCHED and versions(module) not in (None, PYTHON))


def _texts_among(values: Iterable[Any]) -> set[str]:
    """A large container holds data rather than the pieces of names."""
    texts = set()
    for value in values:
        if isinstance(value, PurePath) or (isinstance(value, str) and len(value) <= _LONGEST_TEXT):
            texts.add(str(value))
        elif isinstance(value, list | tuple | dict) and len(value) < 64:
            texts |= _texts_among(value.values() if isinstance(value, dict) else value)
    return texts


def _exists(path: str) -> bool:
    try:
        return real_access(path, os.F_OK)
    except ValueError:
        return False


def _files_in(place: Place) -> Iterator[str]:
    """Yield the files that are neither hidden nor Python's own."""
    for folder, inner, names in os.walk(place.folder or os.curdir):
        if "pyvenv.cfg" in names:
            inner[:], names = [], []
        inner[:] = [name for name in inner if place.is_deep and not name.startswith((".", "__pycache__"))]
        yield from (os.path.join(folder, name) for name in names if not name.startswith("."))
