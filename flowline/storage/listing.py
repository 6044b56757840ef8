"""Lists folders and globs, afresh each time."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path

from flowline.storage.files import store_of
from flowline.storage.locations import Locatable, Location, child, locate, split_chain
from flowline.storage.patterns import Glob, Positions, compiled, expanded, has_glob, has_wildcard, matches
from flowline.storage.secrets import URL, Redacted

#: Folders at the top of a disk that only the superuser may read.
_OF_THE_SYSTEM = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
_WEB = re.compile(r"(?P<folder>(?:\w+::)*https?://[^/?#]*/(?:[^{?#]*/)?)(?P<name>[^?#]*)(?P<query>.*)", re.DOTALL)


def glob(pattern: Locatable) -> list[str]:
    """Return the sorted paths or URLs of the files under a folder, or of those that match a pattern.

    >>> for name in ("b.JPG", "a.jpg", "notes.txt"):
    ...     Path(name).touch()
    >>> [os.path.basename(path) for path in glob("*.jpg")]
    ['a.jpg', 'b.JPG']
    """
    return paths_in(*find(pattern))


def find(pattern: Locatable) -> tuple[Location, list[str]]:
    """Return the folder that a pattern starts in, and the matching names in it."""
    location = locate(whole_pattern(pattern))
    text, outer = (location.as_posix(), "") if isinstance(location, Path) else split_chain(location)
    if web := _web_pattern(location):
        return locate(web["folder"] + outer), [name + web["query"] for name in expanded(web["name"])]
    folder, rest = location, ""
    # What exists is taken literally, whatever brackets its name has.
    while (found := store_of(folder).status()) is None or not found.is_folder:
        parent, slash, name = text.rstrip("/").rpartition("/")
        is_named_file = found is not None and not rest
        if not is_named_file and not (slash and has_wildcard(text)):
            sys.audit("flowline.list", str(location))
            raise FileNotFoundError(errno.ENOENT, "No such folder", str(folder))
        text, rest = parent + slash, f"{name}/{rest}" if rest else name
        folder = locate(text + outer)
        if is_named_file:
            sys.audit("flowline.list", str(location))
            return folder, [name, *(f"{name}/{inner}" for inner in _under_object(location))]
    names = files_in(folder, rest or "**/*")
    return folder, _all_named(folder, names, rest) if has_wildcard(rest, "") else names


def is_pattern(path: Locatable) -> bool:
    """Whether a path is a pattern, and not the name of something that exists. On the web, only braces make one."""
    location = locate(path)
    if isinstance(location, URL) and _WEB.match(split_chain(location)[0]):
        return bool(_web_pattern(location))
    text = location.as_posix() if isinstance(location, Path) else split_chain(location)[0]
    if not has_wildcard(text):
        return False
    # The path of a file that is yet to be written may lead through a folder with brackets.
    while has_wildcard(text) and "/" in text and store_of(_beside(location, text)).status() is None:
        text, _, name = text.rpartition("/")
        if has_wildcard(name):
            return True
    return False


def _beside(location: Location, text: str) -> Location:
    return locate(text + split_chain(location)[1] if isinstance(location, URL) else text)


def _web_pattern(location: Location) -> re.Match[str] | None:
    """A web server lists nothing, so its files are known only by braces in the path."""
    found = _WEB.match(split_chain(location)[0]) if isinstance(location, URL) else None
    return found if found and has_wildcard(found["name"], "") else None


def _all_named(folder: Location, names: list[str], pattern: str) -> list[str]:
    """`names` in the order of the pattern's braces. A file or a folder that those spell out must be there."""
    if pattern in names:
        return names
    parts = list(takewhile(lambda part: not has_glob(part), pattern.split("/")))
    starts = {name: "/".join(name.split("/")[: len(parts)]).lower() for name in names}
    spelled, found = expanded("/".join(parts)) if parts else [], set(starts.values())
    for name in spelled:
        if name.lower() not in found:
            problem = "The pattern names this, but no such file is there"
            raise FileNotFoundError(errno.ENOENT, problem, str(child(folder, name)))
    places = {name.lower(): place for place, name in enumerate(spelled)}
    return sorted(names, key=lambda name: places.get(starts[name], 0))


def whole_pattern(pattern: Locatable) -> Locatable:
    """Spell out a slash at the end of a pattern, which a `Path` would drop. It means the files in such folders.

    >>> whole_pattern("photos/2024-*/")
    'photos/2024-*/**'
    """
    text = pattern.reveal() if isinstance(pattern, URL) else pattern
    if isinstance(text, str) and not isinstance(text, Redacted) and text.endswith(("/", os.sep)) and has_wildcard(text):
        return f"{text}**"
    return pattern


def _under_object(location: Location) -> list[str]:
    """In an object store, a file's name may be a folder's as well."""
    if isinstance(location, URL) and (names := store_of(location).all_files()):
        return sorted(name for name in names if matches(name, "**/*"))
    return []


def paths_in(folder: Locatable, names: Iterable[str]) -> list[str]:
    """Join names to their folder. A URL shows stars for its secrets, and storage can still open it."""
    location = locate(folder)
    if isinstance(location, URL):
        return [str(child(location, name)) for name in names]
    start = os.path.join(location, "")
    return [start + name.replace("/", os.sep) for name in names]


def entries(folder: Locatable) -> dict[str, bool]:
    """Return each name directly in a folder, hidden ones too, and whether it is a folder, or also one."""
    location = locate(folder)
    sys.audit("flowline.list", str(location).rstrip("/") + "/")
    found = store_of(location).entries()
    return dict(found) | {name: True for name, is_folder in found if is_folder}


def files_in(folder: Locatable, pattern: str = "**/*") -> list[str]:
    """Return the sorted names, relative to `folder` and with slashes, of the files that match as `matches` says."""
    location = locate(folder)
    sys.audit("flowline.list", str(child(location, pattern)))
    if "**" in pattern and (names := store_of(location).all_files()) is not None:
        return sorted(name for name in names if matches(name, pattern))
    wanted = compiled(pattern)
    return sorted(_walk(location, "", wanted, wanted.start, ()))


def list_again(reported: str) -> list[str]:
    """Repeat the listing that a `flowline.list` event reported: a pattern, or a folder with a slash at its end."""
    return sorted(entries(reported)) if reported.endswith("/") else find(reported)[1]


def _walk(folder: Location, prefix: str, wanted: Glob, at: Positions, above: tuple[str, ...]) -> Iterator[str]:
    """Unlike Python's `glob`, this raises at a folder that cannot be read, and does not go round a loop of links."""
    if isinstance(folder, Path):
        if (real := os.path.realpath(folder)) in above:
            return
        above = (*above, real)
    found = (store := store_of(folder)).entries()
    if ("", True) in found and (names := store.all_files()) is not None:
        yield from [prefix + name for name in names if wanted.leads_to(at, name)]
        return
    yield from [prefix + name for name in wanted.files(at, [name for name, is_folder in found if not is_folder])]
    for name, is_folder in found:
        if is_folder and name not in _OF_THE_SYSTEM and (inside := wanted.enter(at, name)):
            yield from _walk(child(folder, name), f"{prefix}{name}/", wanted, inside, above)
